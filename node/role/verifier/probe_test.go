package verifier

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/dev/simnet"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/reputation"
)

func TestALostConnectionIsNeverTheTargetsFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := simnet.New(t, 20*time.Millisecond)
		own, witness, home := network.Add(), network.Add(), network.Add()
		locate := func(context.Context, peer.ID) (peer.AddrInfo, error) { return home.Info(), nil }
		web, served := p2p.NewWeb(own, "test", locate), p2p.NewWeb(home, "test", locate)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Payment-Required", "terms")
			w.WriteHeader(http.StatusPaymentRequired)
		})}
		go func() { _ = server.Serve(served) }()
		defer func() { _, _ = server.Close(), web.Close() }()
		p := probe{
			Verifier:   New(Config{Homes: call.Homes{Web: web}, Online: Pinger{own}.Online}),
			listing:    &dht.Listing{Home: identity.NodeOf(home.Key), Addrs: home.Addrs()},
			home:       call.Home{Node: identity.NodeOf(home.Key), Addrs: home.Addrs()},
			capability: &manifest.Capability{ID: "x"}, input: []byte("{}"),
		}
		own.Dial(witness)
		require.Equal(t, reputation.Pass, p.askPrice(t.Context()).result)

		// However long this node's own line is down, and whenever it comes back.
		for outage := time.Second; outage < 50*time.Second; outage += 3 * time.Second {
			own.SetOffline(true)
			time.AfterFunc(outage, func() { own.SetOffline(false) })
			require.NotEqual(t, reputation.Timeout, p.askPrice(t.Context()).result, "an outage of %s", outage)
			time.Sleep(2 * time.Minute)
			require.NoError(t, p2p.Connect(t.Context(), own, witness.Info()))
		}

		home.SetOffline(true)
		require.Equal(t, reputation.Timeout, p.askPrice(t.Context()).result)
	})
}
