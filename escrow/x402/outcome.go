package x402

import (
	"bytes"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/money"
)

// Each of these events has the payer as its first indexed field.
var (
	usedTopic      = crypto.Keccak256Hash([]byte("AuthorizationUsed(address,bytes32)"))
	cancelledTopic = crypto.Keccak256Hash([]byte("AuthorizationCanceled(address,bytes32)"))
	transferTopic  = crypto.Keccak256Hash([]byte("Transfer(address,address,uint256)"))
)

func is(e *ethrpc.Log, token common.Address, topics ...common.Hash) bool {
	return slices.Equal(e.Topics, topics) && e.Address == token && !e.Removed
}

// movement reads the recipient and amount of a Transfer event.
func movement(e ethrpc.Log) (common.Address, money.Amount) {
	return common.BytesToAddress(e.Topics[2][:]), word(common.BytesToHash(e.Data)).amount()
}

// decide finds the event that spent the transfer's nonce, among events in chain order.
//
// The token logs an authorization's Transfer right after its AuthorizationUsed. Any other Transfer,
// even an equal one in the same transaction, belongs to another payment.
func decide(t escrow.Transfer, events []ethrpc.Log) (escrow.State, ethrpc.Log) {
	payer := addressWord(t.From)
	for i := range events {
		spent := &events[i]
		if is(spent, t.Token, cancelledTopic, payer, t.Nonce) {
			return escrow.Diverted, *spent
		}
		if !is(spent, t.Token, usedTopic, payer, t.Nonce) {
			continue
		}
		if i+1 < len(events) {
			next := &events[i+1]
			if next.Transaction == spent.Transaction && next.Index == spent.Index+1 &&
				is(next, t.Token, transferTopic, payer, addressWord(t.To)) &&
				bytes.Equal(next.Data, common.BigToHash(t.Amount.Big()).Bytes()) {
				return escrow.Settled, *spent
			}
		}
		return escrow.Diverted, *spent
	}
	return escrow.Pending, ethrpc.Log{}
}

// mostBlocks is where a large sum stops adding depth.
const mostBlocks = 100

// depth is what must stand on a payment before it counts: blocks, its own included, and time by the
// chain's clock. The time keeps a chain with faster blocks as safe as one with 2 s blocks.
type depth struct {
	blocks uint64
	age    time.Duration
}

func (r *Rail) depthFor(amount money.Amount) depth {
	confirmations := max(r.token.Confirmations, 1)
	times := uint64(1)
	switch {
	case amount > 100*money.USD:
		times = 10
	case amount > 10*money.USD:
		times = 3
	}
	blocks := max(confirmations, min(times*confirmations, mostBlocks))
	return depth{blocks, time.Duration(blocks-1) * r.waits.confirmation}
}

// reached reports whether the block of that height and time is deep enough under head.
func (d depth) reached(head ethrpc.Block, height uint64, at time.Time) bool {
	return height+d.blocks <= head.Height()+1 && head.Timestamp().Sub(at) >= d.age
}

// deepest is the newest block with enough blocks on it.
func (d depth) deepest(head ethrpc.Block) uint64 { return back(head.Height()+1, d.blocks) }

// above is about how many blocks must follow the payment's own.
func (d depth) above(blockTime time.Duration) uint64 { return max(d.blocks-1, uint64(d.age/blockTime)) }
