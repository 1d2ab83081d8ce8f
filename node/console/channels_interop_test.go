//go:build interop

package console_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/call"
)

func TestInteropAChannelIsShownClosedAndAccountedFor(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	seller, buyer := net.Nodes[0], net.Nodes[1]
	agent := seller.Publish(nodetest.Offer{Price: "0.01"}, nodetest.Serve(t, nodetest.Echo))
	chain := nodetest.NewPayer(t, net.Chain.Terms(), 0)
	before := chain.Holds(buyer.Keys.WalletAddress())
	for range 2 {
		_, err := buyer.Call(call.Order{Target: agent.String(), Pay: "channel"})
		require.NoError(t, err)
	}
	b := startBrowser(t)
	b.open(linkOf(seller))
	b.see("Checks")
	b.visit(originOf(seller)+"/console/channels", "$0.02 used")
	b.look("channels-selling")

	b.open(linkOf(buyer))
	b.see("Checks")
	b.press("Money")
	b.see("is locked in channels")
	b.look("money-locked")
	b.press("data.echo")
	b.see("Paid through")
	b.press("channel")
	b.see("$0.02 used")
	b.look("channels-buying")
	b.confirm("Close", "comes back to your wallet")
	b.see("$0.00 locked")
	require.Equal(t, before-2*money.USD/100, chain.Holds(buyer.Keys.WalletAddress()))
	b.press("Statement")
	b.see("Between wallet and channel")
	b.look("statement")
}
