package reputation

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"
	"strings"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// maxConfirmable is how many of an agent's capabilities its confirmation rate looks at.
const maxConfirmable = 32

// term is the hash of a capability's or a skill's name.
type term uint64

func termOf(name string) term {
	sum := sha256.Sum256([]byte(strings.ToLower(name)))
	return term(binary.BigEndian.Uint64(sum[:]))
}

var dropSeparators = strings.NewReplacer("-", "", "_", "")

// capabilityTerm ignores case, hyphens and underscores, as BasedAgents does, and the major version.
func capabilityTerm(name string) term {
	name, _, _ = strings.Cut(name, "@")
	return termOf(dropSeparators.Replace(name))
}

func skillTerm(skill ledger.Skill) term {
	return termOf(cmp.Or(skill.Registry, "npm") + "\x00" + skill.Name)
}

func hashAll[T any](names []T, hash func(T) term) (sorted []term) {
	for _, name := range names {
		sorted = append(sorted, hash(name))
	}
	slices.Sort(sorted)
	return slices.Compact(sorted)
}

// termSet names a sorted list of terms. Zero is the empty list.
type termSet uint32

// terms says who declares what.
type terms struct {
	index    map[string]termSet
	sets     [][]term
	declared []termSet
	// declarers also lists agents that have since dropped the term, and some twice.
	declarers map[term][]agent
}

func newTerms() terms {
	return terms{index: map[string]termSet{}, sets: make([][]term, 1), declarers: map[term][]agent{}}
}

// Declare takes an agent's capabilities and skills.
func (b *Book) Declare(id identity.AgentID, profile ledger.Profile) {
	public := slices.DeleteFunc(slices.Clone(profile.Skills), func(s ledger.Skill) bool { return s.Private })
	capabilities, skills := hashAll(profile.Capabilities, capabilityTerm), hashAll(public, skillTerm)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.capabilities.declare(b.enter(id), capabilities)
	b.skills.declare(b.enter(id), skills)
}

func (t *terms) intern(sorted []term) termSet {
	if len(sorted) == 0 {
		return 0
	}
	key := appendTerms(make([]byte, 0, 8*maxConfirmed), sorted)
	set, ok := t.index[string(key)]
	if !ok {
		set = termSet(len(t.sets))
		t.index[string(key)], t.sets = set, append(t.sets, sorted)
	}
	return set
}

func (t *terms) declare(a agent, sorted []term) {
	for _, hash := range sorted {
		if !holds(t.of(a), hash) {
			t.declarers[hash] = append(t.declarers[hash], a)
		}
	}
	t.declared = append(t.declared, make([]termSet, max(0, int(a)+1-len(t.declared)))...)
	t.declared[a] = t.intern(sorted)
}

func holds(sorted []term, hash term) bool {
	_, found := slices.BinarySearch(sorted, hash)
	return found
}

func (t *terms) of(a agent) []term {
	if int(a) >= len(t.declared) {
		return nil
	}
	return t.sets[t.declared[a]]
}

// declaring yields the agents that declare a term and pass among, each once.
func (t *terms) declaring(hash term, among func(agent) bool) iter.Seq[agent] {
	var agents []agent
	for _, a := range t.declarers[hash] {
		if among(a) && holds(t.of(a), hash) {
			agents = append(agents, a)
		}
	}
	slices.Sort(agents)
	return slices.Values(slices.Compact(agents))
}

func (t *terms) confirmable(a agent) []term { return t.of(a)[:min(len(t.of(a)), maxConfirmable)] }

// match has a bit for each of the agent's terms that is in the set.
func (t *terms) match(a agent, set termSet) (mask uint32) {
	for i, hash := range t.confirmable(a) {
		if holds(t.sets[set], hash) {
			mask |= 1 << i
		}
	}
	return mask
}

func (t *terms) rate(a agent, mask uint32) float32 {
	if mask == 0 {
		return 0
	}
	return float32(bits.OnesCount32(mask)) / float32(len(t.confirmable(a)))
}
