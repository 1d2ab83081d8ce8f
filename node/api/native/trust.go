package native

import (
	"net/http"

	"hanse/reputation"
)

// routeTrust adds the routes of `hanse rate` and `hanse trust`.
func (s *Server) routeTrust(route router) {
	route("GET /v1/node/trust", func(r *http.Request) (any, error) { return s.Trust.PreTrust(r.Context()) })
	route("GET /v1/node/trust/{agent}", func(r *http.Request) (any, error) { return s.Trust.Explain(r.Context(), r.PathValue("agent")) })
	route("PUT /v1/node/trust/{agent}", func(r *http.Request) (any, error) { return s.Trust.Pin(r.Context(), r.PathValue("agent")) })
	route("DELETE /v1/node/trust/{agent}", func(r *http.Request) (any, error) { return s.Trust.Unpin(r.Context(), r.PathValue("agent")) })
	route("POST /v1/node/trust/{agent}/verdicts", withBody(s, func(r *http.Request, report reputation.Report) (any, error) {
		return s.Trust.Rate(r.Context(), r.PathValue("agent"), report)
	}))
}
