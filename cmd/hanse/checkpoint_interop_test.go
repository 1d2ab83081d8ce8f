//go:build interop

package main

import (
	"log/slog"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"hanse/gossip"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/p2p"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	rt "hanse/reputation/reputationtest"
)

// gossipWith serves a ledger to one node.
func gossipWith(t *testing.T, from *lt.Node, to *devnet.Node) (stop func()) {
	host, err := p2p.NewHost(from.Config.Key, []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")}, nil, "test")
	require.NoError(t, err)
	service, err := gossip.Start(host, from.Among, nil, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	stop = func() {
		service.Close()
		_ = host.Close()
	}
	t.Cleanup(stop)
	address, err := peer.AddrInfoFromString(command(t, to, "status").list("addresses")[0].(string))
	require.NoError(t, err)
	require.NoError(t, host.Connect(t.Context(), *address))
	return stop
}

func TestInteropAReleasedNodeFollowsAChainWithCheckpointsAndDropsItsBlocksOnceUpgraded(t *testing.T) {
	d, _ := startReleasedDevnet(t, release(t), 2)
	old := d.Nodes[1]
	for _, n := range d.Nodes {
		startUntilCleanup(t, n)
	}
	shared, err := old.Folder().Network()
	require.NoError(t, err)
	const day = 24 * time.Hour
	now, rules := time.Now().Truncate(day).Add(-60*day), ledger.Rules{Network: shared.ID, WorkBits: shared.WorkBits}
	configure := func(c *ledger.Config) { c.Rules, c.Now = rules, func() time.Time { return now } }
	author := lt.New(t, "author", configure, func(c *ledger.Config) { c.Agent = lt.Key("buyer") })
	buyer, seller, random := author.Join("buyer"), author.Join("seller"), rand.New(rand.NewPCG(1, 0))
	writeDays := func(count int) {
		for range count {
			author.Write(rt.OrdinaryDay(t, rules, lt.Key("buyer"), []identity.AgentID{seller}, now, random)...)
			now = now.Add(day)
		}
		require.NoError(t, author.Compact(t.Context()))
	}
	writeDays(30)
	now = now.Add(15 * day)
	pruned := lt.New(t, "pruned", configure)
	pruned.Learn(author)
	require.NoError(t, pruned.Compact(t.Context()))
	require.False(t, pruned.Chain(author.Self()).Whole())
	pruned.Join("bystander")

	// A peer that has dropped the old blocks is no obstacle: the author has them.
	gossipWith(t, pruned, old)
	awaitChain := func(of *lt.Node) {
		nodetest.Await(t, "a chain", func() bool {
			heads, _ := command(t, old, "status").members["heads"].(map[string]any)
			return heads[of.Self().String()] == float64(of.Chain(of.Self()).Blocks())
		})
	}
	awaitChain(pruned)
	stop := gossipWith(t, author, old)
	awaitChain(author)
	stop()
	command(t, old, "ledger", "verify")
	command(t, old, "trust", "add", buyer.String())
	requireCalls := func(days int) {
		require.Regexp(t, `"calls": ?\{\s*"passed": ?`+strconv.Itoa(4*days), command(t, old, "trust", "why", seller.String()).raw)
	}
	requireCalls(30)

	// The release stored that checkpoint unread. The next one leads the upgraded node back to it.
	require.NoError(t, old.Stop())
	old.Program = program(t)
	require.NoError(t, old.Start(t.Context()))
	writeDays(15)
	stop = gossipWith(t, author, old)
	awaitChain(author)
	stop()
	before := command(t, old, "trust", "why", seller.String()).raw
	require.NoError(t, old.Stop())

	keys, err := old.Folder().Keys()
	require.NoError(t, err)
	data, err := store.Open(old.Folder().DataPath(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	upgraded, err := ledger.Open(ledger.Config{Rules: rules, Store: data, Key: keys.Node})
	require.NoError(t, err)
	require.NoError(t, upgraded.Compact(t.Context()))
	require.NoError(t, data.Close())
	chain := upgraded.Chain(author.Self())
	require.Equal(t, author.Chain(author.Self()).Snapshot.Name(), chain.Snapshot.Name())
	require.NotEqual(t, pruned.Chain(author.Self()).Snapshot.Name(), chain.Snapshot.Name())
	require.False(t, chain.Whole())

	require.NoError(t, old.Start(t.Context()))
	requireCalls(45)
	require.Equal(t, before, command(t, old, "trust", "why", seller.String()).raw)
}

func TestInteropAReleasedNodeAuditsAHouseWithACheckpoint(t *testing.T) {
	d, _ := startReleasedDevnet(t, release(t), 3)
	house, old, worker := d.Nodes[0], d.Nodes[1], d.Nodes[2]
	house.Program, worker.Program = program(t), program(t)
	startUntilCleanup(t, house)
	startUntilCleanup(t, worker)
	post := func() string {
		return command(t, house, "task", "post", "Count", "--description", "To three.", "--bounty", "0.10", "--escrow").taskID(t)
	}
	paid := post()
	post()
	nodetest.Await(t, "the claim", func() bool { return tryCommand(t, worker, "task", "claim", paid).ok })

	// A node writes its first checkpoint after a day, so this one is made by hand.
	require.NoError(t, house.Stop())
	shared, err := house.Folder().Network()
	require.NoError(t, err)
	keys, err := house.Folder().Keys()
	require.NoError(t, err)
	data, err := store.Open(house.Folder().DataPath(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	chains, err := ledger.Open(ledger.Config{Rules: ledger.Rules{Network: shared.ID, WorkBits: shared.WorkBits}, Store: data, Key: keys.Node, Agent: keys.Agent})
	require.NoError(t, err)
	require.NoError(t, chains.Flush(t.Context()))
	checkpoint, err := chains.NextCheckpoint(t.Context())
	require.NoError(t, err)
	_, err = chains.Append(t.Context(), checkpoint.Entry(chains.Rules(), chains.Self(), keys.Agent))
	require.NoError(t, err)
	require.NoError(t, chains.Compact(t.Context()))
	require.NotNil(t, chains.Chain(chains.Self()).Snapshot)
	require.NoError(t, data.Close())

	require.NoError(t, house.Start(t.Context()))
	startUntilCleanup(t, old)
	require.NoError(t, worker.AwaitPeers(t.Context(), 2))
	nodetest.Await(t, "the delivery", func() bool {
		return tryCommand(t, worker, "task", "deliver", paid, "--summary", "Done.", "--content", "[1, 2, 3]").ok
	})
	command(t, house, "task", "accept", paid)
	nodetest.Await(t, "the released node to find one deposit held and one released", func() bool {
		audit := tryCommand(t, old, "house", "audit", house.Peer.String())
		return audit.ok && audit.members["held"] == 1.0 && audit.members["released"] == 1.0
	})
}
