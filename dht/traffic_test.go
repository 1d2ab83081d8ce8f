package dht

import (
	"flag"
	"testing"
	"time"

	"hanse/internal/dev/simnet"
)

var trafficNodes = flag.Int("traffic", 0, "how many nodes TestTrafficInADay simulates")

// All hosts' packets are counted, so a listing's cost includes its holders' answers. Where every node lists one
// service, each sends that much besides what it sends when idle.
func TestTrafficInADay(t *testing.T) {
	if *trafficNodes == 0 {
		t.Skip("this is a measurement: give -traffic")
	}
	t.Run("idle", func(t *testing.T) {
		simulate(t, func(t *testing.T, w *world) {
			for range *trafficNodes {
				w.join()
			}
			time.Sleep(laterSurveyEvery)
			t.Logf("%.0f MB a day for each node", w.megabytesADay(laterSurveyEvery)/float64(len(w.nodes)))
		})
	})
	t.Run("listing", func(t *testing.T) {
		simulate(t, func(t *testing.T, w *world) {
			w.sparse(*trafficNodes, replicas, func() *simnet.Node { return w.network.Add() })
			home := w.nodes[0]
			home.publish(service{name: "agent", capabilities: []string{"data.feed@1"}, size: manifestBytes})
			time.Sleep(DefaultLifetime / 2)
			t.Logf("%.0f MB a day, with %d connections kept open", w.megabytesADay(2*DefaultLifetime), len(home.host.Network().Peers()))
		})
	})
}

func (w *world) megabytesADay(span time.Duration) float64 {
	before := w.network.Sent.Load()
	time.Sleep(span)
	return float64(w.network.Sent.Load()-before) / 1e6 * 24 / span.Hours()
}
