package sell

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
)

// answer waits for an accepted call and returns how it stands. It never asks for another payment.
func (s *Seller) answer(ctx context.Context, record sale, p payment) (call.Reply, error) {
	id, charge := record.id(), record.Payment
	if charge.State == escrow.Pending {
		settling, cancel := context.WithTimeout(ctx, s.cfg.Wallet.SettleWait)
		defer cancel()
		defer context.AfterFunc(s.waiting, cancel)()
		var err error
		if charge, err = p.scheme.Secure(settling, charge); err != nil {
			return call.PendingReply(id, record.Receipt.TraceID)
		}
	}
	running := s.feed(id)
	if running != nil {
		context.AfterFunc(ctx, running.HangUp)
	}
	if running != nil && p.hungUp {
		running.HangUp()
	}
	final := func() (call.Reply, error) {
		if running != nil {
			running.Wait(ctx)
		}
		if running != nil && running.HasEnded() && running.reply != nil {
			return *running.reply, nil
		}
		return s.storedAnswer(ctx, record, charge)
	}
	events := s.events(ctx, running, id, p.salt)
	if events == nil {
		return final()
	}
	if response, err := s.cfg.Store.Get(responsePrefix + id); err == nil {
		charge.Response = string(response)
	}
	stream := call.ThenAnswer(events, func() ([]byte, error) {
		reply, err := final()
		if err == nil && reply.Status != http.StatusOK {
			err = call.ErrStopping
		}
		return reply.Body, err
	})
	return call.Reply{Status: http.StatusOK, Settled: charge.Response, Stream: stream}, nil
}

// events is nil for a call that does not stream.
func (s *Seller) events(ctx context.Context, running *saleFeed, id, salt string) io.ReadCloser {
	if running != nil {
		return running.Follow(ctx)
	}
	if _, err := s.cfg.Store.Get(streamedPrefix + id); err != nil {
		return nil
	}
	file, err := s.File(id, call.FileKey(salt))
	if err != nil {
		return nil
	}
	return file
}

func (s *Seller) storedAnswer(ctx context.Context, record sale, charge escrow.Charge) (call.Reply, error) {
	id := record.id()
	if charge.State != escrow.Settled {
		return call.Reply{}, fault.WithStatus(http.StatusConflict, "payment_"+string(charge.State),
			"the payment did not go through: it is %s; ask again with a new one", charge.State)
	}
	if err := memory.Stored.Hold(ctx, s.cfg.Store.Size(answerPrefix+id)); err != nil {
		return call.Reply{}, call.Unknown(id, err)
	}
	reply, open := call.Reply{Status: http.StatusOK, Settled: charge.Response}, false
	err := s.cfg.Store.View(func(r store.Reader) (err error) {
		reply.Body, err = r.Get(answerPrefix + id)
		if errors.Is(err, store.ErrNotFound) {
			_, err = r.Get(orderPrefix + id)
			open = err == nil
			return err
		}
		if whole, ok := s.unstored.Peek(id); ok {
			s.unstored.Remove(id)
			reply.Body = whole
		}
		if err == nil && charge.Partial {
			err = s.completeReply(r, id, &reply)
		}
		return err
	})
	switch {
	case open:
		return call.PendingReply(id, record.Receipt.TraceID)
	case errors.Is(err, store.ErrNotFound):
		gone := fault.New("result_expired", "the result is no longer kept; its receipt is")
		gone.Charged, gone.RequestID = true, id
		return call.Reply{}, gone
	case err != nil:
		return call.Reply{}, call.Unknown(id, err)
	}
	return reply, nil
}

// completeReply adds what the stored answer of a Partial charge leaves out. Such a sale never changes once it has
// ended, so its receipt comes out the same each time.
func (s *Seller) completeReply(r store.Reader, id string, reply *call.Reply) error {
	response, noResponse := r.Get(responsePrefix + id)
	record, noSale := store.Load[sale](r, salePrefix+id)
	if err := cmp.Or(noResponse, noSale); err != nil {
		return err
	}
	receipt, err := record.Receipt.Sign(s.cfg.Key, s.cfg.Network)
	reply.Settled, reply.Body = string(response), call.WithReceipt(reply.Body, receipt)
	return err
}

// end writes how a call ended into its receipt.
func (s *Seller) end(receipt *call.Receipt, out output, failure *link.Failure) {
	receipt.Status, receipt.Units = call.Completed, out.units
	receipt.FinishedAt = time.Now().UTC().Truncate(time.Millisecond)
	if failure != nil {
		receipt.Status, receipt.ErrorCode = call.Failed, failure.Code
	}
	// A rejection's reason can quote the input, which no log may hold.
	if failure != nil && failure.Code != link.Rejected {
		s.cfg.Log.Warn("a call failed", "request", receipt.RequestID, "agent", receipt.Payee, "why", failure.Message, "detail", failure.Detail)
	}
	if s.cfg.Sold != nil {
		s.cfg.Sold(*receipt)
	}
}

// conclude ends a call's receipt, and returns the answer that is to carry it.
func (s *Seller) conclude(receipt *call.Receipt, salt string, out output, failure *link.Failure) call.Answer {
	s.end(receipt, out, failure)
	receipt.ResultHash = call.ContentHash(salt, out.result)
	answer := call.Answer{
		ProtocolVersion: call.ProtocolVersion, RequestID: receipt.RequestID, TraceID: receipt.TraceID,
		Status: receipt.Status, Result: out.result, Salt: salt,
	}
	if out.file != nil {
		receipt.ResultKind, answer.FileURL = call.FileResult, call.FilePath(receipt.RequestID, salt)
	}
	if failure != nil {
		charged := receipt.Settlement == string(escrow.Settled) && receipt.Amount > 0
		answer.Error = &fault.Error{Code: failure.Code, Message: failure.Message, RequestID: receipt.RequestID, Charged: charged}
	}
	return answer
}

// Receipt returns the signed receipt of a call as it stands now. An escrowed call's is its task's.
func (s *Seller) Receipt(id string) (jsontext.Value, error) {
	if receipt, ok := s.free.Get(id); ok {
		return receipt, nil
	}
	if _, err := call.HomeOf(id); err != nil {
		return nil, err
	}
	record, err := s.sale(id)
	if err != nil {
		return nil, err
	}
	record.Receipt.PaidBy(record.Payment)
	return record.Receipt.Sign(s.cfg.Key, s.cfg.Network)
}

// File opens a file that this node sold.
func (s *Seller) File(requestID, key string) (*os.File, error) {
	return s.cfg.Files.Get(soldName(requestID, key))
}

func soldName(requestID, key string) string { return identity.Digest("sold", requestID, key).String() }
