package main

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devchain"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
)

// trap holds the next request that matches, so that a test can kill a node at a known step.
type trap struct{ armed atomic.Pointer[armedTrap] }

type armedTrap struct {
	match    string
	sprung   atomic.Bool
	released chan struct{}
}

func (tr *trap) arm(match string) *armedTrap {
	armed := &armedTrap{match: match, released: make(chan struct{})}
	tr.armed.Store(armed)
	return armed
}

// serve matches on the method and body. A held request is lost if its sender dies meanwhile.
func (tr *trap) serve(t *testing.T, next http.Handler) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if armed := tr.armed.Load(); armed != nil && strings.Contains(r.Method+string(body), armed.match) && tr.armed.CompareAndSwap(armed, nil) {
			armed.sprung.Store(true)
			select {
			case <-armed.released:
			case <-r.Context().Done():
				return
			}
		}
		next.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func publishOffer(t testing.TB, n *devnet.Node, offer nodetest.Offer, link ...string) string {
	t.Helper()
	keys, err := n.Folder().Keys()
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "agent.json")
	require.NoError(t, os.WriteFile(file, []byte(offer.Manifest(keys.WalletAddress())), 0o600))
	return mustJSON[map[string]any](t, n.Dir, append([]string{"publish", file}, link...)...)["agent_id"].(string)
}

func balanceOf(t *testing.T, n *devnet.Node) money.Amount {
	t.Helper()
	return *mustJSON[native.Wallet](t, n.Dir, "wallet").Balance
}

func TestKillingEitherSideAtEachStepOfAPaidCall(t *testing.T) {
	const price = 10_000
	chain, err := devchain.Start(devchain.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, chain.Close()) })
	rpc, err := url.Parse(chain.Terms().RPC)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(rpc)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }

	var buyerRPC, sellerRPC, service trap
	rpcs := []string{buyerRPC.serve(t, proxy), sellerRPC.serve(t, proxy)}
	serviceURL := service.serve(t, http.HandlerFunc(nodetest.Echo))
	d := startDevnet(t, devnet.Options{Nodes: 2, Terms: new(chain.Terms()), Configure: func(i int, c *config.Config) {
		c.Payments.RPC, c.Listings.HealthInterval.Duration, c.Payments.SignFor.Duration = rpcs[i], 10*time.Minute, 5*time.Minute
	}})
	buyer, seller := d.Nodes[0], d.Nodes[1]
	publishOffer(t, seller, nodetest.Offer{Price: "0.01"}, "--to", serviceURL)
	observer := nodetest.NewPayer(t, chain.Terms(), 0)
	sellerKeys, err := seller.Folder().Keys()
	require.NoError(t, err)

	// A step is set up before the call. reached says that the call is there; onward runs while the victim is dead.
	type step func() (reached func() bool, onward func())
	held := func(tr *trap, match string) step {
		return func() (func() bool, func()) {
			armed := tr.arm(match)
			return armed.sprung.Load, func() { close(armed.released) }
		}
	}
	broadcast := func(onward func()) step {
		return func() (func() bool, func()) {
			before := observer.Sent(sellerKeys.GasAddress())
			chain.Pause()
			return func() bool { return observer.Sent(sellerKeys.GasAddress()) > before }, onward
		}
	}
	steps := []struct {
		name string
		step step
	}{
		{"before the 402", held(&service, http.MethodOptions)},
		{"before signing", held(&buyerRPC, "eth_call")},
		{"signed but not claimed", held(&sellerRPC, "eth_getCode")},
		{"claimed but not broadcast", held(&sellerRPC, "eth_sendRawTransaction")},
		{"broadcast but not mined", broadcast(func() {})},
		{"mined while down", broadcast(func() { require.NoError(t, chain.Seal()) })},
		{"in the service", held(&service, "hello")},
	}

	var completed, landed money.Amount
	for _, victims := range [][]*devnet.Node{{buyer}, {seller}, {buyer, seller}} {
		for _, s := range steps {
			id := "call-" + landed.Atomic()
			name := fmt.Sprintf("%s, killing %s of %d", s.name, filepath.Base(victims[0].Dir), len(victims))
			callIt := func() outcome {
				return hanseIn(t, buyer.Dir, "call", nodetest.Capability, "--input", nodetest.Input, "--id", id, "--pay", "exact", "--json")
			}
			reached, onward := s.step()
			first := make(chan outcome, 1)
			go func() { first <- callIt() }()
			nodetest.Await(t, name, func() bool {
				if len(first) > 0 {
					t.Fatalf("%s: the call ended early: %v", name, <-first)
				}
				return reached()
			})
			for _, victim := range victims {
				victim.Kill()
			}
			onward()
			for _, victim := range victims {
				require.NoError(t, victim.Start(t.Context()), name)
			}
			chain.Resume()
			<-first

			// The user repeats the command until it names a paid call.
			var result call.Result
			nodetest.Await(t, name, func() bool {
				result = call.Result{}
				require.NoError(t, json.Unmarshal([]byte(callIt().stdout), &result))
				return result.Status != ""
			})
			landed++
			if s.name == "in the service" && victims[len(victims)-1] == seller {
				require.Equal(t, []any{call.Failed, "interrupted", true}, []any{result.Status, result.Error.Code, result.Error.Charged}, name)
			} else {
				require.Equal(t, call.Completed, result.Status, "%s: %v", name, result.Error)
				require.JSONEq(t, nodetest.Input, string(result.Result), name)
				completed++
			}
			nodetest.Await(t, "the books to close after "+name, func() bool {
				sold, bought := mustJSON[native.Status](t, seller.Dir, "status"), mustJSON[native.Status](t, buyer.Dir, "status")
				return len(sold.Unsettled)+len(sold.Unrefunded)+len(bought.Unsettled) == 0 && sold.Services[0].Listed
			})
			require.Equal(t, devnet.Funds-completed*price, balanceOf(t, buyer), name)
			require.Equal(t, devnet.Funds+completed*price, balanceOf(t, seller), name)
			require.Equal(t, landed*price, mustJSON[native.Budget](t, buyer.Dir, "budget").Spent, name)
		}
	}

	// The last step: both die after the answer, and every call can still be fetched.
	for _, n := range d.Nodes {
		n.Kill()
		require.NoError(t, n.Start(t.Context()))
	}
	history := mustJSON[native.History](t, buyer.Dir, "calls", "--limit", "100").Calls
	require.Len(t, history, int(landed))
	for _, summary := range history {
		var result call.Result
		require.NoError(t, json.Unmarshal([]byte(hanseIn(t, buyer.Dir, "calls", summary.ID, "--json").stdout), &result))
		require.Equal(t, summary.Status == call.Completed, len(result.Result) > 0)
		require.Contains(t, nodetest.Fetch("GET", buyer.API+"/v1/network/receipts/"+result.RequestID, "").Body, `"settlement":"settled"`)
	}
}

