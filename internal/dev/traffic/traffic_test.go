// Package traffic measures what a node sends for its ledger and upkeep. The listings' part is measured in dht.
package traffic

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"hanse/gossip"
	"hanse/internal/dev/simnet"
	"hanse/internal/p2p"
	"hanse/ledger"
	lt "hanse/ledger/ledgertest"
	"hanse/ledger/network"
	"hanse/node/upkeep/copies"
	"hanse/node/upkeep/netfile"
)

var size = flag.Int("nodes", 0, "how many nodes TestLedgerTrafficInADay runs")

const (
	// Each of 10,000 nodes makes four paid calls a day to each of three sellers, and a block has one total of those.
	chains, blocksADay, totalBytes = 10_000, 94_000, 290
	// dials is how many peers each node dials.
	dials = 6
)

var quiet = slog.New(slog.DiscardHandler)

type node struct {
	*lt.Node
	host   *simnet.Node
	gossip *gossip.Service
}

// Real nodes hold 10,000 generated chains. One more stands for the rest of the network, and gives each new
// block to a node at the edge. Every packet is counted with its UDP and IP headers.
func TestLedgerTrafficInADay(t *testing.T) {
	if *size == 0 {
		t.Skip("this is a measurement: give -nodes")
	}
	synctest.Test(t, func(t *testing.T) {
		authors, first := make([]lt.Author, chains), make([]*ledger.Block, chains)
		for i := range authors {
			authors[i] = lt.NewAuthor(fmt.Sprint("author ", i), 1)
			first[i] = total(t, &authors[i])
		}
		wires := simnet.New(t, 100*time.Millisecond)
		file, err := network.Found(network.Terms{Name: "test"}, lt.Key("admin"))
		require.NoError(t, err)
		nodes := make([]node, *size)
		for i := range nodes {
			nodes[i] = start(t, wires, first)
			nodes[i].startUpkeep(t, file)
		}
		for _, n := range nodes {
			for _, other := range mathrand.Perm(len(nodes))[:dials] {
				if nodes[other] != n {
					n.host.Dial(nodes[other].host)
				}
			}
		}
		rest := start(t, wires, first)
		rest.host.Dial(nodes[0].host)

		run := func(span time.Duration) {
			for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(24 * time.Hour / blocksADay) {
				block := total(t, &authors[mathrand.N(chains)])
				_, err := rest.Accept(block)
				require.NoError(t, err)
				rest.gossip.Announce(block, nil)
			}
		}
		megabytesADay := func(do func()) float64 {
			began, before := time.Now(), wires.Sent.Load()
			do()
			return float64(wires.Sent.Load()-before) / 1e6 / float64(len(nodes)) * 24 / time.Since(began).Hours()
		}
		time.Sleep(time.Minute)
		run(3 * time.Minute)
		t.Logf("%.1f MB a day for each node, with blocks of %d bytes", megabytesADay(func() { run(10 * time.Minute) }), len(first[0].Bytes()))

		stopped := time.Now()
		for _, n := range nodes {
			for n.Digest(nil) != rest.Digest(nil) {
				require.Less(t, time.Since(stopped), 10*time.Minute, "the nodes do not converge")
				time.Sleep(time.Second)
			}
		}
		t.Logf("all had the last block after %.0f s", time.Since(stopped).Seconds())
		t.Logf("%.1f MB a day with no blocks", megabytesADay(func() { time.Sleep(4 * time.Minute) }))
	})
}

// total makes a block that does not compress.
func total(t *testing.T, author *lt.Author) *ledger.Block {
	body := make([]byte, totalBytes)
	_, _ = rand.Read(body)
	author.Next.Time = time.Now()
	return author.Block(t, ledger.Entry{Type: lt.Note, Body: body})
}

func start(t *testing.T, wires *simnet.Network, blocks []*ledger.Block) node {
	n := node{host: wires.Add(libp2p.DisableRelay())}
	n.Node = lt.New(t, "", func(c *ledger.Config) { c.Key, c.Budget = n.host.Key, 1<<30 })
	_, err := n.Accept(blocks...)
	require.NoError(t, err)
	require.Equal(t, len(blocks), n.ChainCount())
	n.gossip, err = gossip.Start(n.host, n.Among, nil, quiet)
	require.NoError(t, err)
	t.Cleanup(n.gossip.Close)
	return n
}

// startUpkeep runs the other parts that speak to peers unasked.
func (n node) startUpkeep(t *testing.T, file *network.Network) {
	t.Cleanup(netfile.Start(netfile.Config{Host: n.host, Door: new(p2p.Door), Log: quiet}, file).Close)
	watch, err := copies.New(copies.Config{
		Host: n.host, Key: n.host.Key, Store: n.Config.Store, Ledger: n.Ledger, Gossip: n.gossip,
		Bootstrap: func() []peer.AddrInfo { return nil }, Folder: "/var/lib/hanse", Log: quiet,
	})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { watch.Run(ctx, func(time.Time) error { return nil }) })
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
}
