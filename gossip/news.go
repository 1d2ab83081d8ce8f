package gossip

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// A new block is announced by its id, and each node asks one of the announcers for it.

// The first byte of a message. The topic carries only the first two.
const (
	newsBlock = 1
	newsFork  = 2
	newsHave  = 3
	newsWant  = 4
)

const (
	// fanout is how many peers a node tells of another's block. About one node in 150 is then left to find
	// it in a round. An author tells all of its peers.
	fanout = 5
	// answerWait is how long an announcer has before the next is asked.
	answerWait = time.Second
	// A node remembers this many announcers of this many blocks.
	mostHolders, mostAnnounced = 8, 8 << 10
)

// blockID names a block. Part of its hash is enough to make a second block at one place news.
type blockID struct {
	ledger.Place
	hash [8]byte
}

const blockIDSize = len(identity.NodeKey{}) + 8 + 8

func idOf(at ledger.Place, hash identity.Hash) blockID { return blockID{at, [8]byte(hash[:])} }

func (id blockID) message(kind byte) []byte {
	message := append([]byte{kind}, id.Node[:]...)
	return append(binary.BigEndian.AppendUint64(message, uint64(id.Position)), id.hash[:]...)
}

func parseBlockID(b []byte) (id blockID, err error) {
	if len(b) != blockIDSize {
		return id, ledger.ErrMalformed
	}
	rest := b[copy(id.Node[:], b):]
	id.Position, id.hash = ledger.Position(binary.BigEndian.Uint64(rest)), [8]byte(rest[8:])
	return id, nil
}

// announced has the blocks that peers have told of lately.
type announced struct {
	mu     sync.Mutex
	blocks *lru.Cache[blockID, *holders]
}

// holders are the peers that announced a block, of which the first few have been asked.
type holders struct {
	peers            []peer.ID
	asked            int
	waiting, arrived bool
}

func newAnnounced() *announced {
	blocks, _ := lru.New[blockID, *holders](mostAnnounced) // Only a size below 1 fails.
	return &announced{blocks: blocks}
}

// hear acts on one message. An error proves that the peer is at fault.
func (s *Service) hear(from peer.ID, message []byte) error {
	if len(message) == 0 || message[0] != newsHave && message[0] != newsWant {
		return s.receive(from, message)
	}
	id, err := parseBlockID(message[1:])
	switch {
	case err != nil:
	case message[0] == newsWant:
		s.links.send(from, outgoing{block: id.Place})
	default:
		s.noteHolder(id, from)
	}
	return err
}

func (s *Service) receive(from peer.ID, message []byte) error {
	news, err := s.read(message)
	if err != nil && !errors.Is(err, errUnwanted) && !errors.Is(err, ledger.ErrVersion) {
		return err
	}
	if header, malformed := ledger.ParseHeader(message[1:]); malformed == nil {
		s.noteArrival(idOf(header.Place, s.ledger.Rules().Hash(message[1:])))
	}
	if err == nil {
		s.queue(news, from)
	}
	return nil
}

func (s *Service) noteHolder(id blockID, from peer.ID) {
	s.announced.mu.Lock()
	defer s.announced.mu.Unlock()
	h, known := s.announced.blocks.Get(id)
	if !known {
		if !s.lacks(id) {
			return
		}
		h = new(holders)
		s.announced.blocks.Add(id, h)
	}
	if len(h.peers) < mostHolders && !slices.Contains(h.peers, from) {
		h.peers = append(h.peers, from)
	}
	s.askNext(id, h)
}

func (s *Service) lacks(id blockID) bool {
	chain := s.ledger.Chain(id.Node)
	if chain.Holds(id.Position) {
		head := chain.Head(id.Epoch())
		return head.Position == id.Position && idOf(id.Place, head.Hash) != id
	}
	return !chain.Voids(id.Position) && (s.ledger.Wants(id.Node) || s.ledger.Curious(id.Node))
}

// askNext needs the lock of announced.
func (s *Service) askNext(id blockID, h *holders) {
	if h.arrived || h.waiting || h.asked == len(h.peers) {
		return
	}
	s.links.send(h.peers[h.asked], outgoing{message: id.message(newsWant)})
	h.asked++
	h.waiting = true
	time.AfterFunc(answerWait, func() {
		s.announced.mu.Lock()
		defer s.announced.mu.Unlock()
		h.waiting = false
		h.arrived = h.arrived || !s.lacks(id)
		s.askNext(id, h)
	})
}

// noteArrival returns the peers that are known to have the block.
func (s *Service) noteArrival(id blockID) []peer.ID {
	s.announced.mu.Lock()
	defer s.announced.mu.Unlock()
	h, known := s.announced.blocks.Peek(id)
	if !known {
		return nil
	}
	h.arrived = true
	return slices.Clone(h.peers)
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

// relay passes on a block that has been stored.
func (s *Service) relay(news arrival) {
	id := idOf(news.block.Place, news.block.Hash)
	holding := append(s.noteArrival(id), news.from, id.Node.Peer())
	peers := slices.DeleteFunc(s.links.peers(), func(p peer.ID) bool { return slices.Contains(holding, p) })
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	for _, p := range peers[:min(len(peers), fanout)] {
		s.links.send(p, outgoing{message: id.message(newsHave)})
	}
	if !news.byTopic {
		s.toTopic(newsBlock, news.block.Bytes())
	}
}
