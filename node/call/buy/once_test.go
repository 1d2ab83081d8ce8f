package buy

import (
	"testing"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/stretchr/testify/require"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/escrow"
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

func TestACallThatTookATransferEndsARun(t *testing.T) {
	runs, err := lru.New[string, time.Time](1)
	require.NoError(t, err)
	b := &Buyer{runs: runs}
	b.noteRun("target", escrow.Charge{Partial: true})
	require.True(t, runs.Contains("target"))
	b.noteRun("target", escrow.Charge{Scheme: escrow.Exact})
	require.False(t, runs.Contains("target"))
}
