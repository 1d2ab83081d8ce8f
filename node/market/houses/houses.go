// Package houses is how posters, workers and buyers choose a house, and audit it.
package houses

import (
	"cmp"
	"context"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"hanse/escrow"
	"hanse/escrow/house"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/market/env"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// Houses is safe for concurrent use.
type Houses struct {
	env *env.Env
	// audited keeps what is known of a few houses.
	audited *lru.Cache[identity.NodeKey, *audited]
	audits  singleflight.Group
}

// New makes a Houses that has read no chain yet.
func New(e *env.Env) *Houses {
	cache, _ := lru.New[identity.NodeKey, *audited](16) // Only a size below 1 fails.
	return &Houses{env: e, audited: cache}
}

// House is a node that holds bounties.
type House struct {
	Node identity.NodeKey
	wire.HouseOffer
}

// ErrNoHouse means that no house wants deposits, which lets a bounty fall back to signing at acceptance.
var ErrNoHouse = wire.NoEscrow("no house that this node trusts takes deposits; post with escrow set to false, or name a house")

func (hs *Houses) candidates(named *identity.NodeKey) []identity.NodeKey {
	switch {
	case named != nil:
		return []identity.NodeKey{*named}
	case hs.env.IsHouse() && !slices.Contains(hs.env.Trusted(), hs.env.Self):
		return append(hs.env.Trusted(), hs.env.Self)
	}
	return hs.env.Trusted()
}

func (hs *Houses) ask(ctx context.Context, node identity.NodeKey) (*House, error) {
	a, err := hs.env.Ask(ctx, node, wire.AskTimeout, wire.Message{House: true})
	if err != nil {
		return nil, err
	}
	if a.House == nil {
		return nil, wire.ErrBadAnswer(node)
	}
	h := &House{node, *a.House}
	h.Closed = task.Shorten(h.Closed, 200)
	if h.Closed == "" && hs.env.CheckChain(&task.Task{Terms: task.Terms{Chain: h.Chain, Token: h.Token}}) != nil {
		h.Closed = "it uses another chain or token"
	}
	return h, nil
}

// Choose returns the first house that is open, suits, and passes its audit.
func (hs *Houses) Choose(ctx context.Context, named *identity.NodeKey, suits func(wire.Limits) error) (*House, error) {
	var refusal error
	for _, node := range hs.candidates(named) {
		h, err := hs.ask(ctx, node)
		switch {
		case err != nil:
		case h.Closed == wire.ClosedByPause && named == nil:
			continue
		case h.Closed != "":
			err = wire.NoEscrow("the house %s takes no deposits: %s", node, h.Closed)
		default:
			if err = suits(h.Limits); err == nil {
				err = hs.requireSound(ctx, node)
			}
		}
		if err == nil {
			return h, nil
		}
		refusal = cmp.Or(refusal, err)
	}
	return nil, cmp.Or(refusal, ErrNoHouse)
}

// PaidBy finds the house that a signed deposit pays. One that has it already needs no audit to say so.
// If the deposit pays no house, the error comes with the house that it should have paid.
func (hs *Houses) PaidBy(ctx context.Context, named *identity.NodeKey, deposit escrow.Transfer) (*House, error) {
	var first *House
	var refusal error
	for _, node := range hs.candidates(named) {
		h, err := hs.ask(ctx, node)
		if err == nil && h.Wallet == deposit.To {
			if err = hs.requireSound(ctx, node); err != nil {
				if _, absent := hs.env.Read(ctx, wire.Inquiry{ID: task.DepositID(node, deposit)}); absent != nil {
					return nil, err
				}
			}
			return h, nil
		}
		refusal = cmp.Or(refusal, err)
		if err == nil && h.Closed == "" {
			first = cmp.Or(first, h)
		}
	}
	if refusal != nil || first == nil {
		return nil, cmp.Or(refusal, ErrNoHouse)
	}
	return first, wire.ErrInvalidPayment("recipient_mismatch", first.Wallet.Hex(), deposit.To.Hex())
}

// CheckBounty is what a worker's node makes sure of before any work: the money is real, and where it should be.
func (hs *Houses) CheckBounty(ctx context.Context, t *task.Task) error {
	if !t.Escrowed() && hs.env.Chain == nil {
		return nil
	}
	if err := hs.env.CheckChain(t); err != nil || !t.Escrowed() {
		return err
	}
	node := t.ID.Host()
	if !hs.env.Trusts(node) {
		return fault.New("house_untrusted", "the bounty is held by %s, which this node does not trust; its operator can add it to tasks.houses", node)
	}
	if err := hs.requireSound(ctx, node); fault.Is(err, wire.CodeNoEscrow) {
		return fault.New("house_untrusted", "%s", err)
	} else if err != nil {
		return err
	}
	// The audit has found one task at most for each deposit on the house's chain, so this one must be there.
	switch listed, err := hs.listed(ctx, t); {
	case err != nil:
		return err
	case !listed:
		return task.ErrNotFunded(t)
	}
	held, err := house.Holds(ctx, hs.env.Token, t.Transfer(t.Deposit), t.Deposit.Transaction)
	if err != nil {
		return hs.errChainUnread(err)
	}
	if !held {
		return task.ErrNotFunded(t)
	}
	return nil
}

func (hs *Houses) errChainUnread(cause error) error {
	if wire.IsFault(cause) {
		return cause
	}
	hs.env.Log.Warn("cannot check a house against the payment chain", "error", cause)
	return fault.New("chain_unreachable", "this node cannot read the payment chain just now; its log says why")
}

// FirstOpen returns the first trusted house that takes deposits, or nil. It audits none.
func (hs *Houses) FirstOpen(ctx context.Context) *House {
	for _, node := range hs.candidates(nil) {
		if h, err := hs.ask(ctx, node); err == nil && h.Closed == "" {
			return h
		}
	}
	return nil
}

// HasCase reports whether a task waits for an agent's ruling, at a house that this node trusts. Any node can call
// itself a house, and could otherwise fill a judge's list at no cost.
func (hs *Houses) HasCase(t *task.Task, judge identity.AgentID) bool {
	return t.Contested() && t.JudgedBy(judge) && hs.env.Trusts(t.ID.Host())
}
