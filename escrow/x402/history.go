package x402

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/escrow"
)

var _ escrow.History = (*Rail)(nil)

// BlockBefore implements escrow.History. It steps back from the head, so a recent time needs no old block.
func (r *Rail) BlockBefore(ctx context.Context, t time.Time) (uint64, error) {
	head, err := r.client.block(ctx, latest)
	if err != nil {
		return 0, err
	}
	// Block low is older than t, unless it is the first; block high is not, or is yet to come.
	low, high := uint64(0), head.height()+1
	for step := uint64(1); high-low > 1; step *= 2 {
		probe := high - min(step, (high-low)/2)
		b, err := r.client.block(ctx, hexutil.Uint64(probe))
		if err != nil {
			return 0, err
		}
		if int64(b.Time) < t.Unix() {
			low = probe
		} else {
			high = probe
		}
		step = min(step, high)
	}
	return low, nil
}

// PaidBy implements escrow.History.
func (r *Rail) PaidBy(ctx context.Context, payer common.Address, first uint64) (escrow.Stretch, error) {
	head, err := r.client.block(ctx, latest)
	if err != nil {
		return escrow.Stretch{}, err
	}
	first = min(first, head.height())
	var events []event
	var last uint64
	// Endpoints word their limits on range and size differently, so any failure narrows the query.
	for span := uint64(widestSpan); span > 0; span /= 4 {
		last = min(first+span-1, head.height())
		err = r.client.do(ctx, newCall(&events, "eth_getLogs", map[string]any{
			"address": r.token.Token, "fromBlock": hexutil.Uint64(first - min(first, overlap)), "toBlock": hexutil.Uint64(last),
			"topics": [][]common.Hash{{usedTopic, transferTopic}, {addressWord(payer)}},
		}))
		if err == nil {
			break
		}
	}
	if err != nil {
		return escrow.Stretch{}, err
	}
	stretch := escrow.Stretch{Next: last + 1}
	if last == head.height() {
		stretch.Head = time.Unix(int64(head.Time), 0)
	}
	blocks := round{watcher: r.watcher, blocks: map[uint64]block{head.height(): head}}
	for i := 1; i < len(events); i++ {
		used, moved := events[i-1], events[i]
		if len(used.Topics) != 3 || len(moved.Topics) != 3 {
			continue
		}
		t := escrow.Transfer{
			Chain: r.token.Network, Token: r.token.Token, From: payer, Nonce: used.Topics[2],
			To: common.BytesToAddress(moved.Topics[2][:]), Amount: word(common.BytesToHash(moved.Data)).amount(),
		}
		state, _ := decide(t, events[i-1:i+1])
		if state == escrow.Pending {
			continue
		}
		at, err := blocks.block(ctx, uint64(used.Block))
		if err != nil {
			return escrow.Stretch{}, err
		}
		stretch.Payments = append(stretch.Payments, escrow.Payment{Transfer: t, Since: at.height() - 1, Outcome: escrow.Outcome{
			State: state, Transaction: used.Transaction, Block: at.height(), Time: time.Unix(int64(at.Time), 0).UTC(),
		}})
	}
	return stretch, nil
}
