package dht

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
)

const requestTimeout = 6 * time.Second

var errBadMessage = errors.New("the message is malformed or too large")

// readMessage reads to the end of the stream, which carries one message each way.
func readMessage(stream io.Reader) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(stream, maxMessage+1))
	if len(raw) > maxMessage {
		err = errBadMessage
	}
	return raw, err
}

// ask sends one request and notes how the peer did. What the reply says of addresses is cut down to
// what a peer at that distance may say. Taps get the reply's bytes as they come.
func (d *Directory) ask(to peer.AddrInfo, req *request, taps ...io.Writer) (*reply, error) {
	began, dialled := time.Now(), !d.connected(to.ID)
	if dialled {
		d.host.Peerstore().AddAddrs(to.ID, to.Addrs, peerstore.TempAddrTTL)
	}
	name := d.protocol
	if req.tie.grace > 0 {
		name = d.tiedProtocol
	}
	raw, conn, err := d.exchange(d.ctx, to.ID, name, req.encode(), taps...)
	r := &reply{conn: conn}
	if err == nil && !r.decode(raw) {
		err = errBadMessage
	}
	if err != nil {
		d.contacts.missed(to, time.Now())
		return nil, err
	}
	from, took := sourceOf(conn), time.Since(began)
	if dialled {
		took /= 2 // The handshake was a round trip too.
	}
	d.used.Add(to.ID, time.Now())
	d.contacts.timed(took)
	d.contacts.met(to, from, time.Now())
	for i := range r.peers {
		r.peers[i].Addrs = from.scope.filter(r.peers[i].Addrs)
	}
	for i := range r.entries {
		r.entries[i].scope = min(r.entries[i].scope, from.scope)
	}
	return r, nil
}

// exchange writes a message on a new stream and reads the answer.
func (d *Directory) exchange(ctx context.Context, to peer.ID, name protocol.ID, message []byte, taps ...io.Writer) ([]byte, network.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for retried := false; ; retried = true {
		// The swarm's NewStream, unlike the host's, does not spend a round trip waiting for identify.
		stream, err := d.host.Network().NewStream(ctx, to)
		if err != nil {
			return nil, nil, err
		}
		answer, err := roundTrip(ctx, stream, name, message, io.MultiWriter(taps...))
		// A connection to a peer that has restarted closes only when it is next used.
		if err == nil || retried || !stream.Conn().IsClosed() {
			return answer, stream.Conn(), err
		}
	}
}

func roundTrip(ctx context.Context, stream network.Stream, name protocol.ID, message []byte, tap io.Writer) (answer []byte, err error) {
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	defer func() {
		if err != nil {
			_ = stream.Reset()
		}
	}()
	if err := stream.SetProtocol(name); err != nil {
		return nil, err
	}
	lazy := multistream.NewMSSelect(stream, name)
	if _, err := lazy.Write(message); err != nil {
		return nil, err
	}
	if err := stream.CloseWrite(); err != nil {
		return nil, err
	}
	if answer, err = readMessage(io.TeeReader(lazy, tap)); err == nil {
		_ = stream.Close()
	}
	return answer, err
}

func (d *Directory) connected(id peer.ID) bool {
	return d.host.Network().Connectedness(id) == network.Connected
}