func TestListingsOfAStoppedServiceAndACrashedNodeGo(t *testing.T) {
	t.Parallel()
	const lifetime = 10 * time.Second
	d := startDevnet(t, devnet.Options{Nodes: 3, Configure: func(_ int, c *config.Config) { c.Listings.Lifetime.Duration = lifetime }})
	// The system could give a port of its own choosing to another test's server, which would answer the health checks.
	free, err := config.OnFreePorts("127.0.0.1")
	require.NoError(t, err)
	listener, err := net.Listen("tcp", free.API.Listen)
	require.NoError(t, err)
	stopping := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(nodetest.Echo)}}
	stopping.Start()
	defer stopping.Close()
	publishOffer(t, d.Nodes[1], nodetest.Offer{Name: "stopping"}, "--to", stopping.URL)
	agent := publishOffer(t, d.Nodes[2], nodetest.Offer{Name: "crashing"}, "--to", nodetest.Serve(t, nodetest.Echo).URL)
	require.Contains(t, hanseIn(t, d.Nodes[0].Dir, "find", nodetest.Capability).stdout, "stopping")

	stopping.Close()
	d.Nodes[2].Kill()
	require.WithinRange(t, mustJSON[native.Agent](t, d.Nodes[0].Dir, "show", agent).Expires, time.Now(), time.Now().Add(lifetime))
	for _, n := range d.Nodes[:2] {
		nodetest.Await(t, "both listings to go", func() bool {
			found := hanseIn(t, n.Dir, "find", nodetest.Capability)
			return found.status == 0 && found.stdout == ""
		})
	}
}
