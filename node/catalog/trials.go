package catalog

import (
	"math/rand/v2"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"hanse/reputation"
)

// Trials counts this node's calls for each capability, to give a few to sellers that have yet to prove themselves.
type Trials struct {
	mu           sync.Mutex
	byCapability *simplelru.LRU[string, *reputation.Trials]
	random       *rand.Rand
}

// NewTrials starts with no calls counted.
func NewTrials() *Trials {
	byCapability, _ := simplelru.NewLRU[string, *reputation.Trials](4096, nil) // Only a size below 1 fails.
	return &Trials{byCapability: byCapability, random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))}
}

// promote moves the offer that is to have this call to the front.
func (t *Trials) promote(capability string, offers []Offer, view *reputation.View) {
	t.mu.Lock()
	defer t.mu.Unlock()
	trials, ok := t.byCapability.Get(capability)
	if !ok {
		trials = &reputation.Trials{}
		t.byCapability.Add(capability, trials)
	}
	at := trials.Choose(view, terms(offers), t.random)
	chosen := offers[at]
	copy(offers[1:], offers[:at])
	offers[0] = chosen
}
