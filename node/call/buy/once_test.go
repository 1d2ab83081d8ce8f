package buy

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/node/call"
	"hanse/node/catalog"
)

func TestASellerIsAskedAgainOnlyWhereThatCanHelpAndCannotRunItTwice(t *testing.T) {
	for name, c := range map[string]struct {
		refusal     error
		nextVersion uint64
		asked       int
	}{
		"the same listing":         {call.ErrStopping, 0, 1},
		"a new listing":            {call.ErrStopping, 1, 2},
		"a listing that is behind": {call.ErrListingChanged, 0, 2},
		"a service that ran":       {errRanUnpaid, 1, 1},
	} {
		asked := 0
		try := onceEach(call.Order{}, func(catalog.Offer) (bool, error) {
			asked++
			return false, c.refusal
		})
		for _, version := range []uint64{0, c.nextVersion} {
			_, err := try(catalog.Offer{Listing: &dht.Listing{Version: version}, Capability: new(manifest.Capability)})
			require.ErrorIs(t, err, c.refusal, name)
		}
		require.Equal(t, c.asked, asked, name)
	}
}
