package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/escrow/journal"
	"hanse/internal/dev/devnet"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/statement"
	"hanse/node/upkeep/backup"
)

// checkStatement holds a quiet node's statement against its balance. All that came from outside is its first funds.
func checkStatement(t *testing.T, n *devnet.Node) (s statement.Statement) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		s = mustJSON[statement.Statement](t, n.Dir, "statement")
		var sum journal.Amount
		for _, line := range s.Lines {
			sum += line.Amount
			assert.NotEqual(c, journal.Difference, line.Kind, n.Dir)
		}
		assert.Empty(c, s.Problem, n.Dir)
		assert.Equal(c, journal.In(balanceOf(t, n))+s.InChannels, sum, n.Dir)
		assert.Equal(c, journal.In(devnet.Funds), s.Of(journal.Outside), "%s: %+v", n.Dir, s.Lines[:min(len(s.Lines), 40)])
	}, 2*time.Minute, time.Second)
	return s
}

// BenchmarkStatementOf100000Lines writes the lines straight into a stopped node's journal.
func BenchmarkStatementOf100000Lines(b *testing.B) {
	n, began := startDevnet(b, devnet.Options{Nodes: 1}).Nodes[0], time.Now().Add(-time.Hour)
	wallet := mustJSON[native.Wallet](b, n.Dir, "wallet")
	j := journal.Of(wallet.Chain, common.HexToAddress(wallet.Token))
	add := func(tx *store.Tx, i int) error {
		hash := identity.Digest(strconv.Itoa(i)).String()
		return j.Add(tx, hash, journal.Line{
			Time: began.Add(time.Duration(i) * time.Millisecond), Kind: journal.Sale, Account: journal.Wallet, Amount: 1000,
			Service: fmt.Sprint("text.count", i%10), Party: fmt.Sprintf("0x%040x", i%1000), ID: "req_" + hash, Transaction: "0x" + hash,
		})
	}
	require.NoError(b, n.Stop())
	require.NoError(b, backup.ReadStore(b.Context(), n.Folder(), func(db *store.Store) (err error) {
		for first := 0; first < 100_000 && err == nil; first += 1000 {
			err = db.Update(func(tx *store.Tx) (err error) {
				for i := range 1000 {
					err = errors.Join(err, add(tx, first+i))
				}
				return err
			})
		}
		return err
	}))
	require.NoError(b, n.Start(b.Context()))
	require.Greater(b, mustJSON[statement.Statement](b, n.Dir, "statement", "--limit", "0").Count, 100_000)
	for _, form := range []string{"--limit=20", "--json", "--csv"} {
		b.Run(form, func(b *testing.B) {
			for b.Loop() {
				require.Zero(b, execute(b.Context(), []string{"statement", form, "--dir", n.Dir}, nil, io.Discard, io.Discard))
			}
		})
	}
}
