package buy

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"hanse/ledger/identity"
	"hanse/node/catalog"
)

// equalScores is how far apart two scores may be for their sellers to share calls.
const equalScores = 0.05

// traffic measures this node's own calls to each seller.
type traffic struct {
	mu sync.Mutex
	// running counts the calls under way, and usual is a moving average of how long a completed one took.
	running map[identity.AgentID]int
	usual   *simplelru.LRU[identity.AgentID, time.Duration]
}

func newTraffic() *traffic {
	usual, _ := simplelru.NewLRU[identity.AgentID, time.Duration](targetsRemembered, nil) // It fails only for a size below one.
	return &traffic{running: map[identity.AgentID]int{}, usual: usual}
}

func (t *traffic) begin(agent identity.AgentID) (end func(completed bool)) {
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
		took := time.Since(began)
		if usual, known := t.usual.Get(agent); known {
			took = usual + (took-usual)/4
		}
		t.usual.Add(agent, took)
	}
}

// spread orders the best offer and its equals by how soon each should answer. An equal costs no more, and
// has about the same score. One that has not been measured is taken to be as quick as the best.
func (t *traffic) spread(offers []catalog.Offer) {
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
		return time.Duration(t.running[o.Agent]+1) * max(usual, time.Millisecond)
	}
	slices.SortStableFunc(offers[:equals], func(a, b catalog.Offer) int { return cmp.Compare(wait(a), wait(b)) })
}

// isEqual is false for the unrated, among whom anyone can add any number of sellers.
func isEqual(o, best catalog.Offer) bool {
	return o.Score != nil && best.Score != nil && math.Abs(*o.Score-*best.Score) <= equalScores && o.Capability.Price <= best.Capability.Price
}
