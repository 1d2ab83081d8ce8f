package channel

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/fxamacker/cbor/v2"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

// ticket is the payment header of a call between two nodes. Where the standard wants a voucher for exactly
// one call, a ticket's may cover any number that are in flight.
type ticket struct {
	Channel  ID             `cbor:"1,keyasint"`
	Payer    common.Address `cbor:"2,keyasint"`
	Receiver common.Address `cbor:"3,keyasint"`
	Ceiling  money.Amount   `cbor:"4,keyasint"`
	// Extra is what a stock client would echo from the 402.
	Extra map[string]string `cbor:"5,keyasint"`

	// The rest is added each time that the ticket is sent, and is never stored.

	// Pass shows that the buyer's node sent the ticket. A voucher cannot, since claims publish them.
	Pass common.Hash `cbor:"6,keyasint,omitzero"`
	// Owed is the sum of the buyer's receipts.
	Owed    money.Amount `cbor:"7,keyasint,omitzero"`
	Voucher Voucher      `cbor:"8,keyasint,omitzero"`
}

const ticketPrefix = "channel1."

func (t ticket) String() string {
	return ticketPrefix + base64.RawURLEncoding.EncodeToString(must(cbor.Marshal(t)))
}

func parseTicket(header string) (t ticket, err error) {
	if len(header) > headerLimit || len(header) < len(ticketPrefix) {
		return t, errBadTicket
	}
	raw, err := base64.RawURLEncoding.DecodeString(header[len(ticketPrefix):])
	if err != nil || cbor.Unmarshal(raw, &t) != nil || max(t.Ceiling, t.Owed, t.Voucher.Ceiling) > money.Max {
		return ticket{}, errBadTicket
	}
	return t, nil
}

// totalResponse is the PAYMENT-RESPONSE between nodes: the channel's running total with that call.
func totalResponse(total money.Amount) string { return ticketPrefix + total.Atomic() }

// totalIn is zero for a response that names no total.
func totalIn(response string) money.Amount {
	digits, _, _ := strings.Cut(strings.TrimPrefix(response, ticketPrefix), ".")
	total, _ := money.ParseAtomic(digits)
	return total
}

var errBadTicket = errors.New("the channel payment is malformed")

// Message is all that a buyer's node says to a seller's outside a call. It repeats the buyer's whole view, so
// a seller that has lost its record can make it again.
type Message struct {
	Terms Terms `json:"terms"`
	// PassHash is signed by the key that signs the vouchers.
	PassHash      common.Hash   `json:"pass_hash"`
	PassSignature hexutil.Bytes `json:"pass_signature"`
	Owed          money.Amount  `json:"owed_atomic"`
	Voucher       Voucher       `json:"voucher"`
	Credits       []Credit      `json:"credits,omitempty"`
	// Deposit asks the seller to submit it, and Close to return all that is not owed.
	Deposit *Deposit `json:"deposit,omitzero"`
	Close   bool     `json:"close,omitzero"`
}

// Sellers carries a Message to the node that it is for, whose Scheme.Answer replies.
type Sellers interface {
	Ask(ctx context.Context, home identity.NodeKey, m Message) (Standing, error)
}

// Answer does what a buyer's node asks, and returns this node's account of the channel.
func (s *seller) Answer(ctx context.Context, m Message) (Standing, error) {
	record, err := s.answer(ctx, m)
	if refusal, ok := errors.AsType[*escrow.Refusal](err); ok {
		return Standing{}, fault.New("channel_refused", "%v", refusal)
	}
	if err != nil {
		// The cause is about the operator's set-up.
		s.Log.Warn("cannot do what a channel's buyer asks", "error", err)
		return Standing{}, fault.New("cannot_settle", "the seller's node cannot send channel transactions just now")
	}
	return Standing{Charged: record.Charged, Pending: record.Pending, Voucher: record.Voucher}, nil
}

func (s *seller) answer(ctx context.Context, m Message) (sold, error) {
	if s.Chain == nil {
		return sold{}, wallet.ErrNoChain
	}
	id := s.digests.id(m.Terms)
	if !s.isPeers(m.Terms) || !signedBy(m.Terms.PayerAuthorizer, s.digests.pass(id, m.PassHash), m.PassSignature) {
		return sold{}, &escrow.Refusal{Reason: reasonSignature, Detail: "the channel is not the sender's with this node"}
	}
	c, err := s.meet(id, m.Terms)
	if err != nil {
		return sold{}, err
	}
	voucher, err := s.highestWith(c, m.Voucher)
	if err != nil {
		return sold{}, err
	}
	if m.Deposit != nil {
		_, err = s.deposit(ctx, c, *m.Deposit)
	} else {
		_, err = s.refresh(ctx, c)
	}
	if err != nil {
		return sold{}, err
	}
	record, err := s.update(c, func(tx *store.Tx, record *sold) error {
		record.PassHash = m.PassHash
		if record.Balance == 0 {
			return nil
		}
		if err := s.hear(tx, c, record, voucher, m.Owed); err != nil {
			return err
		}
		return s.takeCredits(tx, c, record, m.Credits)
	})
	if err != nil || !m.Close {
		return record, err
	}
	if _, _, err := s.refund(ctx, c, money.Max, false); err != nil {
		return record, err
	}
	return s.load(id)
}
