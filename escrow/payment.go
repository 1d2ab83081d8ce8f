package escrow

import (
	"errors"
	"time"

	"hanse/internal/store"
)

// Kind says who signed a transfer and who submits it.
type Kind string

const (
	// Income was signed by someone else, and this node submits it.
	Income Kind = "income"
	// Spending was signed by this node for the payee to submit. It counts against the budget.
	Spending Kind = "spending"
	// Payout is signed and submitted by this node.
	Payout Kind = "payout"
)

// Ref finds a payment. It includes the kind because a node can buy from itself.
type Ref string

// RefOf returns the Ref that a payment of this kind and name has.
func RefOf(kind Kind, name Name) Ref { return Ref(string(kind) + "/" + string(name)) }

// Payment is the stored record of one transfer. It is kept for good.
type Payment struct {
	Kind     Kind     `json:"kind"`
	Transfer Transfer `json:"transfer"`
	// Request is the one thing that this payment pays for.
	Request string `json:"request"`
	// Allowance names the budget, besides the node's, that Spending counts against.
	Allowance string `json:"allowance,omitempty"`
	// Since is a block at which the nonce was unused.
	Since   uint64    `json:"since"`
	Created time.Time `json:"created"`
	Outcome Outcome   `json:"outcome"`
	// Held payments are watched, but submitted only after Release, which each run must call anew.
	Held bool `json:"held,omitzero"`
}

// Ref finds the payment again.
func (p Payment) Ref() Ref { return RefOf(p.Kind, p.Transfer.Name()) }

// ErrClaimed means that the payment's name is already tied to a request.
var ErrClaimed = errors.New("the payment is already recorded")

const (
	paymentPrefix   = "payment/"
	unsettledPrefix = "unsettled/"
)

// mayReplace allows one kind of second record under a name: a payout that expired unused is signed
// again with the same nonce, so the token still lets only one of them through.
func mayReplace(old, next Payment) bool {
	return next.Kind == Payout && old.Outcome.State == Expired && old.Request == next.Request
}

func (b *Book) loadPayment(r store.Reader, ref Ref) (Payment, error) {
	stored, err := store.Load[storedPayment](r, paymentPrefix+string(ref))
	if err != nil {
		return Payment{}, err
	}
	return b.sealer.open(stored)
}

func (b *Book) savePayment(tx *store.Tx, p Payment) error {
	if p.Outcome.State == Pending {
		tx.Set(unsettledPrefix+string(p.Ref()), nil)
	} else {
		tx.Delete(unsettledPrefix + string(p.Ref()))
	}
	return tx.Save(paymentPrefix+string(p.Ref()), b.sealer.seal(p))
}
