package ledger_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

func agent(t *testing.T, n *lt.Node, name string) *ledger.Agent {
	t.Helper()
	a, err := n.Agent(lt.Agent(name))
	require.NoError(t, err)
	return a
}

func describe(t *testing.T, name, description string, capabilities ...string) ledger.Entry {
	entry, err := ledger.ChangeEntry(ledger.TypeProfile, lt.Agent(name), ledger.Change{
		Profile: &ledger.Profile{Name: name, Description: description, Capabilities: capabilities},
	})
	require.NoError(t, err)
	return entry
}

func payAt(t *testing.T, name string, wallet *ledger.Wallet) ledger.Entry {
	entry, err := ledger.ChangeEntry(ledger.TypeWallet, lt.Agent(name), ledger.Change{Wallet: wallet})
	require.NoError(t, err)
	return entry
}

var someWallet = &ledger.Wallet{Address: common.Address{1}, Network: "eip155:8453"}

func TestOnlyTheHomeSpeaksForAnAgent(t *testing.T) {
	home, stranger := lt.New(t, "home"), lt.New(t, "stranger")
	home.Join("ann", "data.feed@1")
	own := home.Write(describe(t, "ann", "true", "data.feed@2"), payAt(t, "ann", someWallet))
	lie := stranger.Write(describe(t, "ann", "false", "crime"), payAt(t, "ann", nil))
	require.Error(t, stranger.Check(home.JoinEntry("bob")), "a join names its home")
	stranger.Learn(home)

	ann := agent(t, stranger, "ann")
	require.Equal(t, home.Self(), ann.Home())
	require.Equal(t, "true", ann.Profile.Description)
	require.Equal(t, someWallet, ann.Wallet)
	require.True(t, ann.Counts(own))
	require.False(t, ann.Counts(lie))
	for capability, count := range map[string]int{"data.feed": 1, "data.feed@2": 1, "data.feed@1": 0, "crime": 0} {
		found, err := stranger.Declaring(capability, nil)
		require.NoError(t, err)
		require.Len(t, found, count, capability)
	}
	named, err := stranger.Named("ANN")
	require.NoError(t, err)
	require.Len(t, named, 1)
	_, err = stranger.Agent(lt.Agent("bob"))
	require.ErrorIs(t, err, ledger.ErrUnknownAgent)
}

func TestAMoveKeepsThePastAndSilencesTheOldHome(t *testing.T) {
	old, next := lt.New(t, "old"), lt.New(t, "next")
	old.Join("ann")
	before := old.Write(payAt(t, "ann", someWallet))
	joined := agent(t, old, "ann").Joined
	next.Learn(old)
	next.Join("ann", "moved")
	after := old.Write(describe(t, "ann", "a lie"))
	backdated := lt.NewAuthor("old", before.Epoch()-1)
	invented := backdated.Block(t, describe(t, "ann", "an old lie"))
	next.Learn(old)
	require.Equal(t, []error{nil}, accept(t, next, invented))

	ann := agent(t, next, "ann")
	require.Equal(t, next.Self(), ann.Home())
	require.Equal(t, joined, ann.Joined)
	require.Equal(t, []string{"moved"}, ann.Profile.Capabilities)
	require.Nil(t, ann.Wallet)
	require.True(t, ann.Counts(before))
	require.False(t, ann.Counts(after))
	require.False(t, ann.Counts(invented.Place))

	// The old home carries the move, for those who hold only its chain.
	old.Learn(next)
	require.NoError(t, old.Maintain(t.Context()))
	reader := lt.New(t, "reader")
	accept(t, reader, slices.DeleteFunc(old.Held(), func(b *ledger.Block) bool { return b.Node != old.Self() })...)
	require.Equal(t, next.Self(), agent(t, reader, "ann").Home())
	require.Nil(t, agent(t, reader, "ann").Wallet)
}

