package basedagents

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/api"
	"hanse/node/registry"
)

// Refusal is the body of every error. Some codes add members.
type Refusal struct {
	Error   string `json:"error" doc:"A code such as bad_request, unauthorized, forbidden, not_found, conflict or rate_limited."`
	Message string `json:"message"`
	Details any    `json:"details,omitzero" doc:"For bad_request: formErrors, and fieldErrors by field."`
}

// invalid words the faults that huma finds in a request as BasedAgents does.
func invalid(found *huma.ErrorModel) error {
	var p registry.Problems
	if len(found.Errors) == 0 {
		p.Add("", "%s", found.Detail)
	}
	for _, cause := range found.Errors {
		_, field, _ := strings.Cut(cause.Location, ".")
		p.Add(fmt.Sprintf("%.100s", field), "%.200s", cause.Message)
	}
	return p.Err()
}

// refuse makes the exchange's error its reply.
func (s *Server) refuse(x *exchange) {
	refusal, known := errors.AsType[*fault.Error](x.err)
	switch {
	case known:
	case errors.Is(x.err, store.ErrClosed):
		refusal = fault.New("unavailable", "the node is stopping")
	default:
		refusal = fault.New("internal_error", "%v", api.Refusal(s.Log, x.request, x.err, false))
	}
	if x.caller != nil && (refusal.Status == http.StatusTooManyRequests || refusal.Status == http.StatusPaymentRequired) {
		_ = s.Registry.Release(x.caller) // Failing that, the client must sign again.
	}
	body := map[string]any{}
	if members, ok := refusal.Details.(map[string]any); ok {
		maps.Copy(body, members)
	} else if refusal.Details != nil {
		body["details"] = refusal.Details
	}
	if seconds, ok := body["retry_after"]; ok {
		x.header.Set("Retry-After", fmt.Sprint(seconds))
	}
	body["error"], body["message"] = refusal.Code, refusal.Message
	x.status = refusal.Status
	x.reply, _ = api.Encode(body) // A fault holds only plain data.
}
