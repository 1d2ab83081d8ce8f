package buy

import (
	"context"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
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
