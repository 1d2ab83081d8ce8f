package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
)

func TestChannelsAreListedSummedAndClosed(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 2})
	seller, buyer := d.Nodes[0], d.Nodes[1]
	require.Contains(t, hanseIn(t, buyer.Dir, "channels").stdout, "This node has no channels")
	agent := publishOffer(t, seller, nodetest.Offer{Price: "0.01"}, "--to", nodetest.Serve(t, nodetest.Echo).URL)
	mustJSON[any](t, buyer.Dir, "call", agent, "--input", nodetest.Input, "--pay", "channel")

	var id string
	for role, n := range map[string]*devnet.Node{"buyer": buyer, "seller": seller} {
		listed := mustJSON[map[string][]map[string]any](t, n.Dir, "channels")["channels"]
		require.Len(t, listed, 1)
		require.Subset(t, listed[0], map[string]any{"role": role, "deposit_atomic": "500000", "charged_atomic": "10000"})
		id = listed[0]["channel_id"].(string)
	}
	shown := id[:12]
	require.Regexp(t, shown+` +buyer +0x\w+ +open +0\.50 +0\.01 `, hanseIn(t, buyer.Dir, "channels").stdout)
	require.Contains(t, hanseIn(t, buyer.Dir, "status").stdout, "1 buying, with 0.49 USDC locked")
	require.Contains(t, hanseIn(t, seller.Dir, "status").stdout, "1 selling, with 0.01 USDC unclaimed")

	require.Equal(t, "bad_request", refusalOf(t, buyer.Dir, "channels", "close").Error.Code)
	require.Regexp(t, shown+` +buyer +0x\w+ +closed +0\.01 +0\.01 +0\.01`, hanseIn(t, buyer.Dir, "channels", "close", shown).stdout)
	require.NotContains(t, hanseIn(t, buyer.Dir, "status").stdout, "locked")
}
