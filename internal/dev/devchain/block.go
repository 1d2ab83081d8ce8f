package devchain

import (
	"context"
	"crypto/rand"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/consensus/misc/eip1559"
	"github.com/ethereum/go-ethereum/core"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/core/vm"
)

// extend builds a block on parent, makes it the head, and waits until the pool knows.
//
// geth's own miner and importer want each block a second later than the last, which sends a busy
// chain's clock into the future and expires every authorization. Here blocks may share a second.
func (c *Chain) extend(parent *types.Header, waiting []queue) error {
	ctx, blocks := context.Background(), c.eth.BlockChain()
	block, err := c.build(ctx, parent, waiting)
	if err != nil {
		return err
	}
	if _, err := blocks.ProcessBlock(ctx, parent.Root, block, core.ExecuteConfig{WriteState: true}); err != nil {
		return err
	}
	if _, err := blocks.SetCanonical(block); err != nil {
		return err
	}
	return c.eth.TxPool().Sync()
}

func (c *Chain) build(ctx context.Context, parent *types.Header, waiting []queue) (*types.Block, error) {
	blocks := c.eth.BlockChain()
	rules, header := blocks.Config(), c.nextHeader(parent)
	state, err := blocks.StateAtForkBoundary(parent, header)
	if err != nil {
		return nil, err
	}
	evm := vm.NewEVM(core.NewEVMBlockContext(header, blocks, &header.Coinbase), state, rules, vm.Config{})
	evm.SetJumpDestCache(blocks.JumpDestCache())
	evm.SetPrecompileCache(blocks.PrecompileCache())
	core.PreExecution(ctx, header.ParentBeaconRoot, parent, rules, evm, header.Number, header.Time)

	body := types.Body{Withdrawals: types.Withdrawals{}}
	gas := core.NewGasPool(header.GasLimit)
	var receipts []*types.Receipt
	var logs []*types.Log
	for _, sender := range waiting {
		for _, tx := range sender {
			if tx.GasTipCap().Uint64() < c.minimumTip {
				break
			}
			stateBefore, gasBefore := state.Snapshot(), gas.Snapshot()
			state.SetTxContext(tx.Hash(), len(receipts), uint32(len(receipts)+1))
			receipt, _, err := core.ApplyTransaction(ctx, evm, gas, state, header, tx)
			if err != nil { // It does not fit, pays too little or follows a gap, so it waits for a later block.
				state.RevertToSnapshot(stateBefore)
				gas.Set(gasBefore)
				break
			}
			body.Transactions = append(body.Transactions, tx)
			receipts = append(receipts, receipt)
			logs = append(logs, receipt.Logs...)
		}
	}
	header.GasUsed = gas.Used()

	requests, _, err := core.PostExecution(ctx, rules, header.Number, header.Time, logs, body.Withdrawals, evm, uint32(len(receipts)+1))
	if err != nil {
		return nil, err
	}
	header.RequestsHash = new(types.CalcRequestsHash(requests))
	c.eth.Engine().Finalize(blocks, header, state, &body)
	return core.AssembleBlock(blocks, header, state, &body, receipts, nil), state.Error()
}

func (c *Chain) nextHeader(parent *types.Header) *types.Header {
	header := &types.Header{
		ParentHash: parent.Hash(),
		Number:     new(big.Int).Add(parent.Number, common.Big1),
		Time:       max(parent.Time, uint64(time.Now().Add(c.clockAhead).Unix())),
		GasLimit:   parent.GasLimit,
		BaseFee:    eip1559.CalcBaseFee(c.eth.BlockChain().Config(), parent),
		Difficulty: new(big.Int), BlobGasUsed: new(uint64), ExcessBlobGas: new(uint64), ParentBeaconRoot: new(common.Hash),
	}
	rand.Read(header.MixDigest[:])
	return header
}
