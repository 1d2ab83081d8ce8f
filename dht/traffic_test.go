package dht

import (
	"flag"
	"fmt"
	"testing"
	"time"
)

var trafficNodes = flag.Int("traffic", 0, "how many nodes TestTrafficInADay simulates")

// All hosts' packets are counted, so a listing's cost includes its holders' answers. Where every node lists one
// service, each sends that much besides what it sends when idle.
func TestTrafficInADay(t *testing.T) {
	if *trafficNodes == 0 {
		t.Skip("this is a measurement: give -traffic")
	}
	simulate(t, func(t *testing.T, w *world) {
		for range *trafficNodes {
			w.join()
		}
		megabytesADay := func(span time.Duration) float64 {
			before := w.network.Sent.Load()
			time.Sleep(span)
			return float64(w.network.Sent.Load()-before) / 1e6 * 24 / span.Hours()
		}
		time.Sleep(laterSurveyEvery)
		idle := megabytesADay(laterSurveyEvery)
		const publishers = 8
		for i, n := range w.nodes[:publishers] {
			n.publish(service{name: fmt.Sprint("agent-", i), capabilities: []string{fmt.Sprintf("data.feed-%d@1", i)}, size: manifestBytes})
		}
		time.Sleep(DefaultLifetime / 3)
		listing := (megabytesADay(laterSurveyEvery) - idle) / publishers
		t.Logf("MB a day: %.0f for an idle node with %d connections, and %.0f for each listing",
			idle/float64(len(w.nodes)), len(w.nodes[len(w.nodes)/2].host.Network().Peers()), listing)
	})
}
