package node

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"

	"hanse/node/api"
)

// listen opens the node's HTTP listeners, once every route is there.
func (n *Node) listen() error {
	settings := n.Settings.API
	n.addGauges()
	n.routeMonitoring(n.localRoutes, func(r *http.Request) bool { return isLocal(r) || n.gate.IsOperator(r) })
	proxies, err := settings.ProxyRanges()
	if err != nil {
		return err
	}
	routes, err := n.routeEdges()
	if err != nil {
		return err
	}
	clients := api.BehindProxies(proxies, n.metrics.Measure("client", routes))

	listener, err := n.listenOn("api.listen", settings.Listen)
	if err != nil {
		return err
	}
	address := *listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	n.URL = "http://" + address.String()
	n.serveOn(listener, clients)
	n.serveOn(n.homes.Web, n.metrics.Measure("peer", n.peerRoutes))

	if settings.TLSListen != "" {
		secure, err := api.TLS(settings.TLSCert, settings.TLSKey, n.Log)
		if err != nil {
			return err
		}
		if listener, err = n.listenOn("api.tls_listen", settings.TLSListen); err != nil {
			return err
		}
		n.serveOn(tls.NewListener(listener, secure), clients)
	}
	if settings.MetricsListen != "" {
		if listener, err = n.listenOn("api.metrics_listen", settings.MetricsListen); err != nil {
			return err
		}
		routes := http.NewServeMux()
		n.routeMonitoring(routes, func(*http.Request) bool { return true })
		n.serveOn(listener, routes)
	}
	return n.Folder.SetAPI(n.URL)
}

func (n *Node) listenOn(setting, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; change %s in %s", err, setting, n.Folder.ConfigPath())
	}
	return listener, nil
}

func (n *Node) serveOn(listener net.Listener, routes http.Handler) {
	server := api.NewServer(routes, n.Log)
	n.servers = append(n.servers, server)
	n.onClose(server.Close)
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.Log.Error("stopped serving HTTP", "address", listener.Addr(), "error", err)
		}
	}()
}
