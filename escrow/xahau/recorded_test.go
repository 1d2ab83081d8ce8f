package xahau_test

import (
	"encoding/json/v2"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/xahautest"
)

// xahaudReplies holds what a real xahaud answered. Its accounts are throwaways.
var xahaudReplies = os.DirFS("testdata/xahaud")

func recorded(t *testing.T, name string) (file xahau.Object) {
	text, err := fs.ReadFile(xahaudReplies, name+".json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &file))
	return file
}

// replyIn gives a recording as it came over the WebSocket. Some hold only the result.
func replyIn(t *testing.T, recording any) xahau.Object {
	file := xahautest.As[xahau.Object](t, recording)
	switch {
	case file["reply"] != nil:
		return xahautest.As[xahau.Object](t, file["reply"])
	case file["error"] != nil:
		return file
	}
	return xahau.Object{"result": file}
}

// replay answers these commands from recordings, on a server whose newest ledger is given.
func (w *world) replay(latest uint32, recordings map[string]any) {
	w.interfere(func(request xahau.Object) xahau.Object {
		command := request["command"].(string)
		if recording, ok := recordings[command]; ok {
			return replyIn(w.T, recording)
		}
		if command == "ledger" {
			return xahau.Object{"result": xahau.Object{"ledger_index": latest}}
		}
		return nil
	})
}

func TestWhatXahaudSaysOfALostTransaction(t *testing.T) {
	w, nothing := newWorld(t), recorded(t, "account_tx_empty")
	outcome := func(first, last uint32) (*xahau.Transaction, error) {
		return w.client.Outcome(t.Context(), w.payer.Account, xahau.Hash{1}, first, last)
	}
	for _, name := range []string{
		"tx_lost_not_found_quiet_ledger", "tx_lost_not_found_busy_ledger", "tx_expired_but_cached", "tx_lapsed_payout_not_found", "tx_in_open_ledger",
	} {
		w.replay(28, map[string]any{"tx": recorded(t, name), "account_tx": nothing})
		tx, err := outcome(25, 29)
		require.NoError(t, err, name)
		require.Nil(t, tx, "%s is undecided before its last ledger", name)

		w.replay(29, map[string]any{"tx": recorded(t, name), "account_tx": nothing})
		_, err = outcome(25, 29)
		require.ErrorIs(t, err, xahau.ErrExpired, name)
	}

	w.ledger.Restart(413)
	for _, history := range []string{"account_tx_all_before_history", "account_tx_partly_before_history"} {
		w.replay(500, map[string]any{"tx": recorded(t, "tx_in_database_outside_complete_ledgers"), "account_tx": recorded(t, history)})
		require.Eventually(t, func() bool {
			return w.client.History(t.Context(), w.payer.Account, 212, 420, func(*xahau.Transaction) {}) == xahau.ErrGap //nolint:errorlint // It is not wrapped.
		}, patience, poll, history)
		tx, err := outcome(212, 420)
		require.NoError(t, err, history)
		require.Nil(t, tx, history)
	}
	w.replay(500, map[string]any{"account_tx": recorded(t, "account_tx_future")})
	require.NotErrorIs(t, w.client.History(t.Context(), w.payer.Account, 9000, 9020, func(*xahau.Transaction) {}), xahau.ErrGap)
}

func TestAPaymentThatXahaudsCacheHidesIsFound(t *testing.T) {
	w, story := newWorld(t), recorded(t, "tx_validated_then_hidden_by_cache")
	paid := xahautest.As[xahau.Transaction](t, story["1_tx"])
	w.replay(7641, map[string]any{"tx": story["3_tx_25_ledgers_later"], "account_tx": story["4_account_tx"]})
	tx, err := w.client.Outcome(t.Context(), paid.Account, paid.Hash, 7616, 7636)
	require.NoError(t, err)
	require.Equal(t, &paid, tx)
}

func TestAFullLedgerOnXahaudCostsAPlaceInTheQueue(t *testing.T) {
	w := newWorld(t)
	w.interfere(func(request xahau.Object) xahau.Object {
		if request["command"] == "fee" {
			return replyIn(t, recorded(t, "fee_escalated"))
		}
		return nil
	})
	tx, err := xahau.NewSender(w.client, w.payer, w.db, 5*xahau.XAH, nil).Send(t.Context(), "rent", w.payment())
	require.NoError(t, err)
	require.Equal(t, xahau.Drops(3015), tx.Fee)
}

func TestXahaudsTransactionsAreRead(t *testing.T) {
	w := newWorld(t)
	files, err := fs.Glob(xahaudReplies, "tx_*_te[sc]*.json")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		name := strings.TrimSuffix(file, ".json")
		w.replay(1, map[string]any{"tx": recorded(t, name)})
		tx, err := w.client.Transaction(t.Context(), xahau.Hash{1})
		require.NoError(t, err, name)
		require.True(t, tx.Validated && tx.Fee > 0 && tx.Ledger > 0, name)
		require.True(t, strings.HasSuffix(name, "_"+tx.Meta.TransactionResult), name)
	}

	w.replay(1, map[string]any{
		"account_info": recorded(t, "account_info_validated_desk"), "ledger_entry": recorded(t, "ledger_entry_entryNotFound"),
		"server_info": recorded(t, "server_info"), "submit": recorded(t, "warning_load"),
	})
	root, err := w.client.Account(t.Context(), w.payer.Account, xahau.Newest)
	require.NoError(t, err)
	require.Equal(t, xahau.AccountRoot{Balance: 19954552, Flags: 0x80110000, Sequence: 852198926, OwnerCount: 2, HookStateCount: 1, RegularKey: xahau.BlackHole}, root)
	_, err = xahau.Entry[xahau.Object](t.Context(), w.client, xahau.Hash{1}, xahau.Newest)
	require.ErrorIs(t, err, xahau.ErrNoEntry)
	reserve, err := w.client.Reserve(t.Context())
	require.NoError(t, err)
	require.Equal(t, xahau.Reserve{Base: xahau.XAH, Increment: xahau.XAH / 5}, reserve)
	submitted, err := xahau.Do[xahau.Object](t.Context(), w.client, "submit", nil)
	require.NoError(t, err, "a warning of load is no refusal")
	require.Equal(t, xahau.Success, submitted["engine_result"])
}
