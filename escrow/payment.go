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

// PaidEarlier reports whether a settled payment's nonce may have been spent before this record was made,
// as by another copy of the node. Its payee is then not to blame for what became of the request.
func (p Payment) PaidEarlier() bool { return p.Outcome.State == Settled && p.Outcome.Block <= p.Since }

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

// storedPayment is a Payment on disk. Its signature is encrypted, since whoever holds one can submit it.
type storedPayment struct {
	Payment
	Sealed []byte `json:"sealed,omitzero"`
}

var errSealed = errors.New("a stored authorization cannot be decrypted: keys/agent.key is not the one that this node ran with")

func (b *Book) loadPayment(r store.Reader, ref Ref) (Payment, error) {
	stored, err := store.Load[storedPayment](r, paymentPrefix+string(ref))
	if err != nil || stored.Sealed == nil {
		return stored.Payment, err
	}
	if stored.Transfer.Signature, err = b.sealer.Open(nil, nil, stored.Sealed, []byte(stored.Ref())); err != nil {
		return stored.Payment, errSealed
	}
	return stored.Payment, nil
}

func (b *Book) savePayment(tx *store.Tx, p Payment) error {
	if p.Outcome.State == Pending {
		tx.Set(unsettledPrefix+string(p.Ref()), nil)
	} else {
		tx.Delete(unsettledPrefix + string(p.Ref()))
	}
	stored := storedPayment{Payment: p}
	if len(p.Transfer.Signature) > 0 {
		stored.Sealed = b.sealer.Seal(nil, nil, p.Transfer.Signature, []byte(p.Ref()))
		stored.Transfer.Signature = nil
	}
	return tx.Save(paymentPrefix+string(p.Ref()), stored)
}
