package x402

import (
	"cmp"
	"context"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow/ethrpc"
	"hanse/internal/money"
)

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
