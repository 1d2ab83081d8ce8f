package native

import (
	"net/http"

	"hanse/internal/fault"
)

// routeRoles adds the routes of `hanse verifier status` and `hanse bootstrap status`.
func (s *Server) routeRoles(route router) {
	route("GET /v1/node/verifier", func(*http.Request) (any, error) {
		if s.Verifier == nil {
			return nil, fault.New("not_a_verifier", "this node is no verifier; start it with `hanse run --role verifier`")
		}
		return s.Verifier.Status()
	})
	route("GET /v1/node/bootstrap", func(*http.Request) (any, error) {
		if !s.Bootstrap.Active() {
			return nil, fault.New("not_a_bootstrap", "this node is no bootstrap node; `hanse network show` names those of its network")
		}
		return s.Bootstrap.Status(), nil
	})
}
