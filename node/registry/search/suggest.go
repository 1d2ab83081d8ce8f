package search

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

const maxSuggestions = 5

// Offered is a capability that published services declare.
type Offered struct {
	Capability string `json:"capability"`
	Agents     int    `json:"agents"`
}

// Offered lists the capabilities on offer, the most widely offered first.
func (x *Index) Offered() (offered []Offered) {
	x.mu.RLock()
	for capability, agents := range x.offered {
		offered = append(offered, Offered{capability, agents})
	}
	x.mu.RUnlock()
	slices.SortFunc(offered, func(a, b Offered) int { return cmp.Or(b.Agents-a.Agents, strings.Compare(a.Capability, b.Capability)) })
	return offered
}

// Suggest returns what to try after a query found nothing: capabilities on offer that are spelt
// much like it or share a word with it, and the query with its unknown words corrected.
func (x *Index) Suggest(query string) (suggestions []string) {
	asked, whole := queryWords(query), unversioned(strings.TrimSpace(fold(query)))
	type near struct {
		capability string
		likeness   int
	}
	var nearby []near
	for _, offer := range x.Offered() {
		if likeness := likeness(whole, asked, offer.Capability); likeness > 0 && offer.Capability != strings.TrimSpace(query) {
			nearby = append(nearby, near{offer.Capability, likeness})
		}
	}
	slices.SortStableFunc(nearby, func(a, b near) int { return b.likeness - a.likeness })
	for _, n := range nearby[:min(len(nearby), maxSuggestions)] {
		suggestions = append(suggestions, n.capability)
	}
	if corrected := x.correct(asked); !slices.Equal(corrected, asked) {
		if text := strings.Join(corrected, " "); !slices.Contains(suggestions, text) && len(x.Best(text, []Facet{Seller}, 1)) > 0 {
			suggestions = append(suggestions, text)
		}
	}
	return suggestions
}

func likeness(whole string, asked []string, capability string) (likeness int) {
	if _, near := distance(whole, capability); near {
		likeness = 2 * maxQueryWords
	}
	for part := range words(capability) {
		for _, word := range asked {
			if _, near := distance(word, part); near || min(len(word), len(part)) >= leastPrefix && (strings.HasPrefix(part, word) || strings.HasPrefix(word, part)) {
				likeness++
				break
			}
		}
	}
	return likeness
}

// distance counts edits. Near is at most one for a word of three or four letters, and two for a longer one.
func distance(typed, known string) (edits int, near bool) {
	const longest = 100
	length := utf8.RuneCountInString(typed)
	allowed := min((length-1)/2, 2)
	if gap := length - utf8.RuneCountInString(known); length > longest || gap > allowed || -gap > allowed {
		return 0, false
	}
	edits = levenshtein.ComputeDistance(typed, known)
	return edits, edits <= allowed
}

// correct replaces each word that no profile has with the nearest that starts alike, or of those the commonest.
func (x *Index) correct(asked []string) []string {
	x.mu.RLock()
	defer x.mu.RUnlock()
	corrected := slices.Clone(asked)
	for i, word := range asked {
		if x.byStem[stem(word)] != nil {
			continue
		}
		fewest, commonest := len(word), 0
		for id := range x.termsWith("\x00" + word[:1]) {
			t := &x.terms[id]
			known := string(x.vocabulary[t.start : t.start+t.length])
			if edits, near := distance(word, known); near && cmp.Or(edits-fewest, commonest-len(t.postings)) < 0 {
				corrected[i], fewest, commonest = known, edits, len(t.postings)
			}
		}
	}
	return corrected
}
