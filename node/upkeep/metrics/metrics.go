// Package metrics serves a node's figures to Prometheus. None of them names an agent or holds an amount.
package metrics

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/felixge/httpsnoop"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const namespace = "hanse"

// Metrics belongs to one node.
type Metrics struct {
	registry *prometheus.Registry
	requests *prometheus.CounterVec
	times    *prometheus.HistogramVec
	calls    *prometheus.CounterVec
}

// New starts with the figures of the Go runtime and the process.
func New(version string) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Namespace: namespace, Name: "http_requests_total", Help: "HTTP requests from clients and from peers.",
		}, []string{"from", "route", "code"}),
		times: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: namespace, Name: "http_request_seconds", Help: "How long HTTP requests took.",
			Buckets: prometheus.ExponentialBuckets(time.Millisecond.Seconds(), 5, 8),
		}, []string{"from", "route"}),
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Namespace: namespace, Name: "calls_total", Help: "Calls that ended, as seller and as buyer.",
		}, []string{"side", "paid", "completed"}),
	}
	m.registry.MustRegister(m.requests, m.times, m.calls, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.collect(func(s scrape) { s.gauge("build_info", "The node's version.", 1, "version", version) })
	return m
}

// Call counts a call that ended.
func (m *Metrics) Call(side string, paid, completed bool) {
	m.calls.WithLabelValues(side, strconv.FormatBool(paid), strconv.FormatBool(completed)).Inc()
}

// Measure counts requests by their route's pattern, so that clients cannot make up labels.
func (m *Metrics) Measure(from string, routes http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served := httpsnoop.CaptureMetrics(routes, w, r)
		m.requests.WithLabelValues(from, r.Pattern, strconv.Itoa(served.Code)).Inc()
		m.times.WithLabelValues(from, r.Pattern).Observe(served.Duration.Seconds())
	})
}

// Handler serves them all.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}

// scrape takes the figures that are read when Prometheus asks. Their labels are names and values in turn.
type scrape chan<- prometheus.Metric

func (s scrape) gauge(name, help string, value int, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, float64(value), labels)
}

func (s scrape) counter(name, help string, value int64, labels ...string) {
	s.add(prometheus.CounterValue, name, help, float64(value), labels)
}

// flag is a gauge that is 1 or 0.
func (s scrape) flag(name, help string, holds bool) {
	s.gauge(name, help, map[bool]int{true: 1}[holds])
}

func (s scrape) add(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	fixed := prometheus.Labels{}
	for pair := range slices.Chunk(labels, 2) {
		fixed[pair[0]] = pair[1]
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(namespace+"_"+name, help, nil, fixed), kind, value)
}

// collector does not announce its figures, so that a scrape may leave some out.
type collector func(scrape)

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(figures chan<- prometheus.Metric) { c(figures) }

func (m *Metrics) collect(read collector) { m.registry.MustRegister(read) }
