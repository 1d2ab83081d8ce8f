package node_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
)

// BenchmarkFreeCall takes turns between a direct request and the same one through two nodes, and
// reports the medians.
func BenchmarkFreeCall(b *testing.B) {
	net := nodetest.Start(b, nodetest.Options{Nodes: 2, Free: true})
	service := nodetest.Serve(b, nodetest.Echo)
	url := net.Nodes[0].ExecuteURL(net.Nodes[1].Publish(nodetest.Offer{}, service))
	timed := func(url, body string) time.Duration {
		started := time.Now()
		response, err := http.Post(url, "application/json", strings.NewReader(body))
		require.NoError(b, err)
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		require.NoError(b, err)
		require.Equal(b, http.StatusOK, response.StatusCode)
		return time.Since(started)
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(times[len(times)/2].Microseconds())
	}
	for _, size := range []int{100, 10_000, 1_000_000} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			input := `{"text":"` + strings.Repeat("a", size) + `"}`
			var direct, through []time.Duration
			for b.Loop() {
				direct, through = append(direct, timed(service.URL, input)), append(through, timed(url, `{"input":`+input+`}`))
			}
			b.ReportMetric(median(direct), "direct-µs")
			b.ReportMetric(median(through)-median(direct), "added-µs")
		})
	}
}
