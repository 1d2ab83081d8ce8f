package registry

import (
	"math"
	"time"

	"hanse/internal/fault"
)

const pacedClients = 16 << 10

// Pace counts one of a client's acts of a kind, such as "registrations", against ChangesPerMinute.
func (r *Registry) Pace(client, what string) error {
	perMinute := r.ChangesPerMinute
	if perMinute == 0 || r.rates.Allow(what+client, perMinute, time.Minute, r.Now()) {
		return nil
	}
	refusal := fault.New("rate_limited", "this node takes %d %s a minute from each client", perMinute, what)
	refusal.Details = map[string]any{"retry_after": int(math.Ceil(60 / float64(perMinute)))}
	return refusal
}
