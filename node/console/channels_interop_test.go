//go:build interop

package console_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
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

func TestInteropADepositIsWithdrawnFromASellerThatHasGone(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	buyer, seller := net.Nodes[0], net.Nodes[1]
	agent := seller.Publish(nodetest.Offer{Price: "0.01"}, nodetest.Serve(t, nodetest.Echo))
	_, err := buyer.Call(call.Order{Target: agent.String(), Pay: "channel"})
	require.NoError(t, err)
	require.NoError(t, seller.Stop())
	b := startBrowser(t)
	b.open(linkOf(buyer))
	b.see("Checks")
	b.visit(originOf(buyer)+"/console/channels", "$0.01 used")
	b.confirm("Close", "comes back to your wallet")
	b.see("The channel has not closed yet")
	b.see("You have asked for the rest back")
	b.look("error-channel-stuck")

	nodetest.Must[any](buyer, http.MethodPost, "/v1/node/channels/close", native.Closing{All: true, Force: true})
	b.visit(originOf(buyer)+"/console/channels", "The node takes the rest back by itself")
	b.look("channels-withdrawing")
}
