package api

import (
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"hanse/internal/fault"
)

// Refusal is what a caller may be told of an error. An internal one can name files and addresses, so only
// the operator hears it.
func Refusal(log *slog.Logger, r *http.Request, err error, toOperator bool) *fault.Error {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		log.Debug("refused a request", "route", r.Pattern, "error", err)
		return known
	}
	if r.Context().Err() == nil {
		log.Error("a request failed", "route", r.Pattern, "error", err)
	}
	if toOperator {
		return fault.From(err)
	}
	return fault.New("error", "the node failed; its log says why")
}

// Refuse sends an error in the form of hanse's own API.
func Refuse(w http.ResponseWriter, refusal *fault.Error) {
	body, _ := Encode(map[string]any{"error": refusal}) // A fault holds only plain data.
	Write(w, refusal.Status, body)
}

// Bearer returns a request's token.
func Bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
