package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"

	"hanse/node/api"
)

// openListener takes the API's port, so that every part knows the node's URL. Requests wait until serve.
func (n *Node) openListener(context.Context) (err error) {
	if n.proxies, err = n.Settings.API.ProxyRanges(); err != nil {
		return err
	}
	if n.listener, err = n.listenOn("api.listen", n.Settings.API.Listen); err != nil {
		return err
	}
	// A server that has used the listener has closed it already.
	n.finally(func() { _ = n.listener.Close() })
	address := *n.listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	n.URL = "http://" + address.String()
	return nil
}

// serve answers clients and peers.
func (n *Node) serve(context.Context) error {
	settings := n.Settings.API
	n.gate = api.NewGate(n.keys.Token, settings.RequestsPerSecond)
	peerRoutes := http.NewServeMux()
	routes, err := n.routeEdges(peerRoutes)
	if err != nil {
		return err
	}
	clients := api.BehindProxies(n.proxies, n.metrics.Measure("client", routes))
	n.serveOn(n.listener, clients)
	n.serveOn(n.homes.Web, n.metrics.Measure("peer", peerRoutes))

	if settings.TLSListen != "" {
		secure, err := api.TLS(settings.TLSCert, settings.TLSKey, n.Log)
		if err != nil {
			return err
		}
		listener, err := n.listenOn("api.tls_listen", settings.TLSListen)
		if err != nil {
			return err
		}
		n.serveOn(tls.NewListener(listener, secure), clients)
	}
	if settings.MetricsListen != "" {
		listener, err := n.listenOn("api.metrics_listen", settings.MetricsListen)
		if err != nil {
			return err
		}
		routes := http.NewServeMux()
		n.native.RouteMonitoring(routes, func(*http.Request) bool { return true })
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
