package gossip

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

// An author tells all its peers of a block. For other nodes' blocks a node subscribes to a few peers, so it
// hears of each block a few times, however many peers it has.

const (
	// fanout is how many peers a node subscribes to. Of those, dialledSources are ones that it has dialled
	// itself, so that strangers cannot take every place.
	fanout, dialledSources = 5, 3
	// A subscription runs out unless it is renewed.
	resubscribeEvery, subscriptionLasts = 2 * time.Minute, 3 * time.Minute
	// A packet costs more than many ids, so in a large network a subscriber is told of several blocks at once.
	// It waits pausePerChain for each chain held, up to longestPause, or until there is a full message.
	pausePerChain, longestPause = time.Millisecond, 10 * time.Second
)

// feeds has the subscriptions both ways.
type feeds struct {
	// Only patrol uses these two. The seed ranks the candidates for sources.
	sources map[peer.ID]subscription
	seed    maphash.Seed

	mu          sync.Mutex
	subscribers map[peer.ID]*subscriber
}

// subscription is one of this node's.
type subscription struct {
	asked time.Time
	// conns were open then. One that led to a peer which had crashed may have swallowed the request.
	conns []network.Conn
}

type subscriber struct {
	until  time.Time
	untold []blockID
	// pause runs for a while after each message.
	pause *time.Timer
}

func newFeeds() *feeds {
	return &feeds{sources: map[peer.ID]subscription{}, seed: maphash.MakeSeed(), subscribers: map[peer.ID]*subscriber{}}
}

func (f *feeds) subscribe(id peer.ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.subscribers[id] == nil {
		f.subscribers[id] = new(subscriber)
	}
	f.subscribers[id].until = time.Now().Add(subscriptionLasts)
}

// sweep forgets the subscriptions that have run out, and those of this node's that are due for renewal.
func (f *feeds) sweep() {
	maps.DeleteFunc(f.sources, func(_ peer.ID, own subscription) bool {
		return time.Since(own.asked) >= resubscribeEvery || slices.ContainsFunc(own.conns, network.Conn.IsClosed)
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.subscribers, func(_ peer.ID, sub *subscriber) bool { return time.Now().After(sub.until) })
}

// feed tells those of the peers that have subscribed.
func (s *Service) feed(peers []peer.ID, id blockID) {
	_, unique := s.complete(id.Node)
	s.feeds.mu.Lock()
	defer s.feeds.mu.Unlock()
	for _, to := range peers {
		sub := s.feeds.subscribers[to]
		switch {
		case sub == nil:
		case !unique:
			// Someone has made a key that starts like another, and a short id could mean either.
			s.links.send(to, outgoing{message: id.message(newsHave)})
		default:
			sub.untold = append(sub.untold, id)
			if sub.pause == nil || len(sub.untold) == mostListed {
				s.tell(to, sub)
			}
		}
	}
}

// tell needs the lock of feeds.
func (s *Service) tell(to peer.ID, sub *subscriber) {
	s.links.send(to, outgoing{message: listMessage(newsHaves, sub.untold)})
	sub.untold = nil
	if sub.pause != nil {
		return
	}
	sub.pause = time.AfterFunc(min(time.Duration(s.ledger.ChainCount())*pausePerChain, longestPause), func() {
		s.feeds.mu.Lock()
		defer s.feeds.mu.Unlock()
		sub.pause = nil
		if len(sub.untold) > 0 {
			s.tell(to, sub)
		}
	})
}

// chooseSources subscribes to the peers that rank first. The ranking is this node's
// secret, and changes little as peers come and go.
func (s *Service) chooseSources() {
	f := s.feeds
	peers := slices.DeleteFunc(s.links.peers(), func(id peer.ID) bool { return !s.speaksBriefly(id) })
	slices.SortFunc(peers, func(a, b peer.ID) int {
		return cmp.Compare(maphash.String(f.seed, string(a)), maphash.String(f.seed, string(b)))
	})
	var chosen, others []peer.ID
	for _, id := range peers {
		if len(chosen) < dialledSources && s.dialled(id) {
			chosen = append(chosen, id)
		} else {
			others = append(others, id)
		}
	}
	chosen = append(chosen, others...)[:min(len(peers), fanout)]
	for _, id := range chosen {
		if f.sources[id].asked.IsZero() {
			f.sources[id] = subscription{time.Now(), s.host.Network().ConnsToPeer(id)}
			s.links.send(id, outgoing{message: []byte{newsSubscribe}})
		}
	}
}

func (s *Service) dialled(id peer.ID) bool {
	return slices.ContainsFunc(s.host.Network().ConnsToPeer(id), func(c network.Conn) bool { return c.Stat().Direction == network.DirOutbound })
}
