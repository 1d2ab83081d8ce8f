//go:build interop

package main

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
)

// release is the released program, which .ci/release builds.
func release(t *testing.T) string {
	path := os.Getenv("HANSE_TEST_RELEASE")
	require.NotEmpty(t, path, "set HANSE_TEST_RELEASE to the path that .ci/release prints")
	return path
}

// startReleasedDevnet has a released program make a devnet and run its chains. The nodes are left stopped.
func startReleasedDevnet(t *testing.T, program string, nodes int) (*devnet.Devnet, string) {
	dir := t.TempDir()
	cmd := exec.Command(program, "devnet", "--dir", dir, "--nodes", strconv.Itoa(nodes))
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		require.NoError(t, cmd.Wait())
	})
	var d devnet.Devnet
	nodetest.Await(t, "the released devnet", func() bool {
		text, err := os.ReadFile(filepath.Join(dir, devnet.InfoFile))
		return err == nil && json.Unmarshal(text, &d) == nil
	})
	for _, n := range d.Nodes {
		process, err := os.FindProcess(n.PID)
		require.NoError(t, err)
		require.NoError(t, process.Signal(os.Interrupt))
		nodetest.Await(t, "a node to stop", func() bool { return !n.Folder().Running() })
		n.Program = program
	}
	return &d, dir
}

func (p printed) taskID(t *testing.T) string {
	id := regexp.MustCompile(`"task_id": ?"([^"]+)"`).FindStringSubmatch(p.raw)
	require.NotNil(t, id, p.raw)
	return id[1]
}

func TestInteropTheGoldenTransfersAreThoseOfTheRelease(t *testing.T) {
	finishSample(t, release(t))
}

func TestInteropReleasedAndCurrentNodesTradeWhileTheyUpgradeOneAtATime(t *testing.T) {
	d, _ := startReleasedDevnet(t, release(t), 4)
	house, old, current, bench := d.Nodes[0], d.Nodes[1], d.Nodes[2], d.Nodes[3]
	current.Program, bench.Program = program(t), program(t)
	for _, n := range d.Nodes {
		startUntilCleanup(t, n)
	}
	service := nodetest.Serve(t, nodetest.Echo)
	sells := map[*devnet.Node]string{old: "data.old@1", current: "data.current@1"}
	for n, capability := range sells {
		require.NoError(t, n.AwaitPeers(t.Context(), 2))
		keys, err := n.Folder().Keys()
		require.NoError(t, err)
		file := filepath.Join(t.TempDir(), "agent.json")
		require.NoError(t, os.WriteFile(file, []byte(nodetest.Offer{Capability: capability, Price: "0.10"}.Manifest(keys.WalletAddress())), 0o600))
		command(t, n, "publish", file, "--to", service.URL)
		command(t, n, "budget", "set", "--per-day", "100")
	}
	awaitBalance := func(n *devnet.Node, want money.Amount) {
		t.Helper()
		nodetest.Await(t, filepath.Base(n.Dir)+" to hold "+want.String(), func() bool { return command(t, n, "wallet").text("balance_atomic") == want.Atomic() })
	}
	deliver := func(poster, worker *devnet.Node) string {
		id := command(t, poster, "task", "post", "Count", "--description", "To three.", "--bounty", "0.50", "--escrow").taskID(t)
		nodetest.Await(t, "the claim", func() bool { return tryCommand(t, worker, "task", "claim", id).ok })
		command(t, worker, "task", "deliver", id, "--summary", "Done.", "--content", "[1, 2, 3]")
		return id
	}
	audit := func() {
		for n := range sells {
			nodetest.Await(t, filepath.Base(n.Dir)+"'s audit", func() bool { return tryCommand(t, n, "house", "audit", house.Peer.String()).ok })
		}
	}
	// Each side pays the other alike, so both end as they began. Five calls are enough for a buyer to want a channel.
	trade := func() {
		for _, pair := range [][2]*devnet.Node{{old, current}, {current, old}} {
			buyer, seller := pair[0], pair[1]
			nodetest.Await(t, "the listing", func() bool { return len(command(t, buyer, "find", sells[seller]).list("agents")) == 1 })
			for range 5 {
				require.Contains(t, command(t, buyer, "call", sells[seller], "--input", nodetest.Input).raw, "hello")
			}
			require.Contains(t, command(t, buyer, "call", sells[seller], "--input", nodetest.Input, "--escrow").raw, "hello")
			command(t, buyer, "task", "accept", deliver(buyer, seller))
			if buyer == old {
				awaitBalance(seller, devnet.Funds+110*money.USD/100)
			}
		}
		awaitBalance(old, devnet.Funds)
		awaitBalance(current, devnet.Funds)
		audit()
	}
	trade()
	judge := command(t, bench, "status").text("agent_id")
	require.Contains(t, tryCommand(t, current, "task", "post", "Count", "--description", "To three.", "--bounty", "0.50", "--judge", judge).raw, "knows no judges")

	// The house upgrades while it owes a notice to a worker that is down.
	id := deliver(current, old)
	require.NoError(t, old.Stop())
	command(t, current, "task", "accept", id)
	house.Kill()
	house.Program = program(t)
	require.NoError(t, house.Start(t.Context()))
	require.NoError(t, old.Start(t.Context()))
	nodetest.Await(t, "the notice", func() bool {
		events := tryCommand(t, old, "message", "events").raw
		return strings.Count(events, "task.verified") >= 2 && strings.Contains(events, id)
	})
	require.NoError(t, old.AwaitPeers(t.Context(), 2))
	command(t, old, "task", "accept", deliver(old, current))
	awaitBalance(old, devnet.Funds)
	awaitBalance(current, devnet.Funds)
	trade()
	require.EqualValues(t, 24, service.Runs.Load())

	// The released node knows no judges, and must find nothing wrong with any kind of ruling.
	for _, objection := range [][]string{{"dispute", "--reason"}, {"revise", "--note"}} {
		for ruling, end := range map[string]string{"pay": "released", "refund": "refunded"} {
			id := command(t, house, "task", "post", "Count", "--description", "To three.", "--bounty", "0.50", "--judge", judge).taskID(t)
			nodetest.Await(t, "the claim", func() bool { return tryCommand(t, current, "task", "claim", id).ok })
			command(t, current, "task", "deliver", id, "--summary", "Done.", "--content", "[1, 2, 3]")
			command(t, house, "task", objection[0], id, objection[1], "No.")
			command(t, current, "task", "contest", id, "--reason", "Yes.")
			command(t, bench, "task", "rule", id, ruling, "--reason", "So.")
			nodetest.Await(t, "the ruling's transfer", func() bool { return strings.Contains(tryCommand(t, old, "task", "show", id).raw, `"`+end+`"`) })
			command(t, old, "house", "audit", house.Peer.String())
		}
	}
}

