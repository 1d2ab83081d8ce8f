package gossip

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/ledger"
)

// A new block is announced by its id, and each node asks one of the announcers for it.

// The first byte of a message. The topic carries only the first two, and news/1 the first four.
const (
	newsBlock = 1
	newsFork  = 2
	newsHave  = 3
	newsWant  = 4
	// These three have a list of short ids. The last asks for blocks whose parents are held.
	newsHaves     = 5
	newsWants     = 6
	newsWantsNext = 7
	newsAbridged  = 8
	newsSubscribe = 9
)

const (
	// answerWait is how long an announcer has before the next is asked.
	answerWait = time.Second
	// newsFor is about how long a block takes to reach every node of a large network.
	newsFor = time.Minute
	// A node remembers this many announcers of this many blocks.
	mostHolders, mostAnnounced = 8, 8 << 10
)

// announced has the blocks that peers have told of lately, by their short ids.
type announced struct {
	mu     sync.Mutex
	blocks *lru.Cache[blockID, *holders]
}

// holders are the peers that announced a block, of which the first few have been asked.
type holders struct {
	announcers       []announcer
	asked            int
	waiting, arrived bool
}

type announcer struct {
	peer peer.ID
	id   blockID
	// whole says that the peer gave all of the id.
	whole bool
}

func (h *holders) peers() (peers []peer.ID) {
	for _, a := range h.announcers {
		peers = append(peers, a.peer)
	}
	return peers
}

func newAnnounced() *announced {
	blocks, _ := lru.New[blockID, *holders](mostAnnounced) // Only a size below 1 fails.
	return &announced{blocks: blocks}
}

// weightOf is what a message counts for against its sender's rate.
func weightOf(message []byte) int {
	if len(message) > 0 && message[0] >= newsHaves && message[0] <= newsWantsNext {
		return max(1, len(message)/shortestID)
	}
	return 1
}

// hear acts on one message. An error proves that the peer is at fault.
func (s *Service) hear(from peer.ID, message []byte) error {
	if len(message) == 0 {
		return ledger.ErrMalformed
	}
	switch kind := message[0]; kind {
	case newsHave, newsHaves:
		ids, err := s.readIDs(message)
		s.noteHolder(from, ids, kind == newsHave)
		return err
	case newsWant, newsWants, newsWantsNext:
		ids, err := s.readIDs(message)
		blocks := make([]outgoing, len(ids))
		for i, id := range ids {
			blocks[i] = outgoing{block: id.Place, abridged: kind == newsWantsNext}
		}
		s.links.send(from, blocks...)
		return err
	case newsAbridged:
		return s.receiveAbridged(from, message[1:])
	case newsSubscribe:
		s.feeds.subscribe(from)
		return nil
	}
	return s.receive(from, message)
}

func (s *Service) receive(from peer.ID, message []byte) error {
	news, err := s.read(message)
	if err != nil && !errors.Is(err, errUnwanted) && !errors.Is(err, ledger.ErrVersion) {
		return err
	}
	if header, malformed := ledger.ParseHeader(message[1:]); malformed == nil && message[0] == newsBlock {
		s.noteArrival(idOf(header.Place, s.ledger.Rules().Hash(message[1:])))
	}
	if err == nil {
		s.queue(news, from)
	}
	return nil
}

// noteHolder asks the peer for those of its blocks that nobody else is being asked for.
func (s *Service) noteHolder(from peer.ID, ids []blockID, whole bool) {
	s.announced.mu.Lock()
	defer s.announced.mu.Unlock()
	var wanted []blockID
	for _, id := range ids {
		h, known := s.announced.blocks.Get(id.short())
		if !known {
			if !s.lacks(id) {
				continue
			}
			h = new(holders)
			s.announced.blocks.Add(id.short(), h)
		}
		if len(h.announcers) == mostHolders || slices.Contains(h.peers(), from) {
			continue
		}
		h.announcers = append(h.announcers, announcer{from, id, whole})
		if !h.waiting && !h.arrived {
			s.await(h)
			wanted = append(wanted, id)
		}
	}
	s.want(from, wanted, whole)
}

