package netfile

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	libp2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/time/rate"

	"hanse/ledger/identity"
	"hanse/ledger/network"
)

const (
	exchangeTimeout = 30 * time.Second
	// Transfers over smallTransfer share one rate, so that strangers cannot hold up an ordinary update.
	smallTransfer    = 32 << 10
	bulkBytesASecond = 2 << 20
)

func newBulkLimiter() *rate.Limiter { return rate.NewLimiter(bulkBytesASecond, 2*network.MaxBytes) }

func protocolOf(id identity.NetworkID) protocol.ID {
	return protocol.ID("/hanse/" + id.String() + "/network/1")
}

// exchange brings two nodes to the same file. Both send their heads, and stop if those are equal. Both
// say whether they hold the other's. The opener sends what the other lacks; the other merges that, sends
// what the opener lacks, and says whether it now holds the opener's head.
type exchange struct {
	// held is nil at a newcomer.
	held *network.Network
	bulk *rate.Limiter
	// take returns the file that is held afterwards.
	take func(raw []byte) *network.Network

	stream libp2p.Stream
	theirs network.Head
	// known is true if the other side holds this side's head.
	known bool
}

func (x exchange) open(ctx context.Context, h host.Host, id peer.ID, of identity.NetworkID) (holds bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	if x.stream, err = h.NewStream(ctx, id, protocolOf(of)); err != nil {
		return false, err
	}
	defer x.closeWith(ctx)()
	if same, err := x.greet(); same || err != nil {
		return same, err
	}
	if err := x.send(ctx); err != nil {
		return false, err
	}
	if _, err := x.receive(ctx); err != nil {
		return false, err
	}
	err = x.read(&holds)
	return holds, err
}

func (x exchange) answer(ctx context.Context, stream libp2p.Stream) error {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	x.stream = stream
	defer x.closeWith(ctx)()
	if same, err := x.greet(); same || err != nil {
		return err
	}
	held, err := x.receive(ctx)
	if err == nil {
		err = x.send(ctx)
	}
	if err != nil {
		return err
	}
	return x.write(held.Holds(x.theirs))
}

// closeWith breaks the stream when ctx ends, and returns what closes it in order before that.
func (x *exchange) closeWith(ctx context.Context) func() {
	stop := context.AfterFunc(ctx, func() { _ = x.stream.Reset() })
	return func() {
		_ = x.stream.Close()
		stop()
	}
}

func (x *exchange) write(value any) error { return binary.Write(x.stream, binary.BigEndian, value) }
func (x *exchange) read(value any) error  { return binary.Read(x.stream, binary.BigEndian, value) }

func (x *exchange) greet() (same bool, err error) {
	var own network.Head
	if x.held != nil {
		own = x.held.Head()
	}
	if err := errors.Join(x.write(own), x.read(&x.theirs)); err != nil || own == x.theirs {
		return err == nil, err
	}
	return false, errors.Join(x.write(x.held != nil && x.held.Holds(x.theirs)), x.read(&x.known))
}

func (x *exchange) send(ctx context.Context) (err error) {
	var raw []byte
	if x.held != nil && !x.known {
		if raw, err = x.held.After(x.theirs); err != nil {
			return err
		}
	}
	if err := x.pace(ctx, len(raw)); err != nil {
		return err
	}
	if err = x.write(uint32(len(raw))); err == nil && len(raw) > 0 {
		_, err = x.stream.Write(raw)
	}
	return err
}

func (x *exchange) receive(ctx context.Context) (held *network.Network, err error) {
	var size uint32
	if err := x.read(&size); err != nil || size == 0 {
		return x.held, err
	}
	if size > network.MaxBytes {
		return nil, errors.New("the peer's network file is too large")
	}
	if err := x.pace(ctx, int(size)); err != nil {
		return nil, err
	}
	raw := make([]byte, size)
	if _, err := io.ReadFull(x.stream, raw); err != nil {
		return nil, err
	}
	return x.take(raw), nil
}

func (x *exchange) pace(ctx context.Context, size int) error {
	if size <= smallTransfer {
		return nil
	}
	return x.bulk.WaitN(ctx, size)
}
