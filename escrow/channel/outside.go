package channel

// This file pays sellers outside the network, by the standard's own rules: one call at a time, a voucher for
// exactly the total with that call, and any deposit in the same request.

import (
	"context"
	"encoding/json/v2"
	"errors"

	sdk "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
)

var errInUse = errors.New("another call is on the channel")

func (b *bought) outside() bool { return b.URL.Address != "" }

func (b *bought) outsideObstacle(ceiling money.Amount) error {
	var coming money.Amount
	if b.Deposit != nil {
		coming = b.Deposit.Amount
	}
	switch {
	case b.Open > 0:
		return errInUse
	case b.shortfall(ceiling) > coming:
		return errUnfunded
	}
	return nil
}

// correct takes an outside seller's total, on which every voucher must build. A lower one costs nothing.
func (b *bought) correct(seller Standing) {
	b.reconcile(seller, 0)
	b.Charged = min(b.Charged, max(seller.Charged, b.Claimed))
}

// awaitTurn returns once the open call may have ended.
func (b *buyer) awaitTurn(ctx context.Context, s *supplier) error {
	for {
		changed := b.changed.next()
		record, err := b.load(s)
		if err != nil || record.Open == 0 {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// noteURL remembers where to ask for the deposit back.
func (b *buyer) noteURL(s *supplier, to escrow.URL) error {
	record, err := b.load(s)
	if err != nil || record.URL == to {
		return err
	}
	_, err = b.update(s, func(_ *store.Tx, record *bought) error {
		record.URL = to
		return nil
	})
	return err
}

// standardPayment signs for the one open call.
func (b *buyer) standardPayment(r store.Reader, s *supplier) (string, error) {
	record, err := store.Load[bought](r, b.boughtKey(s.id))
	if err != nil {
		return "", err
	}
	total, d := record.Charged+record.Open, record.Deposit
	if total <= record.Balance || d == nil {
		return b.standardHeader(s, total, map[string]any{"type": "voucher"})
	}
	signed := signedDeposit{d.ValidAfter, d.ValidBefore, d.Salt, d.Signature}
	return b.standardHeader(s, total, map[string]any{
		"type": "deposit", "deposit": map[string]any{"amount": d.Amount, "authorization": map[string]any{"erc3009Authorization": signed}},
	})
}

// standardHeader adds the channel and a voucher to a payload. Whoever sends it adds the 402's row.
func (b *buyer) standardHeader(s *supplier, total money.Amount, payload map[string]any) (string, error) {
	signature, err := sign(b.GasKey, b.digests.voucher(s.id, total))
	payload["channelConfig"], payload["voucher"] = s.Terms, namedVoucher{Voucher{total, signature}, s.id}
	return escrow.EncodeHeader(map[string]any{"payload": payload}), err
}

// payAsCorrected signs anew for the open call.
func (b *buyer) payAsCorrected(ctx context.Context, s *supplier, challenge string) (string, error) {
	record, _, err := b.takeCorrection(ctx, s, challenge)
	if err != nil {
		return "", err
	}
	if record.Disputed {
		return "", errDisputed
	}
	if err := b.fund(ctx, s, 0); err != nil {
		return "", err
	}
	return b.standardPayment(b.Store, s)
}

// takeCorrection also returns the total that the seller named.
func (b *buyer) takeCorrection(ctx context.Context, s *supplier, challenge string) (bought, money.Amount, error) {
	standing, err := readCorrection(challenge)
	if err == nil {
		err = b.checkOwn(s, standing.Voucher)
	}
	if err == nil {
		_, _, err = b.refresh(ctx, s)
	}
	if err != nil {
		return bought{}, 0, err
	}
	record, err := b.update(s, func(_ *store.Tx, record *bought) error {
		record.correct(standing)
		return nil
	})
	return record, standing.Charged, err
}

// readCorrection finds the seller's account in a 402.
func readCorrection(header string) (Standing, error) {
	c := readChallenge(header)
	for _, row := range c.Accepts {
		var said struct {
			State *struct {
				Charged money.Amount `json:"chargedCumulativeAmount"`
			} `json:"channelState"`
			Voucher struct {
				Voucher
				Signed money.Amount `json:"signedMaxClaimable"`
			} `json:"voucherState"`
		}
		if c.Error == sdk.ErrCumulativeAmountMismatch && json.Unmarshal(escrow.Marshal(row.Extra), &said) == nil && said.State != nil {
			return Standing{Charged: said.State.Charged, Voucher: Voucher{said.Voucher.Signed, said.Voucher.Signature}}, nil
		}
	}
	return Standing{}, fault.New("channel_refused", "the seller refused, and its own words are %.200q", c.Error)
}

// askForRefund is closeTogether for an outside seller.
func (b *buyer) askForRefund(ctx context.Context, s *supplier, record bought) error {
	if record.unspent() == 0 {
		return nil
	}
	challenge, err := b.sendRefund(ctx, s, record.URL, record.Charged)
	if err == nil && challenge != "" {
		var total money.Amount
		if record, total, err = b.takeCorrection(ctx, s, challenge); err != nil {
			return err
		}
		// Even a disputed total is one that the seller holds a voucher for already.
		challenge, err = b.sendRefund(ctx, s, record.URL, min(total, record.Signed))
	}
	switch {
	case err != nil:
		return err
	case challenge != "":
		return fault.New("channel_refused", "the seller refused the refund, and its own words are %.200q", readChallenge(challenge).Error)
	}
	return b.awaitChain(ctx, s, func(record bought) bool { return record.unspent() == 0 })
}

func (b *buyer) sendRefund(ctx context.Context, s *supplier, to escrow.URL, total money.Amount) (challenge string, err error) {
	payment, err := b.standardHeader(s, total, map[string]any{"type": "refund"})
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return b.Outside(ctx, to, payment)
}

// Secure implements escrow.Scheme. A voucher is secured once it is on disk, but the next call to an outside
// seller must know whether this one's deposit has landed.
func (s *Scheme) Secure(ctx context.Context, c escrow.Charge) (escrow.Charge, error) {
	supplier := s.supplier(channelOf(c))
	if supplier == nil || c.Amount == 0 {
		return c, nil
	}
	record, err := s.buyer.load(supplier)
	if err != nil || !record.outside() || record.shortfall(0) == 0 {
		return c, err
	}
	return c, s.awaitChain(ctx, supplier, func(record bought) bool { return record.Deposit == nil })
}
