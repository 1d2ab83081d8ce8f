package registry

import "hanse/ledger/identity"

// Rating is what this node thinks of an agent.
type Rating struct {
	Score float64
	// Verifications counts the reports that it received, and SafetyFlags those that raised a safety issue.
	Verifications int
	SafetyFlags   int
	Suspended     bool
}

// Status is the BasedAgents word for the rating.
func (r Rating) Status() string {
	if r.Suspended {
		return "suspended"
	}
	return "active"
}

// Ratings reads one unchanging view of the network. It is called from many goroutines.
type Ratings func(identity.AgentID) Rating

// SetRatings replaces the view. It asks about every known agent, so keep it off the request path.
func (r *Registry) SetRatings(ratings Ratings) {
	r.ratings.Store(&ratings)
	r.index.Rerate(func(id identity.AgentID) (float64, bool) {
		rating := ratings(id)
		return rating.Score, rating.Suspended
	})
}

// Rating rates an agent by the latest view.
func (r *Registry) Rating(id identity.AgentID) Rating { return (*r.ratings.Load())(id) }
