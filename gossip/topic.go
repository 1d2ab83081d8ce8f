package gossip

import (
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"hanse/internal/pace"
	"hanse/ledger"
	"hanse/ledger/identity"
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
	retryEarlyFor = 3 * time.Second
)

// newsPeers keeps the peers that take news off the topic, where each block would reach them several times.
type newsPeers struct{ *Service }

func (newsPeers) Add(peer.ID) bool { return false }

// Contains is also asked about each message's author, which is empty.
func (n newsPeers) Contains(id peer.ID) bool { return id != "" && n.speaksNews(id) }

// joinTopic is for the peers of an earlier release, which send and expect whole blocks over GossipSub.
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
		pubsub.WithBlacklist(newsPeers{s}), pubsub.WithLogger(slog.New(slog.DiscardHandler)),
		pubsub.WithSubscriptionFilter(pubsub.NewAllowlistSubscriptionFilter(name)),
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
	news.byTopic = true
	s.queue(news, from)
	return pubsub.ValidationAccept
}

func (s *Service) toTopic(kind byte, raw []byte) {
	select {
	case s.outbox <- append([]byte{kind}, raw...):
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
			if len(s.topic.ListPeers()) == 0 {
				continue
			}
			if err := s.topic.Publish(ctx, message); err != nil && ctx.Err() == nil {
				s.log.Warn("a block was not gossiped; peers will pull it", "error", err)
			}
		}
	}
}
