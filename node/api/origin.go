package api

import (
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// mountKey holds the start of the path that Closed took off a guest's request.
type mountKey struct{}

func isSecure(r *http.Request) bool {
	return r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https"
}

// Origin is this node's address as the request's sender knows it.
func Origin(r *http.Request) string {
	if isSecure(r) {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// OwnBase starts a link that the sender itself will follow. It keeps the guest token of a sender that
// put one in the path, so it must reach nobody else.
func OwnBase(r *http.Request) string {
	mount, _ := r.Context().Value(mountKey{}).(string)
	return Origin(r) + mount
}

// IsLocal is true of a request made on this machine, and not by a proxy or a web page.
func IsLocal(r *http.Request) bool {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	host, _, _ := net.SplitHostPort(r.Host)
	to, _ := netip.ParseAddr(host)
	for name := range r.Header {
		if name == "Forwarded" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			return false
		}
	}
	return r.TLS == nil && from.Addr().IsLoopback() && (to.IsLoopback() || host == "localhost")
}
