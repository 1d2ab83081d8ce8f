package main

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
)

const (
	// linkRate is what 50 Mbit/s leaves for TCP's payload, in bytes a second.
	linkRate = 50e6 / 8 * 1448 / 1500
	// linkDelay is added each way.
	linkDelay = 25 * time.Millisecond
	linkChunk = 32 << 10
)

// slowLink is a TCP proxy that stands for a home's connection to the internet.
type slowLink struct {
	listener net.Listener
	address  multiaddr.Multiaddr
	// sent and received count the client's bytes.
	sent, received atomic.Int64
}

func newSlowLink(b *testing.B) *slowLink {
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	require.NoError(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	address, err := manet.FromNetAddr(listener.Addr())
	require.NoError(b, err)
	return &slowLink{listener: listener, address: address}
}

// forwardTo serves clients until the benchmark ends, by the TCP address among a server's.
func (l *slowLink) forwardTo(addresses []multiaddr.Multiaddr) {
	server := multiaddr.FilterAddrs(addresses, manet.IsThinWaist)[0]
	up, down := rate.NewLimiter(linkRate, 2*linkChunk), rate.NewLimiter(linkRate, 2*linkChunk)
	for {
		client, err := l.listener.Accept()
		if err != nil {
			return
		}
		far, err := manet.Dial(server)
		if err != nil {
			_ = client.Close()
			continue
		}
		go carry(far, client, up, &l.sent)
		go carry(client, far, down, &l.received)
	}
}

func carry(to, from net.Conn, limit *rate.Limiter, count *atomic.Int64) {
	type chunk struct {
		bytes []byte
		due   time.Time
	}
	underWay := make(chan chunk, 1024)
	defer close(underWay)
	go func() {
		defer to.Close()
		for c := range underWay {
			time.Sleep(time.Until(c.due))
			_, _ = to.Write(c.bytes) // The other direction sees the connection end.
		}
	}()
	buffer := make([]byte, linkChunk)
	for {
		size, err := from.Read(buffer)
		if err != nil || limit.WaitN(context.Background(), size) != nil {
			return
		}
		count.Add(int64(size))
		underWay <- chunk{append([]byte(nil), buffer[:size]...), time.Now().Add(linkDelay)}
	}
}
