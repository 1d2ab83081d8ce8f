package p2p

import (
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/pb"
)

// RelayFigures is a relay's work. Members and Open are counts of the moment, and the rest are totals.
type RelayFigures struct {
	On bool `json:"on"`
	// Members wait at the relay to be dialled.
	Members     int64 `json:"members"`
	Open        int64 `json:"open_connections"`
	Connections int64 `json:"connections"`
	Refused     int64 `json:"refused"`
	Bytes       int64 `json:"bytes"`
}

// RelayMeter counts a relay's work. Its zero value is ready.
type RelayMeter struct {
	on                                         atomic.Bool
	members, open, connections, refused, bytes atomic.Int64
}

// Figures reads the meter.
func (m *RelayMeter) Figures() RelayFigures {
	return RelayFigures{
		On: m.on.Load(), Members: m.members.Load(), Open: m.open.Load(),
		Connections: m.connections.Load(), Refused: m.refused.Load(), Bytes: m.bytes.Load(),
	}
}

// relayTracer is a RelayMeter as libp2p tells it.
type relayTracer struct{ *RelayMeter }

func (t relayTracer) RelayStatus(on bool)            { t.on.Store(on) }
func (t relayTracer) ConnectionClosed(time.Duration) { t.open.Add(-1) }
func (t relayTracer) ReservationClosed(count int)    { t.members.Add(-int64(count)) }
func (t relayTracer) BytesTransferred(count int)     { t.bytes.Add(int64(count)) }

func (t relayTracer) ConnectionOpened() { t.open.Add(1) }

func (t relayTracer) ConnectionRequestHandled(status pb.Status) {
	if status == pb.Status_OK {
		t.connections.Add(1)
	} else {
		t.refused.Add(1)
	}
}

func (t relayTracer) ReservationAllowed(isRenewal bool) {
	if !isRenewal {
		t.members.Add(1)
	}
}

func (t relayTracer) ReservationRequestHandled(status pb.Status) {
	if status != pb.Status_OK {
		t.refused.Add(1)
	}
}
