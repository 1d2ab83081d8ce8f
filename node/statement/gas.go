package statement

import (
	"context"
	"errors"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/escrow/ethrpc"
	"hanse/internal/ptr"
	"hanse/internal/store"
)

// unminedFor is when a transaction that is in no block is taken to have been replaced.
const unminedFor = 24 * time.Hour

// cost is the part of a receipt that says what a transaction cost. A rollup such as Base adds L1Fee.
type cost struct {
	Block    hexutil.Uint64 `json:"blockNumber"`
	From     common.Address `json:"from"`
	GasUsed  hexutil.Big    `json:"gasUsed"`
	GasPrice hexutil.Big    `json:"effectiveGasPrice"`
	L1Fee    *hexutil.Big   `json:"l1Fee"`
}

func (c *cost) wei() *big.Int {
	wei := new(big.Int).Mul(c.GasUsed.ToInt(), c.GasPrice.ToInt())
	return wei.Add(wei, ptr.OrZero(c.L1Fee).ToInt())
}

// readGas prices the transactions that are in a block up to head.
func (b *Books) readGas(ctx context.Context, head ethrpc.Block) error {
	unpriced, err := b.journal.Unpriced(b.Store)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(unpriced, perUpdate) {
		costs, calls := make([]*cost, len(some)), make([]*ethrpc.Call, len(some))
		for i, sent := range some {
			calls[i] = ethrpc.NewCall(&costs[i], "eth_getTransactionReceipt", sent.Hash)
		}
		b.Rail.Client().Try(ctx, calls...)
		err := b.Store.Update(func(tx *store.Tx) (err error) {
			for i, sent := range some {
				// A server that is still indexing, or has pruned the transaction, may refuse instead of answering null.
				unknown := costs[i] == nil && (calls[i].Err == nil || ethrpc.Refused(calls[i].Err))
				mined := costs[i] != nil && uint64(costs[i].Block) <= head.Height()
				switch {
				case mined && costs[i].From == sent.Sender:
					err = errors.Join(err, b.journal.Price(tx, sent, costs[i].wei()))
				case mined, unknown && time.Since(sent.Time) > unminedFor:
					err = errors.Join(err, b.journal.Price(tx, sent, new(big.Int)))
				}
			}
			return err
		})
		if err != nil {
			return err
		}
		if err := ethrpc.FirstError(calls...); err != nil && !ethrpc.Refused(err) {
			return err
		}
	}
	return nil
}
