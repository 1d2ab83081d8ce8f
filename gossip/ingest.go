package gossip

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// arrival is a verified block or fork proof that waits to be stored.
type arrival struct {
	block *ledger.Block
	fork  *ledger.Fork
	from  peer.ID
	at    time.Time
	// byTopic says that GossipSub has passed it on already.
	byTopic bool
	// early says that it has come before its parent.
	early bool
}

// queue hands news over to ingest. What finds the inbox full is pulled from its sender.
func (s *Service) queue(news arrival, from peer.ID) {
	news.from, news.at = from, time.Now()
	select {
	case s.inbox <- news:
	default:
		s.dropped.Add(1)
		s.peers.add(from)
	}
}

var errUnwanted = errors.New("this node has no use for the message")

// read does the cheap checks first, and spends a chain's allowance only on its own signature.
func (s *Service) read(message []byte) (news arrival, err error) {
	if len(message) == 0 {
		return news, ledger.ErrMalformed
	}
	rules, kind, raw := s.ledger.Rules(), message[0], message[1:]
	if kind != newsBlock && kind != newsFork {
		return news, errUnwanted
	}
	header, err := rules.VerifyHeader(raw)
	if err != nil {
		return news, err
	}
	s.ledger.Hear(header)
	chain := s.ledger.Chain(header.Node)
	held := chain.Holds(header.Position)
	var allowance identity.NodeKey
	if s.ledger.Trusted(header.Node) {
		allowance = header.Node
	}
	switch {
	case chain.Voids(header.Position),
		!held && !s.ledger.Wants(header.Node),
		kind == newsBlock && (time.Until(header.Time) > ledger.MaxSkew || held && s.holdsThis(header.Place, rules.Hash(raw))),
		!s.relaying.Of(allowance, relayRate, relayBurst).AllowN(time.Now(), max(len(raw), leastCost)):
		return news, errUnwanted
	case kind == newsFork:
		news.fork, err = rules.VerifyFork(raw)
	default:
		news.block, err = rules.Verify(raw)
	}
	return news, err
}

func (s *Service) holdsThis(at ledger.Place, hash identity.Hash) bool {
	held, _ := s.ledger.Blocks(at, at.Position, 1)
	return len(held) == 1 && s.ledger.Rules().Hash(held[0]) == hash
}

// ingest stores what has gathered in the inbox with one commit.
func (s *Service) ingest(ctx context.Context) {
	var early []arrival
	complaints := rate.Sometimes{Interval: time.Minute}
	for {
		var retry <-chan time.Time
		if len(early) > 0 {
			retry = time.After(retryEarlyFor / 10)
		}
		batch := early
		select {
		case <-ctx.Done():
			return
		case <-retry:
		case news := <-s.inbox:
			batch = append(batch, news)
		}
		for range len(s.inbox) {
			batch = append(batch, <-s.inbox)
		}
		var err error
		if early, err = s.storeNews(batch); err != nil {
			complaints.Do(func() { s.log.Error("gossip could not be stored", "error", err) })
		}
	}
}

// storeNews returns the blocks whose parents may still come.
func (s *Service) storeNews(batch []arrival) (early []arrival, err error) {
	for _, news := range batch {
		if news.fork != nil {
			if err := s.ledger.AcceptFork(news.fork); err != nil && !errors.As(err, new(ledger.Refusal)) {
				return nil, err
			}
		}
	}
	batch = slices.DeleteFunc(batch, func(news arrival) bool { return news.block == nil })
	slices.SortFunc(batch, func(a, b arrival) int { return cmp.Compare(a.block.Position, b.block.Position) })
	blocks := make([]*ledger.Block, len(batch))
	for i, news := range batch {
		blocks[i] = news.block
	}
	reasons, err := s.ledger.Accept(blocks...)
	for i, reason := range reasons {
		news, gap := batch[i], errors.Is(reason, ledger.ErrGap)
		if gap || errors.Is(reason, ledger.ErrParent) {
			s.peers.add(news.from)
		}
		switch {
		case gap && time.Since(news.at) < retryEarlyFor && len(early) < queueSize/8:
			news.early = true
			early = append(early, news)
		case news.early && errors.Is(reason, ledger.ErrKnown):
			s.relay(news) // The round that fetched its parent took it too.
		case reason != nil:
			s.log.Debug("block refused", "block", news.block.Place, "reason", reason)
		default:
			s.relay(news)
		}
	}
	return early, err
}
