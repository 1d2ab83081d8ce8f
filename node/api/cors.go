package api

import (
	"net"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"

	"hanse/internal/fault"
	"hanse/internal/guard"
)

const (
	// The stock x402 client sends Access-Control-Expose-Headers with its payment. No page may send a token.
	pageMaySend = "Content-Type, Payment-Signature, Range, Access-Control-Expose-Headers, A2A-Version, A2A-Extensions, X-A2A-Extensions"
	pageMayRead = "Payment-Required, Payment-Response, Retry-After, Content-Range, A2A-Extensions, X-A2A-Extensions"
)

// pageRoutes need no token and no cookie. One that ends in a slash covers all below it.
var pageRoutes = []string{
	"/v1/network/discover", "/v1/network/quote", "/v1/network/agents/", "/v1/network/receipts/", "/v1/network/files/",
	"/discovery/", "/a2a/", "/openapi.json",
}

// AllowPages lets web pages on other origins use the public routes, where that opens no new way in: for
// a browser that came over the internet, and for the origins that the operator lists. Other pages can
// neither read a reply nor send a request that acts.
func AllowPages(origins []string, next http.Handler) http.Handler {
	sameOrigin := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := r.Header.Get("Origin")
		if origin == "" || r.Header.Get("Authorization") != "" || strings.HasPrefix(r.URL.Path, "/console/") {
			// A browser sends no token without a preflight, and the console checks its own forms.
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Add("Vary", "Origin")
		if !isPageRoute(r.URL.Path) || !fromInternet(r) && !isListed(origins, origin) {
			if sameOrigin.Check(r) != nil {
				Refuse(w, fault.New("forbidden",
					"a page on another origin may use only the public routes, and on a private address only if api.origins lists it"))
				return
			}
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Access-Control-Allow-Origin", "*")
		if r.Method != http.MethodOptions {
			w.Header().Set("Access-Control-Expose-Headers", pageMayRead)
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
		w.Header().Set("Access-Control-Allow-Headers", pageMaySend)
		w.Header().Set("Access-Control-Allow-Private-Network", "true")
		w.Header().Set("Access-Control-Max-Age", "600")
		w.WriteHeader(http.StatusNoContent)
	})
}

func isPageRoute(at string) bool {
	at = path.Clean(at)
	return slices.ContainsFunc(pageRoutes, func(route string) bool {
		return at == route || strings.HasSuffix(route, "/") && strings.HasPrefix(at, route)
	})
}

// isListed takes "*" for any origin, and "http://host:*" for any port.
func isListed(origins []string, origin string) bool {
	return slices.ContainsFunc(origins, func(listed string) bool {
		site, anyPort := strings.CutSuffix(strings.TrimSuffix(strings.ToLower(listed), "/"), ":*")
		return site == "*" || site == origin || anyPort && strings.HasPrefix(origin, site+":")
	})
}

// fromInternet is false for a client on a private address, and for one in the node's own range: an
// office's machines can have public addresses behind its firewall.
func fromInternet(r *http.Request) bool {
	client, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil || !guard.PublicAddress(client.Addr()) {
		return false
	}
	own, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if !ok {
		return false
	}
	ip, bits := client.Addr().Unmap(), 48
	if ip.Is4() {
		bits = 16
	}
	return !netip.PrefixFrom(ip, bits).Contains(own.AddrPort().Addr().Unmap())
}