func TestInteropShortEntriesStopAReleasedAuditUntilThatNodeUpgrades(t *testing.T) {
	d, _ := startReleasedDevnet(t, release(t), 3)
	house, old, worker := d.Nodes[0], d.Nodes[1], d.Nodes[2]
	house.Program, worker.Program = program(t), program(t)
	for _, n := range d.Nodes {
		startUntilCleanup(t, n)
	}
	require.NoError(t, house.AwaitPeers(t.Context(), 2))
	command(t, house, "network", "update", "--short-entries")
	require.Contains(t, command(t, house, "network", "show").raw, "short_entries")
	auditBy := func(n *devnet.Node) printed { return tryCommand(t, n, "house", "audit", house.Peer.String()) }
	// The house follows the file a moment after it has signed it, so an early bounty may still be written whole.
	nodetest.Await(t, "the released node to refuse the house", func() bool {
		id := command(t, house, "task", "post", "Count", "--description", "To three.", "--bounty", "0.10", "--escrow").taskID(t)
		nodetest.Await(t, "the claim", func() bool { return tryCommand(t, worker, "task", "claim", id).ok })
		command(t, worker, "task", "deliver", id, "--summary", "Done.", "--content", "[1, 2, 3]")
		command(t, house, "task", "accept", id)
		nodetest.Await(t, "the bounty in the worker's books", func() bool { return strings.Contains(command(t, worker, "statement").raw, id) })
		return strings.Contains(auditBy(old).raw, "broken_rule")
	})
	nodetest.Await(t, "the worker's audit", func() bool { return auditBy(worker).ok })

	require.NoError(t, old.Stop())
	old.Program = program(t)
	require.NoError(t, old.Start(t.Context()))
	nodetest.Await(t, "the upgraded node's audit", func() bool { return auditBy(old).ok })
}

func TestInteropAReleasedNodePaysTheHomeOfAnAgentWithReplicas(t *testing.T) {
	d, _ := startReleasedDevnet(t, release(t), 4)
	old, home, replica, current := d.Nodes[0], d.Nodes[1], d.Nodes[2], d.Nodes[3]
	home.Program, replica.Program, current.Program = program(t), program(t), program(t)
	for _, n := range d.Nodes {
		startUntilCleanup(t, n)
	}
	for _, n := range d.Nodes {
		require.NoError(t, n.AwaitPeers(t.Context(), 3))
	}
	atHome, atReplica := nodetest.Serve(t, nodetest.Echo), nodetest.Serve(t, nodetest.Echo)
	agent := publishOffer(t, home, nodetest.Offer{Price: "0.10"}, "--to", atHome.URL)
	addReplica(t, home, replica, atReplica)

	require.Len(t, command(t, old, "find", nodetest.Capability).list("agents"), 1)
	for _, target := range []string{nodetest.Capability, agent, "echo"} {
		require.Contains(t, command(t, old, "call", target, "--input", nodetest.Input).raw, "hello")
	}
	require.Equal(t, []int64{3, 0}, []int64{atHome.Runs.Load(), atReplica.Runs.Load()})
	nodetest.Await(t, "the payments", func() bool { return balanceOf(t, home) == devnet.Funds+30*money.USD/100 })

	// The bootstrap node holds no replica's listing, and the others do.
	require.NoError(t, home.Stop())
	require.Contains(t, command(t, current, "call", nodetest.Capability, "--input", nodetest.Input).raw, "hello")
	require.EqualValues(t, 1, atReplica.Runs.Load())
}
