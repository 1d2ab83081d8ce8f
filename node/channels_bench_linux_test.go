package node_test

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batch "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"
	batchclient "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement/client"

	"hanse/internal/dev/nodetest"
	"hanse/node/call"
)

const (
	benchPayers = 32
	// Each round gives every contender benchRound calls, so that all of them meet the same noise.
	benchRounds, benchRound = 4, 640
)

var benchOffer = nodetest.Offer{Price: "0.0001"}

// contender is one way to make a call, and what its calls have cost.
type contender struct {
	name    string
	callers int
	call    func(caller int) bool

	times     []time.Duration
	wall, cpu time.Duration
}

func processCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It cannot fail for the own process.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (c *contender) run(b *testing.B, calls int) {
	times := make([]time.Duration, calls)
	var next atomic.Int64
	var callers sync.WaitGroup
	started, used := time.Now(), processCPU()
	for caller := range c.callers {
		callers.Go(func() {
			for i := int(next.Add(1)) - 1; i < calls; i = int(next.Add(1)) - 1 {
				began := time.Now()
				if !c.call(caller) {
					b.Errorf("a call failed: %s", c.name)
					return
				}
				times[i] = time.Since(began)
			}
		})
	}
	callers.Wait()
	c.times, c.wall, c.cpu = append(c.times, times...), c.wall+time.Since(started), c.cpu+processCPU()-used
}

func race(b *testing.B, contenders ...*contender) {
	for range benchRounds {
		for _, c := range contenders {
			c.run(b, benchRound)
		}
	}
	for _, c := range contenders {
		slices.Sort(c.times)
		calls := float64(len(c.times))
		b.Logf("%-36s %5.0f calls/s, median %6.2f ms, %5.0f calls/CPU-s",
			c.name, calls/c.wall.Seconds(), c.times[len(c.times)/2].Seconds()*1000, calls/c.cpu.Seconds())
	}
}

// BenchmarkChannelCalls sets calls between two nodes beside the SDK's own buyer and seller, all in one
// process. Each buyer is called as a library. The nodes also sync each voucher, sign receipts and call a service.
func BenchmarkChannelCalls(b *testing.B) {
	s := newChannelShop(b, benchOffer, nodetest.Echo)
	s.seller.Publish(nodetest.Offer{Name: "free", Capability: "data.free@1"}, s.service)
	byNode := func(target string) func(int) bool {
		return func(int) bool {
			result, err := s.buyer.Buyer().Call(b.Context(), call.Order{Target: target, Input: []byte(nodetest.Input), Pay: "channel"})
			return err == nil && result.Status == call.Completed
		}
	}
	bySDK := func(name string, onFiles bool, payers int) *contender {
		url := serveChannelsWithSDK(b, s.net, onFiles)
		var clients []*http.Client
		for _, key := range fundedKeys(b, s.net, name, payers) {
			var storage batchclient.ClientChannelStorage
			if onFiles {
				storage = batchclient.NewFileClientChannelStorage(batch.FileChannelStorageOptions{Directory: b.TempDir()})
			}
			client, _ := stockChannelClient(b, key, s.net.Chain.Terms().RPC, storage)
			clients = append(clients, client)
		}
		require.NotContains(b, atOnce(payers, func(i int) bool { return callOnce(clients[i], url) }), false)
		return &contender{name: name, callers: payers, call: func(i int) bool { return callOnce(clients[i], url) }}
	}
	contenders := []*contender{
		{name: "hanse, one caller", callers: 1, call: byNode(nodetest.Capability)},
		bySDK("SDK on files, one caller", true, 1),
		{name: "hanse, 64 callers on one channel", callers: 64, call: byNode(nodetest.Capability)},
		{name: "hanse, 64 callers, free", callers: 64, call: byNode("data.free@1")},
		bySDK("SDK in memory, 32 channels", false, benchPayers),
	}
	require.True(b, contenders[0].call(0))
	defer sealEvery(s.net, benchBlockTime)()
	race(b, contenders...)
}

// BenchmarkChannelGas counts the gas of 10,000 calls, from the first deposit to the close.
func BenchmarkChannelGas(b *testing.B) {
	s := newChannelShop(b, benchOffer, nodetest.Echo)
	eth := dialChain(b, s.net)
	first, err := eth.BlockNumber(b.Context())
	require.NoError(b, err)
	stop := sealEvery(s.net, benchBlockTime)
	s.callers(64).run(b, 10_000)
	stop()
	s.requireSettled(10_000 * 100)
	b.ReportMetric(float64(gasSince(b, eth, first)), "gas")
}

