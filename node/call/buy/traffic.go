package buy

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"hanse/dht"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/work"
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

const (
	// A replica that takes up to equalLatency times as long as the quickest gets a full share of the calls.
	// A slower one keeps leastShare, so that its recovery is noticed.
	equalLatency, leastShare = 2.0, 1.0 / 16
	// A replica that was not ready is asked last for a time, which doubles while it stays so.
	shortestAvoidance, longestAvoidance = time.Second, 16 * time.Second
)

// server is an agent at one node: its home or a replica.
type server struct {
	agent identity.AgentID
	node  identity.NodeKey
}

func serverOf(l *dht.Listing) server { return server{l.Agent, l.Node()} }

// eachServer tries an offer at the nodes that serve it, until try is done. Where there are several, a node gets
// the call only once it has said that it is ready: a call sent to a dead one could not be told from one that ran.
func (b *Buyer) eachServer(ctx context.Context, o call.Order, offer catalog.Offer, try func(catalog.Offer) (bool, error)) (done bool, err error) {
	servers := offer.Servers()
	if o.Escrowed() && offer.Node() != offer.Home {
		return false, fault.New("home_unreachable", "only the home of %s takes escrowed jobs, and it is not listed now", offer.Manifest.Name)
	}
	if o.Escrowed() || len(servers) == 1 {
		offer.Listing = servers[0]
		return try(offer)
	}
	servers = slices.DeleteFunc(servers, func(l *dht.Listing) bool { return b.cfg.Catalog.Allows(l) != nil })
	if len(servers) == 0 {
		return false, b.cfg.Catalog.Allows(offer.Servers()[0])
	}
	for len(servers) > 0 && !done {
		b.traffic.balance(o, servers)
		ready, none := b.cfg.FirstReady(ctx, servers)
		if none != nil {
			return false, cmp.Or(err, none)
		}
		b.traffic.noteReady(servers[ready], servers[:ready])
		offer.Listing, servers = servers[ready], servers[ready+1:]
		done, err = try(offer)
	}
	return done, err
}

// replica is what a buyer has measured of one server.
type replica struct {
	// recent are the times of its last calls. The least of them counts, so that opening a channel does not.
	recent []time.Duration
	// credit is its claim to the next call.
	credit     float64
	avoidFor   work.Backoff
	avoidUntil time.Time
}

func (r *replica) measure(took time.Duration) {
	const kept = 4
	r.recent = append(r.recent[max(len(r.recent)+1-kept, 0):], max(took, time.Millisecond))
}

// share is 1 for a replica that has not been measured.
func (r *replica) share(quickest time.Duration) float64 {
	if len(r.recent) == 0 {
		return 1
	}
	pace := equalLatency * float64(quickest) / float64(slices.Min(r.recent))
	return min(max(pace*pace, leastShare), 1)
}

// replica needs mu.
func (t *traffic) replica(s server) *replica {
	r, known := t.replicas.Get(s)
	if !known {
		r = &replica{avoidFor: work.Backoff{First: shortestAvoidance, Max: longestAvoidance}}
		t.replicas.Add(s, r)
	}
	return r
}

// balance orders an agent's servers for one call, by smooth weighted round robin. A conversation stays where it is.
func (t *traffic) balance(o call.Order, servers []*dht.Listing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, quickest := time.Now(), time.Duration(1<<63-1)
	var available []*replica
	for _, l := range servers {
		r := t.replica(serverOf(l))
		if now.Before(r.avoidUntil) {
			continue
		}
		available = append(available, r)
		for _, took := range r.recent {
			quickest = min(quickest, took)
		}
	}
	var total float64
	for _, r := range available {
		share := r.share(quickest)
		r.credit += share
		total += share
	}
	last, _ := t.conversations.Peek(conversationOf(o))
	claim := func(l *dht.Listing) float64 {
		const overriding = 1e9
		r := t.replica(serverOf(l))
		switch {
		case now.Before(r.avoidUntil):
			return -overriding
		case serverOf(l) == last:
			return overriding
		}
		return r.credit
	}
	slices.SortStableFunc(servers, func(a, b *dht.Listing) int { return cmp.Compare(claim(b), claim(a)) })
	t.replica(serverOf(servers[0])).credit -= total
}

func (t *traffic) noteReady(ready *dht.Listing, passedOver []*dht.Listing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for _, l := range passedOver {
		r := t.replica(serverOf(l))
		if now.After(r.avoidUntil) {
			r.avoidUntil = now.Add(r.avoidFor.Next())
		}
	}
	r := t.replica(serverOf(ready))
	r.avoidFor.Reset()
	r.avoidUntil = time.Time{}
}
