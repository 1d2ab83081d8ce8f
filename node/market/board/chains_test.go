package board

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	lt "hanse/ledger/ledgertest"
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
