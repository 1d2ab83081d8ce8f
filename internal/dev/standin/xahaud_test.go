package standin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/standin"
)

// These tests hold the stand-in to what a real xahaud was seen to do.

func TestCloseTimesAreRounded(t *testing.T) {
	var clock xahautest.Clock
	server, client := xahautest.Serve(t, standin.Options{Now: clock.Now}, 0)
	start := xahau.TimeOf(clock.Now())
	var seconds []xahau.Time
	for range 9 {
		clock.Advance(3 * time.Second)
		server.Close()
		latest, err := client.Latest(t.Context())
		require.NoError(t, err)
		seconds = append(seconds, latest.Closed-start)
	}
	require.Equal(t, []xahau.Time{1, 10, 11, 12, 20, 21, 22, 23, 30}, seconds)
}

func TestAFullLedgerQueuesTenForEachAccount(t *testing.T) {
	l := newLedger()
	first := xahau.Get[uint32](l.Entries()[xahau.AccountIndex(payer.Account)], "Sequence")
	submit := func(nth uint32) string {
		tx := xahautest.Pay(payee.Account, 1)
		tx["Account"], tx["NetworkID"], tx["Sequence"], tx["Fee"] = payer.Account, standin.NetworkID, first+nth, 100*standin.BaseFee
		blob, err := xahau.Core.Sign(tx, payer)
		require.NoError(t, err)
		result, err := l.Submit(blob)
		require.NoError(t, err)
		return result
	}
	results := map[string]int{}
	for nth := range uint32(45) {
		results[submit(nth)]++
	}
	require.Equal(t, map[string]int{xahau.Success: 33, "terQUEUED": 10, "telCAN_NOT_QUEUE_FULL": 1, "terPRE_SEQ": 1}, results)
	require.Equal(t, "telCAN_NOT_QUEUE_FEE", submit(35))
	require.Len(t, l.Close(), 33)
	require.Len(t, l.Close(), 12)
}

func TestAResultIsProvisional(t *testing.T) {
	l, final := newLedger(), map[any]bool{}
	for range 12 {
		// The second payment needs the first, and a closing ledger may take either first.
		_, _, err := l.Send(payer, xahautest.Pay(payee.Account, 4*xahau.XAH))
		require.NoError(t, err)
		spare := xahau.Get[xahau.Drops](l.Entries()[xahau.AccountIndex(payee.Account)], "Balance")
		hash, result, err := l.Send(payee, xahautest.Pay(payer.Account, spare+xahau.XAH))
		require.NoError(t, err)
		require.Equal(t, xahau.Success, result)
		for _, tx := range l.Close() {
			if tx["hash"] == hash {
				final[xahau.Get[xahau.Object](tx, "meta")["TransactionResult"]] = true
			}
		}
	}
	require.Equal(t, map[any]bool{xahau.Success: true, "tecUNFUNDED_PAYMENT": true}, final)
}

func TestTxCannotShowAbsenceFromAnEmptyLedger(t *testing.T) {
	server, _ := xahautest.Serve(t, standin.Options{}, 0)
	server.Mint(payer.Account, 100*xahau.XAH)
	_, _, err := server.Send(payer, xahautest.Pay(payee.Account, xahau.XAH))
	require.NoError(t, err)
	server.Close()
	server.Close()
	for last, want := range map[int]string{2: `"searched_all":true`, 3: `"searched_all":false`} {
		query := fmt.Sprintf(`{"method": "tx", "params": [{"transaction": "%s", "min_ledger": 2, "max_ledger": %d}]}`, xahau.Hash{1}, last)
		reply := httptest.NewRecorder()
		server.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(query)))
		require.Contains(t, reply.Body.String(), want)
	}
}
