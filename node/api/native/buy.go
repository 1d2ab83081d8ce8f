package native

import (
	"context"
	"net/http"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/call"
)

// Purchase is an order and how to answer it.
type Purchase struct {
	call.Order
	// Detach answers once the call is placed, without its result.
	Detach bool `json:"detach,omitzero"`
	// DryRun answers with a call.Plan, and calls nobody.
	DryRun bool `json:"dry_run,omitzero"`
}

// History is the latest calls, newest first.
type History struct {
	Calls []call.Summary `json:"calls"`
}

func (s *Server) call(r *http.Request) (any, error) {
	purchase, err := Read[Purchase](s, r)
	if err != nil {
		return nil, err
	}
	// The header's specification puts the key in quotes, and most clients do not.
	if key := strings.Trim(r.Header.Get("Idempotency-Key"), `"`); key != "" {
		if purchase.ID != "" && purchase.ID != key {
			return nil, fault.New(http.StatusBadRequest, "bad_request", `the Idempotency-Key header and "id" differ; give one`)
		}
		purchase.ID = key
	}
	if purchase.DryRun {
		return s.Buyer.Plan(r.Context(), purchase.Order)
	}
	if purchase.Detach && purchase.ID == "" {
		purchase.ID = call.NewID()
	}
	handle, err := s.Buyer.Start(r.Context(), purchase.Order)
	if err != nil {
		return nil, err
	}
	if purchase.Detach {
		handle.Placed(r.Context())
		return handle.Now(r.Context())
	}
	return follow(r, handle)
}

// follow answers with a call's events if it has any and the client takes them, and else with its result.
func follow(r *http.Request, handle call.Handle) (any, error) {
	patience := r.Context()
	if r.URL.Query().Has("wait") {
		seconds, err := count(r.URL.Query(), "wait", 0)
		if err != nil {
			return nil, err
		}
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(patience, time.Duration(seconds)*time.Second)
		defer cancel()
	}
	if strings.Contains(r.Header.Get("Accept"), call.EventStream) {
		if events := handle.Events(r.Context(), patience); events != nil {
			return call.Reply{Status: http.StatusOK, Stream: call.ThenAnswer(events, func() ([]byte, error) {
				result, err := handle.Result(r.Context())
				if err != nil {
					return nil, err
				}
				return api.Encode(result)
			})}, nil
		}
	}
	return handle.Result(patience)
}

func (s *Server) oneCall(r *http.Request) (any, error) {
	return follow(r, s.Buyer.Find(r.PathValue("id")))
}

func (s *Server) calls(r *http.Request) (any, error) {
	limit, err := count(r.URL.Query(), "limit", defaultPage)
	if err != nil {
		return nil, err
	}
	calls, err := s.Buyer.Recent(limit)
	return History{calls}, err
}

func (s *Server) boughtFile(r *http.Request) (any, error) {
	file, err := s.Buyer.File(r.PathValue("id"))
	return api.File(file), err
}
