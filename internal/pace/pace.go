// Package pace bounds how often each of many keys may do something.
package pace

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
)

// Limits is safe for concurrent use. When it is full, it forgets the key that has been idle longest.
type Limits struct {
	recent *lru.Cache[string, *rate.Limiter]
}

// New makes room for size keys.
func New(size int) Limits {
	recent, _ := lru.New[string, *rate.Limiter](size) // Only a size below 1 fails.
	return Limits{recent}
}

// Allow counts one act of a key that may have most in each period.
func (l Limits) Allow(key string, most int, period time.Duration, now time.Time) bool {
	limiter, known := l.recent.Get(key)
	if !known {
		limiter = rate.NewLimiter(rate.Limit(float64(most)/period.Seconds()), most)
		if earlier, raced, _ := l.recent.PeekOrAdd(key, limiter); raced {
			limiter = earlier
		}
	}
	return limiter.AllowN(now, 1)
}
