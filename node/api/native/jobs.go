package native

import (
	"cmp"
	"context"
	"net/http"

	"hanse/node/call"
	"hanse/node/market/job"
)

// job makes an escrowed call.
func (s *Server) job(r *http.Request, purchase Purchase) (*call.Result, error) {
	purchase.ID = call.AccountOf(r.Context()).Scope(cmp.Or(purchase.ID, call.NewID()))
	id, err := s.Market.Jobs.Start(r.Context(), job.Order{Order: purchase.Order, House: purchase.House})
	if err != nil {
		return nil, err
	}
	return s.awaitJob(r, id, purchase.Detach)
}

func (s *Server) awaitJob(r *http.Request, id string, detach bool) (*call.Result, error) {
	patience, cancel, err := patienceOf(r)
	if err != nil {
		return nil, err
	}
	defer cancel()
	if detach {
		patience, cancel = context.WithTimeout(patience, 0)
		defer cancel()
	}
	result, err := s.Market.Jobs.Await(patience, id)
	if err != nil {
		return nil, err
	}
	if result.Status != call.Pending && r.Context().Err() == nil {
		s.Buyer.CallsOf(r.Context()).Find(result.ID).Told()
	}
	result.ID = call.AccountOf(r.Context()).Short(result.ID)
	return result, nil
}
