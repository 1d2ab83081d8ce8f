package simnet

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/stretchr/testify/require"
)

func TestLatencyOutageAndRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := New(t, 100*time.Millisecond)
		a, b := network.Add(), network.Add()
		roundTrip := func() time.Duration {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return (<-ping.Ping(ctx, a, b.ID())).RTT
		}
		a.Dial(b)
		require.InDelta(t, 100, roundTrip().Milliseconds(), 2)

		b.SetOffline(true)
		require.Zero(t, roundTrip())

		b = b.Restart()
		b.Dial(a)
		time.Sleep(time.Minute)
		require.InDelta(t, 100, roundTrip().Milliseconds(), 2)
	})
}
