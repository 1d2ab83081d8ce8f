package node

import (
	"context"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/p2p"
	"hanse/internal/store"
	"hanse/node/api"
	"hanse/node/config"
	"hanse/node/publish"
)

func (n *Node) addGauges() {
	gauge := n.metrics.Gauge
	gauge("peers", "Connected peers.", func() int { return len(n.host.Network().Peers()) })
	gauge("behind_nat", "1 if peers cannot dial this node.", func() int { return count(p2p.Reachability(n.host) == "private") })
	gauge("relay_addresses", "Addresses at relays.", func() int { return countFunc(n.host.Addrs(), p2p.IsRelayed) })
	gauge("ready", "1 while /readyz passes.", func() int { return count(n.unready() == nil) })
	gauge("services", "Published services.", func() int { return len(n.publisher.Services()) })
	gauge("services_unlisted", "Published services that fail their health check, or cannot be paid.", func() int {
		return countFunc(n.publisher.Services(), func(s publish.Service) bool { return !s.Listed })
	})
	gauge("payments_unsettled", "Payments whose outcome is unknown.", func() int { return length(n.wallet.Book.Unsettled()) })
	n.addPaymentGauges()
	n.addChannelGauges()
	gauge("refunds_unpaid", "Failed calls whose payers have not been paid back.", func() int { return length(n.seller.Unrefunded()) })
	gauge("ledger_chains", "Chains held.", func() int { return len(n.ledger.Chains()) })
	gauge("ledger_blocks", "Blocks held.", func() (blocks int) {
		for _, chain := range n.ledger.Chains() {
			blocks += int(chain.Blocks())
		}
		return blocks
	})
	gauge("ledger_untrusted_bytes", "What chains outside this node's trust use of their budget.", func() int {
		spent, _ := n.ledger.Usage()
		return int(spent)
	})
	gauge("files_bytes", "The size of the files that calls returned.", func() (size int) {
		_ = filepath.WalkDir(n.Folder.FilesPath(), func(_ string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return nil
			}
			if info, err := entry.Info(); err == nil {
				size += int(info.Size())
			}
			return nil
		})
		return size
	})
}

func (n *Node) addPaymentGauges() {
	if n.rail == nil {
		return
	}
	gauge, counter := n.metrics.Gauge, n.metrics.Counter
	gauge("chain_readable", "1 while the RPC answers, follows the chain and gives logs.", func() int { return count(n.payments().ChainReadable) })
	gauge("can_settle", "1 while the node can be paid, refund and send.", func() int { return count(n.payments().CanSettle) })
	gauge("gas_low", "1 if the gas key is nearly empty.", func() int { return count(n.payments().LowGas) })
	counter("rpc_calls_total", "Calls sent to the RPC.", func() uint64 { return n.rail.Strain().Calls })
	counter("rpc_refused_total", "Calls that the RPC refused for their rate.", func() uint64 { return n.rail.Strain().Refused })
}

// payments has nothing wrong on a node with no chain.
func (n *Node) payments() x402.Status {
	if n.rail == nil {
		return x402.Status{ChainReadable: true, CanSettle: true}
	}
	return n.rail.Status(context.Background())
}

func (n *Node) takesPayments() bool { return n.publisher.Sells() || n.member.Has(config.HouseRole) }

// warnings are for a node that is ready all the same.
func (n *Node) warnings() (codes []string) {
	payments := n.payments()
	if !payments.ChainReadable {
		codes = append(codes, "chain_unreachable")
	}
	if payments.LowGas && n.takesPayments() {
		codes = append(codes, "low_gas")
	}
	return codes
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

func countFunc[T any](items []T, holds func(T) bool) int {
	return len(items) - len(slices.DeleteFunc(slices.Clone(items), holds))
}

// length is -1 for a list that could not be read.
func length[T any](items []T, err error) int {
	if err != nil {
		return -1
	}
	return len(items)
}

// unready says why the node should be sent no work.
func (n *Node) unready() error {
	switch {
	case n.stopping.Load():
		return fault.New("stopping", "the node is shutting down")
	case n.store.Err() != nil:
		return fault.WithStatus(http.StatusServiceUnavailable, store.Damaged, "the node's data is damaged; its log says what to do")
	case n.store.HasRoom(0) != nil:
		return fault.WithStatus(http.StatusServiceUnavailable, "disk_full", "the node's disk is full")
	case len(n.host.Network().Peers()) == 0 && !n.isBootstrap():
		return fault.New("no_peers", "no peer is connected")
	case !n.takesPayments():
		return nil
	}
	switch payments := n.payments(); {
	case !payments.ChainReadable:
		return fault.New("chain_unreachable", "the node cannot follow the payment chain; `hanse status` says why")
	case !payments.CanSettle:
		return fault.New("cannot_settle", "the node cannot settle payments; `hanse status` says why")
	}
	return nil
}

// routeMonitoring adds the routes for supervisors. mayScrape guards the metrics.
func (n *Node) routeMonitoring(routes *http.ServeMux, mayScrape func(*http.Request) bool) {
	answer := func(w http.ResponseWriter, problem error, warnings ...string) {
		status, body := http.StatusOK, map[string]any{"status": "ok"}
		if warnings != nil {
			body["warnings"] = warnings
		}
		if problem != nil {
			status, body = fault.From(problem).Status, map[string]any{"error": problem}
		}
		encoded, _ := api.Encode(body) // It holds only plain data.
		api.Write(w, status, encoded)
	}
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, nil) })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { answer(w, n.unready(), n.warnings()...) })
	scrape := n.metrics.Handler()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if !mayScrape(r) {
			answer(w, fault.New("unauthorized", "metrics are for this machine and for api.metrics_listen"))
			return
		}
		scrape.ServeHTTP(w, r)
	})
}

// isLocal is true of a request made on this machine, and not by a proxy or a web page.
func isLocal(r *http.Request) bool {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	host, _, _ := net.SplitHostPort(r.Host)
	to, _ := netip.ParseAddr(host)
	for name := range r.Header {
		if name == "Forwarded" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			return false
		}
	}
	return r.TLS == nil && from.Addr().IsLoopback() && (to.IsLoopback() || host == "localhost")
}
