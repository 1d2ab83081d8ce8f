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

// sentBy has twenty nodes, all connected over TCP, take turns to write blocks. It returns what one sends for each block,
// with its encryption and framing but not the TCP and IP headers, and the size of a block.
func sentBy(b *testing.B, start func(testing.TB, *lt.Node) *live, blocks, bodySize int, pause time.Duration) (sent, blockSize float64) {
	const size = 20
	var nodes []*live
	for i := range size {
		n := start(b, lt.New(b, fmt.Sprint(b.Name(), i)))
		for _, other := range nodes {
			n.connect(b, other)
		}
		nodes = append(nodes, n)
	}
	write := func(count int, pause time.Duration) {
		for i := range count {
			body := make([]byte, bodySize)
			_, _ = rand.Read(body)
			n := nodes[i%size]
			block, err := n.Block(n.Write(ledger.Entry{Type: lt.Note, Body: body}))
			require.NoError(b, err)
			blockSize = float64(len(block.Bytes()))
			time.Sleep(pause)
		}
		agree(b, nodes...)
	}
	write(2*size, 100*time.Millisecond)
	before := written(b)
	write(blocks, pause)
	return (written(b) - before) / size / float64(blocks), blockSize
}

// Blocks of 1 KB come ten a second.
func BenchmarkBytesSentForEachByteOfABlock(b *testing.B) {
	for name, start := range map[string]func(testing.TB, *lt.Node) *live{"news": serve, "topic": serveTopicOnly} {
		b.Run(name, func(b *testing.B) {
			sent, blockSize := sentBy(b, start, 100*b.N, 700, 100*time.Millisecond)
			b.ReportMetric(sent/blockSize, "sent/byte")
			b.ReportMetric(blockSize, "bytes/block")
		})
	}
}
