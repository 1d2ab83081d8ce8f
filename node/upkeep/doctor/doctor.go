// Package doctor says why a node cannot be reached, found or paid.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/dht"
	"hanse/escrow/channel"
	"hanse/escrow/wallet"
	"hanse/internal/p2p"
	"hanse/node/call/sell"
	"hanse/node/publish"
)

// patience bounds each group of checks.
const patience = 12 * time.Second

// Level is how much a finding matters.
type Level string

// Fail means that the node cannot do what its operator set it up for.
const (
	OK   Level = "ok"
	Warn Level = "warn"
	Fail Level = "fail"
)

// Finding is the outcome of one check.
type Finding struct {
	// Area is reached, found, paid or running.
	Area  string `json:"area"`
	Level Level  `json:"level"`
	Says  string `json:"says"`
	// Advice is what to do about it.
	Advice string `json:"advice,omitempty"`
}

// Report is every finding.
type Report struct {
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`
}

// Doctor examines one running node.
type Doctor struct {
	Host      host.Host
	Web       *p2p.Web
	Directory *dht.Directory
	Bootstrap func() []peer.AddrInfo
	// IsBootstrap says whether newcomers dial this node.
	IsBootstrap func() bool
	// Blocks counts those held of a node's chain.
	Blocks    func(peer.ID) uint64
	Wallet    *wallet.Wallet
	Channels  *channel.Scheme
	Seller    *sell.Seller
	Publisher *publish.Publisher
	// Alarms says what the operator must see to now, such as a second copy of the node.
	Alarms func() []string
}

// findings collects one area's.
type findings struct {
	area string
	list []Finding
}

func (f *findings) add(level Level, advice, format string, args ...any) {
	f.list = append(f.list, Finding{f.area, level, fmt.Sprintf(format, args...), advice})
}

func (f *findings) ok(format string, args ...any) { f.add(OK, "", format, args...) }

// Examine runs every check. It asks peers and the chain, and changes nothing.
func (d Doctor) Examine(ctx context.Context) (report Report) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	areas := []*findings{{area: "reached"}, {area: "found"}, {area: "paid"}, {area: "running"}}
	var all sync.WaitGroup
	for i, check := range []func(context.Context, *findings){d.reached, d.found, d.paid, d.running} {
		all.Go(func() { check(ctx, areas[i]) })
	}
	all.Wait()
	for _, area := range areas {
		report.Findings = append(report.Findings, area.list...)
	}
	report.Healthy = !slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Level == Fail })
	return report
}

func (d Doctor) running(ctx context.Context, f *findings) {
	switch err := d.Wallet.Store.Check(ctx); {
	case err == nil:
		f.ok("The store is sound.")
	case errors.Is(err, ctx.Err()):
		f.add(Warn, "The node checks all of it in the background. For a full check now, stop the node and run this again.", "The store is too large to check in time; what was read is sound.")
	default:
		f.add(Fail, "", "The store failed its check: %v.", err)
	}
	for _, alarm := range d.Alarms() {
		f.add(Fail, "", "%s", alarm)
	}
	const comfortable = 2 << 30
	switch {
	case d.Wallet.Store.HasRoom(0) != nil:
		f.add(Fail, "Free some space. Nothing was lost, and the node goes on by itself.", "The disk is full, so the node has stopped writing.")
	case d.Wallet.Store.HasRoom(comfortable) != nil:
		f.add(Warn, "Free some space, or lower files.capacity_mb.", "Less than 2 GB of disk is free.")
	default:
		f.ok("The disk has room.")
	}
}
