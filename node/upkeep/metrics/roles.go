package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"hanse/node/role/bootstrap"
	"hanse/node/role/verifier"
)

// report adds one figure to a scrape. labels are names and values in turn.
type report func(kind prometheus.ValueType, name, help string, value int64, labels ...string)

// collect adds figures that are read together, and that a scrape may leave out.
func (m *Metrics) collect(read func(report)) {
	m.registry.MustRegister(unchecked(func(figures chan<- prometheus.Metric) {
		read(func(kind prometheus.ValueType, name, help string, value int64, labels ...string) {
			fixed := prometheus.Labels{}
			for i := 0; i < len(labels); i += 2 {
				fixed[labels[i]] = labels[i+1]
			}
			figures <- prometheus.MustNewConstMetric(prometheus.NewDesc(namespace+"_"+name, help, nil, fixed), kind, float64(value))
		})
	}))
}

// unchecked is a collector that does not announce its figures.
type unchecked func(chan<- prometheus.Metric)

func (unchecked) Describe(chan<- *prometheus.Desc) {}

func (u unchecked) Collect(figures chan<- prometheus.Metric) { u(figures) }

// Verifier adds the figures of that role.
func (m *Metrics) Verifier(v *verifier.Verifier) {
	m.collect(func(add report) {
		s, err := v.Status()
		if err != nil {
			return
		}
		for result, count := range map[string]int{"pass": s.Passed, "fail": s.Failed, "timeout": s.TimedOut, "inconclusive": s.Inconclusive, "skipped": s.Skipped} {
			add(prometheus.CounterValue, "verifier_visits_total", "The verifier's visits to agents.", int64(count), "result", result)
		}
		add(prometheus.CounterValue, "verifier_confirmed_total", "Visits in which a capability ran and passed.", int64(s.Confirmed))
		add(prometheus.GaugeValue, "verifier_budget_used_percent", "How much of the day's budget for probes is spent.", int64(100*s.Spent/max(s.Budget, 1)))
	})
}

// Bootstrap adds the figures of that role, for as long as the node has it.
func (m *Metrics) Bootstrap(node bootstrap.Node) {
	m.collect(func(add report) {
		if !node.Active() {
			return
		}
		s := node.Status()
		const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
		add(counter, "bootstrap_arrivals_total", "Connections that peers opened.", s.Peers.Admitted, "result", "admitted")
		add(counter, "bootstrap_arrivals_total", "Connections that peers opened.", s.Peers.Refused, "result", "refused")
		add(gauge, "bootstrap_listings", "Live listings held.", int64(s.Listings.Held))
		add(counter, "bootstrap_listing_requests_total", "DHT requests answered.", s.Listings.Requests)
		add(gauge, "bootstrap_relay_members", "Members that wait at this relay.", s.Relay.Members)
		add(gauge, "bootstrap_relay_connections", "Relayed connections that are open.", s.Relay.Open)
		add(counter, "bootstrap_relay_connections_total", "Connections relayed.", s.Relay.Connections)
		add(counter, "bootstrap_relay_bytes_total", "Bytes relayed.", s.Relay.Bytes)
		add(counter, "bootstrap_history_bytes_total", "Bytes of chains that peers pulled.", s.History.ServedBytes)
	})
}
