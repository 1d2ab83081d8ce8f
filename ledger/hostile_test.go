package ledger_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

// lineThrough makes the named agent's joins to each home in turn. No home need agree.
func lineThrough(t *testing.T, name string, oldHeight ledger.Position, homes ...identity.NodeKey) (line identity.Line) {
	for _, home := range homes {
		join := identity.Join{Home: home}
		if line != nil {
			join.Replaces, join.OldHeight = line.Last().ID(lt.Rules.Network), uint64(oldHeight)
		}
		require.NoError(t, join.Complete(t.Context(), lt.Key(name), lt.Rules.Network, 0))
		line = append(line, join)
	}
	return line
}

func joining(t *testing.T, line identity.Line, profile ledger.Profile) ledger.Entry {
	entry, err := ledger.JoinEntry(line, ledger.Change{Profile: &profile})
	require.NoError(t, err)
	return entry
}

func forkAt(t *testing.T, name string, at ledger.Position) *ledger.Fork {
	var proof []byte
	for _, text := range []string{"left", "right"} {
		author := lt.NewAuthor(name, at.Epoch())
		if author.Next.Position = at; at.Height() > 1 {
			author.Next.Previous[0] = 1
		}
		proof = append(proof, author.Notes(t, 1, text)[0].Bytes()[:ledger.HeaderSize]...)
	}
	fork, err := lt.Rules.VerifyFork(proof)
	require.NoError(t, err)
	return fork
}

// rereads returns a function that says how often a follower has had to start a chain again.
func rereads(t *testing.T, n *lt.Node) func() int {
	feed, count := n.Follow(lt.Note), 0
	return func() int {
		require.NoError(t, feed.Read(ledger.Follower{Forget: func(identity.NodeKey) { count++ }}))
		return count
	}
}

func TestTooManyEpochsCloseAChainAlikeInAnyOrder(t *testing.T) {
	var blocks []*ledger.Block
	for epoch := range uint32(ledger.MaxEpochs + 10) {
		author := lt.NewAuthor("author", epoch+1)
		blocks = append(blocks, author.Notes(t, 1, "")...)
	}
	node, first := blocks[0].Node, lt.New(t, "first")
	accept(t, first, blocks...)
	for seed := range uint64(2) {
		n := lt.New(t, "other")
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(blocks), func(i, j int) { blocks[i], blocks[j] = blocks[j], blocks[i] })
		if seed == 1 {
			require.NoError(t, n.AcceptFork(forkAt(t, "author", ledger.At(ledger.MaxEpochs+5, 2))))
		}
		accept(t, n, blocks...)
		n.Restart()
		require.Equal(t, first.Digest(nil), n.Digest(nil))
		_, err := verify(t, export(t, n))
		require.NoError(t, err)
	}
	require.Len(t, first.Chain(node).Heads, ledger.MaxEpochs)
	require.EqualValues(t, ledger.MaxEpochs, first.Chain(node).Fork.Epoch())
}

func TestAStrangerCannotMakeANodeWrite(t *testing.T) {
	n, stranger := lt.New(t, "node"), lt.NewAuthor("stranger", 1)
	accept(t, n, stranger.Block(t, joining(t, lineThrough(t, "ann", 0, n.Self(), stranger.Node()), ledger.Profile{})))
	require.NoError(t, n.AcceptFork(forkAt(t, "stranger", ledger.At(1, 1))))
	require.NoError(t, n.Maintain(t.Context()))
	require.Zero(t, n.Chain(n.Self()).Blocks())
}

