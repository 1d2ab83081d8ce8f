package main

import (
	"encoding/json/v2"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger"
	"hanse/node/api/native"
	"hanse/node/call"
)

// refusalOf runs a command that has to fail.
func refusalOf(t *testing.T, dir string, args ...string) (refusal struct {
	Error fault.Error `json:"error"`
}) {
	t.Helper()
	got := hanseIn(t, dir, append(args, "--json")...)
	require.NotZero(t, got.status, got.stdout)
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &refusal))
	return refusal
}

// restoreElsewhere points a stopped node at a new folder, and starts it from the backup.
func restoreElsewhere(t *testing.T, n *devnet.Node, file string) {
	t.Helper()
	n.Dir = filepath.Join(t.TempDir(), "restored")
	require.Equal(t, n.Peer, mustJSON[backedUp](t, n.Dir, "restore", file).Peer)
	require.NoError(t, n.Start(t.Context()))
	require.NoError(t, n.AwaitPeers(t.Context(), 1))
}

func awaitEqualHeads(t *testing.T, nodes ...*devnet.Node) {
	t.Helper()
	heads := func(n *devnet.Node) map[string]uint64 { return mustJSON[native.Status](t, n.Dir, "status").Heads }
	for _, n := range nodes[1:] {
		nodetest.Await(t, "equal heads", func() bool { return maps.Equal(heads(nodes[0]), heads(n)) })
	}
}

func TestARestoredNodeNeitherForksNorPaysAgain(t *testing.T) {
	t.Parallel()
	const price, sent = 10_000, 3 * money.USD / 10
	started := time.Now().UTC().Format(time.DateOnly)
	d := startDevnet(t, devnet.Options{Nodes: 2})
	seller, buyer, service := d.Nodes[0], d.Nodes[1], nodetest.Serve(t, nodetest.Echo)
	publishOffer(t, seller, nodetest.Offer{Price: "0.01"}, "--to", service.URL)
	buy := func(id string) []string {
		return []string{"call", nodetest.Capability, "--input", nodetest.Input, "--id", id, "--pay", "exact"}
	}
	send := []string{"wallet", "send", d.EVM.Accounts[0].Address, "0.30", "--id", "rent"}
	before := mustJSON[call.Result](t, buyer.Dir, buy("before")...)
	file := filepath.Join(t.TempDir(), "node.zip")
	mustJSON[backedUp](t, buyer.Dir, "backup", file)

	after := mustJSON[call.Result](t, buyer.Dir, buy("after")...)
	rent := mustJSON[native.Sent](t, buyer.Dir, send...)
	publishOffer(t, buyer, nodetest.Offer{Name: "lost", Capability: "data.lost@1"}, "--to", service.URL)
	awaitEqualHeads(t, seller, buyer)
	buyer.Kill()
	// The payments lie deeper than one log query, or a payment's own search, reaches.
	for range 600 {
		require.NoError(t, d.Chain.Seal())
	}
	buyer.Env = append(buyer.Env, "HANSE_PAYMENTS_SIGN_FOR=15s") // A new purchase waits that long.
	restoreElsewhere(t, buyer, file)

	again := refusalOf(t, buyer.Dir, buy("after")...).Error
	require.Equal(t, "already_paid", again.Code)
	require.Contains(t, string(after.Receipt), again.Details.(map[string]any)["transaction"])
	require.Equal(t, rent, mustJSON[native.Sent](t, buyer.Dir, send...))
	require.Equal(t, before.RequestID, mustJSON[call.Result](t, buyer.Dir, buy("before")...).RequestID)
	require.Equal(t, devnet.Funds-2*price-sent, balanceOf(t, buyer))
	budget := mustJSON[native.Budget](t, buyer.Dir, "budget")
	if budget.Day == started { // Midnight starts the count again.
		require.Equal(t, 2*price+sent, budget.Spent+budget.Reserved)
		require.Positive(t, mustJSON[native.TokenList](t, buyer.Dir, "token", "list").Tokens[0].Spent, "any token may have made the unknown payments")
	}
	require.Equal(t, call.Completed, mustJSON[call.Result](t, buyer.Dir, buy("new")...).Status)
	require.EqualValues(t, 3, service.Runs.Load())

	publishOffer(t, buyer, nodetest.Offer{Name: "found", Capability: "data.found@1"}, "--to", service.URL)
	awaitEqualHeads(t, seller, buyer)
	for _, n := range d.Nodes {
		for _, chain := range mustJSON[native.Overview](t, n.Dir, "ledger", "show").Chains {
			require.Nil(t, chain.Fork)
			require.Len(t, chain.Epochs, map[bool]int{true: 2, false: 1}[chain.Node == buyer.Peer])
		}
		require.Equal(t, 2, mustJSON[ledger.Audit](t, n.Dir, "ledger", "verify").Chains)
	}
}

func TestAMoveRetiresTheSource(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 2})
	other, moving, service := d.Nodes[0], d.Nodes[1], nodetest.Serve(t, nodetest.Echo)
	publishOffer(t, moving, nodetest.Offer{Price: "0.01"}, "--to", service.URL)
	source, file := moving.Dir, filepath.Join(t.TempDir(), "node.zip")
	refusalOf(t, source, "backup", "--move", filepath.Join(file, "no", "such", "folder"))
	require.True(t, moving.Folder().Running(), "a backup that cannot be written stops nothing")

	require.True(t, mustJSON[backedUp](t, source, "backup", "--move", file).Moved)
	require.False(t, moving.Folder().Running())
	require.Equal(t, "retired", refusalOf(t, source, "run").Error.Code)
	require.Contains(t, refusalOf(t, source, "backup", file).Error.Message, "exists already")
	require.Equal(t, "folder_in_use", refusalOf(t, source, "restore", file).Error.Code)
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.Zero(t, info.Mode().Perm()&0o077)

	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	flipped := append([]byte{}, whole...)
	flipped[len(whole)*3/4] ^= 1
	for _, damaged := range [][]byte{nil, whole[:len(whole)/2], flipped} {
		bad, target := filepath.Join(t.TempDir(), "bad.zip"), t.TempDir()
		require.NoError(t, os.WriteFile(bad, damaged, 0o600))
		refusalOf(t, target, "restore", bad)
		left, _ := filepath.Glob(filepath.Join(target, "[^l]*"))
		require.Empty(t, left, "only the lock is left")
	}

	restoreElsewhere(t, moving, file)
	nodetest.Await(t, "the moved service", func() bool { return len(mustJSON[native.Page](t, other.Dir, "find", nodetest.Capability).Agents) == 1 })
	require.Equal(t, call.Completed, mustJSON[call.Result](t, other.Dir, "call", nodetest.Capability, "--input", nodetest.Input).Status)
	require.Equal(t, devnet.Funds+10_000, balanceOf(t, moving))
}
