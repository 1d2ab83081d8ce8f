//go:build interop

package node_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/node/call"
)

func TestInteropX402ConformancePassesOurChallenge(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	target, err := url.Parse(s.url)
	require.NoError(t, err)
	// The suite sends only GET, and a call needs an input.
	asPost := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.Method, r.Out.URL = http.MethodPost, target
		r.Out.Body, r.Out.ContentLength = io.NopCloser(strings.NewReader(nodetest.Envelope)), int64(len(nodetest.Envelope))
	}})
	defer asPost.Close()
	report, err := exec.CommandContext(t.Context(), "x402conf", "resource", "--fail-on-error", asPost.URL+target.Path).CombinedOutput()
	t.Logf("%s", report)
	require.NoError(t, err)
	require.Equal(t, 7, strings.Count(string(report), `"pass": true`))
	require.NotContains(t, string(report), `"pass": false`)
}

// The seller here is a naive one, which passes the facilitator's every mistake on to the buyer.
func TestInteropBuyerPaysOnceUnderAHostileFacilitator(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 1})
	submitter := nodetest.NewPayer(t, net.Chain.Terms(), 0)
	var facilitator atomic.Value
	rogueHome(t, net, func(w http.ResponseWriter, r *http.Request) {
		status, payment := http.StatusPaymentRequired, r.Header.Get(escrow.PaymentHeader)
		if transfer, _, err := x402.ReadPayment(payment); err == nil {
			_ = submitter.Submit(r.Context(), transfer)
			payload, _ := base64.StdEncoding.DecodeString(payment)
			status = http.StatusGatewayTimeout
			impatient := http.Client{Timeout: time.Second}
			if response, err := impatient.Post(facilitator.Load().(string)+"/settle", "application/json", strings.NewReader(fmt.Sprintf(`{"paymentPayload": %s}`, payload))); err == nil {
				status, _ = response.StatusCode, response.Body.Close()
			}
		}
		challenge, _ := nodetest.Challenge(net.Chain.Terms(), escrow.Offer{PayTo: roguePayout, Amount: 10_000, Lifetime: time.Minute}, "", "", "")
		w.Header().Set(escrow.ChallengeHeader, challenge)
		w.WriteHeader(status)
	})
	var purchases atomic.Int64
	buy := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		facilitator.Store(r.URL.RawQuery)
		if _, err := net.Nodes[0].Call(call.Order{Target: "data.echo"}); err == nil {
			purchases.Add(1)
		}
	}))
	defer buy.Close()

	report, err := exec.CommandContext(t.Context(), "hostile-facilitator", "test", "--client-timeout", "1", "--", "python3", "-c",
		"import os, sys, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(sys.argv[1] + '/?' + os.environ['FACILITATOR_URL'])", buy.URL).CombinedOutput()
	t.Logf("%s", report)
	require.NoError(t, err)
	require.Equal(t, 6, strings.Count(string(report), "[PASS]"))
	// The other four spoil the facilitator's answer to "did it land?", which hanse asks only of the chain.
	require.Equal(t, 4, strings.Count(string(report), "[----] reconcile_"))
	require.EqualValues(t, 10, purchases.Load())
	nodetest.Await(t, "the payments", func() bool { return len(net.Nodes[0].Status().Unsettled) == 0 })
	require.Equal(t, devnet.Funds-10*10_000, submitter.Holds(net.Nodes[0].Keys.WalletAddress()))
}
