package buy

import (
	"context"
	"time"

	"hanse/internal/fault"
	"hanse/internal/work"
	"hanse/node/call"
)

const (
	// A target whose seller was reached within lately is waited for, for up to restartWait.
	lately, restartWait = 2 * time.Minute, 10 * time.Second
	targetsRemembered   = 4096
)

// whileAway runs an order's search for a seller, again and again while one that was just there is restarting.
func (b *Buyer) whileAway(ctx context.Context, o call.Order, search func() error) error {
	backoff := work.Backoff{First: 100 * time.Millisecond, Max: time.Second}
	for giveUp := time.Now().Add(restartWait); ; {
		err := search()
		if err == nil {
			b.reached.Add(o.Target, time.Now())
			return nil
		}
		gone, stopping := fault.Is(err, "not_found"), fault.Is(err, "stopping")
		if stopping {
			b.reached.Add(o.Target, time.Now())
		}
		last, known := b.reached.Peek(o.Target)
		away := known && time.Since(last) < lately && (gone || stopping || fault.Is(err, "home_unreachable"))
		if !away || o.Once {
			return err
		}
		if time.Now().Before(giveUp) && b.accepting.Err() == nil && backoff.Wait(ctx) == nil {
			continue
		}
		if gone {
			return fault.New("seller_away", "%.80q was on offer moments ago, and is not now; its seller may be restarting", o.Target)
		}
		return err
	}
}
