// Package nodetest runs whole nodes inside a test, on loopback, with a real store and a real EVM.
package nodetest

import (
	"cmp"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devchain"
	"hanse/internal/dev/devnet"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/config"
)

// Patience is how long a test waits for a condition. It is generous because machines are busy.
const Patience = time.Minute

// Options shape a test's network.
type Options struct {
	Nodes int
	// Free leaves the network without a chain.
	Free bool
	// Closed admits each node as it joins.
	Closed bool
	// Funds is each wallet's first balance, if not devnet.Funds.
	Funds money.Amount
	// Configure may change a node's settings.
	Configure func(index int, settings *config.Config)
}

// Net is a network that ends with its test. Node 0 founded it, and is its house.
type Net struct {
	Nodes   []*Node
	Network *network.Network
	// Chain is nil in a free network.
	Chain *devchain.Chain

	t       testing.TB
	options Options
}

// Node is a node that can be stopped and started again.
type Node struct {
	*node.Node
	Options node.Options
	Keys    config.Keys
	Client  native.Client

	t testing.TB
}

// Start returns when the nodes are all connected, and each knows the others' operators.
func Start(t testing.TB, options Options) *Net {
	t.Helper()
	AvoidMidnight()
	net := &Net{t: t, options: options}
	if !options.Free {
		var err error
		net.Chain, err = devchain.Start(devchain.Options{})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, net.Chain.Close()) })
	}
	for range options.Nodes {
		net.Join()
	}
	for _, n := range net.Nodes {
		n.AwaitPeers(options.Nodes - 1)
	}
	for _, n := range net.Nodes {
		for _, author := range net.Nodes {
			Await(t, "each node's first block", func() bool { return n.Status().Heads[identity.NodeOf(author.Keys.Node).String()] > 0 })
		}
	}
	return net
}

// AvoidMidnight waits out the last minutes of a UTC day, because budgets and totals of calls then start again.
func AvoidMidnight() {
	const day, longestTest = 24 * time.Hour, 3 * time.Minute
	left := time.Until(time.Now().Truncate(day).Add(day))
	if left < longestTest {
		time.Sleep(left)
	}
}

// Join adds a funded node by the network's ticket.
func (net *Net) Join() *Node {
	t, index := net.t, len(net.Nodes)
	t.Helper()
	settings, err := devnet.Settings()
	require.NoError(t, err)
	settings.Listings.HealthInterval.Duration = 200 * time.Millisecond
	if net.options.Configure != nil {
		net.options.Configure(index, &settings)
	}
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: settings.Log.Level})).With("node", index)
	if _, benchmark := t.(*testing.B); benchmark {
		log = slog.New(slog.DiscardHandler)
	}
	n := &Node{t: t, Options: node.Options{Folder: config.Folder(t.TempDir()), Settings: settings, Log: log}}
	n.Keys, err = n.Options.Folder.Keys()
	require.NoError(t, err)
	terms := network.Terms{Name: "test", WorkBits: 4, Closed: net.options.Closed}
	if net.Chain != nil {
		terms.Payment, terms.Houses = new(net.Chain.Terms()), []identity.NodeKey{identity.NodeOf(n.Keys.Node)}
		require.NoError(t, devchain.Fund(t.Context(), *terms.Payment, devnet.Grants(n.Keys, cmp.Or(net.options.Funds, devnet.Funds))...))
	}
	if index == 0 {
		net.Network, err = node.Found(n.Options.Folder, settings.P2P, terms)
		require.NoError(t, err)
	} else if terms.Closed {
		Must[struct{}](net.Nodes[0], http.MethodPatch, "/v1/node/network", network.Change{Add: network.Lists{Members: []identity.NodeKey{identity.NodeOf(n.Keys.Node)}}})
	}
	n.Options.Ticket = net.Network.Ticket().String()
	n.Start()
	t.Cleanup(func() { require.NoError(t, n.Stop()) })
	net.Nodes = append(net.Nodes, n)
	return n
}

// Start runs a node that was stopped.
func (n *Node) Start() {
	n.t.Helper()
	started, err := node.Start(n.t.Context(), n.Options)
	require.NoError(n.t, err)
	n.Node, n.Client = started, native.Client{URL: started.URL, Token: n.Keys.Token}
}

// Restart stops the node in order and starts it again.
func (n *Node) Restart() {
	n.t.Helper()
	require.NoError(n.t, n.Stop())
	n.Start()
}

// Ask is a request by the node's operator.
func Ask[T any](n *Node, method, path string, body any) (T, error) {
	return native.Do[T](n.t.Context(), n.Client, method, path, body)
}

// Must is Ask for a request that has to succeed.
func Must[T any](n *Node, method, path string, body any) T {
	n.t.Helper()
	result, err := Ask[T](n, method, path, body)
	require.NoError(n.t, err)
	return result
}

// Status is the node's own account of itself.
func (n *Node) Status() native.Status {
	n.t.Helper()
	return Must[native.Status](n, http.MethodGet, "/v1/node/status", nil)
}

// AwaitPeers waits for that many connections.
func (n *Node) AwaitPeers(count int) {
	n.t.Helper()
	Await(n.t, "peers", func() bool { return n.Status().Peers >= count })
}

// Await waits for a condition, which runs on the test's own goroutine.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "still waiting for %s", what)
	}
}

// Response is an HTTP reply, read whole.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Fetch is a request by a stranger. headers holds names and values in turn. A request that fails has status 0.
func Fetch(method, url, body string, headers ...string) Response {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return Response{Body: err.Error()}
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := strangers.Do(request)
	if err != nil {
		return Response{Body: err.Error()}
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil {
		return Response{Body: err.Error()}
	}
	return Response{response.StatusCode, response.Header, string(reply)}
}

// strangers keeps no connection, which a restarted node would have closed.
var strangers = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 2 * Patience}
