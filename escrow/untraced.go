package escrow

import (
	"errors"
	"fmt"
	"time"
)

// ErrUntraced means that an authorization is over and its nonce is spent, but that the RPC does not
// show on what. It has pruned those blocks, or the nonce was spent long before the payment was recorded.
var ErrUntraced = errors.New("the payment's nonce is spent, and the RPC does not show on what")

// untracedOutcome settles a payment of this node's own with no transaction: only its key can have spent
// the nonce, so the money has left. Someone else's may have gone anywhere, and stays pending.
func untracedOutcome(p Payment) (Outcome, error) {
	if p.Kind == Income {
		return Outcome{}, fmt.Errorf("%w: set payments.rpc to one that has the logs from block %d on", ErrUntraced, p.Since)
	}
	return Outcome{State: Settled, Block: p.Since, Time: time.Now().UTC()}, nil
}

// PaidEarlier reports whether a settled payment's nonce may have been spent before this record was made,
// as by another copy of the node. Its payee is then not to blame for what became of the request.
func (p Payment) PaidEarlier() bool { return p.Outcome.State == Settled && p.Outcome.Block <= p.Since }
