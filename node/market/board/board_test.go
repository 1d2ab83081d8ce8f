package board

import (
	"bytes"
	"crypto/sha256"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
	"hanse/node/market/markettest"
	"hanse/node/market/task"
)

func TestBoardDropsAFloodersTasksFirst(t *testing.T) {
	honest, flooder := identity.NodeKey{1}, identity.NodeKey{2}
	b := newBoard(1<<20, func(identity.NodeKey) bool { return false })
	raw := task.Encode(task.Brief{Title: "Count words", Description: "Count the words in a text.", Capabilities: []string{"counting"}})
	terms := task.Terms{Brief: sha256.Sum256(raw)}
	put := func(host identity.NodeKey, created task.Millis) task.ID {
		text := task.Task{ID: task.RandomID(host, created), Terms: terms, RawTerms: task.Encode(terms), Status: task.Open, Created: created, Poster: task.Proof{Agent: identity.AgentID(host)}}
		b.Put(&text, raw, task.Signatures{})
		return text.ID
	}
	var kept []task.ID
	for i := range 100 {
		kept = append(kept, put(honest, task.Millis(i)))
	}
	for i := range 10_000 {
		put(flooder, task.Millis(100+i))
	}
	require.LessOrEqual(t, b.bytes, b.limit)
	require.Len(t, b.slots, b.counts.Open)
	for _, id := range kept {
		require.NotNil(t, b.File(id))
	}
	b.Forget(flooder)
	require.Equal(t, Counts{Open: 100}, b.counts)
	require.Len(t, b.byAgent, 1)
}

func trustAll(identity.NodeKey) bool { return true }

// randomBoard has tasks in every state, some of which have changed hands, and more than it has room for.
func randomBoard(t *testing.T) *Board {
	b, dice := newBoard(200<<10, trustAll), rand.New(rand.NewPCG(1, 2))
	host := markettest.Host{Node: identity.NodeKey{1}}
	for i := range 400 {
		host.Now++
		host.Poster = identity.AgentID{1, byte(i % 5)}
		step, more := host.Post(i%2 == 0), true
		for left := dice.IntN(12); more && left > 0; left-- {
			e, err := task.ReadEntry(host.Entry(step))
			require.NoError(t, err)
			e.Request = &task.Request{Signature: []byte{byte(i), byte(left)}}
			require.True(t, b.Learn(&e))
			if step.Task.Worker == nil {
				host.Worker = identity.AgentID{2, byte(dice.IntN(5))}
			}
			step, more = host.Any(step.Task, dice)
		}
	}
	require.NotEmpty(t, b.free)
	return b
}

func allCards(b *Board) []card { return b.newest(math.MaxInt, func(*card) bool { return true }) }

func TestEachTaskIsListedUnderItsPresentParties(t *testing.T) {
	b, want := randomBoard(t), map[identity.AgentID][]slot{}
	for id, s := range b.slots {
		shown := b.File(id).Task
		want[shown.Poster.Agent] = append(want[shown.Poster.Agent], s)
		if shown.Worker != nil {
			want[shown.Worker.Agent] = append(want[shown.Worker.Agent], s)
		}
	}
	require.Len(t, b.byAgent, len(want))
	for agent, slots := range want {
		require.ElementsMatch(t, slots, b.byAgent[agent])
	}
}

func TestASavedBoardLoadsTheSame(t *testing.T) {
	b := randomBoard(t)
	var saved bytes.Buffer
	require.NoError(t, b.Save(cbor.NewEncoder(&saved)))
	loaded := newBoard(b.limit, trustAll)
	require.NoError(t, loaded.Load(cbor.NewDecoder(&saved), trustAll))
	require.Equal(t, allCards(b), allCards(loaded))
	require.Equal(t, b.Counts(), loaded.Counts())

	// After an error, the chains are read again.
	saved.Write(task.Encode(map[int]any{4: allCards(b)[0]}))
	require.Error(t, loaded.Load(cbor.NewDecoder(&saved), trustAll))
}
