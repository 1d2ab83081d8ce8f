package api

import (
	"context"
	"crypto/subtle"
	"net/http"
	"path"
	"strings"

	"hanse/internal/fault"
)

const (
	// GuestHeader carries a closed network's guest token beside an Authorization header of another kind.
	GuestHeader = "Hanse-Token"
	// GuestPrefix and the token start the base URL of a client that can set no header.
	GuestPrefix = "/guest/"
)

// open names the only routes of a closed network's node that need no token. Each shows a stranger nothing.
func open(r *http.Request) bool {
	switch at := r.URL.Path; at {
	case "/healthz", "/readyz":
		return true
	case "/v1/network/socket", "/v1/network/results":
		// A service proves itself here with its own secret.
		return true
	default:
		// The operator's pages have their own sign-in.
		clean := path.Clean(at) + "/"
		return strings.HasPrefix(at, "/console") && strings.HasPrefix(clean, "/console/") && !strings.HasPrefix(clean, "/console/people/") && !strings.Contains(at, "..")
	}
}

// Closed puts every route of next behind the operator's token, one that known knows, or the guest
// token, which opens only what an open network's node serves to anyone.
func (g *Gate) Closed(guestToken string, known func(*http.Request) bool, next http.Handler) http.Handler {
	isToken := func(text string) bool { return subtle.ConstantTimeCompare([]byte(text), []byte(guestToken)) == 1 }
	// Cookies ignore ports, so each node's has its own name.
	cookieName := "hanse_guest_" + guestToken[:6]
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Vary", GuestHeader+", Authorization, Cookie")
		rest, prefixed := strings.CutPrefix(r.URL.Path, GuestPrefix)
		if given, _, _ := strings.Cut(rest, "/"); prefixed && isToken(given) {
			// A page's links lack the prefix.
			http.SetCookie(w, &http.Cookie{Name: cookieName, Value: guestToken, Path: "/", HttpOnly: true, Secure: isSecure(r), SameSite: http.SameSiteLaxMode})
			mount := GuestPrefix + guestToken
			http.StripPrefix(mount, next).ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), mountKey{}, mount)))
			return
		}
		cookie, absent := r.Cookie(cookieName)
		if g.IsOperator(r) || isToken(r.Header.Get(GuestHeader)) || isToken(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")) ||
			absent == nil && isToken(cookie.Value) || open(r) || known(r) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		Refuse(w, fault.New("closed_network",
			"this node's network is closed; its operator gets a token with `hanse network token`, which goes in the header %s", GuestHeader))
	})
}
