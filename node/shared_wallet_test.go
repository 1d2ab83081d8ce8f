package node_test

import (
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
)

func TestTwoNodesWithOneWalletServeAnAuthorizationOnce(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	payer, wallet := nodetest.NewPayer(t, net.Chain.Terms(), money.USD), net.Nodes[1].Keys.WalletAddress()
	service, before := nodetest.Serve(t, nodetest.Echo), payer.Holds(wallet)
	var urls []string
	for _, n := range net.Nodes[1:] {
		urls = append(urls, n.ExecuteURL(n.Publish(nodetest.Offer{Price: "0.10", Payout: wallet.Hex()}, service)))
	}
	const rounds = 5
	for round := range rounds {
		offers := []escrow.Offer{payer.Ask(urls[0]), payer.Ask(urls[1])}
		transfer := payer.Authorize(offers[0])
		responses := make([]nodetest.Response, len(urls))
		var paying sync.WaitGroup
		for i, url := range urls {
			paying.Go(func() { responses[i] = payer.Pay(url, nodetest.Envelope, offers[i], transfer) })
		}
		paying.Wait()
		require.EqualValues(t, round+1, service.Runs.Load(), responses)
		require.ElementsMatch(t, []int{http.StatusOK, http.StatusConflict}, []int{responses[0].Status, responses[1].Status}, responses)
	}
	require.Equal(t, before+rounds*money.USD/10, payer.Holds(wallet))
}
