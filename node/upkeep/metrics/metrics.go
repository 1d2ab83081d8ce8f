// Package metrics serves a node's figures to Prometheus. None of them names an agent or holds an amount.
package metrics

import (
	"net/http"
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
	m.registry.MustRegister(m.requests, m.times, m.calls, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Namespace: namespace, Name: "build_info", Help: "The node's version.", ConstLabels: prometheus.Labels{"version": version},
		}, func() float64 { return 1 }))
	return m
}

// Gauge adds a figure that is read at each scrape.
func (m *Metrics) Gauge(name, help string, read func() int) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, func() float64 { return float64(read()) }))
}

// Counter adds a total that is read at each scrape.
func (m *Metrics) Counter(name, help string, read func() uint64) {
	m.registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, func() float64 { return float64(read()) }))
}

// Gauges adds figures that differ in one label, and are read at each scrape.
func (m *Metrics) Gauges(name, help, label string, read func() map[string]float64) {
	about := prometheus.NewDesc(prometheus.BuildFQName(namespace, "", name), help, []string{label}, nil)
	m.registry.MustRegister(prometheus.CollectorFunc(func(figures chan<- prometheus.Metric) {
		for value, figure := range read() {
			figures <- prometheus.MustNewConstMetric(about, prometheus.GaugeValue, figure, value)
		}
	}))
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
