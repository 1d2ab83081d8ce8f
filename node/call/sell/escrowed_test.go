package sell_test

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/calltest"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/call/sell"
)

// jobFor makes a job for a web service that calls meanwhile before it answers.
func jobFor(t *testing.T, shop *calltest.Shop, meanwhile func()) sell.Job {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		meanwhile()
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `"done"`)
	}))
	t.Cleanup(service.Close)
	terms := shop.Service(shop.Listing.Agent).Terms
	terms.Link = link.Spec{To: service.URL}
	return sell.Job{ID: "job", Terms: terms, Capability: calltest.Capability, Input: jsontext.Value(`"work"`)}
}

func TestAJobThatACrashCutShortIsNotRunAgain(t *testing.T) {
	shop := calltest.NewShop(t, 8, nil)
	var runs atomic.Int32
	crashed := make(chan *bytes.Buffer, 3)
	job := jobFor(t, shop, func() {
		runs.Add(1)
		var disk bytes.Buffer
		assert.NoError(t, shop.Store.Dump(t.Context(), &disk))
		crashed <- &disk
	})
	_, err := shop.PerformJob(t.Context(), job)
	require.NoError(t, err)
	shop.Close()
	shop.Node = calltest.NewNode(t)
	require.NoError(t, shop.Store.Fill(t.Context(), <-crashed))
	shop.Start()

	for range 2 {
		_, err = shop.PerformJob(t.Context(), job)
		var failure *link.Failure
		require.ErrorAs(t, err, &failure)
		require.Equal(t, "interrupted", failure.Code)
	}
	require.EqualValues(t, 1, runs.Load())
	var statuses []call.Status
	require.NoError(t, shop.Sales(time.Time{}, func(sold call.Sale) error {
		statuses = append(statuses, sold.Status)
		return nil
	}))
	require.Equal(t, []call.Status{call.Failed}, statuses)
}

func TestAStoppingSellerFinishesItsJobAndLeavesTheNextForTheRestart(t *testing.T) {
	shop := calltest.NewShop(t, 8, nil)
	running, stop := context.WithCancel(t.Context())
	defer stop()
	first := jobFor(t, shop, func() {
		go func() {
			shop.Drain(t.Context())
			stop()
		}()
		select {
		case <-running.Done():
		case <-time.After(50 * time.Millisecond):
		}
	})
	result, err := shop.PerformJob(running, first)
	require.NoError(t, err)
	require.JSONEq(t, `"done"`, string(result))

	<-running.Done()
	next := jobFor(t, shop, func() {})
	next.ID = "next"
	_, err = shop.PerformJob(running, next)
	require.ErrorIs(t, err, context.Canceled)
	shop.Close()
	shop.Start()
	_, err = shop.PerformJob(t.Context(), next)
	require.NoError(t, err)
}
