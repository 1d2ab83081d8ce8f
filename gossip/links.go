package gossip

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/pace"
	"hanse/ledger"
)

const (
	// muteTime is how long a peer is not heard after it has sent what no honest node would.
	muteTime = time.Hour
	// A block takes up to three messages.
	newsRate, newsBurst = 3 * peerMessageRate, 6 * queueSize
)

// outgoing is a message, or else the place of a block to read when its turn comes.
type outgoing struct {
	message  []byte
	block    ledger.Place
	abridged bool
}

// links has a queue and a lasting stream for the news to each peer, so a slow peer holds up only itself.
type links struct {
	mu  sync.Mutex
	out map[peer.ID]chan outgoing
	// in has the one stream of each peer that is read.
	in    map[peer.ID]network.Stream
	muted *lru.Cache[peer.ID, time.Time]
	rates pace.Limits[peer.ID]
}

func newLinks() *links {
	muted, _ := lru.New[peer.ID, time.Time](1024) // Only a size below 1 fails.
	return &links{
		out: map[peer.ID]chan outgoing{}, in: map[peer.ID]network.Stream{}, muted: muted,
		rates: pace.New[peer.ID](pacedKeys),
	}
}

func (l *links) peers() []peer.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.out))
}

// send drops what finds the queue full. Pulling makes up for that.
func (l *links) send(to peer.ID, together ...outgoing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range together {
		select {
		case l.out[to] <- o:
		default:
		}
	}
}

// waiting waits out a send that is under way, so that what was sent together shares a packet.
func (l *links) waiting(queue <-chan outgoing) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(queue) > 0
}

// speaksNews is false of a peer of an earlier release, which hears of blocks on the topic.
func (s *Service) speaksNews(id peer.ID) bool {
	supported, _ := s.host.Peerstore().FirstSupportedProtocol(id, s.newsProtocol)
	return supported != ""
}

// speaksBriefly is false of a peer that knows only whole ids, one to a message.
func (s *Service) speaksBriefly(id peer.ID) bool {
	supported, _ := s.host.Peerstore().FirstSupportedProtocol(id, s.briefProtocol)
	return supported != ""
}

// link starts to send news to a peer, if it takes them and does not get them yet.
func (s *Service) link(ctx context.Context, id peer.ID) {
	s.links.mu.Lock()
	defer s.links.mu.Unlock()
	if s.links.out[id] != nil || !s.speaksNews(id) {
		return
	}
	queue := make(chan outgoing, queueSize)
	s.links.out[id] = queue
	s.workers.Go(func() { s.write(ctx, id, queue) })
}

// relink keeps a link to each of the peers, and to no other.
func (s *Service) relink(ctx context.Context, peers []peer.ID) {
	for _, id := range peers {
		s.link(ctx, id)
	}
	s.links.mu.Lock()
	defer s.links.mu.Unlock()
	for id, queue := range s.links.out {
		if s.host.Network().Connectedness(id) == network.NotConnected {
			delete(s.links.out, id)
			close(queue)
		}
	}
}

// write opens its stream when there is something to send, and again after a failure.
func (s *Service) write(ctx context.Context, id peer.ID, queue <-chan outgoing) {
	var stream network.Stream
	defer func() {
		if stream != nil {
			_ = stream.Reset()
		}
	}()
	for {
		var batch []byte
		select {
		case <-ctx.Done():
			return
		case o, open := <-queue:
			if !open {
				return
			}
			batch = s.appendMessage(nil, o)
		}
		for s.links.waiting(queue) && len(batch) < ledger.MaxBlock {
			batch = s.appendMessage(batch, <-queue)
		}
		if s.serving.rates.Of(id, serveRate, serveBurst).WaitN(ctx, len(batch)) != nil {
			return
		}
		// A stream that was kept may have gone with its connection.
		if stream == nil || !writeOrReset(ctx, stream, batch) {
			stream = s.openNews(ctx, id, batch)
		}
	}
}

// openNews returns nil if the batch could not be sent.
func (s *Service) openNews(ctx context.Context, id peer.ID, batch []byte) network.Stream {
	opening, cancel := context.WithTimeout(network.WithAllowLimitedConn(network.WithNoDial(ctx, "news"), "news"), requestTimeout)
	defer cancel()
	stream, err := s.host.NewStream(opening, id, s.briefProtocol, s.newsProtocol)
	if err != nil || !writeOrReset(ctx, stream, batch) {
		return nil
	}
	return stream
}

func writeOrReset(ctx context.Context, stream network.Stream, batch []byte) (written bool) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = stream.Reset() })
	_, err := stream.Write(batch)
	return err == nil && keep()
}

func (s *Service) appendMessage(batch []byte, o outgoing) []byte {
	if o.message == nil {
		held, _ := s.ledger.Blocks(o.block, o.block.Position, 1) // The peer asks another.
		if len(held) == 0 {
			return batch
		}
		o.message = append([]byte{newsBlock}, held[0]...)
		if o.abridged && held[0][0] == blockVersion {
			o.message = abridge(held[0])
		}
	}
	return append(binary.AppendUvarint(batch, uint64(len(o.message))), o.message...)
}

// listen reads a peer's messages, each behind its length, until the stream ends.
func (s *Service) listen(ctx context.Context, stream network.Stream) {
	from := stream.Conn().RemotePeer()
	defer func() { _ = stream.Reset() }()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	if since, muted := s.links.muted.Peek(from); muted && time.Since(since) < muteTime {
		return
	}
	defer s.links.adopt(from, stream)()
	r := bufio.NewReaderSize(stream, 1<<10)
	for {
		size, err := binary.ReadUvarint(r)
		if err != nil || size > 1+ledger.MaxBlock {
			return
		}
		message := make([]byte, size)
		if _, err := io.ReadFull(r, message); err != nil {
			return
		}
		if !s.links.rates.Of(from, newsRate, newsBurst).AllowN(time.Now(), weightOf(message)) {
			s.dropped.Add(1)
			continue
		}
		if err := s.hear(from, message); err != nil {
			s.log.Debug("news rejected", "peer", from, "reason", err)
			s.links.muted.Add(from, time.Now())
			return
		}
	}
}

// adopt ends the peer's earlier stream.
func (l *links) adopt(from peer.ID, stream network.Stream) (forget func()) {
	l.mu.Lock()
	earlier := l.in[from]
	l.in[from] = stream
	l.mu.Unlock()
	if earlier != nil {
		_ = earlier.Reset()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.in[from] == stream {
			delete(l.in, from)
		}
	}
}
