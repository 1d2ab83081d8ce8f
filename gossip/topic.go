package gossip

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"hanse/internal/pace"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// The first byte of a gossip message.
const (
	newsBlock = 1
	newsFork  = 2
)

const (
	// queueSize is the length of each queue. GossipSub's own 32 lose most of a burst.
	queueSize = 512
	// Each trusted chain is relayed at this many bytes a second, and so are all the others together.
	relayRate  = 2 * 1000 * ledger.MaxRate
	relayBurst = 32 << 20
	// leastCost is what the smallest message counts for, since each takes a signature check.
	leastCost = 4 << 10
	// GossipSub remembers every message for minutes, even one that is ignored. These bound how many it
	// takes in a second, from one peer and from all.
	peerMessageRate, messageRate = 500, 4000
	// A block that overtook its parent is tried again until it is this old.
	patience = 3 * time.Second
)

// arrival is a verified block or fork proof that waits to be stored.
type arrival struct {
	block *ledger.Block
	fork  *ledger.Fork
	from  peer.ID
	at    time.Time
}

func (s *Service) joinTopic(ctx context.Context) error {
	name := Topic(s.ledger.Rules().Network)
	router, err := pubsub.NewGossipSub(ctx, s.host,
		// Blocks carry their author's signature. An id over every byte lets no forgery shadow a real one.
		pubsub.WithMessageSignaturePolicy(pubsub.StrictNoSign), pubsub.WithNoAuthor(),
		pubsub.WithMessageIdFn(func(m *pb.Message) string {
			id := sha256.Sum256(m.Data)
			return string(id[:])
		}),
		pubsub.WithMaxMessageSize(2*ledger.MaxBlock), pubsub.WithPeerOutboundQueueSize(queueSize), pubsub.WithValidateQueueSize(queueSize),
		pubsub.WithAppSpecificRpcInspector(s.ration()),
		pubsub.WithFloodPublish(true), pubsub.WithSubscriptionFilter(pubsub.NewAllowlistSubscriptionFilter(name)),
		pubsub.WithPeerScore(s.scoring(name), &pubsub.PeerScoreThresholds{
			GossipThreshold: -50, PublishThreshold: -200, GraylistThreshold: -400, AcceptPXThreshold: 100, OpportunisticGraftThreshold: 1,
		}),
	)
	if err != nil {
		return err
	}
	if err := router.RegisterTopicValidator(name, s.validate, pubsub.WithValidatorInline(true)); err != nil {
		return err
	}
	if s.topic, err = router.Join(name); err != nil {
		return err
	}
	events, err := s.topic.EventHandler()
	if err != nil {
		return err
	}
	// The validator hands messages over, so the topic needs no subscriber.
	if _, err := s.topic.Relay(); err != nil {
		return err
	}
	s.workers.Go(func() {
		for event, err := events.NextPeerEvent(ctx); err == nil; event, err = events.NextPeerEvent(ctx) {
			if event.Type == pubsub.PeerJoin {
				s.peers.add(event.Peer)
			}
		}
	})
	return nil
}

// ration takes the messages out of an RPC that exceeds a rate, and leaves its control part.
func (s *Service) ration() func(peer.ID, *pubsub.RPC) error {
	each, all := pace.New[peer.ID](pacedKeys), rate.NewLimiter(messageRate, 8*queueSize)
	return func(from peer.ID, rpc *pubsub.RPC) error {
		if now, count := time.Now(), len(rpc.Publish); count > 0 && (!each.Of(from, peerMessageRate, 2*queueSize).AllowN(now, count) || !all.AllowN(now, count)) {
			rpc.Publish = nil
			s.dropped.Add(uint64(count))
		}
		return nil
	}
}

// scoring punishes only proven faults, and sets no quota of deliveries, for the topic may be quiet for hours.
func (s *Service) scoring(topic string) *pubsub.PeerScoreParams {
	hour := pubsub.ScoreParameterDecay(time.Hour)
	return &pubsub.PeerScoreParams{
		SkipAtomicValidation: true, DecayInterval: pubsub.DefaultDecayInterval, DecayToZero: pubsub.DefaultDecayToZero, RetainScore: time.Hour,
		AppSpecificWeight: 10,
		AppSpecificScore: func(id peer.ID) float64 {
			if node, err := identity.NodeOfPeer(id); err == nil && s.ledger.Trusted(node) {
				return 1
			}
			return 0
		},
		BehaviourPenaltyWeight: -1, BehaviourPenaltyThreshold: 10, BehaviourPenaltyDecay: pubsub.ScoreParameterDecay(10 * time.Minute),
		Topics: map[string]*pubsub.TopicScoreParams{topic: {
			SkipAtomicValidation: true, TopicWeight: 1,
			TimeInMeshWeight: 0.1, TimeInMeshQuantum: time.Minute, TimeInMeshCap: 30,
			FirstMessageDeliveriesWeight: 0.1, FirstMessageDeliveriesDecay: hour, FirstMessageDeliveriesCap: 50,
			InvalidMessageDeliveriesWeight: -100, InvalidMessageDeliveriesDecay: hour,
		}},
	}
}

// validate rejects only what the bytes prove wrong. It writes nothing, so a slow disk holds up no relay.
func (s *Service) validate(_ context.Context, from peer.ID, m *pubsub.Message) pubsub.ValidationResult {
	if from == s.host.ID() {
		return pubsub.ValidationAccept
	}
	news, err := s.read(m.Data)
	if errors.Is(err, errUnwanted) || errors.Is(err, ledger.ErrVersion) {
		return pubsub.ValidationIgnore
	}
	if err != nil {
		s.log.Debug("gossip rejected", "peer", from, "reason", err)
		return pubsub.ValidationReject
	}
	news.from, news.at = from, time.Now()
	select {
	case s.inbox <- news:
	default:
		s.dropped.Add(1)
		s.peers.add(from)
	}
	return pubsub.ValidationAccept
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
			retry = time.After(patience / 10)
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
		if gap && time.Since(news.at) < patience && len(early) < queueSize/8 {
			early = append(early, news)
		} else if reason != nil {
			s.log.Debug("block refused", "block", news.block.Place, "reason", reason)
		}
	}
	return early, err
}

func (s *Service) announce(block *ledger.Block, fork *ledger.Fork) {
	var message []byte
	if block != nil {
		message = append([]byte{newsBlock}, block.Bytes()...)
	} else {
		message = append([]byte{newsFork}, fork.Bytes()...)
	}
	select {
	case s.outbox <- message:
	default:
		s.dropped.Add(1)
	}
}

func (s *Service) publish(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case message := <-s.outbox:
			if err := s.topic.Publish(ctx, message); err != nil && ctx.Err() == nil {
				s.log.Warn("a block was not gossiped; peers will pull it", "error", err)
			}
		}
	}
}
