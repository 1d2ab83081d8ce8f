package xahau_test

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/standin"
	"hanse/internal/fault"
	"hanse/internal/store"
)

const (
	funds    = 100 * xahau.XAH
	patience = time.Minute
	poll     = 15 * time.Millisecond
)

// world is a payer whose node is reached through a relay that can tamper.
type world struct {
	*testing.T
	ledger       *standin.Server
	client       *xahau.Client
	db           *store.Store
	payer, payee *xahau.Key
	paced        bool
	// tamper may answer a request in the node's place.
	tamper atomic.Pointer[func(request xahau.Object) (reply xahau.Object)]
}

func newWorld(t *testing.T) *world { return newWorldAt(t, 200*time.Millisecond) }

// newPacedWorld closes a ledger whenever its one sender looks for a transaction, and never by the clock.
// So a transaction expires quickly, and not because the machine is slow.
func newPacedWorld(t *testing.T) *world { return newWorldAt(t, 0) }

func newWorldAt(t *testing.T, idle time.Duration) *world {
	w := &world{T: t, payer: xahau.Secp256k1Key([16]byte{1}), payee: xahautest.Key("payee"), paced: idle == 0}
	w.ledger, _ = xahautest.Serve(t, standin.Options{Eager: true}, idle)
	w.ledger.Mint(w.payer.Account, funds)
	w.ledger.Mint(w.payee.Account, funds)
	w.ledger.Close()
	w.interfere(func(xahau.Object) xahau.Object { return nil })
	relay := httptest.NewServer(http.HandlerFunc(w.relay))
	t.Cleanup(relay.Close)
	w.client = xahau.NewClient(relay.URL, standin.NetworkID)
	t.Cleanup(w.client.Close)
	var err error
	w.db, err = store.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, w.db.Close()) })
	return w
}

func (w *world) interfere(tamper func(xahau.Object) xahau.Object) { w.tamper.Store(&tamper) }

func (w *world) relay(rw http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	near, err := websocket.Accept(rw, r, nil)
	if err != nil {
		return
	}
	defer near.CloseNow()
	far, _, err := websocket.Dial(ctx, w.ledger.URL, nil) //nolint:bodyclose // The library owns the body.
	if err != nil {
		return
	}
	defer far.CloseNow()
	far.SetReadLimit(-1)
	go func() {
		defer near.CloseNow()
		for {
			if kind, text, err := far.Read(ctx); err != nil || near.Write(ctx, kind, text) != nil {
				return
			}
		}
	}()
	for {
		var request xahau.Object
		kind, text, err := near.Read(ctx)
		if err != nil || json.Unmarshal(text, &request) != nil {
			return
		}
		if w.paced && request["command"] == "tx" {
			w.ledger.Close()
		}
		to := far
		if reply := (*w.tamper.Load())(request); reply != nil {
			reply["id"] = request["id"]
			text, _ = json.Marshal(reply)
			to = near
		}
		if to.Write(ctx, kind, text) != nil {
			return
		}
	}
}

func (w *world) sender() *xahau.Sender { return xahau.NewSender(w.client, w.payer, w.db, 1000, nil) }

func (w *world) payment() xahau.Object { return xahautest.Pay(w.payee.Account, xahau.XAH) }

// payments is how many have arrived.
func (w *world) payments() int {
	w.ledger.Close()
	return int((xahau.Get[xahau.Drops](w.ledger.Entries()[xahau.AccountIndex(w.payee.Account)], "Balance") - funds) / xahau.XAH)
}

var queued = func() xahau.Object { return xahau.Object{"result": xahau.Object{"engine_result": "terQUEUED"}} }

func TestConcurrentSendsEachApplyOnce(t *testing.T) {
	w := newWorld(t)
	sender := w.sender()
	var group errgroup.Group
	for i := range 24 {
		group.Go(func() error {
			_, err := sender.Send(t.Context(), fmt.Sprint(i%12), w.payment())
			return err
		})
	}
	require.NoError(t, group.Wait())
	require.Equal(t, 12, w.payments())
}

