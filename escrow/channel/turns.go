package channel

import (
	"context"
	"sync"
	"time"

	"hanse/escrow"
	"hanse/internal/keylock"
)

// correctionWait is how long a corrected client has to come back before the next is corrected.
const correctionWait = 5 * time.Second

// turns queues a stock client's overlapping calls, since the standard allows one at a time on a channel.
//
// Calls that overlap carry the same voucher, so all but the first must be signed again, and a client does
// that only once. They are therefore corrected one by one, each when the one before it has had its turn.
// A voucher that fits never waits for them, or a stranger could stall the channel with a copied one.
// Nothing here is stored, so a crash leaves no channel locked.
type turns struct {
	running, correcting keylock.Locks[ID]
	// awaited holds, for a channel, the function that lets the next correction go.
	awaited sync.Map
	// kept holds, for a charge, the function that ends its turn.
	kept sync.Map
}

// take returns with the channel's turn if the caller's voucher fits, which it asks while no call runs.
func (t *turns) take(ctx context.Context, id ID, fits func() (bool, error)) (end func(), taken bool, err error) {
	if end, taken, err = t.try(ctx, id, fits); taken || err != nil {
		return end, taken, err
	}
	next, err := t.correcting.Lock(ctx, id)
	if err != nil {
		return nil, false, err
	}
	if end, taken, err = t.try(ctx, id, fits); taken || err != nil {
		next()
		return end, taken, err
	}
	release := sync.OnceFunc(func() {
		t.awaited.Delete(id)
		next()
	})
	t.awaited.Store(id, release)
	time.AfterFunc(correctionWait, release)
	return nil, false, nil
}

func (t *turns) try(ctx context.Context, id ID, fits func() (bool, error)) (end func(), taken bool, err error) {
	end, err = t.running.Lock(ctx, id)
	if err != nil {
		return nil, false, err
	}
	taken, err = fits()
	if err != nil || !taken {
		end()
		return nil, false, err
	}
	if release, ok := t.awaited.Load(id); ok {
		release.(func())()
	}
	return end, true, nil
}

// keep lets a turn last until its charge is captured.
func (t *turns) keep(name escrow.Name, end func()) { t.kept.Store(name, end) }

func (t *turns) end(name escrow.Name) {
	if end, ok := t.kept.LoadAndDelete(name); ok {
		end.(func())()
	}
}
