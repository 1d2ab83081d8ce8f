package buy

import (
	"context"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/work"
	"hanse/node/call"
	"hanse/node/catalog"
)

// remembering marks its offers, so that their sellers are asked whether they still stand.
type remembering struct{ Catalog }

func (r remembering) Detail(ctx context.Context, offer catalog.Offer) (catalog.Offer, error) {
	offer.Remembered = offer.Manifest.Raw
	return r.Catalog.Detail(ctx, offer)
}

// noteRun ends a run at a call that took a transfer. Its seller may be an older node, which would take the next
// payment under another manifest. Such calls wait for a block anyway.
func (b *Buyer) noteRun(target string, charge escrow.Charge) {
	if charge.Partial {
		b.runs.Add(target, time.Now())
	} else {
		b.runs.Remove(target)
	}
}

// onceEach repeats a seller's refusal, in place of asking again, unless it has published since. Even then
// it may have run the call: at an older node, a service that has become free takes the request for its price as one.
func onceEach(o call.Order, try func(catalog.Offer) (bool, error)) func(catalog.Offer) (bool, error) {
	type refusal struct {
		version uint64
		err     error
	}
	refusals := map[server]refusal{}
	return func(offer catalog.Offer) (bool, error) {
		seller := serverOf(offer.Listing)
		earlier, asked := refusals[seller]
		mayRepeat := o.MayRepeat() || offer.Capability.Safe
		if asked && (earlier.version == offer.Version || mayHaveRun(earlier.err) && !mayRepeat) {
			return false, earlier.err
		}
		done, err := try(offer)
		if !done && !fault.Is(err, call.ErrListingChanged.Code) {
			refusals[seller] = refusal{offer.Version, err}
		}
		return done, err
	}
}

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
