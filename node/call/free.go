package call

import (
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"net/http"
	"sync"
)

// executeFree runs a call for as long as its caller stays connected.
func (s *Seller) executeFree(ctx context.Context, w wanted) (Reply, error) {
	leave, err := s.admit(w)
	if err != nil {
		return Reply{}, err
	}
	secret := rand.Text()
	receipt, salt := w.receipt(requestID(s.node, "", secret), saltOf(secret)), saltOf(secret)
	receipt.Settlement = "free"
	to := s.spool(&receipt, salt, newFeed())
	work := sync.OnceValues(func() ([]byte, error) {
		defer close(to.feed.ended)
		defer leave()
		made, failure := w.service.run(ctx, w.capability, receipt.job(w.Request.Input), to)
		answer, err := s.conclude(&receipt, salt, made, failure)
		if err != nil {
			return nil, err
		}
		s.free.Add(receipt.RequestID, answer.Receipt)
		return json.Marshal(answer)
	})
	if w.capability.Files.Takes(EventStream) {
		go work() //nolint:errcheck // The call below returns the same.
		if events := to.feed.follow(ctx); events != nil {
			return Reply{Status: http.StatusOK, Stream: ThenAnswer(events, work)}, nil
		}
	}
	body, err := work()
	return Reply{Status: http.StatusOK, Body: body}, err
}
