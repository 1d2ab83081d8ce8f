// Package escrow is the durable record of every payment, and the loop that sees each to its end.
package escrow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/internal/money"
)

// Transfer is a signed EIP-3009 authorization.
type Transfer struct {
	// Chain is a CAIP-2 name such as "eip155:8453".
	Chain  string         `json:"chain"`
	Token  common.Address `json:"token"`
	From   common.Address `json:"from"`
	To     common.Address `json:"to"`
	Amount money.Amount   `json:"amount_atomic"`
	// ValidAfter and ValidBefore are Unix seconds, judged by the block's clock.
	ValidAfter  int64         `json:"valid_after"`
	ValidBefore int64         `json:"valid_before"`
	Nonce       common.Hash   `json:"nonce"`
	Signature   hexutil.Bytes `json:"signature"`
}

// Name identifies a payment. The token lets each name move money once.
type Name string

// Name is made of the chain, the token, the payer and the nonce.
func (t Transfer) Name() Name {
	return Name(fmt.Sprintf("%s/%x/%x/%x", t.Chain, t.Token[:], t.From[:], t.Nonce[:]))
}

// State is where a payment stands. Only Pending ever changes.
type State string

const (
	// Pending means that the outcome is unknown: the transfer can still land.
	Pending State = "pending"
	// Settled means that the token used the authorization and paid this recipient this amount.
	Settled State = "settled"
	// Diverted means that the payer cancelled the nonce, or spent it on another transfer.
	Diverted State = "diverted"
	// Expired means that the chain passed ValidBefore with the nonce unused.
	Expired State = "expired"
)

// Outcome is what the chain says of a transfer.
type Outcome struct {
	State State `json:"state"`
	// Transaction is zero unless the nonce was used, and the RPC showed where.
	Transaction common.Hash `json:"transaction,omitzero"`
	Block       uint64      `json:"block,omitzero"`
	// Time is the deciding block's.
	Time time.Time `json:"time,omitzero"`
}

// ErrUntraced means that an authorization is over and its nonce is spent, but that the RPC does not
// show on what. It has pruned those blocks, or the nonce was spent long before the payment was recorded.
var ErrUntraced = errors.New("the payment's nonce is spent, and the RPC does not show on what")

// Rail moves transfers on one chain and token. It is safe for concurrent use.
type Rail interface {
	// Submit hands a transfer to the facilitator. Calling it again, also after a restart, sends
	// nothing twice. Neither success nor failure says anything about the outcome.
	Submit(ctx context.Context, t Transfer) error
	// Await blocks until the outcome is final at the required depth, whoever submitted the
	// transfer. The nonce was unused at block since. Await rides out RPC failures and
	// reorganisations, and fails only when ctx ends, or with ErrUntraced.
	Await(ctx context.Context, t Transfer, since uint64) (Outcome, error)
	// BlockBefore returns the height of the last block older than t, or zero.
	BlockBefore(ctx context.Context, t time.Time) (uint64, error)
	// PaidBy reads the authorizations that a payer used, from a block on, as far as one query goes.
	PaidBy(ctx context.Context, payer common.Address, first uint64) (Stretch, error)
}
