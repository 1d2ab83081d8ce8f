package devchain

import (
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
)

// poolAPI replaces geth's eth_sendRawTransaction, which races with the pool's background work. That one may refuse
// a sender whom the newest block funded, or accept a transaction and leave it out of the next block and the pending nonce.
type poolAPI struct{ chain *Chain }

// SendRawTransaction runs between blocks, and returns once the pool has promoted the transaction.
func (api poolAPI) SendRawTransaction(signed hexutil.Bytes) (common.Hash, error) {
	tx := new(types.Transaction)
	if err := tx.UnmarshalBinary(signed); err != nil {
		return common.Hash{}, err
	}
	api.chain.mu.Lock()
	defer api.chain.mu.Unlock()
	const awaitPromotion = true
	refusals := api.chain.eth.TxPool().Add(types.Transactions{tx}, awaitPromotion)
	return tx.Hash(), refusals[0]
}

// queue is one sender's waiting transactions, in nonce order.
type queue = []*types.Transaction

// waiting lists the senders in the order in which they came.
func (c *Chain) waiting() []queue {
	bySender, _ := c.eth.TxPool().Content()
	return slices.SortedFunc(maps.Values(bySender), func(a, b queue) int { return a[0].Time().Compare(b[0].Time()) })
}
