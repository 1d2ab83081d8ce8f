//go:build soak

package main

import (
	"encoding/json/v2"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devchain"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/dev/publicrpc"
	"hanse/node/call"
	"hanse/node/config"
)

var (
	soakBlockTime = flag.Duration("soak-block-time", 2*time.Second, "the chain's time between blocks")
	soakHarsh     = flag.Bool("soak-harsh", true, "give each node an RPC that limits, refuses and lags")
)

// startBehindProxies gives each node an RPC of its own, on a chain with Base's two confirmations.
func startBehindProxies(t *testing.T, nodes int, limits publicrpc.Limits, configure func(*config.Config)) (*devnet.Devnet, []*publicrpc.Proxy) {
	chain, err := devchain.Start(devchain.Options{BlockTime: *soakBlockTime})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, chain.Close()) })
	terms := chain.Terms()
	terms.Confirmations = 2
	proxies := make([]*publicrpc.Proxy, nodes)
	for i := range proxies {
		proxies[i], err = publicrpc.Start(terms.RPC, limits)
		require.NoError(t, err)
		t.Cleanup(proxies[i].Close)
	}
	d := startDevnet(t, devnet.Options{Nodes: nodes, BlockTime: *soakBlockTime, Terms: &terms, Configure: func(i int, c *config.Config) {
		c.Payments.RPC = proxies[i].URL
		configure(c)
	}})
	// The nodes' funds must be behind the lag too.
	for range limits.Lag {
		require.NoError(t, chain.Seal())
	}
	return d, proxies
}

func soakLimits() publicrpc.Limits {
	if *soakHarsh {
		return publicrpc.Harsh
	}
	return publicrpc.Limits{}
}

func withoutProbes(c *config.Config) { c.Verifier.Interval.Duration = time.Hour }

func sellEcho(t *testing.T, n *devnet.Node) (agent string) {
	return publishOffer(t, n, nodetest.Offer{Name: "echo", Price: "0.01", Within: "5m"}, "--to", nodetest.Serve(t, nodetest.Echo).URL)
}

// buyOnce does not insist: the first try must complete.
func buyOnce(t *testing.T, n *devnet.Node, agent, id string) {
	got := hanseIn(t, n.Dir, "call", agent, "--input", nodetest.Input, "--id", id, "--pay", "exact", "--json")
	var result call.Result
	assert.NoError(t, json.Unmarshal([]byte(got.stdout), &result))
	assert.Equal(t, call.Completed, result.Status, got.stdout)
}

func TestSoakFiftyPaidCallsAtOnce(t *testing.T) {
	const calls = 50
	d, proxies := startBehindProxies(t, 3, soakLimits(), withoutProbes)
	seller, buyer := d.Nodes[1], d.Nodes[2]
	agent, began := sellEcho(t, seller), time.Now()
	var all sync.WaitGroup
	for i := range calls {
		all.Go(func() { buyOnce(t, buyer, agent, fmt.Sprint("call-", i)) })
	}
	all.Wait()
	t.Logf("%s; seller %+v, buyer %+v", time.Since(began).Round(time.Second/10), proxies[1].TakeCounts(), proxies[2].TakeCounts())
	require.Equal(t, devnet.Funds+calls*soakPrice, balanceOf(t, seller))
}

// TestSoakRequestsOfAPaidCall spaces the calls, so that none shares a request or a check with the last.
func TestSoakRequestsOfAPaidCall(t *testing.T) {
	const calls = 6
	d, proxies := startBehindProxies(t, 3, publicrpc.Limits{}, withoutProbes)
	agent := sellEcho(t, d.Nodes[1])
	buyOnce(t, d.Nodes[2], agent, "first")
	time.Sleep(6 * time.Second)
	proxies[1].TakeCounts()
	proxies[2].TakeCounts()
	var seller, buyer []publicrpc.Counts
	for i := range calls {
		buyOnce(t, d.Nodes[2], agent, fmt.Sprint("call-", i))
		time.Sleep(6*time.Second + *soakBlockTime*time.Duration(i)/calls)
		seller, buyer = append(seller, proxies[1].TakeCounts()), append(buyer, proxies[2].TakeCounts())
	}
	t.Logf("{requests calls refused}: seller %v, buyer %v", seller, buyer)
	mean := func(counts []publicrpc.Counts) (requests float64) {
		for _, count := range counts {
			requests += float64(count.Requests) / calls
		}
		return requests
	}
	require.LessOrEqual(t, mean(seller), 6.0)
	require.LessOrEqual(t, mean(buyer), 4.0)
}
