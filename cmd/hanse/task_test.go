package main

import (
	"encoding/json/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/call"
	"hanse/node/market/host"
	"hanse/node/market/houses"
	"hanse/node/market/job"
)

func runTask(t *testing.T, n *devnet.Node, args ...string) taskview.View {
	t.Helper()
	return mustJSON[taskview.Detail](t, n.Dir, append([]string{"task"}, args...)...).Task
}

func postBounty(t *testing.T, n *devnet.Node, more ...string) string {
	t.Helper()
	return runTask(t, n, append([]string{"post", "Count\x1b[2J words", "--description", "One two three.", "--bounty", "0.50"}, more...)...).TaskID
}

func deliverWork(t *testing.T, n *devnet.Node, id string) string {
	t.Helper()
	runTask(t, n, "claim", id)
	runTask(t, n, "deliver", id, "--summary", "Counted", "--content", `{"words": 3}`)
	return id
}

func verifyOffline(t *testing.T, receipt string) outcome {
	file := filepath.Join(t.TempDir(), "receipt.json")
	require.NoError(t, os.WriteFile(file, []byte(receipt), 0o600))
	return hanseIn(t, t.TempDir(), "receipt", "verify", file)
}

func TestTasksAndAHouseThatIsRestored(t *testing.T) {
	const bounty = money.USD / 2
	d := startDevnet(t, devnet.Options{Nodes: 3})
	house, worker, poster := d.Nodes[0], d.Nodes[1], d.Nodes[2]
	require.Equal(t, "over_budget", failure(t, poster.Dir, "task", "post", "Dear", "--description", "d", "--bounty", "2").Code)

	direct := deliverWork(t, worker, postBounty(t, poster, "--escrow=false"))
	require.Equal(t, "settled", runTask(t, poster, "accept", direct).PaymentStatus)
	require.Equal(t, "{\"words\": 3}\n", hanseIn(t, poster.Dir, "task", "result", direct).stdout)
	require.Equal(t, "forbidden", failure(t, house.Dir, "task", "result", direct).Code)
	require.NotContains(t, hanseIn(t, house.Dir, "task", "show", direct).stdout, "\x1b")

	public, whole := hanseIn(t, house.Dir, "receipt", "get", direct).stdout, hanseIn(t, poster.Dir, "task", "result", direct, "--json").stdout
	require.Contains(t, verifyOffline(t, public).stdout, "only its hash")
	require.Contains(t, verifyOffline(t, "\ufeff"+strings.ReplaceAll(whole, "\n", "\r\n")).stdout, "is what the deliverer signed")
	require.Equal(t, 1, verifyOffline(t, strings.ReplaceAll(whole, ": 3}", ": 4}")).status)
	require.Equal(t, 1, verifyOffline(t, `{"ok": true}`).status)

	paid := deliverWork(t, worker, postBounty(t, poster, "--id", "once"))
	require.Equal(t, paid, postBounty(t, poster, "--id", "once"))
	backup := filepath.Join(t.TempDir(), "house.zip")
	mustJSON[backedUp](t, house.Dir, "backup", backup)
	require.Equal(t, "released", runTask(t, poster, "accept", paid).Escrow.Status)
	unknown := postBounty(t, poster)
	awaitEqualHeads(t, house, worker, poster)
	house.Kill()
	require.Equal(t, "host_unreachable", failure(t, worker.Dir, "task", "claim", unknown).Code)
	require.Equal(t, bounty, mustJSON[houses.Audit](t, worker.Dir, "house", "audit").Owed, "a house that is down can be audited")

	restoreElsewhere(t, house, backup)
	require.NoError(t, house.AwaitPeers(t.Context(), 2))
	require.Equal(t, "already_accepted", failure(t, poster.Dir, "task", "cancel", paid).Code)
	require.Equal(t, "released", runTask(t, poster, "accept", paid).Escrow.Status)
	require.Equal(t, bounty, mustJSON[host.Status](t, house.Dir, "house", "pause").Owed)
	require.Equal(t, "refunded", runTask(t, poster, "cancel", unknown).Escrow.Status)
	audit := mustJSON[houses.Audit](t, worker.Dir, "house", "audit", house.Peer.String())
	require.Equal(t, []any{true, money.Amount(0), 1, 1}, []any{audit.OK, audit.Balance, audit.Released, audit.Refunded})
	require.Equal(t, []money.Amount{devnet.Funds + 2*bounty, devnet.Funds - 2*bounty}, []money.Amount{balanceOf(t, worker), balanceOf(t, poster)})
}

