package ledger_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

const smallBudget = 256 << 10

func small(c *ledger.Config) { c.Budget = smallBudget }

func flood(t *testing.T, n *lt.Node) {
	for i := range 40 {
		author := lt.NewAuthor(fmt.Sprint("sybil", i), 1)
		accept(t, n, author.Notes(t, 2, "flood")...)
	}
	spent, _ := n.Usage()
	require.LessOrEqual(t, spent, int64(smallBudget))
	require.Less(t, len(n.Chains()), 20)
}

func TestAFloodNeverKeepsTrustedChainsOut(t *testing.T) {
	home := lt.New(t, "home")
	ann := home.Join("ann")
	for range 3 {
		home.Write(ledger.Entry{Type: lt.Note, Body: make([]byte, ledger.MaxBody)})
	}
	n := lt.New(t, "reader", small)
	flood(t, n)
	require.NoError(t, n.Trust([]identity.AgentID{ann}))
	require.False(t, n.Wants(home.Self()))
	require.Equal(t, []identity.AgentID{ann}, n.Sought(8))

	wantsVersion := n.WantsVersion()
	require.NoError(t, n.Hint(agent(t, home, "ann").Line))
	require.NotEqual(t, wantsVersion, n.WantsVersion())
	n.Learn(home)
	require.Equal(t, home.Chain(home.Self()), n.Chain(home.Self()))

	require.NoError(t, n.Trust([]identity.AgentID{ann}))
	n.Restart()
	flood(t, n)
	require.True(t, n.Trusted(home.Self()), "trust outlasts a restart")
	require.Equal(t, home.Chain(home.Self()), n.Chain(home.Self()))

	require.NoError(t, n.Trust(nil))
	require.Empty(t, n.Chain(home.Self()).Heads, "a chain that trust has left must fit the budget")
	_, err := n.Agent(ann)
	require.ErrorIs(t, err, ledger.ErrUnknownAgent)
	self := home.Self()
	for key := range dump(t, n.Config.Store) {
		require.NotContains(t, key, string(self[:]))
	}
}

func TestADemandPushesAnotherChainOut(t *testing.T) {
	n := lt.New(t, "reader", small)
	flood(t, n)
	held := len(n.Chains())
	feed := n.Follow(lt.Note)
	author := lt.NewAuthor("wanted", 1)
	blocks := author.Notes(t, 1, "")
	require.Equal(t, []error{ledger.ErrBudget}, accept(t, n, blocks...))

	n.Demand(author.Node())
	require.True(t, n.Wants(author.Node()))
	require.Equal(t, []error{nil}, accept(t, n, blocks...))
	require.Len(t, n.Chains(), held)
	forgotten := 0
	require.NoError(t, feed.Read(ledger.Follower{Forget: func(identity.NodeKey) { forgotten++ }}))
	require.Equal(t, 1, forgotten)

	digest := n.Digest(nil)
	spent, _ := n.Usage()
	n.Restart()
	require.Equal(t, digest, n.Digest(nil))
	again, _ := n.Usage()
	require.Equal(t, spent, again)
}

func TestOneChainCannotTakeTheWholeBudgetNorWriteWithoutEnd(t *testing.T) {
	n := lt.New(t, "reader", small)
	author := lt.NewAuthor("greedy", 1)
	require.Contains(t, accept(t, n, author.Notes(t, 1000, "")...), ledger.ErrBudget)
	require.Less(t, n.Chain(author.Node()).Bytes, int64(smallBudget/7))
	require.False(t, n.Wants(author.Node()))
	require.True(t, n.Wants(identity.NodeKey{1}))
	require.Len(t, n.Notices(), 2)
}

func notesOf(t *testing.T, n *lt.Node) (notes []string) {
	feed := n.Follow(lt.Note)
	defer feed.Close()
	require.NoError(t, feed.Read(ledger.Follower{Add: func(r ledger.Record) { notes = append(notes, string(r.Body)) }}))
	return notes
}

// pruned returns a reader that has had to drop the start of a home's chain.
func pruned(t *testing.T) (reader, home *lt.Node) {
	reader, home = lt.New(t, "reader", small), lt.New(t, "home")
	home.Join("ann")
	for i := range 60 {
		home.Write(lt.NoteBy("ann", fmt.Sprintf("%0500d", i)))
	}
	for _, b := range home.Held() {
		require.Equal(t, []error{nil}, accept(t, reader, b))
	}
	require.NotZero(t, reader.Chain(home.Self()).Pruned)
	return reader, home
}

