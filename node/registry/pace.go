package registry

import (
	"math"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"hanse/internal/fault"
)

// pace bounds how often each client may do something that is stored for good.
type pace struct {
	perMinute int
	clients   *lru.Cache[string, *rate.Limiter]
}

func newPace(perMinute int) *pace {
	clients, _ := lru.New[string, *rate.Limiter](16 << 10) // Only a size below 1 fails.
	return &pace{perMinute, clients}
}

// Pace counts one of a client's acts of a kind, such as "registrations", against ChangesPerMinute.
func (r *Registry) Pace(client, what string) error { return r.pace.admit(client, what, r.Now()) }

func (p *pace) admit(client, what string, now time.Time) error {
	if p.perMinute == 0 {
		return nil
	}
	limiter := rate.NewLimiter(rate.Limit(p.perMinute)/60, p.perMinute)
	if earlier, known, _ := p.clients.PeekOrAdd(what+client, limiter); known {
		limiter = earlier
	}
	if limiter.AllowN(now, 1) {
		return nil
	}
	refusal := fault.New(http.StatusTooManyRequests, "rate_limited", "this node takes %d %s a minute from each client", p.perMinute, what)
	refusal.Details = map[string]any{"retry_after": int(math.Ceil(60 / float64(p.perMinute)))}
	return refusal
}