func TestALostTransactionIsReplacedOnlyAfterItsLastLedger(t *testing.T) {
	// The server either never sees the first transaction, or has it in its cache.
	for _, cached := range []bool{false, true} {
		w := newPacedWorld(t)
		var first atomic.Value
		w.interfere(func(request xahau.Object) xahau.Object {
			if request["command"] == "tx" && cached && request["transaction"] == xahau.HashOf(xahautest.As[xahau.Blob](t, first.Load())).String() {
				return xahau.Object{"result": xahau.Object{"validated": false}}
			}
			if request["command"] != "submit" {
				return nil
			}
			first.CompareAndSwap(nil, request["tx_blob"])
			if first.Load() == request["tx_blob"] {
				return queued()
			}
			return nil
		})
		tx, err := w.sender().Send(t.Context(), "rent", w.payment())
		require.NoError(t, err)
		lost, err := xahau.Core.Decode(xahautest.As[xahau.Blob](t, first.Load()))
		require.NoError(t, err)
		require.Greater(t, tx.Ledger, lost["LastLedgerSequence"])
		require.Equal(t, 4*lost["Fee"].(xahau.Drops), tx.Fee)
		require.Equal(t, 1, w.payments())
	}
}

// crashAfterSubmitting leaves a stored transaction, which the ledger has taken if reached is set.
func (w *world) crashAfterSubmitting(reached bool) (blob xahau.Blob) {
	ctx, crash := context.WithCancel(w.Context())
	submitted := make(chan xahau.Blob, 1)
	w.interfere(func(request xahau.Object) xahau.Object {
		if request["command"] != "submit" {
			return nil
		}
		submitted <- xahautest.As[xahau.Blob](w, request["tx_blob"])
		crash()
		return queued()
	})
	_, err := w.sender().Send(ctx, "rent", w.payment())
	require.ErrorIs(w, err, context.Canceled)
	require.False(w, xahau.NotSent(err))
	w.interfere(func(xahau.Object) xahau.Object { return nil })
	blob = <-submitted
	if reached {
		_, err = w.ledger.Submit(blob)
		require.NoError(w, err)
	}
	return blob
}

func (w *world) closeLedgers(count int) (latest uint32) {
	for range count {
		w.ledger.Close()
	}
	ledger, err := w.client.Latest(w.Context())
	require.NoError(w, err)
	return ledger.Index
}

func TestSendContinuesAfterACrash(t *testing.T) {
	for _, reached := range []bool{true, false} {
		w := newWorld(t)
		w.crashAfterSubmitting(reached)
		tx, err := w.sender().Send(t.Context(), "rent", w.payment())
		require.NoError(t, err)
		require.Equal(t, xahau.Success, tx.Meta.TransactionResult)
		require.Equal(t, 1, w.payments())
	}
}

func TestAPaymentThatARestartedServerHidesIsNotPaidAgain(t *testing.T) {
	w := newPacedWorld(t)
	blob := w.crashAfterSubmitting(true)
	w.closeLedgers(25)
	w.ledger.Restart(1)
	result, err := w.ledger.Submit(blob)
	require.NoError(t, err)
	require.Equal(t, "tefPAST_SEQ", result)

	tx, err := w.sender().Send(t.Context(), "rent", w.payment())
	require.NoError(t, err)
	require.Equal(t, xahau.HashOf(blob), tx.Hash)
	require.Equal(t, 1, w.payments())
}

func TestWithoutHistoryOnlyAnUnusedSequenceShowsExpiry(t *testing.T) {
	for _, reached := range []bool{false, true} {
		w := newPacedWorld(t)
		w.crashAfterSubmitting(reached)
		w.ledger.Restart(w.closeLedgers(25))
		ctx, giveUp := context.WithCancel(t.Context())
		var searches atomic.Int32
		w.interfere(func(request xahau.Object) xahau.Object {
			if request["command"] == "account_tx" && searches.Add(1) > 10 {
				giveUp()
			}
			return nil
		})
		_, err := w.sender().Send(ctx, "rent", w.payment())
		require.Equal(t, reached, err != nil, "%v", err)
		require.False(t, xahau.NotSent(err))
		require.Equal(t, 1, w.payments())
	}
}

func TestABurstThatFillsTheLedgerPaysNoEscalatedFee(t *testing.T) {
	const burst = 60
	ledger, client := xahautest.Serve(t, standin.Options{}, 0)
	w := newWorld(t)
	ledger.Mint(w.payer.Account, funds)
	ledger.Close()
	var fees atomic.Uint64
	sender := xahau.NewSender(client, w.payer, w.db, xahau.XAH/10, func(_ *store.Tx, fee xahau.Drops) error {
		fees.Add(uint64(fee))
		return nil
	})
	var group errgroup.Group
	for i := range burst {
		group.Go(func() error {
			_, err := sender.Send(t.Context(), fmt.Sprint(i), w.payment())
			return err
		})
	}
	require.Eventually(t, func() bool {
		fee, err := xahau.Do[xahau.Object](t.Context(), client, "fee", nil)
		return err == nil && fee["current_queue_size"] == "10"
	}, patience, poll)
	go ledger.Run(t.Context(), 100*time.Millisecond)
	require.NoError(t, group.Wait())
	root, err := client.Account(t.Context(), w.payer.Account, xahau.Newest)
	require.NoError(t, err)
	require.Equal(t, funds-burst*(xahau.XAH+12), root.Balance)
	require.EqualValues(t, burst*12, fees.Load())
}