func (s channelShop) callers(count int) *contender {
	return &contender{callers: count, call: func(int) bool {
		result, err := s.buyer.Buyer().Call(s.t.Context(), call.Order{Target: nodetest.Capability, Input: []byte(nodetest.Input)})
		return err == nil && result.Status == call.Completed
	}}
}

// BenchmarkChannelMemory prints both nodes' heap as it goes. Give it -benchtime 1000000x.
func BenchmarkChannelMemory(b *testing.B) {
	const step = 50_000
	s := newChannelShop(b, nodetest.Offer{Price: "0.000001"}, nodetest.Echo)
	for done := step; done <= b.N; done += step {
		s.callers(64).run(b, step)
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		fmt.Printf("%d calls: %d MB of heap, %d goroutines\n", done, stats.HeapAlloc>>20, runtime.NumGoroutine())
	}
}

func sealEvery(net *nodetest.Net, blockTime time.Duration) (stop func()) {
	net.Chain.Pause()
	ticker, done := time.NewTicker(blockTime), make(chan struct{})
	go func() {
		for {
			select {
			case <-ticker.C:
				_ = net.Chain.Seal() // A chain that fails stops the calls.
			case <-done:
				return
			}
		}
	}()
	return func() {
		close(done)
		net.Chain.Resume()
	}
}

// loadVariable holds a seller's URL and the chain's, for a copy of this test binary that is to call it.
const loadVariable = "HANSE_BENCH_LOAD"

// BenchmarkStockChannelSeller measures sellers alone: the stock clients are in another process.
func BenchmarkStockChannelSeller(b *testing.B) {
	if urls := strings.Fields(os.Getenv(loadVariable)); len(urls) == 2 {
		loadSeller(b, urls[0], urls[1])
		return
	}
	net := nodetest.Start(b, nodetest.Options{Nodes: 1})
	agent := net.Nodes[0].Publish(benchOffer, nodetest.Serve(b, nodetest.Echo))
	names := []string{"hanse, with its service", "SDK in memory"}
	var rounds []func()
	for _, url := range []string{net.Nodes[0].ExecuteURL(agent), serveChannelsWithSDK(b, net, false)} {
		fundedKeys(b, net, url, benchPayers)
		rounds = append(rounds, startLoad(b, url, net.Chain.Terms().RPC))
	}
	used := make([]time.Duration, len(rounds))
	for range benchRounds {
		for i, round := range rounds {
			before := processCPU()
			round()
			used[i] += processCPU() - before
		}
	}
	for i, name := range names {
		b.Logf("%-24s %5.0f calls/CPU-s", name, benchRounds*benchRound/used[i].Seconds())
	}
}

// startLoad returns once the clients' channels are open.
func startLoad(b *testing.B, url, rpc string) (round func()) {
	load := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkStockChannelSeller$", "-test.benchtime=1x")
	load.Env = append(os.Environ(), loadVariable+"="+url+" "+rpc)
	orders, err := load.StdinPipe()
	require.NoError(b, err)
	output, err := load.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, load.Start())
	b.Cleanup(func() { _ = load.Wait() }) // The end of the context has killed it.
	lines := bufio.NewScanner(output)
	await := func() {
		for lines.Scan() && !strings.HasSuffix(lines.Text(), "ready") {
			b.Log(lines.Text())
		}
		require.True(b, strings.HasSuffix(lines.Text(), "ready"))
	}
	await()
	return func() {
		fmt.Fprintln(orders)
		await()
	}
}

func loadSeller(b *testing.B, url, rpc string) {
	var clients []*http.Client
	for i := range benchPayers {
		client, _ := stockChannelClient(b, benchKey(url, i), rpc, nil)
		clients = append(clients, client)
	}
	load := contender{callers: benchPayers, call: func(i int) bool { return callOnce(clients[i], url) }}
	require.NotContains(b, atOnce(benchPayers, load.call), false)
	fmt.Println("ready")
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		load.run(b, benchRound)
		require.False(b, b.Failed())
		fmt.Println("ready")
	}
}
