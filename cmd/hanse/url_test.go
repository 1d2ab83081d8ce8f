package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
	"hanse/node/tokens"
)

// inFrontOf passes requests on to a URL, and gives the first paid one to mishap.
func inFrontOf(t *testing.T, target string, mishap func(pass http.Handler, r *http.Request)) string {
	seller, err := url.Parse(target)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: seller.Scheme, Host: seller.Host})
	var happened atomic.Bool
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(escrow.PaymentHeader)+r.Header.Get("X-Payment") != "" && !happened.Swap(true) {
			mishap(proxy, r)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL + seller.Path
}

// paysOnceWhateverHappens has the first node buy a URL that costs a cent. repeats says that the seller gives an answer again.
func paysOnceWhateverHappens(t *testing.T, net *nodetest.Net, target, input string, repeats bool) {
	buyer := net.Nodes[0]
	balance := func() money.Amount {
		return *nodetest.Must[native.Wallet](buyer, http.MethodGet, "/v1/node/wallet", nil).Balance
	}
	arrived := make(chan struct{})
	for name, mishap := range map[string]func(http.Handler, *http.Request){
		"nothing": func(http.Handler, *http.Request) {},
		"a lost answer": func(pass http.Handler, r *http.Request) {
			pass.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		},
		"a late settlement": func(http.Handler, *http.Request) {
			net.Chain.Pause()
			time.AfterFunc(time.Second, net.Chain.Resume)
		},
		"a restart": func(_ http.Handler, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			close(arrived)
			<-r.Context().Done()
			panic(http.ErrAbortHandler)
		},
	} {
		before, order := balance(), call.Order{ID: call.NewID(), Target: inFrontOf(t, target, mishap), Input: []byte(input)}
		if name == "a restart" {
			nodetest.Must[call.Result](buyer, http.MethodPost, "/v1/node/calls", native.Purchase{Order: order, Detach: true})
			<-arrived
			buyer.Restart()
		}
		for range 2 {
			result, err := buyer.Call(order)
			require.NoError(t, err, name)
			if name == "a lost answer" && !repeats {
				require.Equal(t, "answer_lost", result.Error.Code)
				require.True(t, result.Error.Charged)
			} else {
				require.Nil(t, result.Error, name)
				require.Contains(t, string(result.Result), "hello", name)
			}
			require.NotNil(t, result.Signed().Transaction, name)
		}
		require.Equal(t, money.USD/100, before-balance(), name)
	}
}

func TestCallingAURL(t *testing.T) {
	settings := make([]*config.Config, 2)
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Configure: func(i int, c *config.Config) {
		if settings[i] = c; i == 1 {
			c.Outside.Catalogues = []string{"http://" + settings[0].API.Listen}
		}
	}})
	buyer, dir, service := net.Nodes[0], string(net.Nodes[0].Folder), nodetest.Serve(t, nodetest.Echo)
	net.Nodes[1].Publish(nodetest.Offer{Price: "0.01"}, service)

	// To the second node, the first is an outside catalogue.
	found := mustJSON[native.Page](t, string(net.Nodes[1].Folder), "find", nodetest.Capability).Outside
	require.Len(t, found, 1)
	require.Equal(t, money.USD/100, found[0].Price)
	require.Contains(t, hanseIn(t, string(net.Nodes[1].Folder), "find", nodetest.Capability).stdout, "OUTSIDE, UNRATED")
	require.NotContains(t, nodetest.Fetch(http.MethodGet, net.Nodes[1].URL+"/v1/network/discover?q="+nodetest.Capability, "").Body, "outside")
	target := found[0].URL

	paysOnceWhateverHappens(t, net, target, nodetest.Envelope, true)
	require.EqualValues(t, 4, service.Runs.Load())
	require.Contains(t, hanseIn(t, dir, "call", target, "--input", nodetest.Envelope).stderr, "no signed receipt and no refund")
	require.Contains(t, hanseIn(t, dir, "call", target, "--input", nodetest.Envelope, "--max-price", "0.009").stderr, "over the maximum")
	require.Equal(t, money.USD/100, mustJSON[call.Plan](t, dir, "call", target, "--input", nodetest.Envelope, "--dry-run").Price)
	require.EqualValues(t, 5, service.Runs.Load())
	for _, args := range [][]string{{"calls"}, {"calls", "--json"}, {"statement"}, {"statement", "--json"}} {
		shown := hanseIn(t, dir, args...).stdout
		require.NotEmpty(t, shown)
		require.NotContains(t, shown, identity.AgentID{}.String(), "a URL is no agent, in %s", args)
	}

	free := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, r.Method+" "+r.Header.Get("X-Key")+" "+string(body))
	}))
	defer free.Close()
	require.JSONEq(t, `"PUT k a=b"`, string(mustJSON[call.Result](t, dir, "call", free.URL, "--method", "put", "--header", "X-Key: k", "--body", "a=b").Result))

	program := native.Client{URL: buyer.URL, Token: mustJSON[tokens.Token](t, dir, "token", "create", "program").Secret}
	asProgram := func(target string) error {
		_, _, err := program.Result(t.Context(), nil, http.MethodPost, "/v1/node/calls", call.Order{Target: target, Input: []byte(nodetest.Envelope)})
		return err
	}
	require.True(t, fault.Is(asProgram(target), "forbidden"))
	mustJSON[tokens.Token](t, dir, "token", "set", "program", "--outside")
	require.NoError(t, asProgram(target))
	// The guard refuses this scheme and host by their text, so nothing is dialled.
	require.ErrorContains(t, asProgram("http://seller.invalid/"), "public")
}
