package verifier

import (
	"math/rand/v2"

	"hanse/dht/manifest"
	"hanse/dht/manifest/sample"
)

// The reasons for which a visit runs nothing.
const (
	notListed    = "it has no live listing"
	blocked      = "it is blocked"
	notPublic    = "it is not public"
	notSafe      = "its seller has not marked it safe to probe"
	noInput      = "it has no example, and no made-up input fits its schema"
	returnsFile  = "it returns a file"
	overBudget   = "the verifier's budget does not cover its price, or it was paid today"
	allConfirmed = "its capabilities are confirmed already"
)

// pick chooses a capability at random, and a safe one if there is any.
func pick(m *manifest.Manifest) *manifest.Capability {
	var safe []*manifest.Capability
	for i := range m.Capabilities {
		if m.Capabilities[i].Safe {
			safe = append(safe, &m.Capabilities[i])
		}
	}
	if len(safe) == 0 {
		return &m.Capabilities[rand.IntN(len(m.Capabilities))]
	}
	return safe[rand.IntN(len(safe))]
}

// plan decides how far the probe may go, and why no further. A capability that is not safe is sent no input at all.
func (p *probe) plan() (_ Check, notRun string) {
	if !p.capability.Safe {
		return Health, notSafe
	}
	p.input = sample.For(p.capability)
	if p.input == nil || len(p.input) > p.listing.Manifest.Limits.MaxInputBytes {
		return Health, noInput
	}
	switch {
	case p.capability.Files.Declared:
		return Health, returnsFile
	case p.capability.Price == 0:
		return Ran, ""
	case p.Catalog.Reputation.View().Score(p.listing.Agent).Breakdown.Confirmation == 1:
		return AskedPrice, allConfirmed
	case !p.reserve():
		return AskedPrice, overBudget
	}
	return Ran, ""
}
