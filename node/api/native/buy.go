package native

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/node/api"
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

func (s *Server) call(r *http.Request) (any, error) {
	purchase, err := Read[Purchase](s, r, strictly)
	if err != nil {
		return nil, err
	}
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

// patienceOf ends when the request has waited as many seconds as its query allows.
func patienceOf(r *http.Request) (context.Context, context.CancelFunc, error) {
	if !r.URL.Query().Has("wait") {
		return r.Context(), func() {}, nil
	}
	seconds, err := count(r.URL.Query(), "wait", 0)
	if err != nil {
		return nil, nil, err
	}
	patience, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	return patience, cancel, nil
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
func follow(r *http.Request, handle buy.Handle) (any, error) {
	patience, cancel, err := patienceOf(r)
	if err != nil {
		return nil, err
	}
	defer cancel()
	if strings.Contains(r.Header.Get("Accept"), call.EventStream) {
		if events := handle.Events(r.Context(), patience); events != nil {
			return call.Reply{Status: http.StatusOK, Stream: call.ThenAnswer(events, func() ([]byte, error) {
				result, err := tell(r.Context(), r, handle)
				if err != nil {
					return nil, err
				}
				return call.EncodeResult(*result)
			})}, nil
		}
	}
	result, err := tell(patience, r, handle)
	if err != nil {
		return nil, err
	}
	body, err := call.EncodeResult(*result)
	return call.Reply{Status: http.StatusOK, Body: body}, err
}

// tell returns how a call stands, and notes an outcome that has a caller to go to.
func tell(patience context.Context, r *http.Request, handle buy.Handle) (*call.Result, error) {
	result, err := handle.Result(patience)
	over := err == nil && result.Status != call.Pending || err != nil && !fault.From(err).Charged
	if over && r.Context().Err() == nil {
		handle.Told()
	}
	return result, err
}

func (s *Server) oneCall(r *http.Request) (any, error) {
	return follow(r, s.Buyer.CallsOf(r.Context()).Find(r.PathValue("id")))
}

func (s *Server) calls(r *http.Request) (any, error) {
	limit, err := count(r.URL.Query(), "limit", defaultPage)
	if err != nil {
		return nil, err
	}
	calls, err := s.Buyer.CallsOf(r.Context()).Recent(limit)
	return History{calls}, err
}

func (s *Server) boughtFile(r *http.Request) (any, error) {
	file, err := s.Buyer.CallsOf(r.Context()).File(r.PathValue("id"))
	return api.File(file), err
}
