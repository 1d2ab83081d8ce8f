package buy

import (
	"bytes"
	"context"
	"reflect"
)

// judgedFairly reports whether the listing by which an answer was found wrong is still the seller's own. If it
// has changed, an honest seller may have charged by its new prices, and must not be taken for a thief.
func (p *paidCall) judgedFairly(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	p.cfg.Catalog.Forget(p.delivery.Agent)
	listing, err := p.cfg.Catalog.Resolve(ctx, p.delivery.Agent.String())
	return err == nil && bytes.Equal(listing.Manifest.Raw, p.delivery.Manifest) && reflect.DeepEqual(listing.Fee, p.delivery.Fee)
}
