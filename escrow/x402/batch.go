package x402

import (
	"context"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/params"

	"hanse/escrow/ethrpc"
)

const (
	// batchedGasLimit is for each transfer of a batch, none of which asks a contract for its signature.
	batchedGasLimit = 110_000
	// smallestBatch is the fewest transfers that cost less together than apart.
	smallestBatch = 2
)

// emptyCall only uses up a nonce.
func (s *sender) emptyCall() Call { return Call{To: s.address, Gas: params.TxGas} }

// callFor sends several transfers through Multicall3, where each fails alone.
func callFor(jobs []*job) Call {
	if len(jobs) == 1 {
		return jobs[0].Call
	}
	steps := make([]ethrpc.Step, len(jobs))
	for i, j := range jobs {
		steps[i] = ethrpc.Step{Target: j.To, CallData: j.Data}
	}
	return Call{ethrpc.MulticallAddress, ethrpc.PackSteps(steps), batchedGasLimit * uint64(len(jobs)+1)}
}

// group puts the transfers of plain keys together. A contract wallet could burn the gas of the others.
func (s *sender) group(ctx context.Context, jobs []*job) (groups [][]*job) {
	var shared []*job
	for _, j := range jobs {
		if j.alone {
			groups = append(groups, []*job{j})
		} else {
			shared = append(shared, j)
		}
	}
	if len(shared) >= smallestBatch && s.hasMulticall(ctx) {
		return append(groups, shared)
	}
	return slices.AppendSeq(groups, slices.Chunk(shared, 1))
}

func (s *sender) hasMulticall(ctx context.Context) bool {
	if s.multicall == nil {
		var code hexutil.Bytes
		if s.client.Do(ctx, ethrpc.Code(&code, ethrpc.MulticallAddress)) != nil {
			return false
		}
		s.multicall = new(len(code) > 0)
	}
	return *s.multicall
}

// gather takes the jobs that are waiting or come within wait, so that they share a transaction.
func (s *sender) gather(ctx context.Context, jobs []*job, wait time.Duration) []*job {
	over := time.After(wait)
	for len(jobs) < groupLimit {
		select {
		case j := <-s.jobs:
			jobs = append(jobs, j)
			continue
		default:
		}
		select {
		case j := <-s.jobs:
			jobs = append(jobs, j)
		case <-over:
			return jobs
		case <-ctx.Done():
			return jobs
		}
	}
	return jobs
}

// holdBack waits for more jobs while the last transaction has no block, since one sent a moment
// later will most likely share that block. It stops waiting as soon as the block comes.
func (s *sender) holdBack(ctx context.Context, view gasAccount, jobs []*job) (gasAccount, []*job, error) {
	for step := s.fastest; s.awaitsBlock(view) && len(jobs) < groupLimit; step *= 2 {
		left := s.waits.batch - time.Since(s.lastSent)
		if left <= 0 {
			break
		}
		jobs = s.gather(ctx, jobs, min(step, left))
		var err error
		if view, err = s.surveyWithin(ctx, s.waits.survey); err != nil {
			return view, jobs, err
		}
	}
	return view, jobs, nil
}

func (s *sender) awaitsBlock(view gasAccount) bool {
	return view.pooled > view.mined || s.lastSent.After(view.asked)
}
