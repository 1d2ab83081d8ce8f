package main

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/publish"
)

// fleet is an agent on three node processes, and its buyers. The first server is the home and the bootstrap node.
type fleet struct {
	t               *testing.T
	servers, buyers []*devnet.Node
	services        []*nodetest.Service
	agent           string
}

// slowEcho takes a time to answer.
func slowEcho(takes time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(takes)
		nodetest.Echo(w, r)
	}
}

// addReplica is what an operator types at the home, and then at the replica.
func addReplica(t *testing.T, home, replica *devnet.Node, service *nodetest.Service) publish.Published {
	added := hanseIn(t, home.Dir, "replica", "add", "echo", replica.Peer.String())
	require.Zero(t, added.status, added.stderr)
	file := filepath.Join(t.TempDir(), "grant.json")
	require.NoError(t, os.WriteFile(file, []byte(added.stdout), 0o600))
	return mustJSON[publish.Published](t, replica.Dir, "publish", "--grant", file, "--to", service.URL)
}

func startFleet(t *testing.T, options devnet.Options, within string, serve http.HandlerFunc) *fleet {
	d := startDevnet(t, options)
	f := &fleet{t: t, servers: d.Nodes[:3], buyers: d.Nodes[3:]}
	for range f.servers {
		f.services = append(f.services, nodetest.Serve(t, serve))
	}
	home := f.servers[0]
	f.agent = publishOffer(t, home, nodetest.Offer{Price: "0.001", Within: within, Concurrent: 8}, "--to", f.services[0].URL)
	for i, replica := range f.servers[1:] {
		require.Equal(t, f.agent, addReplica(t, home, replica, f.services[i+1]).Agent.String())
	}
	for _, buyer := range f.buyers {
		mustJSON[native.Budget](t, buyer.Dir, "budget", "set", "--per-day", "90")
	}
	f.awaitAll()
	return f
}

func (f *fleet) awaitAll() {
	for _, buyer := range f.buyers {
		nodetest.Await(f.t, "three servers", func() bool {
			hits := mustJSON[native.Page](f.t, buyer.Dir, "find", nodetest.Capability).Agents
			return len(hits) == 1 && len(hits[0].Servers) == len(f.servers)
		})
	}
}

func (f *fleet) runs() (runs []int64) {
	for _, service := range f.services {
		runs = append(runs, service.Runs.Load())
	}
	return runs
}

// failedCall has a zero server if no node was given it.
type failedCall struct {
	began  time.Time
	server identity.NodeKey
	why    string
}

// callWhile keeps so many calls open at each buyer, for as long as more says so.
func callWhile(t *testing.T, buyers []*devnet.Node, target string, each int, more func() bool) (failed []failedCall) {
	var mu sync.Mutex
	var calling sync.WaitGroup
	for _, buyer := range buyers {
		keys, err := buyer.Folder().Keys()
		require.NoError(t, err)
		client, order := native.Client{URL: buyer.API, Token: keys.Token}, call.Order{Target: target, Input: jsontext.Value(nodetest.Input)}
		for range each {
			calling.Go(func() {
				for more() {
					began := time.Now()
					result, err := native.Do[call.Result](t.Context(), client, http.MethodPost, "/v1/node/calls", order)
					if err != nil || result.Status != call.Completed {
						server, _ := call.HomeOf(result.RequestID)
						mu.Lock()
						failed = append(failed, failedCall{began, server, fmt.Sprint(result.Status, cmp.Or[any](err, result.Error))})
						mu.Unlock()
					}
				}
			})
		}
	}
	calling.Wait()
	return failed
}

func times(calls int64) func() bool {
	var made atomic.Int64
	return func() bool { return made.Add(1) <= calls }
}

// during keeps calls open while an event runs, and returns how many it made.
func (f *fleet) during(each int, event func()) (made int64, failed []failedCall) {
	var over atomic.Bool
	var count atomic.Int64
	var calling sync.WaitGroup
	calling.Go(func() {
		failed = callWhile(f.t, f.buyers, nodetest.Capability, each, func() bool { return !over.Load() && count.Add(1) > 0 })
	})
	func() {
		defer calling.Wait()
		defer over.Store(true)
		event()
	}()
	return count.Load(), failed
}

// awaitCallsAt waits until a server has run so many more calls.
func (f *fleet) awaitCallsAt(server int, calls int64) {
	want := f.runs()[server] + calls
	nodetest.Await(f.t, fmt.Sprint("calls at server ", server), func() bool { return f.runs()[server] >= want })
}

func (f *fleet) restartEach(callsBetween int64) {
	for i, server := range f.servers {
		require.NoError(f.t, server.Stop())
		require.NoError(f.t, server.Start(f.t.Context()))
		f.awaitCallsAt(i, callsBetween)
	}
}

func TestReplicasOutliveARollingRestartAndTheirHome(t *testing.T) {
	t.Parallel()
	f := startFleet(t, devnet.Options{Nodes: 4}, "60s", slowEcho(20*time.Millisecond))
	home := f.servers[0]
	_, failed := f.during(2, func() {
		for i := range f.servers {
			f.awaitCallsAt(i, 5)
		}
		f.restartEach(1)
	})
	require.Empty(t, failed)

	f.awaitAll()
	home.Kill()
	require.Empty(t, callWhile(t, f.buyers, f.agent, 2, times(12)), "no call was running")
	require.NoError(t, home.Start(t.Context()))

	revoked := f.servers[2]
	require.Contains(t, hanseIn(t, home.Dir, "status").stdout, revoked.Peer.String())
	require.Contains(t, hanseIn(t, revoked.Dir, "status").stdout, "a replica; its home is "+home.Peer.String())
	mustJSON[publish.Revoked](t, home.Dir, "replica", "revoke", "echo", revoked.Peer.String())
	nodetest.Await(t, "the replica to hear", func() bool { return !mustJSON[native.Status](t, revoked.Dir, "status").Services[0].Listed })
	before := f.runs()[2]
	require.Empty(t, callWhile(t, f.buyers, f.agent, 2, times(6)))
	require.Equal(t, before, f.runs()[2])
}

// burst has one buyer call a generated manifest, at a price and pace that leave each setting as it is.
func burst(t *testing.T, blockTime time.Duration, calls int64, atOnce int) {
	d := startDevnet(t, devnet.Options{Nodes: 2, BlockTime: blockTime})
	buyer, seller, file := d.Nodes[0], d.Nodes[1], filepath.Join(t.TempDir(), "agent.json")
	service := nodetest.Serve(t, slowEcho(50*time.Millisecond))
	mustJSON[map[string]any](t, seller.Dir, "init", file, "--name", "echo", "--price", "0.004")
	mustJSON[publish.Published](t, seller.Dir, "publish", file, "--to", service.URL)
	began := time.Now()
	require.Empty(t, callWhile(t, []*devnet.Node{buyer}, "compute.echo@1", atOnce, times(calls)))
	require.Equal(t, calls, service.Runs.Load())
	t.Logf("%d calls, %d at once, took %s", calls, atOnce, time.Since(began).Round(time.Millisecond))
}

func TestABurstPassesOnAGeneratedManifest(t *testing.T) {
	t.Parallel()
	burst(t, 0, 48, 24)
}
