package statement

import (
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow/journal"
	"hanse/ledger/ledgertest"
	"hanse/ledger/network"
	"hanse/node/market/markettest"
	"hanse/node/market/task"
)

func TestAStartHearsOnlyTheTransfersThatAreNotBooked(t *testing.T) {
	n := ledgertest.New(t, "house")
	house := markettest.Host{Node: n.Self(), Poster: n.Join("poster"), Worker: n.Join("worker"), Now: task.MillisOf(time.Now()), Short: true}
	start := func(wallets ...common.Address) (*Books, []journal.Kind) {
		b := Open(NewRecorder(Config{Store: n.Config.Store, Ledger: n.Ledger, Chain: network.Chain{Network: markettest.Chain}, Wallets: wallets}), nil, nil)
		_, err := b.hearTasks()
		require.NoError(t, err)
		t.Cleanup(b.tasks.Close)
		var heard []journal.Kind
		for _, transfer := range b.unproven {
			heard = append(heard, transfer.line.Kind)
		}
		return b, heard
	}
	paid := []journal.Kind{journal.BountyPaid}
	first, second := house.Task(true, 100), house.Task(true, 100)
	n.Write(append(first, second[0])...)

	books, heard := start(markettest.Purse)
	require.Equal(t, paid, heard)
	require.NoError(t, books.saveBookmark())
	books, heard = start(markettest.Purse)
	require.Equal(t, paid, heard, "it was left unproven")

	books.unproven = nil
	require.NoError(t, books.saveBookmark())
	_, heard = start(markettest.Purse)
	require.Empty(t, heard)

	require.Equal(t, task.TypeShortSettled, second[1].Type)
	n.Write(second[1])
	_, heard = start(markettest.Purse)
	require.Equal(t, paid, heard, "the short entry leans on one from before the bookmark")

	_, heard = start(markettest.Purse, markettest.Payee)
	require.Contains(t, heard, journal.BountyWon, "the bookmark is for other wallets")
}
