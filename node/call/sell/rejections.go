package sell

import (
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/internal/fault"
)

// Each rejected call costs the seller the gas of a payment and of its refund, and its payer nothing.
const (
	rejectionsPerHour = 30
	payersRemembered  = 16 << 10
)

// rejections counts each payer's refunded rejections in the current hour.
type rejections struct {
	mu     *sync.Mutex
	counts *lru.Cache[payerHour, int]
}

type payerHour struct {
	payer common.Address
	hour  int64
}

func newRejections() rejections {
	counts, _ := lru.New[payerHour, int](payersRemembered) // It fails only for a size below one.
	return rejections{new(sync.Mutex), counts}
}

func thisHour(payer common.Address) payerHour { return payerHour{payer, time.Now().Unix() / 3600} }

func (r rejections) add(payer common.Address) {
	r.mu.Lock()
	defer r.mu.Unlock()
	count, _ := r.counts.Get(thisHour(payer))
	r.counts.Add(thisHour(payer), count+1)
}

func (r rejections) allow(payer common.Address) error {
	if count, _ := r.counts.Peek(thisHour(payer)); count >= rejectionsPerHour {
		return fault.New("rate_limited", "the seller has refunded %d rejected calls of this wallet in this hour; correct the input, and try again in the next", count)
	}
	return nil
}
