package ethrpc

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"hanse/internal/work"
)

const (
	// batchLimit is the most calls that public endpoints take in one request.
	batchLimit = 10

	// These are calls a second. A server that limits its rate is first tried at usualPace, or at what it has just served.
	usualPace, slowestPace = 20, 4
	// slowing is what each further refusal leaves of the pace, and recovery what each second without one multiplies it by.
	slowing, recovery = 0.7, 1.05
	// freeAfter is when a server that has stopped refusing is no longer paced.
	freeAfter = 2 * time.Minute
)

// pace finds the rate that a server allows. It holds nothing back until the server has refused.
type pace struct {
	mu      sync.Mutex
	limiter *rate.Limiter
	// slowed is when the pace was last cut, to slowedTo.
	slowed   time.Time
	slowedTo float64
	// served counts the calls answered in the second that began at second.
	second time.Time
	served float64
}

// current needs mu.
func (p *pace) current() float64 {
	if time.Since(p.slowed) > freeAfter {
		return math.Inf(1)
	}
	return p.slowedTo * math.Pow(recovery, time.Since(p.slowed).Seconds())
}

// batchSize keeps one request within half a second's worth of calls.
func (p *pace) batchSize() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int(min(p.current()/2, batchLimit))
}

func (p *pace) wait(ctx context.Context, calls int) error {
	p.mu.Lock()
	limiter, current := p.limiter, p.current()
	p.mu.Unlock()
	if math.IsInf(current, 1) {
		return nil
	}
	limiter.SetLimit(rate.Limit(current))
	turn := limiter.ReserveN(time.Now(), calls)
	err := work.Sleep(ctx, turn.Delay())
	if err != nil {
		turn.Cancel()
	}
	return err
}

func (p *pace) noteServed() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.second) > time.Second {
		p.second, p.served = time.Now(), 0
	}
	p.served++
}

// noteRefused slows down if the request was refused before, or if the pace is back where the server last objected.
// Any other refusal may be chance.
func (p *pace) noteRefused(again bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Requests that were under way together are refused together, and count once.
	if time.Since(p.slowed) < time.Second {
		return
	}
	regained := time.Since(p.slowed) < freeAfter && slowing*p.current() >= p.slowedTo
	if !again && !regained {
		return
	}
	p.slowedTo = max(min(slowing*p.current(), max(slowing*p.served, usualPace)), slowestPace)
	p.slowed = time.Now()
	p.limiter = cmp.Or(p.limiter, rate.NewLimiter(rate.Limit(p.slowedTo), batchLimit))
}

// lately is the pace that the server last forced, if that was within the period, and else zero.
func (p *pace) lately(period time.Duration) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.slowed) > period {
		return 0
	}
	return int(p.slowedTo)
}
