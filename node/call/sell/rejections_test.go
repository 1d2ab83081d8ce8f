package sell

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
)

func TestNewWalletsCannotBuyMoreRejections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, agent, customer := newRejections(), identity.AgentID{1}, common.Address{0xff}
		r.bought(agent, customer)
		refunded := 0
		for wallet := range byte(100) {
			for payer := (common.Address{1, wallet}); r.allow(agent, payer) == nil; refunded++ {
				r.add(agent, payer)
			}
			require.Equal(t, min(rejectionsOfStrangers, rejectionsOfPayer*int(wallet+1)), refunded)
		}
		require.NoError(t, r.allow(agent, customer))
		require.NoError(t, r.allow(identity.AgentID{2}, common.Address{2}))
		time.Sleep(time.Hour)
		require.NoError(t, r.allow(agent, common.Address{1}))
	})
}
