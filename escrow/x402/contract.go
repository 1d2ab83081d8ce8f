package x402

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/work"
)

// displacedAfter is how long a used nonce may lack our receipt before another transaction is taken to have had it.
const displacedAfter = 30 * time.Second

var errNoGasKey = errors.New("this node has no gas key")

// Call is a call of any contract on the rail's chain.
type Call struct {
	To   common.Address
	Data []byte
	// Gas, if not zero, is the most that a transaction may use. One that needs more counts as reverted.
	Gas uint64
}

// Client returns the rail's RPC client, for reads that the rail does not offer.
func (r *Rail) Client() *ethrpc.Client { return r.client }

// Read returns what view functions answer, all at one block that has the chain's confirmations.
// They go through Multicall3, so they must not care who calls them.
func (r *Rail) Read(ctx context.Context, views ...Call) (ethrpc.Block, [][]byte, error) {
	at, err := r.client.Head(ctx)
	// An ordinary chain node keeps the state of 128 blocks.
	if above := min(r.depthFor(0).above(r.client.BlockTime()), mostBlocks); err == nil && above > 0 {
		at, err = r.client.Header(ctx, back(at.Height(), above))
	}
	if err != nil {
		return at, nil, err
	}
	outputs, calls := make([][]byte, len(views)), make([]*ethrpc.Call, len(views))
	for i, view := range views {
		calls[i] = ethrpc.View(&outputs[i], at.Pinned(), view.To, view.Data)
	}
	r.client.Share(ctx, calls...)
	return at, outputs, ethrpc.FirstError(calls...)
}

// Logs reads a contract's events from block first, as far as one request goes. The caller stores next
// and goes on from there. Once the head is reached, next repeats the newest blocks.
func (r *Rail) Logs(ctx context.Context, contract common.Address, topics [][]common.Hash, first uint64) (logs []ethrpc.Log, next uint64, reachedHead bool, err error) {
	logs, next, head, err := r.readOn(ctx, ethrpc.Filter{Address: contract, Topics: topics}, first)
	return logs, next, !head.IsZero(), err
}

// GasPrice is what a unit of gas costs, in wei. It fails if the gas key could not pay for a settlement.
func (r *Rail) GasPrice(ctx context.Context) (uint64, error) {
	if r.sender == nil {
		return 0, errNoGasKey
	}
	view, err := r.sender.surveyWithin(ctx, readyFor)
	if err == nil {
		_, err = r.sender.afford(view, view.balance, settlement)
	}
	return view.market.base + view.market.tip, err
}

// Simulate returns the gas that a call from the gas key would use, or fails as Transact would before it sends.
func (r *Rail) Simulate(ctx context.Context, call Call) (uint64, error) {
	if r.sender == nil {
		return 0, errNoGasKey
	}
	var gas hexutil.Uint64
	estimate := ethrpc.NewCall(&gas, "eth_estimateGas", map[string]any{"from": r.gasAddress, "to": call.To, "data": hexutil.Bytes(call.Data)})
	if err := r.client.Do(ctx, estimate); err != nil {
		return 0, err
	}
	if call.Gas > 0 && uint64(gas) > call.Gas {
		return 0, ethrpc.Revert(fmt.Sprintf("the call needs %d gas, and may use %d", gas, call.Gas))
	}
	return uint64(gas), nil
}

// Transact sends a call from the gas key, also on a node with a remote facilitator, and returns once it
// has the chain's confirmations. If the contract refuses it, before or after it is sent, the error is
// one that ethrpc.Reverted knows. After any other error it may still land, so it must be safe to repeat.
// The hash is zero unless a transaction was mined.
func (r *Rail) Transact(ctx context.Context, call Call) (common.Hash, error) {
	gas, err := r.Simulate(ctx, call)
	if err != nil {
		return common.Hash{}, err
	}
	// The state may change before the block, so the estimate gets a margin.
	call.Gas = min(gas+gas/4, cmp.Or(call.Gas, math.MaxUint64))
	j := &job{name: escrow.Name("call/" + rand.Text()), Call: call, alone: true}
	err = r.sender.enqueue(ctx, j)
	// A transaction that was stored goes out, even if its first broadcast failed.
	if _, stored := r.sender.placeOf(j.name); !stored {
		return common.Hash{}, err
	}
	return r.awaitTransaction(ctx, j.name)
}

func (r *Rail) awaitTransaction(ctx context.Context, name escrow.Name) (common.Hash, error) {
	var carriers []common.Hash
	for began, lastSeen := time.Now(), time.Now(); time.Since(lastSeen) < displacedAfter; {
		pause := r.pollAfter(time.Since(began))
		if !r.client.Local() {
			pause = max(pause, r.client.BlockTime())
		}
		if err := work.Sleep(ctx, pause); err != nil {
			return common.Hash{}, err
		}
		if r.loops.Life.Err() != nil {
			return common.Hash{}, errClosed
		}
		place, known := r.sender.placeOf(name)
		if known {
			carriers = place.carriers
		}
		hash, receipt, final, err := r.findMined(ctx, carriers)
		if place.flying || receipt != nil || err != nil {
			lastSeen = time.Now()
		}
		if !final {
			continue
		}
		r.sender.noteLanded(name, hash)
		if receipt.Status == 0 {
			return hash, ethrpc.Revert(fmt.Sprintf("transaction %s reverted", hash))
		}
		return hash, nil
	}
	return common.Hash{}, errors.New("another transaction took the place of this one")
}

// findMined returns whichever of the transactions is in a block, and whether that block is deep enough.
func (r *Rail) findMined(ctx context.Context, hashes []common.Hash) (hash common.Hash, receipt *ethrpc.Receipt, final bool, err error) {
	var head ethrpc.Block
	receipts, calls := make([]*ethrpc.Receipt, len(hashes)), []*ethrpc.Call{ethrpc.HeadCall(&head)}
	for i, hash := range hashes {
		calls = append(calls, ethrpc.ReceiptCall(&receipts[i], hash))
	}
	if err := r.client.Do(ctx, calls...); err != nil {
		return hash, nil, false, err
	}
	for i, receipt := range receipts {
		if receipt == nil {
			continue
		}
		at, err := r.client.Header(ctx, uint64(receipt.Block))
		final := err == nil && at.Hash == receipt.BlockHash && r.depthFor(0).reached(head, at.Height(), at.Timestamp())
		return hashes[i], receipt, final, err
	}
	return hash, nil, false, nil
}
