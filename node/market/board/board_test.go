package board

import (
	"crypto/sha256"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
	"hanse/node/market/task"
)

func TestBoardDropsAFloodersTasksFirst(t *testing.T) {
	honest, flooder := identity.NodeKey{1}, identity.NodeKey{2}
	b := newBoard(1<<20, func(identity.NodeKey) bool { return false })
	raw := task.Encode(task.Brief{Title: "Count words", Description: "Count the words in a text.", Capabilities: []string{"counting"}})
	terms := task.Terms{Brief: sha256.Sum256(raw)}
	put := func(host identity.NodeKey, created task.Millis) task.ID {
		text := task.Task{ID: task.RandomID(host), Terms: terms, RawTerms: task.Encode(terms), Status: task.Open, Created: created, Poster: task.Proof{Agent: identity.AgentID(host)}}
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
		require.NotNil(t, b.card(id))
	}
	b.Forget(flooder)
	require.Equal(t, Counts{Open: 100}, b.counts)
	require.Len(t, b.byAgent, 1)
}
