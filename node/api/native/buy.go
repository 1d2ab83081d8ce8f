package native

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/node/call"
	"hanse/node/call/buy"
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

// routeCalls adds the routes that the operator and buying tokens share.
func (s *Server) routeCalls(route router) {
	route("POST /v1/node/calls", withBody(s.call, strictly))
	route("POST "+uploadsPath, s.upload)
	route("GET /v1/node/calls", withLimit(func(r *http.Request, limit int) (any, error) {
		calls, err := s.Buyer.Recent(r.Context(), limit)
		return History{calls}, err
	}))
	route("GET /v1/node/calls/{id...}", func(r *http.Request) (any, error) {
		return follow(r, s.Buyer.Find(r.Context(), r.PathValue("id")))
	})
	route("GET "+call.BoughtPath+"{id...}", func(r *http.Request) (any, error) {
		return serveFile(s.Buyer.Find(r.Context(), r.PathValue("id")).File())
	})
}

func (s *Server) call(r *http.Request, purchase Purchase) (_ any, err error) {
	if purchase.ID, err = idOf(r, purchase.ID); err != nil {
		return nil, err
	}
	if purchase.DryRun {
		return s.Buyer.Plan(r.Context(), purchase.Order)
	}
	if purchase.Detach && purchase.ID == "" && !purchase.Rejoin {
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

// idOf takes an id from the Idempotency-Key header or from the body.
func idOf(r *http.Request, inBody string) (string, error) {
	// The header's specification puts the key in quotes, and most clients do not.
	key := strings.Trim(r.Header.Get("Idempotency-Key"), `"`)
	if key != "" && inBody != "" && key != inBody {
		return "", fault.New("bad_request", `the Idempotency-Key header and "id" differ; give one`)
	}
	return cmp.Or(key, inBody), nil
}

// follow answers with a call's events if it has any and the client takes them, and else with its result.
// It waits for as many seconds as the query allows.
func follow(r *http.Request, handle buy.Handle) (any, error) {
	waiting := r.Context()
	if p := paramsOf(r); p.Has("wait") {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(waiting, time.Duration(p.count("wait", 0))*time.Second)
		defer cancel()
		if p.err != nil {
			return nil, p.err
		}
	}
	resultWithin := func(waiting context.Context) ([]byte, error) {
		result, err := handle.Tell(r.Context(), waiting)
		if err != nil {
			return nil, err
		}
		return call.EncodeResult(*result)
	}
	if strings.Contains(r.Header.Get("Accept"), call.EventStream) {
		if events := handle.Events(r.Context(), waiting); events != nil {
			return call.Reply{Status: http.StatusOK, Stream: call.ThenAnswer(events, func() ([]byte, error) { return resultWithin(r.Context()) })}, nil
		}
	}
	body, err := resultWithin(waiting)
	return call.Reply{Status: http.StatusOK, Body: body}, err
}