func TestAChainOverItsShareKeepsItsJoinsAndItsNewestBlocks(t *testing.T) {
	reader, home := pruned(t)
	reader.Restart()
	require.Equal(t, home.Chain(home.Self()).Digest(), reader.Chain(home.Self()).Digest())
	require.Equal(t, agent(t, home, "ann").Profile, agent(t, reader, "ann").Profile)
	all, kept := notesOf(t, home), notesOf(t, reader)
	require.Less(t, len(kept), len(all)/2)
	require.Equal(t, all[len(all)-len(kept):], kept)

	head := home.Chain(home.Self()).Last().Position
	links, err := reader.Links(home.Self(), head.Epoch(), 1, 1000)
	require.NoError(t, err)
	require.Len(t, links, len(kept))
	served, err := reader.Blocks(home.Held()[0].Place, head, 1<<20)
	require.NoError(t, err)
	require.Len(t, served, 1, "a peer gets no blocks past a gap")
	require.Equal(t, []error{ledger.ErrKnown}, accept(t, reader, home.Held()[1]))
}

func TestAPrunedChainIsFetchedWholeOnceItIsTrusted(t *testing.T) {
	reader, home := pruned(t)
	wantsVersion := reader.WantsVersion()
	require.NoError(t, reader.Trust([]identity.AgentID{lt.Agent("ann")}))
	require.NotEqual(t, wantsVersion, reader.WantsVersion())
	reader.Learn(home)
	require.Equal(t, home.Chain(home.Self()), reader.Chain(home.Self()))
	require.Equal(t, notesOf(t, home), notesOf(t, reader))
}

func TestAForkBehindThePrunedBlocksEndsAsAtAWholeReader(t *testing.T) {
	author := lt.NewAuthor("liar", 1)
	blocks := author.Notes(t, 3, "")
	twin := author
	blocks = append(blocks, author.Notes(t, 100, "one")...)
	fork, err := lt.Rules.VerifyFork(slices.Concat(blocks[3].Bytes()[:ledger.HeaderSize], twin.Notes(t, 1, "other")[0].Bytes()[:ledger.HeaderSize]))
	require.NoError(t, err)
	whole, reader := lt.New(t, "whole"), lt.New(t, "reader", small)
	for _, n := range []*lt.Node{whole, reader} {
		accept(t, n, blocks...)
		require.Equal(t, n == reader, n.Chain(author.Node()).Pruned > fork.Position)
		require.NoError(t, n.AcceptFork(fork))
		accept(t, n, blocks...)
	}
	require.Equal(t, whole.Digest(nil), reader.Digest(nil))
	require.Equal(t, notesOf(t, whole), notesOf(t, reader))
}

func TestATrustedChainCannotTakeTheDisk(t *testing.T) {
	const room = 1 << 20
	homes := map[string]*lt.Node{}
	for _, name := range []string{"greedy", "modest", "anchor"} {
		homes[name] = lt.New(t, name+"'s home")
		homes[name].Join(name)
	}
	n := lt.New(t, "reader", small, func(c *ledger.Config) { c.TrustedBudget, c.Anchors = room, []identity.AgentID{lt.Agent("anchor")} })
	require.NoError(t, n.Trust([]identity.AgentID{lt.Agent("greedy"), lt.Agent("modest")}))
	grow := func(name string, blocks int) (whole bool) {
		home := homes[name]
		for range blocks {
			home.Write(ledger.Entry{Type: lt.Note, Body: make([]byte, 32<<10)})
		}
		for _, b := range home.Held() {
			accept(t, n, b)
		}
		return n.Chain(home.Self()).Digest() == home.Chain(home.Self()).Digest()
	}
	require.False(t, grow("greedy", 40))
	require.Less(t, n.Chain(homes["greedy"].Self()).Bytes, int64(room*6/10))
	require.False(t, n.Wants(homes["greedy"].Self()))
	require.True(t, grow("modest", 3))
	require.False(t, grow("modest", 7))

	wantsVersion := n.WantsVersion()
	require.NoError(t, n.Trust([]identity.AgentID{lt.Agent("modest")}))
	require.NotEqual(t, wantsVersion, n.WantsVersion())
	require.True(t, grow("modest", 0))
	require.True(t, grow("anchor", 40))
}
