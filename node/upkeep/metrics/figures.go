package metrics

import (
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/multiformats/go-multiaddr"

	"hanse/escrow/channel"
	"hanse/internal/money"
	"hanse/internal/p2p"
	"hanse/node/publish"
	"hanse/node/role/bootstrap"
	"hanse/node/role/verifier"
	"hanse/node/statement"
	"hanse/node/upkeep/doctor"
)

// Node adds the figures of every node. files is the folder of the files that calls returned.
func (m *Metrics) Node(d doctor.Doctor, files string) {
	m.collect(func(add scrape) {
		add.gauge("peers", "Connected peers.", len(d.Host.Network().Peers()))
		add.flag("behind_nat", "1 if peers cannot dial this node.", p2p.Reachability(d.Host) == "private")
		add.gauge("relay_addresses", "Addresses at relays.", len(multiaddr.FilterAddrs(d.Host.Addrs(), p2p.IsRelayed)))
		add.flag("ready", "1 while /readyz passes.", d.Unready() == nil)
		services := d.Publisher.Services()
		add.gauge("services", "Published services.", len(services))
		unlisted := slices.DeleteFunc(services, func(s publish.Service) bool { return s.Listed })
		add.gauge("services_unlisted", "Published services that fail their health check, or cannot be paid.", len(unlisted))
		add.gauge("files_bytes", "The size of the files that calls returned.", sizeOf(files))

		chains, blocks := d.Ledger.Chains(), 0
		for _, chain := range chains {
			blocks += int(chain.Blocks())
		}
		untrusted, _ := d.Ledger.Usage()
		add.gauge("ledger_chains", "Chains held.", len(chains))
		add.gauge("ledger_blocks", "Blocks held.", blocks)
		add.gauge("ledger_untrusted_bytes", "What chains outside this node's trust use of their budget.", int(untrusted))
	})
	m.collect(func(add scrape) { addMoney(add, d) })
}

func addMoney(add scrape, d doctor.Doctor) {
	add.gauge("payments_unsettled", "Payments whose outcome is unknown.", length(d.Wallet.Book.Unsettled()))
	add.gauge("refunds_unpaid", "Failed calls whose payers have not been paid back.", length(d.Seller.Unrefunded()))
	totals, _ := d.Channels.Totals() // A store that cannot be read shows in other metrics.
	for role, open := range map[channel.Role]int{channel.Buyer: totals.Buying, channel.Seller: totals.Selling} {
		add.gauge("channels", "Open payment channels.", open, "role", string(role))
	}
	for kind, amount := range map[string]money.Amount{"locked": totals.Locked, "unclaimed": totals.Unclaimed, "at_risk": totals.AtRisk} {
		add.gauge("channels_atomic", "USDC in channels: locked as a buyer, unclaimed as a seller, and the part of that being withdrawn.", int(amount), "kind", kind)
	}
	if d.Wallet.Rail == nil {
		return
	}
	payments, strain := d.Payments(), d.Wallet.Rail.Client().Strain()
	add.flag("chain_readable", "1 while the RPC answers, follows the chain and gives logs.", payments.ChainReadable)
	add.flag("can_settle", "1 while the node can be paid, refund and send.", payments.CanSettle)
	add.flag("gas_low", "1 if the gas key is nearly empty.", payments.LowGas)
	add.counter("rpc_calls_total", "Calls sent to the RPC.", int64(strain.Calls))
	add.counter("rpc_refused_total", "Calls that the RPC refused for their rate.", int64(strain.Refused))
}

// length is -1 for a list that could not be read.
func length[T any](items []T, err error) int {
	if err != nil {
		return -1
	}
	return len(items)
}

func sizeOf(folder string) (size int) {
	_ = filepath.WalkDir(folder, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += int(info.Size())
		}
		return nil
	})
	return size
}

// Statement adds the counts of the statement's lines.
func (m *Metrics) Statement(books *statement.Books) {
	m.collect(func(add scrape) {
		for kind, lines := range books.Counts() {
			add.gauge("statement_lines", "Sales, purchases, bounties and other lines of the statement.", int(lines), "kind", kind)
		}
	})
}

// Verifier adds the figures of that role.
func (m *Metrics) Verifier(v *verifier.Verifier) {
	m.collect(func(add scrape) {
		s, err := v.Status()
		if err != nil {
			return
		}
		for result, count := range map[string]int{"pass": s.Passed, "fail": s.Failed, "timeout": s.TimedOut, "inconclusive": s.Inconclusive, "skipped": s.Skipped} {
			add.counter("verifier_visits_total", "The verifier's visits to agents.", int64(count), "result", result)
		}
		add.counter("verifier_confirmed_total", "Visits in which a capability ran and passed.", int64(s.Confirmed))
		add.gauge("verifier_budget_used_percent", "How much of the day's budget for probes is spent.", int(100*s.Spent/max(s.Budget, 1)))
	})
}

// Bootstrap adds the figures of that role, for as long as the node has it.
func (m *Metrics) Bootstrap(node bootstrap.Node) {
	m.collect(func(add scrape) {
		if !node.Active() {
			return
		}
		s := node.Status()
		add.counter("bootstrap_arrivals_total", "Connections that peers opened.", s.Peers.Admitted, "result", "admitted")
		add.counter("bootstrap_arrivals_total", "Connections that peers opened.", s.Peers.Refused, "result", "refused")
		add.gauge("bootstrap_listings", "Live listings held.", s.Listings.Held)
		add.counter("bootstrap_listing_requests_total", "DHT requests answered.", s.Listings.Requests)
		add.gauge("bootstrap_relay_members", "Members that wait at this relay.", int(s.Relay.Members))
		add.gauge("bootstrap_relay_connections", "Relayed connections that are open.", int(s.Relay.Open))
		add.counter("bootstrap_relay_connections_total", "Connections relayed.", s.Relay.Connections)
		add.counter("bootstrap_relay_bytes_total", "Bytes relayed.", s.Relay.Bytes)
		add.counter("bootstrap_history_bytes_total", "Bytes of chains that peers pulled.", s.History.ServedBytes)
	})
}
