package channel

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

// A seller that has been paid regularAfter times within regularWithin gets a channel.
const (
	regularAfter  = 3
	regularWithin = time.Hour
)

// Paid notes a call that was paid in another scheme.
func (b *buyer) Paid(home identity.NodeKey, payTo common.Address) {
	b.mu.Lock()
	defer b.mu.Unlock()
	times, _ := b.custom.Get(route{home, payTo})
	copy(times[:], times[1:])
	times[regularAfter-1] = time.Now()
	b.custom.Add(route{home, payTo}, times)
}

// Prepare implements escrow.Payer. With a channel and a listed price, it asks nobody.
func (b *buyer) Prepare(ctx context.Context, in escrow.Intent) (escrow.Offer, error) {
	if b.Chain == nil {
		return escrow.Offer{}, leave(in, wallet.ErrNoChain)
	}
	to := route{in.Home, in.Listed.PayTo}
	s := b.supplierAt(to)
	wanted := b.wants(in, to, s)
	if wanted && s != nil && !in.Quoted {
		return b.withSecret(in.Listed, in), nil
	}

	header, err := in.Challenge(ctx)
	if err != nil {
		return escrow.Offer{}, err
	}
	rows := readChallenge(header).Accepts
	// A seller leaves exact out for a price that its gas would eat.
	hasOther := slices.ContainsFunc(rows, func(r row) bool { return r.Scheme != Name })
	if !wanted && hasOther {
		return escrow.Offer{}, escrow.ErrOtherScheme
	}
	offer, terms, err := b.readRow(rows, in)
	if err == nil {
		err = cmp.Or(b.needContract(ctx), b.checkPast(terms))
	}
	if err != nil {
		return offer, leave(in, fault.New("no_channel", "the seller cannot be paid by channel: %v; try --pay exact", err))
	}
	if in.Metered && !in.Quoted {
		// The caller may have chosen a lower ceiling than the seller's.
		offer.Amount = min(offer.Amount, in.Listed.Amount)
	}
	if terms.Receiver == in.Listed.PayTo {
		b.use(b.register(opening{terms, in.Agent}))
	}
	return b.withSecret(offer, in), nil
}

// checkPast keeps a seller from taking one lead after another, each time under new terms.
func (b *buyer) checkPast(terms Terms) error {
	for _, s := range b.all() {
		if s.Terms.Salt != terms.Salt || s.Terms == terms {
			continue
		}
		record, err := b.load(s)
		replaced := s.Terms.Receiver == terms.Receiver && s.Terms.Payer == terms.Payer
		switch {
		case err != nil:
			return err
		case record.Disputed:
			return errDisputed
		case replaced && record.lead()+record.Open > 0:
			return errors.New("it has new terms, and its earlier channel is not yet settled")
		}
	}
	return nil
}

func leave(in escrow.Intent, cause error) error {
	if in.Chosen {
		return cause
	}
	return escrow.ErrOtherScheme
}

// wants is the choice of `--pay auto`: a channel for metered work and repeat custom, and none for a one-off call.
func (b *buyer) wants(in escrow.Intent, to route, s *supplier) bool {
	now := time.Now()
	switch {
	case in.Chosen:
		return true
	case b.MaxLocked == 0, s != nil && now.Unix() < s.avoidUntil.Load():
		return false
	case in.Metered, s != nil && s.inUse.Load():
		return true
	}
	times, _ := b.custom.Peek(to)
	return now.Sub(times[0]) < regularWithin
}

// readRow finds the 402's offer of a channel in this node's own money.
func (b *buyer) readRow(rows []row, in escrow.Intent) (offer escrow.Offer, terms Terms, err error) {
	i := slices.IndexFunc(rows, func(r row) bool {
		return r.Scheme == Name && r.Network == b.Payment.Network && common.HexToAddress(r.Asset) == b.Payment.Token
	})
	if i < 0 {
		return offer, terms, errors.New("it offers none")
	}
	row := rows[i]
	offer.Extra = textMembers(row.Extra)
	terms = Terms{Payer: b.Wallet.Address(), PayerAuthorizer: b.authorizer, Token: b.Payment.Token, Salt: common.Hash(in.Home)}
	err = errors.Join(offer.PayTo.UnmarshalText([]byte(row.PayTo)), offer.Amount.UnmarshalText([]byte(row.Amount)),
		terms.ReceiverAuthorizer.UnmarshalText([]byte(offer.Extra["receiverAuthorizer"])))
	if err != nil {
		return offer, terms, errors.New("its offer is malformed")
	}
	delay, _ := row.Extra["withdrawDelay"].(float64)
	if delay < (15*time.Minute).Seconds() || delay > longestDelay.Seconds() {
		return offer, terms, errors.New("it could keep a deposit for over two days, or names no delay that the contract allows")
	}
	terms.Receiver, terms.WithdrawDelay = offer.PayTo, uint32(delay)
	for _, member := range []string{"name", "version", "minDeposit", "receiverAuthorizer"} {
		delete(offer.Extra, member)
	}
	return offer, terms, nil
}

// CanPay implements escrow.Payer.
func (b *buyer) CanPay(ctx context.Context, in escrow.Intent, offer escrow.Offer) error {
	var record bought
	if s := b.supplierAt(route{in.Home, offer.PayTo}); s != nil {
		var err error
		if record, err = b.load(s); err != nil {
			return err
		}
	}
	need := offer.Amount.Minus(record.unspent())
	if need == 0 {
		return nil
	}
	_, err := b.affordable(ctx, need, need)
	return err
}

// affordable returns how much of a wanted deposit the wallet can make. Beyond what is needed, it leaves half
// of what is free for other sellers.
func (b *buyer) affordable(ctx context.Context, need, want money.Amount) (money.Amount, error) {
	funds, err := b.Wallet.Funds(ctx, b.Wallet.Address())
	if err != nil {
		return 0, err
	}
	if funds.Free() < max(need, 1) {
		return 0, fault.New("insufficient_funds", "this takes a deposit of %s and the wallet has %s free; send USDC on %s to %s",
			need, funds.Free(), b.Payment.Network, funds.Address)
	}
	return max(need, min(want, (funds.Free()+1)/2)), nil
}

// IsOpen reports whether a call to that seller would find a channel with money in it.
func (b *buyer) IsOpen(home identity.NodeKey, payTo common.Address) bool {
	s := b.supplierAt(route{home, payTo})
	return s != nil && s.inUse.Load()
}

// challenge is what a buyer reads of a 402.
type challenge struct {
	Error   string `json:"error"`
	Accepts []row  `json:"accepts"`
}

// row sheds the SDK's own decoder, which would refuse a whole 402 for one row that it does not know.
type row escrow.Requirements

// readChallenge takes a malformed 402 for one that offers nothing.
func readChallenge(header string) (c challenge) {
	if escrow.DecodeHeader(header[:min(len(header), headerLimit)], &c) != nil {
		return challenge{}
	}
	return c
}

// withSecret gives an offer the call's secret. It comes from the call's id, so that the id pays once, also
// after a restore.
func (b *buyer) withSecret(offer escrow.Offer, in escrow.Intent) escrow.Offer {
	extra := map[string]string{}
	maps.Copy(extra, offer.Extra)
	extra[escrow.SecretMember] = base64.RawURLEncoding.EncodeToString(b.derive("call", in.Home.String()+in.ID).Bytes()[:18])
	offer.Extra = extra
	return offer
}
