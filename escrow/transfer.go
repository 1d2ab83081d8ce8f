// Package escrow is the durable record of every payment, and the loop that sees each to its end.
package escrow

import (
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
