package buy

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"hanse/escrow"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/catalog"
)

const (
	// equalScores is how far apart two scores may be for their sellers to share calls.
	equalScores = 0.05
	// channelOpening is the wait at a model's seller with which this node has no channel.
	channelOpening          = 5 * time.Second
	conversationsRemembered = 16_384
)

// traffic measures this node's own calls to each seller.
type traffic struct {
	mu sync.Mutex
	// running counts the calls under way, and usual is a moving average of how long a completed one took.
	running map[identity.AgentID]int
	usual   *simplelru.LRU[identity.AgentID, time.Duration]
	// conversations holds the seller that last served each, and so has its prompt cached.
	conversations *simplelru.LRU[conversation, server]
	replicas      *simplelru.LRU[server, *replica]
}

func newTraffic() *traffic {
	usual, _ := simplelru.NewLRU[identity.AgentID, time.Duration](targetsRemembered, nil) // It fails only for a size below one.
	conversations, _ := simplelru.NewLRU[conversation, server](conversationsRemembered, nil)
	replicas, _ := simplelru.NewLRU[server, *replica](targetsRemembered, nil)
	return &traffic{running: map[identity.AgentID]int{}, usual: usual, conversations: conversations, replicas: replicas}
}

type conversation struct {
	account      call.Account
	target, name string
}

func conversationOf(o call.Order) conversation {
	return conversation{call.OwnerOf(o.ID), o.Target, o.Conversation}
}

// resume puts first the seller that the order's conversation was last with.
func (t *traffic) resume(o call.Order, offers []catalog.Offer) {
	if o.Conversation == "" {
		return
	}
	t.mu.Lock()
	with, known := t.conversations.Get(conversationOf(o))
	t.mu.Unlock()
	at := slices.IndexFunc(offers, func(offer catalog.Offer) bool { return offer.Agent == with.agent })
	if known && at > 0 {
		last := offers[at]
		copy(offers[1:], offers[:at])
		offers[0] = last
	}
}

// begin measures a call up to its end or, if it streams, to its first event.
func (t *traffic) begin(o call.Order, at server, feed *call.Feed) (end func(completed bool)) {
	agent := at.agent
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running[agent]++
	began := time.Now()
	return func(completed bool) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.running[agent]--
		if t.running[agent] == 0 {
			delete(t.running, agent)
		}
		if !completed {
			return
		}
		if o.Conversation != "" {
			t.conversations.Add(conversationOf(o), at)
		}
		took := time.Since(began)
		if feed.IsStreaming() {
			took = feed.StreamedAt.Sub(began)
		}
		if r, replicated := t.replicas.Peek(at); replicated {
			r.measure(took)
		}
		if usual, known := t.usual.Get(agent); known {
			took = usual + (took-usual)/4
		}
		t.usual.Add(agent, took)
	}
}

// spread orders the best offer and its equals by how soon each should answer. An equal costs no more, and
// has about the same score. One that has not been measured is taken to be as quick as the best.
func (t *traffic) spread(offers []catalog.Offer, schemes escrow.Schemes) {
	best, equals := offers[0], 1
	for equals < len(offers) && isEqual(offers[equals], best) {
		equals++
	}
	if equals == 1 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	assumed, _ := t.usual.Peek(best.Agent)
	wait := func(o catalog.Offer) time.Duration {
		usual, known := t.usual.Peek(o.Agent)
		if !known {
			usual = assumed
		}
		if o.Capability.Model != nil && o.Capability.Price > 0 && !schemes.IsOpen(o.Node(), o.Payout) {
			return channelOpening
		}
		return time.Duration(t.running[o.Agent]+1) * max(usual, time.Millisecond)
	}
	slices.SortStableFunc(offers[:equals], func(a, b catalog.Offer) int { return cmp.Compare(wait(a), wait(b)) })
}

// isEqual is false for the unrated, among whom anyone can add any number of sellers.
func isEqual(o, best catalog.Offer) bool {
	return o.Score != nil && best.Score != nil && math.Abs(*o.Score-*best.Score) <= equalScores && o.Capability.ComparedPrice() <= best.Capability.ComparedPrice()
}
