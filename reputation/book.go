package reputation

import (
	"iter"
	"maps"
	"math"
	"slices"
	"sync"

	"hanse/ledger/identity"
)

// Book holds observations. One goroutine writes to it and computes; its Views serve any number.
type Book struct {
	names names

	// mu keeps Views from reading the rest while it changes.
	mu sync.RWMutex
	// rows holds each author's records, sorted up to the length in unsorted, if it is there.
	rows     [][]record
	unsorted map[agent]int
	// firstRater and raters link each target to the authors who ever spoke of it. Link 0 ends a list.
	firstRater []uint32
	raters     []rater

	capabilities, skills terms
}

type rater struct {
	author agent
	next   uint32
}

// names has a lock of its own, so that looking up a score never waits for a long write.
type names struct {
	mu    sync.RWMutex
	index map[identity.AgentID]agent
	ids   []identity.AgentID
}

func (n *names) find(id identity.AgentID) (agent, bool) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	a, ok := n.index[id]
	return a, ok
}

// NewBook returns an empty Book.
func NewBook() *Book {
	return &Book{
		names: names{index: map[identity.AgentID]agent{}}, unsorted: map[agent]int{},
		raters: make([]rater, 1), capabilities: newTerms(), skills: newTerms(),
	}
}

func (b *Book) enter(id identity.AgentID) agent {
	a, ok := b.names.index[id]
	if !ok {
		a = agent(len(b.rows))
		b.rows, b.firstRater = append(b.rows, nil), append(b.firstRater, 0)
		b.names.mu.Lock()
		defer b.names.mu.Unlock()
		b.names.index[id], b.names.ids = a, append(b.names.ids, id)
	}
	return a
}

// size counts the rows of the tables that never shrink.
func (b *Book) size() int {
	return len(b.rows) + len(b.raters) + len(b.capabilities.sets) + len(b.capabilities.declarers) + len(b.skills.sets) + len(b.skills.declarers)
}

// Add takes an observation. Taking one twice changes nothing, nor does an agent's word on itself.
func (b *Book) Add(o Observation) { b.add(o, 0) }

func (b *Book) add(o Observation, from origin) {
	if o.Author == o.Target {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	author := b.enter(o.Author)
	r := record{
		time: o.Time.UnixMilli(), target: b.enter(o.Target), origin: from, Tally: o.Tally,
		detail: o.job, kind: o.Kind, coherence: noCoherence, marks: o.marks,
	}
	r.setUsage(o.Usage, o.Streak)
	if o.Kind != task {
		r.detail = uint32(b.capabilities.intern(hashAll(o.Confirmed, capabilityTerm)))
	}
	if o.Coherence != nil {
		r.coherence = uint8(math.Round(*o.Coherence * 100))
	}
	if o.Unsafe {
		r.marks |= unsafe
	}
	row := b.rows[author]
	if _, ok := b.unsorted[author]; !ok {
		b.unsorted[author] = len(row)
	}
	if len(row) == cap(row) {
		// Most rows are short, and append would leave up to half of each unused.
		row = append(make([]record, 0, len(row)+len(row)/4+2), row...)
	}
	b.rows[author] = append(row, r)
}

// tidy merges new records into their rows.
func (b *Book) tidy() {
	var fresh []record
	// Rows of neighbouring authors are often neighbours in memory.
	for _, author := range slices.Sorted(maps.Keys(b.unsorted)) {
		fresh = b.tidyRow(author, fresh)
	}
	// A map keeps its size when it is emptied.
	b.unsorted = map[agent]int{}
}

func (b *Book) tidyRow(author agent, fresh []record) []record {
	row, sorted := b.rows[author], len(b.sortedRow(author))
	delete(b.unsorted, author)
	fresh = append(fresh[:0], row[sorted:]...)
	slices.SortFunc(fresh, compareRecords)
	for i, r := range fresh {
		if (i == 0 || fresh[i-1].target != r.target) && len(about(row[:sorted], r.target)) == 0 {
			b.raters = append(b.raters, rater{author, b.firstRater[r.target]})
			b.firstRater[r.target] = uint32(len(b.raters) - 1)
		}
	}
	for i := len(fresh) - 1; i >= 0; i-- {
		at, _ := slices.BinarySearchFunc(row[:sorted], fresh[i], compareRecords)
		copy(row[at+i+1:], row[at:sorted])
		row[at+i], sorted = fresh[i], at
	}
	if slices.ContainsFunc(fresh, func(r record) bool { return r.origin == 0 }) {
		b.rows[author] = dropOutdatedTotals(row)
	}
	return fresh
}

// dropOutdatedTotals keeps one unpublished total for each target and day. Those on a chain all stay,
// because a newer one may turn out void.
func dropOutdatedTotals(row []record) []record {
	var last record
	return slices.DeleteFunc(row, func(r record) bool {
		if r.origin != 0 || r.kind != Calls && r.kind != Probes {
			return false
		}
		outdated := last.target == r.target && last.replaces(&r)
		last = r
		return outdated
	})
}

func (b *Book) sortedRow(author agent) []record {
	if sorted, ok := b.unsorted[author]; ok {
		return b.rows[author][:sorted]
	}
	return b.rows[author]
}

// pairsAbout yields each author's records on a target. The caller holds mu.
func (b *Book) pairsAbout(target agent) iter.Seq2[agent, []record] {
	var authors []agent
	for link := b.firstRater[target]; link != 0; link = b.raters[link].next {
		authors = append(authors, b.raters[link].author)
	}
	// An author whose records were dropped and came back is linked twice.
	slices.Sort(authors)
	return func(yield func(agent, []record) bool) {
		for _, author := range slices.Compact(authors) {
			if pair := about(b.sortedRow(author), target); len(pair) > 0 && !yield(author, pair) {
				return
			}
		}
	}
}

// revise lets change edit an author's records, and drops those for which it returns false.
func (b *Book) revise(author agent, change func(*record) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tidyRow(author, nil)
	row, kept := b.rows[author], 0
	for i := range row {
		if change(&row[i]) {
			row[kept] = row[i]
			kept++
		}
	}
	if b.rows[author] = row[:kept]; kept == 0 {
		b.rows[author] = nil
	}
}

// pins returns whom an author has pinned, as true, and whom it has unpinned.
func (b *Book) pins(id identity.AgentID) map[identity.AgentID]bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	author, pins := b.enter(id), map[identity.AgentID]bool{}
	b.tidyRow(author, nil)
	for _, r := range slices.Backward(b.rows[author]) {
		if r.kind == Pin && !r.is(void) {
			pins[b.names.ids[r.target]] = r.Passed > 0
		}
	}
	return pins
}
