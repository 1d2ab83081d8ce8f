package x402

import (
	"bytes"
	"slices"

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