func TestSendsThatCannotWork(t *testing.T) {
	w := newPacedWorld(t)
	refused := func(sender *xahau.Sender, tx xahau.Object, code string) {
		t.Helper()
		_, err := sender.Send(t.Context(), code, tx)
		require.True(t, xahau.NotSent(err) && fault.Is(err, code), "%v", err)
	}
	refused(w.sender(), xahautest.Pay(w.payer.Account, 1), "malformed_transaction")
	refused(w.sender(), nil, "not_included")
	refused(xahau.NewSender(w.client, xahau.NewKey(), w.db, 1000, nil), w.payment(), xahau.NoAccount)
	refused(xahau.NewSender(w.client, w.payer, w.db, standin.BaseFee-1, nil), w.payment(), "fee_too_high")
	elsewhere := xahau.NewClient(w.ledger.URL, 21337)
	defer elsewhere.Close()
	refused(xahau.NewSender(elsewhere, w.payer, w.db, 1000, nil), w.payment(), "wrong_ledger")
	w.interfere(func(request xahau.Object) xahau.Object {
		if request["command"] == "submit" {
			return queued()
		}
		return nil
	})
	refused(w.sender(), w.payment(), "not_included")
	require.Zero(t, w.payments())
}

func TestAGreedyNodeGetsOnlyTheCap(t *testing.T) {
	w := newWorld(t)
	w.interfere(func(request xahau.Object) xahau.Object {
		if request["command"] == "fee" {
			return xahau.Object{"result": xahau.Object{"drops": xahau.Object{"base_fee": "10", "minimum_fee": "18446744073709551615"}}}
		}
		return nil
	})
	_, err := w.sender().Send(t.Context(), "rent", w.payment())
	require.NoError(t, err)
	root, err := w.client.Account(t.Context(), w.payer.Account, xahau.Newest)
	require.NoError(t, err)
	require.Equal(t, funds-xahau.XAH-1000, root.Balance)
}

func TestFollowCatchesUpAfterBreaks(t *testing.T) {
	w := newWorld(t)
	start, err := w.client.Latest(t.Context())
	require.NoError(t, err)
	// The node's history lags behind its ledger once, and the second page of it fails once.
	var lagged, failed atomic.Bool
	w.interfere(func(request xahau.Object) xahau.Object {
		if request["command"] == "account_tx" && !lagged.Swap(true) {
			return xahau.Object{"result": xahau.Object{"ledger_index_min": request["ledger_index_min"], "ledger_index_max": start.Index}}
		}
		if request["marker"] != nil && !failed.Swap(true) {
			return xahau.Object{"error": "tooBusy"}
		}
		return nil
	})
	var sent []xahau.Hash
	send := func(count int) {
		for range count {
			hash, _, err := w.ledger.Send(w.payee, xahautest.Pay(w.payer.Account, 1))
			require.NoError(t, err)
			sent = append(sent, hash)
		}
		w.ledger.Close()
	}
	send(410)
	visited := make(chan xahau.Hash, 1000)
	go func() {
		_ = w.client.Follow(t.Context(), w.payer.Account, start.Index, func(tx *xahau.Transaction) { visited <- tx.Hash })
	}()
	for round := range 3 {
		for _, hash := range sent {
			require.Equal(t, hash, <-visited)
		}
		if sent = nil; round == 0 {
			w.ledger.Disconnect()
		}
		send(3)
	}
	require.True(t, failed.Load())
}

func TestFollowReportsAGapInTheNodesHistory(t *testing.T) {
	w := newWorld(t)
	w.interfere(func(request xahau.Object) xahau.Object {
		if request["command"] == "account_tx" {
			return xahau.Object{"result": xahau.Object{"ledger_index_min": 2, "ledger_index_max": request["ledger_index_max"]}}
		}
		return nil
	})
	require.ErrorIs(t, w.client.Follow(t.Context(), w.payer.Account, 0, func(*xahau.Transaction) {}), xahau.ErrGap)
}
