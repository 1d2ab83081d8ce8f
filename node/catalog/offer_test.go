package catalog

import (
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/money"
	"hanse/reputation"
)

func TestAMaximumPriceHidesOnlyWhatMustCostMore(t *testing.T) {
	view, listing := reputation.NewBook().Compute(nil, time.Now()), &dht.Listing{Manifest: &manifest.Manifest{}}
	for name, c := range map[string]struct {
		manifest.Capability
		shown bool
	}{
		"fixed":      {manifest.Capability{PriceModel: "fixed"}, false},
		"quoted":     {manifest.Capability{PriceModel: "quote"}, true},
		"metered":    {manifest.Capability{PriceModel: "per_unit", UnitPrice: big.NewRat(10, 1)}, true},
		"dear units": {manifest.Capability{PriceModel: "per_unit", UnitPrice: big.NewRat(500_000, 1)}, false},
	} {
		c.Price = money.USD
		_, shown := Query{MaxPrice: new(money.USD / 100)}.offer(listing, &c.Capability, view)
		require.Equal(t, c.shown, shown, name)
	}
}