func TestEscrowedCallOutlivesKillsAndRunsOnce(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 3})
	house, seller, buyer := d.Nodes[0], d.Nodes[1], d.Nodes[2]
	finish, ids := make(chan struct{}), make(chan string, 8)
	service := nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		ids <- r.Header.Get("Hanse-Request-Id")
		select {
		case <-finish:
			nodetest.Echo(w, r)
		case <-t.Context().Done():
		}
	})
	publishOffer(t, seller, nodetest.Offer{Price: "0.40", Within: "24h"}, "--to", service.URL)
	killAndStart := func(nodes ...*devnet.Node) {
		for _, n := range nodes {
			n.Kill()
		}
		for _, n := range nodes {
			require.NoError(t, n.Start(t.Context()))
		}
	}

	cut := []string{"call", nodetest.Capability, "--input", nodetest.Input, "--escrow", "--id", "cut"}
	require.Equal(t, mustJSON[call.Result](t, buyer.Dir, append(cut, "--detach")...).RequestID, <-ids)
	killAndStart(seller, buyer, house)
	require.Equal(t, "interrupted", refusalOf(t, buyer.Dir, cut...).Error.Code)
	nodetest.Await(t, "the refund", func() bool { return balanceOf(t, buyer) == devnet.Funds })
	require.Empty(t, ids, "the service got the job again")

	order := []string{"call", nodetest.Capability, "--input", nodetest.Input, "--escrow", "--id", "long"}
	started := mustJSON[call.Result](t, buyer.Dir, append(order, "--detach")...)
	require.Equal(t, call.Pending, started.Status)
	require.Equal(t, started.RequestID, <-ids)
	require.Equal(t, "job_started", failure(t, buyer.Dir, "task", "cancel", started.RequestID).Code)

	// The job keeps the terms that it was funded with.
	keys, err := seller.Folder().Keys()
	require.NoError(t, err)
	dearer := nodetest.Offer{Price: "0.90", Within: "1s"}.Manifest(keys.WalletAddress())
	update := filepath.Join(t.TempDir(), "agent.json")
	require.NoError(t, os.WriteFile(update, []byte(strings.Replace(dearer, `"1.0.0"`, `"2.0.0"`, 1)), 0o600))
	mustJSON[map[string]any](t, seller.Dir, "publish", update, "--to", nodetest.Serve(t, nodetest.Echo).URL)
	killAndStart(buyer, house)
	close(finish)

	got := hanseIn(t, buyer.Dir, append(order, "--json")...)
	require.Zero(t, got.status, got.stderr)
	var result struct {
		Result  map[string]string `json:"result"`
		Receipt job.Receipt       `json:"receipt"`
	}
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &result))
	require.Equal(t, "hello", result.Result["text"])
	require.Equal(t, "400000", result.Receipt.Amount)
	require.Zero(t, verifyOffline(t, got.stdout).status)
	nodetest.Await(t, "the release", func() bool { return balanceOf(t, seller) == devnet.Funds+400_000 })
	require.Equal(t, devnet.Funds-400_000, balanceOf(t, buyer))
	require.Equal(t, call.Completed, mustJSON[native.History](t, buyer.Dir, "calls").Calls[0].Status)
}
