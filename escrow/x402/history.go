package x402

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
)

var _ escrow.History = (*Rail)(nil)

// BlockBefore implements escrow.History.
func (r *Rail) BlockBefore(ctx context.Context, t time.Time) (uint64, error) {
	return r.client.BlockBefore(ctx, t)
}

// PaidBy implements escrow.History.
func (r *Rail) PaidBy(ctx context.Context, payer common.Address, first uint64) (escrow.Stretch, error) {
	filter := r.token.events([]common.Hash{usedTopic, transferTopic}, []common.Hash{addressWord(payer)})
	page, err := r.readOn(ctx, filter, first)
	if err != nil {
		return escrow.Stretch{}, err
	}
	stretch := escrow.Stretch{Next: page.next}
	if page.last {
		stretch.Head = page.head.Timestamp()
	}
	var heights []uint64
	for i := 1; i < len(page.logs); i++ {
		used, moved := page.logs[i-1], page.logs[i]
		if len(used.Topics) != 3 || len(moved.Topics) != 3 {
			continue
		}
		t := escrow.Transfer{Chain: r.token.Network, Token: r.token.Token, From: payer, Nonce: used.Topics[2]}
		t.To, t.Amount = movement(moved)
		state, _ := decide(t, page.logs[i-1:i+1])
		if state == escrow.Pending {
			continue
		}
		height := uint64(used.Block)
		heights = append(heights, height)
		stretch.Payments = append(stretch.Payments, escrow.Payment{
			Transfer: t, Since: height - 1, Outcome: escrow.Outcome{State: state, Transaction: used.Transaction, Block: height},
		})
	}
	blocks, err := r.client.Headers(ctx, heights...)
	if err != nil {
		return escrow.Stretch{}, err
	}
	for i, block := range blocks {
		stretch.Payments[i].Outcome.Time = block.Timestamp()
	}
	return stretch, nil
}

// page is one step of a long read of logs.
type page struct {
	logs []ethrpc.Log
	head ethrpc.Block
	// next is where to go on, and last means that the page reached the head.
	next uint64
	last bool
}

// readOn reads as far as one request goes. Near the head it names a next block that repeats the
// newest ones, which a server that lags may have left out.
func (r *Rail) readOn(ctx context.Context, filter ethrpc.Filter, first uint64) (page, error) {
	head, err := r.client.Head(ctx)
	if err != nil {
		return page{}, err
	}
	first = min(first, head.Height())
	logs, reached, err := r.client.Logs(ctx, filter, first, head.Height())
	if err != nil {
		return page{}, err
	}
	p := page{logs: logs, head: head, next: reached + 1, last: reached == head.Height()}
	if p.last {
		p.next = back(p.next, r.client.BlocksIn(usualLag))
	}
	return p, nil
}
