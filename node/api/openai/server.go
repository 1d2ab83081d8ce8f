// Package openai serves OpenAI's routes for models, chat completions and embeddings. Each request is one
// ordinary call, bought with the buying token that the client gives as its API key.
package openai

import (
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/catalog"
	"hanse/node/tokens"
)

// Server holds the parts of a node that the routes reach.
type Server struct {
	Gate    *api.Gate
	Tokens  *tokens.Tokens
	Catalog catalog.Catalog
	Buyer   *buy.Buyer
	Log     *slog.Logger
}

// Route adds the routes.
func (s *Server) Route(routes *http.ServeMux) {
	routes.Handle("GET /v1/models", s.serve(s.listModels))
	routes.Handle("GET /v1/models/{model...}", s.serve(s.showModel))
	routes.Handle("POST /v1/chat/completions", s.serve(s.buying(manifest.Chat)))
	routes.Handle("POST /v1/embeddings", s.serve(s.buying(manifest.Embeddings)))
}

// A handler returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

func (s *Server) serve(handle handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account, err := s.authenticate(r)
		if err == nil {
			err = handle(w, r.WithContext(call.WithAccount(r.Context(), account)))
		}
		if err == nil {
			return
		}
		refusal := api.Refusal(s.Log, r, err, s.Gate.IsOperator(r))
		status, body := errorOf(refusal)
		// OpenAI's clients obey this header before they look at the status.
		w.Header().Set("X-Should-Retry", strconv.FormatBool(refusal.Retryable && !refusal.Charged))
		api.Write(w, status, body)
	})
}

func (s *Server) authenticate(r *http.Request) (call.Account, error) {
	if s.Gate.IsOperator(r) {
		return "", nil
	}
	if !strings.HasPrefix(api.Bearer(r), tokens.Prefix) {
		return "", fault.New("unauthorized", "the API key is a buying token, which `hanse token create` makes")
	}
	return s.Tokens.Authenticate(api.Bearer(r))
}

// errorOf puts an error in OpenAI's form, under the status and code that OpenAI has for its kind.
func errorOf(refusal *fault.Error) (status int, body []byte) {
	status, code, kind := refusal.Status, refusal.Code, "invalid_request_error"
	switch {
	case status == http.StatusUnauthorized:
		code = "invalid_api_key"
	case code == "not_found":
		code = "model_not_found"
	case code == "over_budget" || code == "insufficient_funds":
		status, code, kind = http.StatusTooManyRequests, "insufficient_quota", "insufficient_quota"
	case status == http.StatusTooManyRequests:
		code, kind = "rate_limit_exceeded", "rate_limit_error"
	case status == http.StatusConflict || status == http.StatusUnprocessableEntity:
		status = http.StatusBadRequest
	case status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	body, _ = api.Encode(map[string]any{"error": map[string]any{ // It is plain data.
		"message": refusal.Message, "type": kind, "param": nil, "code": code, "hanse": refusal,
	}})
	return status, body
}
