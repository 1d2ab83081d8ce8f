package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
	"hanse/node/tokens"
)

// copyOf copies a node's folder while it is stopped, and starts it again.
func copyOf(t *testing.T, n *devnet.Node) (dir string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "copy")
	require.NoError(t, n.Stop())
	require.NoError(t, os.CopyFS(dir, os.DirFS(n.Dir)))
	require.NoError(t, n.Start(t.Context()))
	require.NoError(t, n.AwaitPeers(t.Context(), 1))
	return dir
}

func callWithID(id string) []string {
	return []string{"call", nodetest.Capability, "--input", nodetest.Input, "--id", id, "--pay", "exact"}
}

func requireEpochs(t *testing.T, at, of *devnet.Node, epochs int) {
	t.Helper()
	for _, chain := range mustJSON[native.Overview](t, at.Dir, "ledger", "show").Chains {
		require.Nil(t, chain.Fork)
		if chain.Node == of.Peer {
			require.Len(t, chain.Epochs, epochs)
		}
	}
}

func TestARolledBackNodeRecoversAsAfterARestore(t *testing.T) {
	t.Parallel()
	d := startDevnet(t, devnet.Options{Nodes: 2})
	seller, buyer, service := d.Nodes[0], d.Nodes[1], nodetest.Serve(t, nodetest.Echo)
	publishOffer(t, seller, nodetest.Offer{Price: "0.01"}, "--to", service.URL)
	mustJSON[tokens.Token](t, buyer.Dir, "token", "create", "leaked")
	snapshot := copyOf(t, buyer)

	// An ordinary restart is no rollback.
	publishOffer(t, buyer, nodetest.Offer{Name: "lost", Capability: "data.lost@1"}, "--to", service.URL)
	require.False(t, mustJSON[native.TokenList](t, buyer.Dir, "token", "list").Tokens[0].Suspended)
	mustJSON[tokens.Token](t, buyer.Dir, "token", "revoke", "leaked")
	mustJSON[call.Result](t, buyer.Dir, callWithID("once")...)
	awaitEqualHeads(t, seller, buyer)
	requireEpochs(t, seller, buyer, 1)

	for round, id := range []string{"after-one", "after-two"} {
		require.NoError(t, buyer.Stop())
		for range 600 {
			require.NoError(t, d.Chain.Seal())
		}
		buyer.Dir = filepath.Join(t.TempDir(), "rolled back")
		require.NoError(t, os.CopyFS(buyer.Dir, os.DirFS(snapshot)))
		require.NoError(t, buyer.Start(t.Context()))
		publishOffer(t, buyer, nodetest.Offer{Name: id, Capability: "data.found@1"}, "--to", service.URL)
		require.Equal(t, "already_paid", refusalOf(t, buyer.Dir, callWithID("once")...).Error.Code)
		require.Equal(t, devnet.Funds-10_000, balanceOf(t, buyer))
		require.True(t, mustJSON[native.TokenList](t, buyer.Dir, "token", "list").Tokens[0].Suspended)
		awaitEqualHeads(t, seller, buyer)
		requireEpochs(t, seller, buyer, 2+round)
	}
}

func TestARollbackIsNoticedThoughNoBlockWasLost(t *testing.T) {
	t.Parallel()
	d := startDevnet(t, devnet.Options{Nodes: 2})
	n := d.Nodes[1]
	snapshot := copyOf(t, n)
	send := []string{"wallet", "send", d.EVM.Accounts[0].Address, "0.30", "--id", "rent"}
	sent := mustJSON[native.Sent](t, n.Dir, send...)
	require.NoError(t, n.Stop())
	for range 600 {
		require.NoError(t, d.Chain.Seal())
	}
	n.Dir = snapshot
	require.NoError(t, n.Start(t.Context()))
	require.Equal(t, sent, mustJSON[native.Sent](t, n.Dir, send...))
	log, err := os.ReadFile(n.LogPath())
	require.NoError(t, err)
	require.Contains(t, string(log), "rolled back")
}

func TestTwoRunningCopiesNameEachOther(t *testing.T) {
	t.Parallel()
	d := startDevnet(t, devnet.Options{Nodes: 2})
	other, original, service := d.Nodes[0], d.Nodes[1], nodetest.Serve(t, nodetest.Echo)
	publishOffer(t, other, nodetest.Offer{Price: "0.01"}, "--to", service.URL)
	folder := config.Folder(copyOf(t, original))
	settings, err := folder.Config()
	require.NoError(t, err)
	free, err := config.OnFreePorts("127.0.0.1")
	require.NoError(t, err)
	settings.API.Listen, settings.P2P.Listen = free.API.Listen, free.P2P.Listen
	twin, err := node.Start(t.Context(), node.Options{Folder: folder, Settings: settings, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, twin.Stop()) })

	names := func(dir, otherDir string) bool {
		return strings.Contains(strings.Join(mustJSON[native.Status](t, dir, "status").Notices, ""), otherDir)
	}
	// The original goes on, and its signature brings its next note forward.
	publishOffer(t, original, nodetest.Offer{Name: "original", Capability: "data.original@1"}, "--to", service.URL)
	nodetest.Await(t, "each copy to name the other", func() bool { return names(original.Dir, string(folder)) && names(string(folder), original.Dir) })
	require.Equal(t, "two_copies", refusalOf(t, string(folder), callWithID("twice")...).Error.Code)
	require.Contains(t, hanseIn(t, original.Dir, "doctor").stdout, "Another copy")
	require.False(t, mustJSON[native.TokenList](t, original.Dir, "token", "list").Tokens[0].Suspended)
	requireEpochs(t, other, original, 1)
}
