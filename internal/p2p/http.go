package p2p

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
)

const dialTimeout = 10 * time.Second

// Web carries HTTP/1.1 over libp2p streams. It is the listener for a node's peer routes and the
// transport of its requests, which may also go to the node itself.
type Web struct {
	host      host.Host
	protocol  protocol.ID
	locate    func(context.Context, peer.ID) (peer.AddrInfo, error)
	transport *http.Transport
	arrivals  chan net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

// NewWeb speaks for one network on h. locate finds a peer whose known addresses fail.
func NewWeb(h host.Host, networkID string, locate func(context.Context, peer.ID) (peer.AddrInfo, error)) *Web {
	name := webProtocol(networkID)
	w := &Web{host: h, protocol: name, locate: locate, arrivals: make(chan net.Conn), closed: make(chan struct{})}
	w.transport = &http.Transport{
		DialContext:            w.dial,
		DisableCompression:     true,
		MaxIdleConns:           streamsPerPeer,
		MaxIdleConnsPerHost:    streamsPerPeer / 4,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: 32 << 10,
	}
	h.SetStreamHandler(name, func(s network.Stream) {
		if w.arrive(context.Background(), streamConn{s}) != nil {
			_ = s.Reset()
		}
	})
	return w
}

func webProtocol(networkID string) protocol.ID { return protocol.ID("/hanse/" + networkID + "/http/1") }

// URL addresses a path at a peer, and notes where that peer says it can be dialled.
func (w *Web) URL(id peer.ID, addresses []multiaddr.Multiaddr, path string) string {
	if id != w.host.ID() && w.host.Network().Connectedness(id) != network.Connected {
		w.host.Peerstore().AddAddrs(id, addresses, peerstore.TempAddrTTL)
	}
	return "http://" + hex.EncodeToString([]byte(id)) + path
}

// RoundTrip sends a request for a URL that URL made.
func (w *Web) RoundTrip(r *http.Request) (*http.Response, error) {
	if id, err := peerNamed(r.URL.Hostname()); err == nil && !w.isDirect(id) {
		// A stream that was kept would stay on the relay after a hole has been punched.
		r = r.WithContext(r.Context())
		r.Close = true
	}
	return w.transport.RoundTrip(r)
}

func peerNamed(hostname string) (peer.ID, error) {
	raw, err := hex.DecodeString(hostname)
	return peer.ID(raw), err
}

func (w *Web) isDirect(id peer.ID) bool {
	return id == w.host.ID() || slices.ContainsFunc(w.host.Network().ConnsToPeer(id), func(c network.Conn) bool { return !IsRelayed(c.RemoteMultiaddr()) })
}

// FromSelf reports whether this node sent the request to itself.
func (w *Web) FromSelf(r *http.Request) bool { return r.RemoteAddr == selfAddress }

// selfAddress is what net.Pipe gives as its remote address; a stream gives a peer id.
const selfAddress = "pipe"

func (w *Web) dial(ctx context.Context, _, hostAndPort string) (net.Conn, error) {
	name, _, _ := net.SplitHostPort(hostAndPort)
	id, err := peerNamed(name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if id == w.host.ID() {
		near, far := net.Pipe()
		return near, w.arrive(ctx, far)
	}
	if err := w.reach(ctx, id); err != nil {
		return nil, err
	}
	stream, err := w.host.NewStream(ctx, id, w.protocol)
	if err != nil {
		return nil, err
	}
	return streamConn{stream}, nil
}

func (w *Web) reach(ctx context.Context, id peer.ID) error {
	if w.host.Network().Connectedness(id) == network.Connected {
		return nil
	}
	err := Connect(ctx, w.host, throughRelays(w.host, id))
	if err != nil {
		if found, lost := w.locate(ctx, id); lost == nil && Connect(ctx, w.host, found) == nil {
			return nil
		}
	}
	return err
}

// Connect dials a peer even if an earlier failure made libp2p back off: callers pace themselves.
func Connect(ctx context.Context, h host.Host, info peer.AddrInfo) error {
	if dialer, ok := h.Network().(*swarm.Swarm); ok {
		dialer.Backoff().Clear(info.ID)
	}
	return h.Connect(ctx, info)
}

func (w *Web) arrive(ctx context.Context, conn net.Conn) error {
	select {
	case w.arrivals <- conn:
		return nil
	case <-w.closed:
		return net.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Accept returns the next stream that a peer opened.
func (w *Web) Accept() (net.Conn, error) {
	select {
	case conn := <-w.arrivals:
		return conn, nil
	case <-w.closed:
		return nil, net.ErrClosed
	}
}

// Close stops accepting streams. Requests can still be sent.
func (w *Web) Close() error {
	w.closeOnce.Do(func() {
		close(w.closed)
		w.host.RemoveStreamHandler(w.protocol)
		w.transport.CloseIdleConnections()
	})
	return nil
}

// Addr is the node's peer id.
func (w *Web) Addr() net.Addr { return peerAddress(w.host.ID()) }

type peerAddress peer.ID

func (peerAddress) Network() string  { return "libp2p" }
func (a peerAddress) String() string { return peer.ID(a).String() }

type streamConn struct{ network.Stream }

func (c streamConn) LocalAddr() net.Addr  { return peerAddress(c.Conn().LocalPeer()) }
func (c streamConn) RemoteAddr() net.Addr { return peerAddress(c.Conn().RemotePeer()) }

// Close ends both directions. A stream that cannot be closed in order is reset, to free its resources.
func (c streamConn) Close() error {
	if err := c.Stream.Close(); err != nil {
		return errors.Join(err, c.Reset())
	}
	return nil
}

// Post sends a message that is safe to send twice, and returns an answer of at most limit bytes.
func (w *Web) Post(ctx context.Context, to peer.ID, path string, message []byte, limit int64) ([]byte, error) {
	return w.ask(ctx, http.MethodPost, to, path, message, limit)
}

// Get is Post with no message.
func (w *Web) Get(ctx context.Context, to peer.ID, path string, limit int64) ([]byte, error) {
	return w.ask(ctx, http.MethodGet, to, path, nil, limit)
}

func (w *Web) ask(ctx context.Context, method string, to peer.ID, path string, message []byte, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, w.URL(to, nil, path), bytes.NewReader(message))
	if err != nil {
		return nil, err
	}
	// A key with no value lets net/http resend on a new stream if a kept one has died.
	request.Header["Idempotency-Key"] = nil
	response, err := w.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %s", response.Status)
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, limit))
}
