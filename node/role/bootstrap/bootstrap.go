// Package bootstrap reports what a bootstrap node does for its network.
package bootstrap

import (
	"context"
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p/core/host"

	"hanse/dht"
	"hanse/gossip"
	"hanse/internal/p2p"
	"hanse/internal/work"
	"hanse/ledger"
)

// logEvery is how often the log gets a summary.
const logEvery = 10 * time.Minute

// Node holds the parts that do the work.
type Node struct {
	// Active reports whether the node has the role, which the network file can give and take.
	Active    func() bool
	Started   time.Time
	Host      host.Host
	Door      *p2p.Door
	Relay     *p2p.RelayMeter
	Directory *dht.Directory
	Ledger    *ledger.Ledger
	Gossip    *gossip.Service
	Log       *slog.Logger
}

// Status holds present figures, and totals from Since on.
type Status struct {
	Since    time.Time        `json:"since"`
	Peers    Peers            `json:"peers"`
	Listings dht.Holdings     `json:"listings"`
	Relay    p2p.RelayFigures `json:"relay"`
	History  History          `json:"history"`
}

// Peers counts those connected now, and the connections that arrived.
type Peers struct {
	Connected int   `json:"connected"`
	Admitted  int64 `json:"admitted"`
	Refused   int64 `json:"refused"`
}

// History is the chains that the node holds, and what peers have pulled of them.
type History struct {
	Chains      int   `json:"chains"`
	Blocks      int64 `json:"blocks"`
	Requests    int64 `json:"requests"`
	ServedBytes int64 `json:"served_bytes"`
}

// Status reads the figures.
func (n Node) Status() Status {
	s := Status{Since: n.Started.UTC(), Listings: n.Directory.Holdings(), Relay: n.Relay.Figures()}
	s.Peers.Connected = len(n.Host.Network().Peers())
	s.Peers.Admitted, s.Peers.Refused = n.Door.Arrivals()
	s.History.Requests, s.History.ServedBytes = n.Gossip.Served()
	for _, chain := range n.Ledger.Chains() {
		s.History.Chains++
		s.History.Blocks += int64(chain.Blocks())
	}
	return s
}

// LogSummaries runs until ctx ends.
func (n Node) LogSummaries(ctx context.Context) {
	for work.Sleep(ctx, logEvery) == nil {
		if n.Active() {
			s := n.Status()
			n.Log.Info("serving as a bootstrap node", "peers", s.Peers.Connected, "admitted", s.Peers.Admitted, "refused", s.Peers.Refused,
				"listings", s.Listings.Held, "relayed_bytes", s.Relay.Bytes, "history_bytes", s.History.ServedBytes)
		}
	}
}
