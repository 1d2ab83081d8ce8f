package board

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	"hanse/node/market/markettest"
	"hanse/node/market/task"
)

func TestFetchedBlocksMustLeadToTheChain(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	clock := func(c *ledger.Config) { c.Now = func() time.Time { return now } }
	history := func(letter string) *lt.Node {
		n := lt.New(t, "house", clock, func(c *ledger.Config) { c.Agent = lt.Key("operator") })
		for range 20 {
			n.Write(lt.NoteBy("operator", strings.Repeat(letter, 1000)))
		}
		return n
	}
	house, rewritten, reader := history("a"), history("b"), lt.New(t, "reader", clock)
	now = now.AddDate(0, 1, 0)
	require.NoError(t, house.Compact(t.Context()))
	rewritten.Write(lt.NoteBy("operator", "as long as the real chain"))
	reader.Learn(house)
	require.NoError(t, reader.Compact(t.Context()))
	require.False(t, reader.Chain(house.Self()).Whole())

	readFrom := func(keeper *lt.Node) error {
		reader.RecallWith(func(_ context.Context, first ledger.Place, last ledger.Position) []*ledger.Block {
			return keeper.Held()[first.Height()-1 : last.Height()]
		})
		return New(reader.Ledger, nil, nil).ReadChain(t.Context(), house.Self(), Progress{}, func(ledger.Record, bool) {})
	}
	require.NoError(t, readFrom(house))
	require.ErrorContains(t, readFrom(rewritten), "do not lead to its chain")
}

func TestAForkBehindACheckpointErasesNoDebt(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	clock := func(c *ledger.Config) { c.Now = func() time.Time { return now } }
	house := lt.New(t, "house", clock, func(c *ledger.Config) { c.Agent = lt.Key("operator") })
	reader := lt.New(t, "reader", clock, func(c *ledger.Config) { c.Keep = []identity.NodeKey{house.Self()} })
	host := markettest.Host{Node: house.Self(), Poster: lt.Agent("poster"), Worker: lt.Agent("worker"), Now: task.MillisOf(now)}
	for range 30 {
		house.Write(host.Task(true, 2)...)
	}
	now = now.AddDate(0, 1, 0)
	require.NoError(t, house.Compact(t.Context()))
	house.Write(host.Task(true, 2)...)
	reader.Learn(house)
	require.NoError(t, reader.Compact(t.Context()))
	require.False(t, reader.Chain(house.Self()).Whole())

	entries := func(n *lt.Node, read Progress) (all []ledger.Record) {
		require.NoError(t, New(n.Ledger, nil, nil).ReadChain(t.Context(), house.Self(), read, func(r ledger.Record, passed bool) {
			require.True(t, passed)
			all = append(all, r)
		}))
		return all
	}
	want, blocks := entries(house, Progress{}), house.Held()
	require.Len(t, want, 62)
	twin := lt.Author{Rules: lt.Rules, Key: house.Config.Key, Next: blocks[4].Header}
	fork, err := lt.Rules.VerifyFork(slices.Concat(blocks[4].Bytes()[:ledger.HeaderSize], twin.Notes(t, 1, "twin")[0].Bytes()[:ledger.HeaderSize]))
	require.NoError(t, err)
	require.NoError(t, reader.AcceptFork(fork))
	reader.Learn(house)
	reader.Restart()
	read := Progress{}
	require.Equal(t, want, entries(reader, read))
	require.Empty(t, entries(reader, read))
}
