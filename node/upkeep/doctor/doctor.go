// Package doctor says why a node cannot be reached, found or paid.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"

	"hanse/dht"
	"hanse/escrow/channel"
	"hanse/escrow/wallet"
	"hanse/internal/p2p"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/node/call/sell"
	"hanse/node/publish"
	"hanse/node/upkeep/backup"
	"hanse/node/upkeep/copies"
	"hanse/node/upkeep/netfile"
)

// timeout bounds each group of checks.
const timeout = 12 * time.Second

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
	Member    netfile.Member
	Ledger    *ledger.Ledger
	Wallet    *wallet.Wallet
	Channels  *channel.Scheme
	Seller    *sell.Seller
	Publisher *publish.Publisher
	Copies    *copies.Watch
	Backups   *backup.Schedule
	// Stopping is set once the node has begun to shut down.
	Stopping *atomic.Bool
}

// Alarms says what the operator must see to now, such as a second copy of the node.
func (d Doctor) Alarms() []string {
	return slices.Concat(d.Copies.Notices(), d.Backups.Notices())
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
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	areas := []*findings{{area: "reached"}, {area: "found"}, {area: "paid"}, {area: "running"}}
	checks := []func(context.Context, *findings){d.reached, d.found, d.paid, d.running}
	work.Each(areas, func(i int, area *findings) { checks[i](ctx, area) })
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
