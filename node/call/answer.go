package call

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/store"
)

// answer waits for a claimed call and returns how it stands. It never asks for another payment.
func (s *Seller) answer(ctx context.Context, id, hash, salt string) (Reply, error) {
	record, err := store.Load[sale](s.cfg.Store, salePrefix+id)
	if err != nil {
		return Reply{}, errUnknown(id, err)
	}
	if record.RequestHash != hash {
		return Reply{}, errPaymentUsed
	}
	settling, cancel := context.WithTimeout(ctx, s.cfg.SettleWait)
	defer cancel()
	defer context.AfterFunc(s.undecided, cancel)()
	payment, err := s.cfg.Book.Wait(settling, record.Payment)
	if err != nil {
		return pendingReply(id, record.Receipt.TraceID)
	}
	s.mu.RLock()
	running := s.feeds[id]
	s.mu.RUnlock()
	var events io.ReadCloser
	if running != nil {
		events = running.follow(ctx)
	} else if _, err := s.cfg.Store.Get(streamedPrefix + id); err == nil {
		if file, err := s.File(id, fileKey(salt)); err == nil {
			events = file
		}
	}
	final := func() (Reply, error) {
		if running != nil {
			running.wait(ctx)
		}
		return s.storedAnswer(ctx, id, payment)
	}
	if events == nil {
		return final()
	}
	return Reply{Status: http.StatusOK, Settled: x402.SettledHeader(payment.Transfer, payment.Outcome), Stream: ThenAnswer(events, func() ([]byte, error) {
		reply, err := final()
		if err == nil && reply.Status != http.StatusOK {
			err = errStopping
		}
		return reply.Body, err
	})}, nil
}

func (s *Seller) storedAnswer(ctx context.Context, id string, payment escrow.Payment) (Reply, error) {
	if err := memory.Stored.Hold(ctx, s.cfg.Store.Size(answerPrefix+id)); err != nil {
		return Reply{}, errUnknown(id, err)
	}
	var record sale
	var body []byte
	err := s.cfg.Store.View(func(r store.Reader) (err error) {
		if record, err = store.Load[sale](r, salePrefix+id); err == nil && record.Receipt.Status != Pending {
			body, err = r.Get(answerPrefix + id)
		}
		return err
	})
	switch {
	case payment.Outcome.State != escrow.Settled:
		return Reply{}, fault.WithStatus(http.StatusConflict, "payment_"+string(payment.Outcome.State),
			"the payment did not go through: it is %s; ask again with a new one", payment.Outcome.State)
	case errors.Is(err, store.ErrNotFound):
		gone := fault.New("result_expired", "the result is no longer kept; its receipt is")
		gone.Charged, gone.RequestID = true, id
		return Reply{}, gone
	case err != nil:
		return Reply{}, errUnknown(id, err)
	case record.Receipt.Status == Pending:
		return pendingReply(id, record.Receipt.TraceID)
	}
	return Reply{Status: http.StatusOK, Body: body, Settled: x402.SettledHeader(payment.Transfer, payment.Outcome)}, nil
}

// pendingReply is a 202 and not an error, because a client that retries an error signs a second payment.
func pendingReply(id, traceID string) (Reply, error) {
	body, err := json.Marshal(Answer{
		ProtocolVersion: protocolVersion, RequestID: id, TraceID: traceID, Status: Pending,
		Error: &fault.Error{
			Code: "outcome_unknown", Charged: true, Retryable: true, RequestID: id,
			Message: "this call is not decided yet; do not pay again, but send the same request with the same payment header",
		},
	})
	return Reply{Status: http.StatusAccepted, Body: body}, err
}

// Receipt returns the signed account of a call as it stands now.
func (s *Seller) Receipt(id string) (jsontext.Value, error) {
	if receipt, ok := s.free.Get(id); ok {
		return receipt, nil
	}
	record, payment, err := s.sale(id)
	if err != nil {
		return nil, err
	}
	record.Receipt.paidBy(payment)
	return record.Receipt.sign(s.cfg.Key, s.cfg.Network)
}
