package buy_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/calltest"
	"hanse/node/call"
	"hanse/node/catalog"
)

// firstShopOnly is a search from before the other shops were listed.
type firstShopOnly struct {
	*world
	searches int
}

func (c *firstShopOnly) Search(ctx context.Context, q catalog.Query) ([]catalog.Offer, error) {
	c.searches++
	offers, err := c.world.Search(ctx, q)
	return offers[:1], err
}

func TestARunOfCallsUsesTheLastSearchWhileItsSellersServe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 2)
		old := &firstShopOnly{world: w}
		w.lately = old
		w.Close()
		w.start()
		w.call("", "first")
		require.Zero(t, old.searches)
		w.call("", "second")
		require.Equal(t, 1, old.searches)
		time.Sleep(catalog.KeptFor)
		w.call("", "after a pause")
		require.Equal(t, 1, old.searches)

		var asked []int
		w.setNetwork(func(shop *calltest.Shop, deliver func() (call.Reply, error)) (call.Reply, error) {
			asked = append(asked, slices.Index(w.shops, shop))
			if shop == w.shops[0] {
				return call.Reply{}, call.Unreachable(call.Home{}, call.ErrNotSent)
			}
			return deliver()
		})
		require.Equal(t, w.shops[1].Listing.Agent, w.call("", "while the first is down").Agent)
		require.Equal(t, []int{0, 1}, asked)
	})
}
