package node_test

import (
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
	text := func(size int) string { return `{"text":"` + strings.Repeat("a", size) + `"}` }
	const row = `{"port":"Lübeck","depth":9.5,"berths":[3,14,15]},`
	rows := `{"text":"","rows":[` + strings.Repeat(row, 1_000_000/len(row)) + `null]}`
	for _, size := range []struct{ name, input string }{{"100B", text(100)}, {"10KB", text(10_000)}, {"1MB", text(1_000_000)}, {"1MB-of-rows", rows}} {
		b.Run(size.name, func(b *testing.B) {
			input := size.input
			var direct, through []time.Duration
			for b.Loop() {
				direct, through = append(direct, timed(service.URL, input)), append(through, timed(url, `{"input":`+input+`}`))
			}
			b.ReportMetric(median(direct), "direct-µs")
			b.ReportMetric(median(through)-median(direct), "added-µs")
		})
	}
}
