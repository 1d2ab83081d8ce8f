package escrow

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/money"
)

// Exact names the scheme in which each call is one transfer.
const Exact = "exact"

// Charge is one call's payment, in any scheme. The purchase or the sale keeps it, so a scheme needs no
// record of its own for a call.
type Charge struct {
	Scheme string `json:"scheme"`
	// Name is the same at the buyer and the seller, and no other call has it.
	Name    Name   `json:"name"`
	Request string `json:"request"`
	// Ref is the scheme's own: a payment in the Book, say, or a channel.
	Ref Ref `json:"ref,omitzero"`
	// Allowance is the Intent's, at the buyer.
	Allowance string `json:"allowance,omitzero"`

	Chain string         `json:"chain,omitzero"`
	Token common.Address `json:"token,omitzero"`
	From  common.Address `json:"from,omitzero"`
	To    common.Address `json:"to,omitzero"`
	Nonce common.Hash    `json:"nonce,omitzero"`

	// Partial means that the scheme takes only what was used, and itself passes on any Share. Otherwise
	// it takes the ceiling, and the seller's wallet pays refunds and shares.
	Partial bool `json:"partial,omitzero"`
	// Amount is the ceiling until the call has ended.
	Ceiling money.Amount `json:"ceiling_atomic"`
	Amount  money.Amount `json:"amount_atomic"`
	// Outcome is Settled once the payment is secured.
	Outcome

	// Overdue means that the buyer's call has failed for want of an answer, which may yet come.
	Overdue bool `json:"overdue,omitzero"`

	// Repeated means that another copy of the node may have made this payment, for a request that is lost.
	Repeated bool `json:"-"`
	// Response is the PAYMENT-RESPONSE header. It is kept only as long as the answer.
	Response string `json:"-"`
}

// keepPartial is the least time for which a call that was paid without a transfer keeps its whole record.
const keepPartial = 7 * 24 * time.Hour

// KeptFor is how long the call's record and receipt are stored, where zero is for good. Calls without a transfer
// come by the million, so only their lines in the journal outlive their results.
func (c Charge) KeptFor(results time.Duration) time.Duration {
	if !c.Partial {
		return 0
	}
	return max(results, keepPartial)
}

// MayCost reports whether money has moved, or still can.
func (c Charge) MayCost() bool { return c.Amount > 0 && c.State.MayCost() }

// MayCost reports whether a payment has landed, or still can.
func (s State) MayCost() bool { return s == Pending || s == Settled }

// UnmarshalJSONFrom also reads the first form of a stored charge: the Ref of an exact payment, alone.
func (c *Charge) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	if in.PeekKind() != '"' {
		type members Charge
		return json.UnmarshalDecode(in, (*members)(c))
	}
	*c = Charge{}
	err := json.UnmarshalDecode(in, &c.Ref)
	if c.Ref != "" {
		c.Scheme = Exact
	}
	return err
}

// Charge describes the payment as a call's.
func (p Payment) Charge() Charge {
	t := p.Transfer
	return Charge{
		Scheme: Exact, Name: t.Name(), Request: p.Request, Ref: p.Ref(), Allowance: p.Allowance,
		Chain: t.Chain, Token: t.Token, From: t.From, To: t.To, Nonce: t.Nonce,
		Ceiling: t.Amount, Amount: t.Amount, Outcome: p.Outcome, Repeated: p.Kind == Spending && p.PaidEarlier(),
	}
}
