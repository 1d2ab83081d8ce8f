package gossip

import (
	"crypto/rand"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	lt "hanse/ledger/ledgertest"
)

// written is what the process has given to its sockets, since its stores are in memory.
func written(b *testing.B) (size float64) {
	text, err := os.ReadFile("/proc/self/io")
	require.NoError(b, err)
	_, err = fmt.Sscanf(string(text), "rchar: %d\nwchar: %f", new(int), &size)
	require.NoError(b, err)
	return size
}

// Twenty nodes, all connected over TCP, take turns to write blocks of 1 KB, ten a second. All that they send
// meanwhile counts, with its encryption and framing but not the TCP and IP headers.
func BenchmarkBytesSentForEachByteOfABlock(b *testing.B) {
	const size, blocks = 20, 100
	for name, start := range map[string]func(testing.TB, *lt.Node) *live{"news": serve, "topic": serveTopicOnly} {
		b.Run(name, func(b *testing.B) {
			var nodes []*live
			for i := range size {
				n := start(b, lt.New(b, fmt.Sprint(name, i)))
				for _, other := range nodes {
					n.connect(b, other)
				}
				nodes = append(nodes, n)
			}
			write := func(count int) (bytes int) {
				for i := range count {
					body := make([]byte, 700)
					_, _ = rand.Read(body)
					n := nodes[i%size]
					block, err := n.Block(n.Write(ledger.Entry{Type: lt.Note, Body: body}))
					require.NoError(b, err)
					bytes += len(block.Bytes())
					time.Sleep(100 * time.Millisecond)
				}
				agree(b, nodes...)
				return bytes
			}
			write(2 * size)
			before := written(b)
			bytes := write(blocks * b.N)
			b.ReportMetric((written(b)-before)/size/float64(bytes), "sent/byte")
			b.ReportMetric(float64(bytes/blocks/b.N), "bytes/block")
		})
	}
}
