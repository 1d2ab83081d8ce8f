package sell

import (
	"context"
	"crypto/rand"
	"net/http"
	"sync"

	"hanse/node/call"
)

// executeFree runs a call for as long as its caller stays connected.
func (s *Seller) executeFree(ctx context.Context, r request) (call.Reply, error) {
	leave, err := s.admit(r)
	if err != nil {
		return call.Reply{}, err
	}
	free, err := r.load.takePlace(ctx, r.capability, longestQueue)
	if err != nil {
		leave()
		return call.Reply{}, errBusy(r.service.Manifest, r.capability)
	}
	secret := rand.Text()
	salt := call.SaltOf(secret)
	receipt := r.receipt(call.RequestID(s.node, "", secret))
	inputHash := call.StartHash(salt, r.Request.Input)
	receipt.Settlement = "free"
	feed := call.NewFeed()
	run := sync.OnceValues(func() (_ []byte, err error) {
		defer feed.End()
		out, failure := r.service.run(ctx, r.capability, jobOf(&receipt, r.Request.Input), s.destination(&receipt, salt, feed))
		free()
		leave()
		receipt.InputHash = inputHash()
		answer := s.conclude(&receipt, salt, out, failure)
		if answer.Receipt, err = receipt.Sign(s.cfg.Key, s.cfg.Network); err != nil {
			return nil, err
		}
		s.free.Add(receipt.RequestID, answer.Receipt)
		return call.EncodeAnswer(answer)
	})
	if r.capability.Files.Takes(call.EventStream) {
		go run() //nolint:errcheck // The call below returns the same.
		if events := feed.Follow(ctx); events != nil {
			return call.Reply{Status: http.StatusOK, Stream: call.ThenAnswer(events, run)}, nil
		}
	}
	body, err := run()
	return call.Reply{Status: http.StatusOK, Body: body}, err
}
