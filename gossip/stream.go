package gossip

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/pace"
	"hanse/ledger"
)

const (
	// requestTimeout lets a full answer through at about 400 kbit/s.
	requestTimeout = 30 * time.Second
	// sealWait leaves a fetch on demand the time to pull what was sealed for it.
	sealWait = demandTimeout * 2 / 3
	// Each peer is served this many bytes a second.
	serveRate  = 32 << 20
	serveBurst = 2 * maxAnswer
	// These bound the requests that are answered at once, for all peers and for each.
	maxServing        = 64
	maxServingPerPeer = 8
	// pacedKeys is how many peers, or chains, have a rate limiter at once.
	pacedKeys = 1024
)

// compressed ends the name of the pull protocol in which each answer is a Zstandard frame. The first release lacks it.
const compressed = "+zstd"

func isCompressed(stream network.Stream) bool {
	return strings.HasSuffix(string(stream.Protocol()), compressed)
}

var (
	// What repeats lies within a few blocks of one chain, so a small window loses little.
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(8<<10), // The options are valid.
			zstd.WithAllLitEntropyCompression(true), zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(2))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxAnswer), zstd.WithDecoderConcurrency(2)) // The options are valid.
		return decoder
	})
)

// server answers one request on each stream.
type server struct {
	ledger *ledger.Ledger
	// askForOwn is the request for this node's chain alone. Its sender may hold a receipt for an entry that is only staged.
	askForOwn []byte
	rates     pace.Limits[peer.ID]
	// requests and bytes count the answers that were sent.
	requests, bytes atomic.Int64

	mu    sync.Mutex
	open  map[peer.ID]int
	total int
}

func newServer(l *ledger.Ledger) *server {
	askForOwn := appendItem([]byte{askParts}, digitsOf(l.Self()))
	return &server{ledger: l, askForOwn: askForOwn, rates: pace.New[peer.ID](pacedKeys), open: map[peer.ID]int{}}
}

// Served counts the requests of peers that this node has answered, and the bytes of those answers.
func (s *Service) Served() (requests, bytes int64) {
	return s.serving.requests.Load(), s.serving.bytes.Load()
}

// count notes that a peer's request began or ended, and reports whether the limits still hold.
func (s *server) count(id peer.ID, change int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total += change
	s.open[id] += change
	if s.open[id] == 0 {
		delete(s.open, id)
	}
	return s.total <= maxServing && s.open[id] <= maxServingPerPeer
}

func (s *server) handle(ctx context.Context, stream network.Stream) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	abort := context.AfterFunc(ctx, func() { _ = stream.Reset() })
	id := stream.Conn().RemotePeer()
	defer s.count(id, -1)
	if s.count(id, 1) && s.serve(ctx, id, stream) == nil && abort() {
		_ = stream.Close()
	}
}

func (s *server) serve(ctx context.Context, id peer.ID, stream network.Stream) error {
	request, err := io.ReadAll(io.LimitReader(stream, maxRequest+1))
	if err != nil {
		return err
	}
	if bytes.Equal(request, s.askForOwn) {
		sealing, cancel := context.WithTimeout(ctx, sealWait)
		_ = s.ledger.Flush(sealing) // A node that cannot write still shows what it has.
		cancel()
	}
	answer, err := Answer(s.ledger, request)
	if err != nil {
		return err
	}
	// A request's items each cost a read, even if they find nothing.
	if err := s.rates.Of(id, serveRate, serveBurst).WaitN(ctx, len(answer)+32*len(request)+leastCost); err != nil {
		return err
	}
	if isCompressed(stream) {
		answer = compressor().EncodeAll(answer, nil)
	}
	sent, err := stream.Write(answer)
	s.requests.Add(1)
	s.bytes.Add(int64(sent))
	return err
}

// asker reaches a peer over a connection that is already open, relayed or not.
func (s *Service) asker(id peer.ID) Ask {
	return func(ctx context.Context, request []byte) ([]byte, error) {
		ctx, cancel := context.WithTimeout(network.WithAllowLimitedConn(network.WithNoDial(ctx, "chains"), "chains"), requestTimeout)
		defer cancel()
		stream, err := s.host.NewStream(ctx, id, s.protocol+compressed, s.protocol)
		if err != nil {
			return nil, err
		}
		abort := context.AfterFunc(ctx, func() { _ = stream.Reset() })
		if _, err := stream.Write(request); err != nil {
			return nil, err
		}
		if err := stream.CloseWrite(); err != nil {
			return nil, err
		}
		answer, err := io.ReadAll(io.LimitReader(stream, maxAnswer+1))
		if err != nil {
			return nil, err
		}
		if len(answer) > maxAnswer {
			return nil, errAnswer
		}
		abort()
		_ = stream.Close()
		if isCompressed(stream) {
			return decompressor().DecodeAll(answer, nil)
		}
		return answer, nil
	}
}