// want asks in the form in which the peer announced.
func (s *Service) want(from peer.ID, ids []blockID, whole bool) {
	var messages []outgoing
	lists := map[byte][]blockID{}
	for _, id := range ids {
		switch _, follows := s.parentOf(id.Place); {
		case whole:
			messages = append(messages, outgoing{message: id.message(newsWant)})
		case follows:
			lists[newsWantsNext] = append(lists[newsWantsNext], id)
		default:
			lists[newsWants] = append(lists[newsWants], id)
		}
	}
	// A block that came before its parent would set off a round.
	for _, kind := range []byte{newsWantsNext, newsWants} {
		if len(lists[kind]) > 0 {
			messages = append(messages, outgoing{message: listMessage(kind, lists[kind])})
		}
	}
	s.links.send(from, messages...)
}

// await gives the next announcer its time, and then asks the one after. It needs the lock of announced.
func (s *Service) await(h *holders) {
	h.asked++
	h.waiting = true
	time.AfterFunc(answerWait, func() {
		s.announced.mu.Lock()
		defer s.announced.mu.Unlock()
		h.waiting = false
		h.arrived = h.arrived || !s.lacks(h.announcers[0].id)
		if !h.arrived && h.asked < len(h.announcers) {
			next := h.announcers[h.asked]
			s.await(h)
			s.want(next.peer, []blockID{next.id}, next.whole)
		}
	})
}

func (s *Service) lacks(id blockID) bool {
	chain := s.ledger.Chain(id.Node)
	if chain.Holds(id.Position) {
		head := chain.Head(id.Epoch())
		return head.Position == id.Position && idOf(id.Place, head.Hash).short() != id.short()
	}
	return !chain.Voids(id.Position) && (s.ledger.Wants(id.Node) || s.ledger.Curious(id.Node))
}

// noteArrival returns the peers that are known to have the block.
func (s *Service) noteArrival(id blockID) []peer.ID {
	s.announced.mu.Lock()
	defer s.announced.mu.Unlock()
	h, known := s.announced.blocks.Peek(id.short())
	if !known {
		return nil
	}
	h.arrived = true
	return h.peers()
}

// Announce tells every peer of this node's own block, or of a fork proof.
func (s *Service) Announce(block *ledger.Block, fork *ledger.Fork) {
	var message []byte
	if block != nil {
		message = idOf(block.Place, block.Hash).message(newsHave)
		s.toTopic(newsBlock, block.Bytes())
	} else {
		message = append([]byte{newsFork}, fork.Bytes()...)
		s.toTopic(newsFork, fork.Bytes())
	}
	for _, id := range s.links.peers() {
		s.links.send(id, outgoing{message: message})
	}
}

// announceHead tells a peer that has just connected of this node's last block, which it may have written while alone.
func (s *Service) announceHead(to peer.ID) {
	self := s.ledger.Self()
	if head := s.ledger.Chain(self).Last(); head.Position != 0 {
		s.links.send(to, outgoing{message: idOf(ledger.Place{Node: self, Position: head.Position}, head.Hash).message(newsHave)})
	}
}

// relayPulled passes on a block that a round has taken while it was still news, since its announcement will now be ignored.
func (s *Service) relayPulled(block *ledger.Block) {
	if time.Since(block.Time) < newsFor {
		s.relay(arrival{block: block, byTopic: true}) // Peers on the topic are left to pull it too.
	}
}

// relay passes on a block that has been stored.
func (s *Service) relay(news arrival) {
	id := idOf(news.block.Place, news.block.Hash)
	holding := append(s.noteArrival(id), news.from, id.Node.Peer())
	peers := slices.DeleteFunc(s.links.peers(), func(p peer.ID) bool { return slices.Contains(holding, p) })
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	s.feed(peers, id)
	// Peers that cannot subscribe are told by chance.
	for _, p := range peers[:min(len(peers), fanout)] {
		if !s.speaksBriefly(p) {
			s.links.send(p, outgoing{message: id.message(newsHave)})
		}
	}
	if !news.byTopic {
		s.toTopic(newsBlock, news.block.Bytes())
	}
}
