package call

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
)

// holds lists each payer's undecided payments, so that one balance is not promised to several calls.
type holds struct {
	mu      sync.Mutex
	byPayer map[common.Address]*payerHolds
}

type payerHolds struct {
	open []escrow.Transfer
	// users counts the open payments and the watchers.
	users int
	ended atomic.Int64
}

// use needs mu, as does done.
func (h *holds) use(payer common.Address) (held *payerHolds, done func()) {
	if h.byPayer == nil {
		h.byPayer = map[common.Address]*payerHolds{}
	}
	if h.byPayer[payer] == nil {
		h.byPayer[payer] = new(payerHolds)
	}
	held = h.byPayer[payer]
	held.users++
	return held, func() {
		if held.users--; held.users == 0 {
			delete(h.byPayer, payer)
		}
	}
}

// add returns the payer's earlier payments. release may be called twice.
func (h *holds) add(t escrow.Transfer) (ahead []escrow.Transfer, release func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	held, done := h.use(t.From)
	ahead, held.open = slices.Clone(held.open), append(held.open, t)
	return ahead, sync.OnceFunc(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		held.open = slices.DeleteFunc(held.open, func(open escrow.Transfer) bool { return open.Nonce == t.Nonce })
		held.ended.Add(1)
		done()
	})
}

// watch tells whether one of the payer's payments has ended since, which outdates a balance read meanwhile.
func (h *holds) watch(payer common.Address) (outdated func() bool, stop func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	held, done := h.use(payer)
	before := held.ended.Load()
	return func() bool { return held.ended.Load() != before }, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		done()
	}
}
