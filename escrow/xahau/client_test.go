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

const funds = 100 * xahau.XAH

// world is a payer whose node is reached through a relay that can tamper.
type world struct {
	*testing.T
	ledger       *standin.Server
	client       *xahau.Client
	db           *store.Store
	payer, payee *xahau.Key
	// tamper may answer a request in the node's place.
	tamper atomic.Pointer[func(request xahau.Object) (reply xahau.Object)]
}

func newWorld(t *testing.T) *world { return newWorldAt(t, 200*time.Millisecond) }

// brisk is for the tests that wait for a transaction to expire.
const brisk = 15 * time.Millisecond

func newWorldAt(t *testing.T, idle time.Duration) *world {
	w := &world{T: t, payer: xahau.Secp256k1Key([16]byte{1}), payee: xahautest.Key("payee")}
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

func (w *world) sender() *xahau.Sender { return xahau.NewSender(w.client, w.payer, w.db, 1000) }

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

func TestSendContinuesAfterACrash(t *testing.T) {
	for _, reached := range []bool{true, false} {
		w := newWorld(t)
		ctx, crash := context.WithCancel(t.Context())
		w.interfere(func(request xahau.Object) xahau.Object {
			if request["command"] != "submit" {
				return nil
			}
			if reached {
				_, _ = w.ledger.Submit(xahautest.As[xahau.Blob](t, request["tx_blob"]))
			}
			crash()
			return queued()
		})
		_, err := w.sender().Send(ctx, "rent", w.payment())
		require.ErrorIs(t, err, context.Canceled)
		require.False(t, xahau.NotSent(err))

		w.interfere(func(xahau.Object) xahau.Object { return nil })
		tx, err := w.sender().Send(t.Context(), "rent", w.payment())
		require.NoError(t, err)
		require.Equal(t, xahau.Success, tx.Meta.TransactionResult)
		require.Equal(t, 1, w.payments())
	}
}

func TestReplacementWaitsForProofOfExpiry(t *testing.T) {
	w := newWorldAt(t, brisk)
	var first atomic.Value
	var lookups atomic.Int32
	var replacedEarly atomic.Bool
	const blindLookups = 40 // Well past the transaction's last ledger.
	w.interfere(func(request xahau.Object) xahau.Object {
		switch request["command"] {
		case "submit":
			if first.CompareAndSwap(nil, request["tx_blob"]); first.Load() == request["tx_blob"] {
				return queued()
			}
			if lookups.Load() < blindLookups {
				replacedEarly.Store(true)
			}
		case "tx":
			if lookups.Add(1) < blindLookups {
				return xahau.Object{"error": "txnNotFound", "searched_all": false}
			}
		}
		return nil
	})
	_, err := w.sender().Send(t.Context(), "rent", w.payment())
	require.NoError(t, err)
	require.False(t, replacedEarly.Load())
	require.Equal(t, 1, w.payments())
}

func TestSendsThatCannotWork(t *testing.T) {
	w := newWorldAt(t, brisk)
	refused := func(sender *xahau.Sender, tx xahau.Object, code string) {
		t.Helper()
		_, err := sender.Send(t.Context(), code, tx)
		require.True(t, xahau.NotSent(err) && fault.Is(err, code), "%v", err)
	}
	refused(w.sender(), xahautest.Pay(w.payer.Account, 1), "malformed_transaction")
	refused(w.sender(), nil, "not_included")
	refused(xahau.NewSender(w.client, xahau.NewKey(), w.db, 1000), w.payment(), xahau.NoAccount)
	refused(xahau.NewSender(w.client, w.payer, w.db, standin.BaseFee-1), w.payment(), "fee_too_high")
	elsewhere := xahau.NewClient(w.ledger.URL, 21337)
	defer elsewhere.Close()
	refused(xahau.NewSender(elsewhere, w.payer, w.db, 1000), w.payment(), "wrong_ledger")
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
			return xahau.Object{"result": xahau.Object{"drops": xahau.Object{"base_fee": "10", "open_ledger_fee": "18446744073709551615"}}}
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
