package sell

import (
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/internal/fault"
	"hanse/ledger/identity"
)

// Each rejected call costs the seller the gas of a payment and of its refund, and its payer nothing.
// Wallets are free too, so those that have never bought from an agent also share one limit.
const (
	rejectionsOfPayer, rejectionsOfStrangers = 30, 300
	payersRemembered                         = 16 << 10
)

// rejections counts refunded rejections in the current hour.
type rejections struct {
	mu     *sync.Mutex
	counts *lru.Cache[payerHour, int]
	// customers have completed a paid call since the node started.
	customers *lru.Cache[payerHour, struct{}]
}

// payerHour names a payer, or with a zero payer all of an agent's strangers.
type payerHour struct {
	agent identity.AgentID
	payer common.Address
	hour  int64
}

func newRejections() rejections {
	counts, _ := lru.New[payerHour, int](payersRemembered) // They fail only for a size below one.
	customers, _ := lru.New[payerHour, struct{}](payersRemembered)
	return rejections{new(sync.Mutex), counts, customers}
}

func (r rejections) bought(agent identity.AgentID, payer common.Address) {
	r.customers.Add(payerHour{agent: agent, payer: payer}, struct{}{})
}

// limits are those that apply to a payer now.
func (r rejections) limits(agent identity.AgentID, payer common.Address) map[payerHour]int {
	hour := time.Now().Unix() / 3600
	limits := map[payerHour]int{{payer: payer, hour: hour}: rejectionsOfPayer}
	if !r.customers.Contains(payerHour{agent: agent, payer: payer}) {
		limits[payerHour{agent: agent, hour: hour}] = rejectionsOfStrangers
	}
	return limits
}

func (r rejections) add(agent identity.AgentID, payer common.Address) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key := range r.limits(agent, payer) {
		count, _ := r.counts.Get(key)
		r.counts.Add(key, count+1)
	}
}

func (r rejections) allow(agent identity.AgentID, payer common.Address) error {
	for key, most := range r.limits(agent, payer) {
		if count, _ := r.counts.Peek(key); count >= most {
			return fault.New("rate_limited", "the seller has refunded its limit of %d rejected calls in this hour; correct the input and try again in the next, or pay by channel", most)
		}
	}
	return nil
}