func TestAForkCannotFillOtherNodesChains(t *testing.T) {
	const agents = 100
	liar := lt.NewAuthor("liar", 1)
	last := fmt.Sprint(agents - 1)
	n := lt.New(t, "node", func(c *ledger.Config) { c.Anchors = []identity.AgentID{lt.Agent(last)} })
	for i := range agents {
		line := lineThrough(t, fmt.Sprint(i), 0, slices.Repeat([]identity.NodeKey{liar.Node()}, identity.MaxLine)...)
		accept(t, n, liar.Block(t, joining(t, line, ledger.Profile{})))
	}
	require.NoError(t, n.AcceptFork(forkAt(t, "liar", ledger.At(1, 1))))
	require.NoError(t, n.Maintain(t.Context()))
	require.Less(t, n.Chain(n.Self()).Last().End.Sequence, uint64(agents*9/10))
	require.Equal(t, liar.Node(), agent(t, n, last).Home(), "a trusted agent's join is always carried")
}

func TestAProfileCannotSwellInMemory(t *testing.T) {
	author := lt.NewAuthor("author", 1)
	for list, item := range map[string]string{"skills": "{}", "tags": `""`, "offers": `""`, "needs": `""`, "protocols": `""`, "capabilities": `""`} {
		for items, ignored := range map[int]int{ledger.MaxCapabilities: 0, ledger.MaxCapabilities + 1: 1} {
			body := fmt.Appendf(nil, `{"profile":{%q:[%s%s]}}`, list, slices.Repeat([]byte(item+","), items-1), item)
			require.Equal(t, ignored, author.Block(t, ledger.Entry{Type: ledger.TypeProfile, Body: body}).Ignored(), list)
		}
	}
}

func TestLongPastsAreNotKeptInMemory(t *testing.T) {
	const agents = 20
	n, home := lt.New(t, "node"), lt.NewAuthor("home", 1000)
	var heads []byte
	for epoch := range uint32(ledger.MaxEpochs) {
		heads = binary.BigEndian.AppendUint64(heads, uint64(ledger.At(epoch+1, 1)))
	}
	listed := home.Block(t, ledger.Entry{Type: ledger.TypeEpochs, Body: heads})
	accept(t, n, listed)
	for i := range agents {
		line := lineThrough(t, fmt.Sprint(i), listed.Position, slices.Repeat([]identity.NodeKey{home.Node()}, identity.MaxLine/2)...)
		accept(t, n, home.Block(t, joining(t, line, ledger.Profile{})))
	}
	before := liveHeap()
	var held []*ledger.Agent
	for i := range agents {
		held = append(held, agent(t, n, fmt.Sprint(i)))
	}
	require.Less(t, liveHeap()-before, int64(agents*100<<10))
	require.True(t, held[0].Counts(listed.Place))
}

func TestMakingFollowersStartAgainIsPaidFor(t *testing.T) {
	const attempts = 300
	n, author := lt.New(t, "node"), lt.NewAuthor("lister", 1)
	count := rereads(t, n)
	for range attempts {
		accept(t, n, author.Block(t, ledger.Entry{Type: ledger.TypeEpochs}))
		count()
	}
	require.Less(t, count(), attempts/2)

	liar, count := lt.NewAuthor("liar", 1), rereads(t, n)
	accept(t, n, liar.Notes(t, attempts, "")...)
	for height := uint32(attempts); height > 0; height-- {
		if err := n.AcceptFork(forkAt(t, "liar", ledger.At(1, height))); err != nil {
			require.ErrorIs(t, err, ledger.ErrBudget)
		}
		count()
	}
	require.Less(t, count(), attempts/2)
}

func TestProofsThatVoidNothingMoreDisturbNobody(t *testing.T) {
	liar := lt.NewAuthor("liar", 1)
	n := lt.New(t, "node", func(c *ledger.Config) { c.Keep = []identity.NodeKey{liar.Node()} })
	accept(t, n, liar.Notes(t, 2, "")...)
	count := rereads(t, n)
	for height := uint32(20); height > 1; height-- {
		require.NoError(t, n.AcceptFork(forkAt(t, "liar", ledger.At(1, height))))
		count()
	}
	require.Equal(t, 2, count(), "the first proof, and the last")
	require.Equal(t, ledger.At(1, 2), n.Chain(liar.Node()).Fork)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
