package gossip

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/pace"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

// chains returns the first blocks of that many chains.
func chains(t testing.TB, count int) (blocks []*ledger.Block) {
	for i := range count {
		author := lt.NewAuthor(fmt.Sprint("chain", i), 1)
		blocks = append(blocks, author.Notes(t, 1, "")...)
	}
	return blocks
}

func holding(t testing.TB, name string, blocks []*ledger.Block, options ...func(*ledger.Config)) *lt.Node {
	n := lt.New(t, name, options...)
	_, err := n.Accept(blocks...)
	require.NoError(t, err)
	return n
}

// metered returns a function that runs one round and says how many bytes it moved.
func metered(t *testing.T, to, from *lt.Node) func() int {
	var moved int
	source := NewPuller(to.Ledger).From(func(_ context.Context, request []byte) ([]byte, error) {
		answer, err := Answer(from.Ledger, request)
		moved += len(request) + len(answer)
		return answer, err
	})
	return func() int {
		moved = 0
		require.NoError(t, source.Sync(t.Context()))
		return moved
	}
}

func TestARoundCostsByWhatChanged(t *testing.T) {
	blocks := chains(t, 3000)
	from := holding(t, "from", blocks)
	same := holding(t, "same", blocks)
	cramped := lt.New(t, "cramped", func(c *ledger.Config) { c.Budget = 1 << 20 })
	rounds := []func() int{metered(t, same, from), metered(t, cramped, from)}
	require.Less(t, rounds[0](), 300, "a first meeting of equals")
	rounds[1]()
	rounds[1]() // A round that fills the budget leaves the sampling of the other chains to the next.
	require.Less(t, len(cramped.Chains()), 100)

	for _, round := range rounds {
		require.Less(t, round(), 300, "nothing changed")
	}
	from.Write(lt.NoteBy("ann", "news"))
	require.Less(t, rounds[0](), 2000, "one chain changed")
	require.Less(t, rounds[1](), 4000, "one chain changed, and is sampled before it is fetched")
	require.Equal(t, from.Chain(from.Self()), cramped.Chain(from.Self()))
	require.Equal(t, from.Digest(nil), same.Digest(nil))
}

func TestAChainThatAPeerCutShortIsAskedForAgain(t *testing.T) {
	long := lt.NewAuthor("long", 1)
	from, to := holding(t, "from", append(chains(t, 2*fewChains), long.Notes(t, 3, "")...)), lt.New(t, "to")
	cut := false
	source := NewPuller(to.Ledger).From(func(_ context.Context, request []byte) ([]byte, error) {
		answer, err := Answer(from.Ledger, request)
		if request[0] != askBlocks || cut {
			return answer, err
		}
		blocks, _ := splitItems(answer)
		answer, cut = nil, true
		for _, raw := range blocks {
			if header, _ := ledger.ParseHeader(raw); header.Height() == 1 {
				answer = appendItem(answer, raw)
			}
		}
		return answer, err
	})
	for range 2 {
		require.NoError(t, source.Sync(t.Context()))
	}
	require.Equal(t, from.Digest(nil), to.Digest(nil))
}

func TestForksAreFoundAtTheirLowestHeight(t *testing.T) {
	for _, lengths := range [][2]int{{1, 1}, {40, 40}, {3, 40}, {40, 3}} {
		liar := lt.NewAuthor("liar", 1)
		shared := liar.Notes(t, 17, "")
		twin := liar
		a, b := holding(t, "a", append(shared, liar.Notes(t, lengths[0], "a")...)), holding(t, "b", append(shared, twin.Notes(t, lengths[1], "b")...))
		metered(t, a, b)()
		metered(t, b, a)()
		metered(t, a, b)()
		require.Equal(t, ledger.At(1, 18), a.Chain(liar.Node()).Fork, lengths)
		require.Equal(t, a.Digest(nil), b.Digest(nil), lengths)
	}
}

func TestAnEndlessSummaryEndsTheRound(t *testing.T) {
	source := NewPuller(lt.New(t, "node").Ledger).From(func(_ context.Context, request []byte) (answer []byte, _ error) {
		items, _ := splitItems(request[1:])
		for range items {
			answer = appendItem(answer, slices.Repeat([]byte{partBranches}, 257))
		}
		return answer, nil
	})
	require.ErrorIs(t, source.Sync(t.Context()), errAnswer)
}

// conversation records a round in which every kind of request and answer occurs.
func conversation(f *testing.F) (from *lt.Node, requests, answers [][]byte) {
	liar := lt.NewAuthor("liar", 1)
	twin := liar
	from = holding(f, "from", slices.Concat(chains(f, 12), liar.Notes(f, 1, "a"), twin.Notes(f, 1, "b")))
	ann := from.Join("ann")
	source := NewPuller(lt.New(f, "to").Ledger).From(func(_ context.Context, request []byte) ([]byte, error) {
		answer, err := Answer(from.Ledger, request)
		requests, answers = append(requests, request), append(answers, answer)
		return answer, err
	})
	require.NoError(f, source.Sync(f.Context()))
	lines, err := source.Lines(f.Context(), ann)
	require.NoError(f, err)
	require.Len(f, lines, 1)
	require.Len(f, answers, 4)
	return from, requests, answers
}

func FuzzRequest(f *testing.F) {
	from, requests, _ := conversation(f)
	for _, request := range requests {
		f.Add(request)
		f.Add(request[:len(request)-1])
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		answer, err := Answer(from.Ledger, request)
		if err != nil {
			require.ErrorIs(t, err, errRequest)
		}
		_, ok := splitItems(answer)
		require.True(t, ok)
		require.LessOrEqual(t, len(answer), maxAnswer)
	})
}

// Whatever a peer answers, the ledger ends with nothing that the blocks' authors did not sign.
func FuzzAnswers(f *testing.F) {
	from, _, a := conversation(f)
	f.Add(a[0], a[1], a[2], a[3])
	f.Add(a[0], a[1], a[2][:len(a[2])-1], a[2])
	f.Add(a[1], a[0], a[3], a[0])
	to := lt.New(f, "to")
	f.Fuzz(func(t *testing.T, root, parts, blocks, lines []byte) {
		answers := [][]byte{lines, root, parts, blocks}
		source := NewPuller(to.Ledger).From(func(context.Context, []byte) (answer []byte, _ error) {
			if len(answers) > 0 {
				answer, answers = answers[0], answers[1:]
			}
			return answer, nil
		})
		_, _ = source.Lines(t.Context(), lt.Agent("ann"))
		_ = source.Sync(t.Context())
		for _, chain := range to.Chains() {
			// The fuzzer's workers each made "from" at their own time.
			if chain.Node != from.Self() {
				require.Equal(t, from.Chain(chain.Node).Digest(), chain.Digest())
			}
		}
	})
}

func FuzzNews(f *testing.F) {
	from, _, _ := conversation(f)
	f.Add(append([]byte{newsFork}, from.Chain(identity.NodeOf(lt.Key("liar"))).Proof...))
	for _, block := range from.Held()[:3] {
		f.Add(append([]byte{newsBlock}, block.Bytes()...))
	}
	s := &Service{ledger: lt.New(f, "to").Ledger, relaying: pace.New[identity.NodeKey](pacedKeys)}
	f.Fuzz(func(t *testing.T, message []byte) {
		if news, err := s.read(message); err == nil {
			require.NotEqual(t, news.block == nil, news.fork == nil)
		}
	})
}
