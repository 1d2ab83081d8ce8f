// Package pace bounds how often each of many keys may do something.
package pace

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
)

// Limits has a rate limiter for each key, and is safe for concurrent use. When it is full, it forgets the key that
// has been idle longest.
type Limits[K comparable] struct {
	recent *lru.Cache[K, *rate.Limiter]
}

// New makes room for size keys.
func New[K comparable](size int) Limits[K] {
	recent, _ := lru.New[K, *rate.Limiter](size) // Only a size below 1 fails.
	return Limits[K]{recent}
}

// Of returns a key's limiter. The rate and the burst are used only for a key that is new.
func (l Limits[K]) Of(key K, perSecond rate.Limit, burst int) *rate.Limiter {
	if limiter, known := l.recent.Get(key); known {
		return limiter
	}
	limiter := rate.NewLimiter(perSecond, burst)
	if earlier, raced, _ := l.recent.PeekOrAdd(key, limiter); raced {
		return earlier
	}
	return limiter
}

// Allow counts one act of a key that may have most in each period.
func (l Limits[K]) Allow(key K, most int, period time.Duration, now time.Time) bool {
	return l.Of(key, rate.Limit(float64(most)/period.Seconds()), most).AllowN(now, 1)
}
