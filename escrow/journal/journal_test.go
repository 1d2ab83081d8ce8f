package journal_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow/journal"
	"hanse/internal/store"
)

func TestLinesComeBackInOrderAndTheTotalsFollowThem(t *testing.T) {
	db, err := store.OpenMemory()
	require.NoError(t, err)
	defer db.Close()
	j, noon := journal.Of("eip155:1", common.Address{1}), time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	sale := journal.Line{Time: noon, Kind: journal.Sale, Account: journal.Channel, Amount: 7, Service: "text.count", Party: "0xa", ID: "req_1"}
	deposit := journal.Line{Time: noon.Add(-time.Hour), Kind: journal.BountyPaid, Account: journal.Wallet, Amount: -300, Transaction: "0xb"}
	require.NoError(t, db.Update(func(tx *store.Tx) error {
		return errors.Join(
			j.Add(tx, "a", sale, journal.Line{Time: noon, Kind: journal.Fee}),
			j.Add(tx, "b", deposit),
			journal.Of("eip155:2", common.Address{1}).Add(tx, "a", sale),
			j.Amend(tx, "b", deposit.Time, func(l *journal.Line) { l.Kind, l.Amount = journal.Purchase, 1 }))
	}))
	since := func(from time.Time) (lines []journal.Line) {
		require.NoError(t, j.Lines(db, from, func(l journal.Line) { lines = append(lines, l) }))
		return lines
	}
	deposit.Kind = journal.Purchase
	require.Equal(t, []journal.Line{deposit, sale}, since(time.Time{}))
	require.Equal(t, []journal.Line{sale}, since(noon))
	totals, err := j.Totals(db)
	require.NoError(t, err)
	require.Equal(t, map[journal.Account]journal.Amount{journal.Wallet: -300, journal.Channel: 7}, totals.ByAccount)
	require.Equal(t, map[journal.Kind]int64{journal.Sale: 1, journal.Purchase: 1, journal.BountyPaid: 0}, totals.Lines)
}
