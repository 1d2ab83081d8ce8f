package native

import (
	"bytes"
	"io"
	"net/http"

	"hanse/escrow"
	"hanse/node/call"
)

// Relay makes a stranger's call for another edge, as the execute route would. r is that edge's own
// request, and its URL is what a 402 names.
func (s *Server) Relay(r *http.Request, agent string, envelope []byte, payment string) (call.Reply, error) {
	r = r.Clone(r.Context())
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(envelope)), int64(len(envelope))
	r.SetPathValue("agent", agent)
	r.Header.Set(escrow.PaymentHeader, payment)
	result, err := s.executeAnywhere(r)
	reply, _ := result.(call.Reply)
	return reply, err
}
