package x402

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/money"
)

// BlockBefore implements escrow.Rail.
func (r *Rail) BlockBefore(ctx context.Context, t time.Time) (uint64, error) {
	return r.client.BlockBefore(ctx, t)
}

// PaidBy implements escrow.Rail.
func (r *Rail) PaidBy(ctx context.Context, payer common.Address, first uint64) (escrow.Stretch, error) {
	filter := r.token.events([]common.Hash{usedTopic, transferTopic}, []common.Hash{addressWord(payer)})
	logs, next, head, err := r.readOn(ctx, filter, first)
	if err != nil {
		return escrow.Stretch{}, err
	}
	stretch := escrow.Stretch{Next: next, Head: head}
	var heights []uint64
	for i := 1; i < len(logs); i++ {
		used, moved := logs[i-1], logs[i]
		if len(used.Topics) != 3 || len(moved.Topics) != 3 {
			continue
		}
		t := escrow.Transfer{Chain: r.token.Network, Token: r.token.Token, From: payer, Nonce: used.Topics[2]}
		t.To, t.Amount = movement(moved)
		state, _ := decide(t, logs[i-1:i+1])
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

// readOn reads as far as one request goes. head is the time of the newest block once that is reached, and else
// zero. Then next repeats the newest blocks, which a server that lags may have left out.
func (r *Rail) readOn(ctx context.Context, filter ethrpc.Filter, first uint64) (logs []ethrpc.Log, next uint64, head time.Time, err error) {
	newest, err := r.client.Head(ctx)
	if err != nil {
		return nil, 0, head, err
	}
	logs, reached, err := r.client.Logs(ctx, filter, min(first, newest.Height()), newest.Height())
	switch {
	case err != nil:
		return nil, 0, head, err
	case reached < newest.Height():
		return logs, reached + 1, head, nil
	}
	return logs, back(reached+1, r.client.BlocksIn(usualLag)), newest.Timestamp(), nil
}

// Movement is one Transfer event of the token.
type Movement struct {
	From, To    common.Address
	Amount      money.Amount
	Transaction common.Hash
	Block       uint64
}

// Holdings returns what some addresses hold together, at a block that has the chain's confirmations.
func (r *Rail) Holdings(ctx context.Context, owners []common.Address) (at ethrpc.Block, sum money.Amount, err error) {
	views := make([]Call, len(owners))
	for i, owner := range owners {
		views[i] = Call{To: r.token.Token, Data: slices.Concat(balanceOf, addressWord(owner).Bytes())}
	}
	at, outputs, err := r.Read(ctx, views...)
	if err != nil {
		return at, 0, err
	}
	for _, output := range outputs {
		var balance word
		if err := balance.UnmarshalBinary(output); err != nil {
			return at, 0, err
		}
		sum += balance.amount()
	}
	return at, sum, nil
}

// Movements reads the transfers from and to some addresses, by block, from first as far towards last as two
// requests go. One between two of the addresses comes twice.
func (r *Rail) Movements(ctx context.Context, owners []common.Address, first, last uint64) (moves []Movement, reached uint64, err error) {
	words := make([]common.Hash, len(owners))
	for i, owner := range owners {
		words[i] = addressWord(owner)
	}
	transfers := []common.Hash{transferTopic}
	sent, reached, err := r.client.Logs(ctx, r.token.events(transfers, words), first, last)
	if err != nil {
		return nil, 0, err
	}
	received, reached, err := r.client.Logs(ctx, r.token.events(transfers, nil, words), first, reached)
	if err != nil {
		return nil, 0, err
	}
	for _, event := range slices.Concat(sent, received) {
		if len(event.Topics) == 3 && !event.Removed && uint64(event.Block) <= reached {
			to, amount := movement(event)
			moves = append(moves, Movement{common.BytesToAddress(event.Topics[1][:]), to, amount, event.Transaction, uint64(event.Block)})
		}
	}
	slices.SortStableFunc(moves, func(a, b Movement) int { return cmp.Compare(a.Block, b.Block) })
	return moves, reached, nil
}