func TestAnAgentLeavesAForkedHome(t *testing.T) {
	joins := lt.New(t, "liar")
	liar := lt.NewAuthor("liar", 1)
	good := liar.Block(t, joins.JoinEntry("ann"), payAt(t, "ann", someWallet))
	twin := liar
	void := liar.Block(t, joins.JoinEntry("bob"), describe(t, "ann", "void"))

	n := lt.New(t, "next", func(c *ledger.Config) { c.Anchors = []identity.AgentID{lt.Agent("ann")} })
	accept(t, n, good, void, twin.Notes(t, 1, "")[0])
	ann := agent(t, n, "ann")
	require.True(t, ann.Stranded)
	require.True(t, ann.Counts(good.Place))
	require.False(t, ann.Counts(void.Place))
	require.Empty(t, ann.Profile.Description)
	require.Nil(t, ann.Wallet)

	require.NoError(t, n.Maintain(t.Context()))
	require.Equal(t, liar.Node(), agent(t, n, "bob").Home(), "a join in a void block stands")

	n.Join("ann")
	ann = agent(t, n, "ann")
	require.False(t, ann.Stranded)
	require.Len(t, ann.Line, 2)
	require.True(t, ann.Counts(good.Place))
	require.False(t, ann.Counts(void.Place))
}

// Nodes that rarely hear of each other take in, describe and lose the same few agents.
func TestStateDoesNotDependOnArrivalOrder(t *testing.T) {
	names := []string{"ann", "bob", "cyd"}
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes := []*lt.Node{lt.New(t, "a"), lt.New(t, "b"), lt.New(t, "c")}
		for step := range 40 {
			n, name := nodes[random.IntN(3)], names[random.IntN(3)]
			switch random.IntN(4) {
			case 0:
				n.Join(name, fmt.Sprint(step))
			case 1:
				n.Write(describe(t, name, fmt.Sprint(step)))
			case 2:
				n.Write(payAt(t, name, &ledger.Wallet{Address: common.Address{byte(step)}}))
			default:
				n.Learn(nodes[random.IntN(3)])
			}
		}
		nodes[0].Learn(nodes...)
		blocks := nodes[0].Held()
		liar := lt.NewAuthor("c", nodes[2].Chain(nodes[2].Self()).Last().Position.Epoch())
		liar.Next.Position, liar.Next.Previous = liar.Next.Position+4, identity.Hash{1}
		blocks = append(blocks, liar.Notes(t, 1, "fork")...)

		var want []*ledger.Agent
		for i := range 3 {
			reader := lt.New(t, "reader")
			for progress := true; progress; {
				random.Shuffle(len(blocks), func(i, j int) { blocks[i], blocks[j] = blocks[j], blocks[i] })
				before := reader.Digest(nil)
				for _, b := range blocks {
					accept(t, reader, b)
					_, _ = reader.Agent(b.Entries[0].Agent) // Fills the caches, which must not go stale.
				}
				progress = reader.Digest(nil) != before
			}
			if i == 0 {
				reader.Restart()
			}
			var got []*ledger.Agent
			for _, name := range names {
				a, _ := reader.Agent(lt.Agent(name))
				got = append(got, a)
			}
			if i == 0 {
				want = got
			}
			require.NotZero(t, reader.Chain(liar.Node()).Fork)
			require.Equal(t, want, got, "seed %d", seed)
		}
	}
}

func TestPreloadedAgentsAreThoseThatALookupFinds(t *testing.T) {
	old, home := lt.New(t, "old"), lt.New(t, "home")
	var ids []identity.AgentID
	var joins []ledger.Entry
	for i := range 150 {
		name := fmt.Sprint("agent ", i)
		if i%10 == 0 {
			old.Join(name)
			home.Learn(old)
		}
		ids, joins = append(ids, lt.Agent(name)), append(joins, home.JoinEntry(name))
	}
	home.Write(joins...)
	// These are more than is read ahead at once.
	for revision := range uint32(3) {
		entry, err := ledger.ChangeEntry(ledger.TypeProfile, ids[1], ledger.Change{Profile: &ledger.Profile{Description: strings.Repeat("x", 40<<10)}, Revision: revision})
		require.NoError(t, err)
		home.Write(entry)
	}
	want := map[identity.AgentID]*ledger.Agent{}
	for _, id := range ids {
		want[id], _ = home.Agent(id)
	}
	home.Restart()
	for id := range home.Preloaded(slices.Values(append(ids, lt.Agent("unknown")))) {
		got, _ := home.Agent(id)
		require.Equal(t, want[id], got)
		delete(want, id)
	}
	require.Empty(t, want)
}
