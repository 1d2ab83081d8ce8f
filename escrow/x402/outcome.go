package x402

import (
	"bytes"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/escrow"
	"hanse/internal/money"
)

// Each of these events has the payer as its first indexed field.
var (
	usedTopic      = crypto.Keccak256Hash([]byte("AuthorizationUsed(address,bytes32)"))
	cancelledTopic = crypto.Keccak256Hash([]byte("AuthorizationCanceled(address,bytes32)"))
	transferTopic  = crypto.Keccak256Hash([]byte("Transfer(address,address,uint256)"))
)

// deepestState is within the 128 blocks whose state an ordinary chain node keeps.
const deepestState = 100

// event is one log entry.
type event struct {
	Address     common.Address `json:"address"`
	Topics      []common.Hash  `json:"topics"`
	Data        hexutil.Bytes  `json:"data"`
	Block       hexutil.Uint64 `json:"blockNumber"`
	BlockHash   common.Hash    `json:"blockHash"`
	Transaction common.Hash    `json:"transactionHash"`
	Index       hexutil.Uint64 `json:"logIndex"`
	Removed     bool           `json:"removed"`
}

func (e *event) is(token common.Address, topics ...common.Hash) bool {
	return slices.Equal(e.Topics, topics) && e.Address == token && !e.Removed
}

// depth is how many blocks, its own included, must stand on a payment before it counts.
func depth(confirmations uint64, amount money.Amount) uint64 {
	confirmations = max(confirmations, 1)
	times := uint64(1)
	switch {
	case amount > 100*money.USD:
		times = 10
	case amount > 10*money.USD:
		times = 3
	}
	return max(confirmations, min(times*confirmations, deepestState))
}

// decide finds the event that spent the transfer's nonce, among events in chain order.
//
// The token logs an authorization's Transfer right after its AuthorizationUsed. Any other Transfer,
// even an equal one in the same transaction, belongs to another payment.
func decide(t escrow.Transfer, events []event) (escrow.State, event) {
	payer := addressWord(t.From)
	for i := range events {
		spent := &events[i]
		if spent.is(t.Token, cancelledTopic, payer, t.Nonce) {
			return escrow.Diverted, *spent
		}
		if !spent.is(t.Token, usedTopic, payer, t.Nonce) {
			continue
		}
		if i+1 < len(events) {
			next := &events[i+1]
			if next.Transaction == spent.Transaction && next.Index == spent.Index+1 &&
				next.is(t.Token, transferTopic, payer, addressWord(t.To)) &&
				bytes.Equal(next.Data, common.BigToHash(t.Amount.Big()).Bytes()) {
				return escrow.Settled, *spent
			}
		}
		return escrow.Diverted, *spent
	}
	return escrow.Pending, event{}
}
