package main

import (
	"crypto/ed25519"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"hanse/gossip"
	"hanse/internal/dev/devnet"
	"hanse/internal/p2p"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	"hanse/ledger/network"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/market/markettest"
	"hanse/node/market/task"
	"hanse/node/trust"
	"hanse/reputation"
)

var (
	benchReports  = flag.Int("reports", 1_000_000, "how many reports the new node fetches")
	benchFinished = flag.Int("finished", 0, "how many finished tasks it fetches too")
	benchHistory  = flag.String("history", "", "a folder that keeps the signed reports for later runs")
	benchPeers    = flag.Int("peers", 50, "how many peers the idle node has")
)

const historyHomes, agentsPerHome, reportsPerBlock = 20, 500, 100

func historyAgent(i int) string { return fmt.Sprint("agent-", i) }

// openHistory returns a ledger in which 10,000 agents of 20 homes have signed reports on each other.
func openHistory(b *testing.B) (*network.Network, *lt.Node) {
	return openGenerated(b, func(history *lt.Node) error {
		var homes errgroup.Group
		homes.SetLimit(runtime.GOMAXPROCS(0))
		for home := range historyHomes {
			homes.Go(func() error { return writeHome(b, history, home) })
		}
		return homes.Wait()
	})
}

func writeHome(b *testing.B, history *lt.Node, home int) error {
	rules, author, random := history.Rules(), lt.NewAuthor(fmt.Sprint("home-", home), 1), rand.New(rand.NewPCG(uint64(home), 0))
	author.Rules, author.Next.Time = rules, time.Now().Add(-24*time.Hour)
	var entries []ledger.Entry
	add := func(entry ledger.Entry, err error) error {
		if entries = append(entries, entry); err != nil || len(entries) < reportsPerBlock {
			return err
		}
		refusals, err := history.Accept(author.Block(b, entries...))
		entries = nil
		return errors.Join(append(refusals, err)...)
	}
	keys := make([]ed25519.PrivateKey, agentsPerHome)
	for i := range keys {
		name, join := historyAgent(home*agentsPerHome+i), identity.Join{Home: author.Node()}
		keys[i] = lt.Key(name)
		err := join.Complete(b.Context(), keys[i], rules.Network, 0)
		change := ledger.Change{Profile: &ledger.Profile{Name: name, Capabilities: []string{fmt.Sprint("data.kind-", i%50)}}, Revision: 1}
		if err = errors.Join(err, add(ledger.JoinEntry(identity.Line{join}, change))); err != nil {
			return err
		}
	}
	targets := make([]identity.AgentID, historyHomes*agentsPerHome)
	for i := range targets {
		targets[i] = lt.Agent(historyAgent(i))
	}
	for i := range *benchReports / historyHomes {
		from := random.IntN(agentsPerHome)
		report := reputation.Report{
			Assignment: fmt.Sprintf("%016x%020d", random.Uint64(), i), Nonce: fmt.Sprintf("%036x", random.Uint64()), Result: reputation.Pass,
			Target: targets[(home*agentsPerHome+from+1+random.IntN(len(targets)-1))%len(targets)], Coherence: new(0.9), ResponseTime: new(float64(random.IntN(900))),
		}
		if err := add(report.Entry(keys[from])); err != nil {
			return err
		}
	}
	host := markettest.Host{Node: author.Node(), Now: task.MillisOf(author.Next.Time)}
	for range *benchFinished / historyHomes {
		poster := random.IntN(agentsPerHome)
		worker := (poster + 1 + random.IntN(agentsPerHome-1)) % agentsPerHome
		host.Poster, host.Worker = identity.AgentOf(keys[poster]), identity.AgentOf(keys[worker])
		for _, entry := range host.Task(false, math.MaxInt) {
			if err := add(entry, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// measured is a node process.
type measured struct {
	*exec.Cmd
	folder config.Folder
}

func startMeasured(b *testing.B, folder config.Folder) (measured, time.Duration) {
	m, started := measured{exec.Command(program(b), "run", "--dir", string(folder)), folder}, time.Now()
	require.NoError(b, m.Start())
	b.Cleanup(func() { _ = m.Process.Kill() })
	for m.status(b).API == "" {
		require.Less(b, time.Since(started), time.Minute, "the node does not start")
		time.Sleep(5 * time.Millisecond)
	}
	return m, time.Since(started)
}

func (m measured) status(b *testing.B) native.Status {
	client, _ := native.Connect(b.Context(), m.folder)
	status, _ := native.Do[native.Status](b.Context(), client, http.MethodGet, "/v1/node/status", nil)
	return status
}

// memory reads a line of the kernel's account of the process, in MB.
func (m measured) memory(b *testing.B, name string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.Process.Pid))
	require.NoError(b, err)
	_, rest, _ := strings.Cut(string(status), name+":")
	kilobytes, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	require.NoError(b, err)
	return kilobytes / 1024
}

// used is the processor time of the process so far.
func (m measured) used(b *testing.B) time.Duration {
	const schedulerClock = 2
	var t unix.Timespec
	require.NoError(b, unix.ClockGettime(int32(^m.Process.Pid<<3|schedulerClock), &t))
	return time.Duration(t.Nano())
}

// stop returns the processor time that the node used.
func (m measured) stop(b *testing.B) time.Duration {
	require.NoError(b, errors.Join(m.Process.Signal(os.Interrupt), m.Wait()))
	return m.ProcessState.UserTime() + m.ProcessState.SystemTime()
}

// checksPerSecond is the limit: what one core does of bare Ed25519 checks.
func checksPerSecond(b *testing.B) float64 {
	const checks = 20_000
	key, message := lt.Key("limit"), make([]byte, 250)
	signature, agent := ed25519.Sign(key, message), identity.AgentOf(key)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	used := func() time.Duration {
		const thisThread = 1
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(thisThread, &usage))
		return time.Duration(usage.Utime.Nano())
	}
	before := used()
	for range checks {
		require.True(b, ed25519.Verify(agent[:], message, signature))
	}
	return checks / (used() - before).Seconds()
}

func benchSettings(b *testing.B, shared *network.Network, untrustedMB int, bootstrap ...string) (config.Folder, config.Config) {
	folder := config.Folder(filepath.Join(b.TempDir(), "node"))
	settings, err := devnet.Settings()
	require.NoError(b, err)
	settings.P2P.Bootstrap, settings.Ledger.UntrustedMB = bootstrap, untrustedMB
	require.NoError(b, errors.Join(folder.WriteConfig(settings), folder.JoinNetwork(shared)))
	return folder, settings
}

// serveHistory listens at one address, and tells peers of another if that is given.
func serveHistory(b *testing.B, history *lt.Node, listen string, announce ...multiaddr.Multiaddr) (h host.Host, service *gossip.Service) {
	h, err := p2p.NewHost(history.Config.Key, []multiaddr.Multiaddr{multiaddr.StringCast(listen)}, announce, "bench")
	require.NoError(b, err)
	service, err = gossip.Start(h, history.Among, nil, slog.New(slog.DiscardHandler))
	require.NoError(b, err)
	b.Cleanup(func() {
		service.Close()
		_ = h.Close()
	})
	return h, service
}

func addressOf(h host.Host) string { return h.Addrs()[0].String() + "/p2p/" + h.ID().String() }

// awaitLull returns when little is being served. Asking a node for its status meanwhile would add to its work.
func awaitLull(service *gossip.Service) {
	for before, served := int64(-1<<20), int64(0); served-before > 64<<10; _, served = service.Served() {
		_, before = service.Served()
		time.Sleep(500 * time.Millisecond)
	}
}

// BenchmarkCatchUp has a new node process fetch the whole history from one peer, start again and rest.
// It gets no more peers, for each would fetch that history too.
func BenchmarkCatchUp(b *testing.B) {
	shared, history := openHistory(b)
	server, service := serveHistory(b, history, "/ip4/127.0.0.1/udp/0/quic-v1")
	chains, entries := history.Chains(), 0.0
	chains = slices.DeleteFunc(chains, func(c ledger.Chain) bool { return c.Blocks() < agentsPerHome/reportsPerBlock })
	for _, chain := range chains {
		entries += float64(chain.Last().End.Sequence)
	}
	limit := checksPerSecond(b)

	folder, _ := benchSettings(b, shared, 1<<20, addressOf(server))
	started := time.Now()
	m, _ := startMeasured(b, folder)
	for _, chain := range chains {
		for m.status(b).Heads[chain.Node.String()] < chain.Blocks() {
			awaitLull(service)
		}
	}
	elapsed, peak := time.Since(started), m.memory(b, "VmHWM")
	b.ReportMetric(peak, "peak-MB")
	b.ReportMetric(entries/elapsed.Seconds(), "entries/s")
	b.ReportMetric(limit, "checks/s/core")
	b.ReportMetric(100*entries/elapsed.Seconds()/limit/float64(runtime.NumCPU()), "%-of-limit")
	b.ReportMetric(100*entries/m.stop(b).Seconds()/limit, "%-of-limit-by-cpu")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(diskMB(b, folder.DataPath()), "disk-MB")
	measureRestart(b, folder)
}

// measureRestart starts a node twice, since the first start may have to finish the cache that its stop cut short.
func measureRestart(b *testing.B, folder config.Folder) {
	m, _ := startMeasured(b, folder)
	for busy := time.Second; busy > time.Second/2; {
		before := m.used(b)
		time.Sleep(8 * time.Second)
		busy = m.used(b) - before
	}
	m.stop(b)
	started := time.Now()
	m, ready := startMeasured(b, folder)
	b.ReportMetric(float64(ready.Milliseconds()), "ready-ms")
	b.ReportMetric(float64(m.used(b).Milliseconds()), "ready-cpu-ms")
	client, err := native.Connect(b.Context(), folder)
	require.NoError(b, err)
	_, err = native.Do[trust.PreTrust](b.Context(), client, http.MethodGet, "/v1/node/trust", nil)
	require.NoError(b, err)
	b.ReportMetric(m.used(b).Seconds(), "scores-cpu-s")
	b.ReportMetric(time.Since(started).Seconds(), "scores-s")
	time.Sleep(30 * time.Second)
	b.ReportMetric(m.used(b).Seconds(), "settled-cpu-s")
	b.ReportMetric(m.memory(b, "VmHWM"), "restart-peak-MB")
	b.ReportMetric(m.memory(b, "RssAnon"), "resting-heap-MB")
	b.ReportMetric(m.memory(b, "VmRSS"), "resting-MB")
}

// BenchmarkIdle has a node that holds only its peers' chains sit among 50 others.
func BenchmarkIdle(b *testing.B) {
	shared, err := network.Found(network.Terms{Name: "bench"}, lt.Key("founder"))
	require.NoError(b, err)
	folder, _ := benchSettings(b, shared, ledger.DefaultBudget>>20)
	m, _ := startMeasured(b, folder)
	b.ReportMetric(0, "ns/op")
	for range *benchPeers {
		folder, settings := benchSettings(b, shared, 1, m.status(b).Addresses[0])
		peer, err := node.Start(b.Context(), node.Options{Folder: folder, Settings: settings, Log: slog.New(slog.DiscardHandler)})
		require.NoError(b, err)
		b.Cleanup(func() { _ = peer.Stop() })
	}
	time.Sleep(time.Minute)
	require.GreaterOrEqual(b, m.status(b).Peers, *benchPeers)
	b.ReportMetric(m.memory(b, "VmRSS"), "idle-MB")
	b.ReportMetric(m.memory(b, "RssAnon"), "idle-heap-MB")
}

func diskMB(b *testing.B, dir string) (total float64) {
	files, err := os.ReadDir(dir)
	require.NoError(b, err)
	for _, file := range files {
		info, err := file.Info()
		require.NoError(b, err)
		total += float64(info.Size()) / (1 << 20)
	}
	return total
}
