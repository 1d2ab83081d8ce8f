package reputation

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"

	"hanse/internal/merge"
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
	// long holds the pairs that are not in the rows, by author and then in order of target.
	long     map[agent][]longPair
	longFrom int
	spill    spill
	// firstRater and raters link each target to the authors who ever spoke of it. Link 0 ends a list.
	firstRater []uint32
	raters     []rater

	capabilities, skills terms

	// The rest is the writer's alone. added counts the records since the last tidy.
	origins  origins
	arriving arriving
	added    int
	// All long pairs are summed for longDay.
	longDay day
	// These are buffers.
	packing           []byte
	unpacked, sorting []record
}

// arriving is the latest run of one author's records, which are not in its row yet. It remembers the numbers
// of the last claim's names, since a snapshot repeats them hundreds of times.
type arriving struct {
	authorID, targetID identity.AgentID
	terms              []term
	author, target     agent
	confirmed          termSet
	records            []record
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
		raters: make([]rater, 1), capabilities: newTerms(), skills: newTerms(), long: map[agent][]longPair{}, longFrom: longFrom, origins: newOrigins(),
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
	return len(b.rows) + len(b.raters) + len(b.capabilities.sets) + len(b.capabilities.declarers) + len(b.skills.sets) + len(b.skills.declarers) +
		len(b.origins.runs) + len(b.origins.nodes)
}

// inUse counts about as many of those rows as the records and declarations need.
func (b *Book) inUse() (count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tidy()
	runs := make([]bool, len(b.origins.runs))
	note := func(pair []record) {
		count += 2 // Its rater, and perhaps its target.
		for i := range pair {
			if run := pair[i].origin >> heightBits; !runs[run] {
				runs[run], count = true, count+1
			}
		}
	}
	for a := range agent(len(b.rows)) {
		count += len(b.capabilities.of(a)) + len(b.skills.of(a))
		for pair := range b.shortPairs(a) {
			note(pair)
		}
		for _, p := range b.long[a] {
			b.unpacked = b.records(&p, b.unpacked)
			note(b.unpacked)
		}
	}
	return count
}

// Add takes an observation. Taking one twice changes nothing, nor does an agent's word on itself.
func (b *Book) Add(o Observation) {
	b.add(&claim{Observation: o, terms: hashAll(o.Confirmed, capabilityTerm)}, 0)
}

// mostUntidy bounds the records that wait, unpacked, while a start reads all chains.
const mostUntidy = 1 << 18

func (b *Book) add(c *claim, from origin) {
	if c.Author == c.Target {
		return
	}
	next := &b.arriving
	repeats := c.Author == next.authorID && c.Target == next.targetID && slices.Equal(c.terms, next.terms)
	if !repeats || len(next.records) == mostUntidy {
		b.lookUpNames(c)
	}
	r := c.record()
	r.target, r.origin = next.target, from
	if c.Kind != task {
		r.detail = uint32(next.confirmed)
	}
	next.records = append(next.records, r)
}

func (b *Book) lookUpNames(c *claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	next, author := &b.arriving, b.enter(c.Author)
	if author != next.author || len(next.records) == mostUntidy {
		b.endRun()
	}
	// Each tidy may visit every row, so it waits for enough records to pay for that.
	if b.added > max(mostUntidy, 16*len(b.rows)) {
		b.tidy()
	}
	*next = arriving{c.Author, c.Target, c.terms, author, b.enter(c.Target), b.capabilities.intern(c.terms), next.records}
}

// endRun moves the arriving records to their row.
func (b *Book) endRun() {
	author, run := b.arriving.author, b.arriving.records
	if len(run) == 0 {
		return
	}
	b.arriving.records = run[:0]
	row := b.rows[author]
	if _, ok := b.unsorted[author]; !ok {
		b.unsorted[author] = len(row)
	}
	if len(row) == 0 && len(run) >= b.longFrom {
		// A snapshot is packed straight from the buffer. It is nearly in order, which suits a stable sort.
		slices.SortStableFunc(run, compareRecords)
		b.rows[author] = run
		b.tidyRow(author)
		b.rows[author] = slices.Clone(b.rows[author])
		return
	}
	if size := len(row) + len(run); size > cap(row) && size < 2*longFrom {
		// Most rows are short, and append would leave up to half of each unused.
		row = append(make([]record, 0, size+size/4+1), row...)
	}
	b.rows[author] = append(row, run...)
	b.added += len(run)
}

// tidy merges new records into their rows.
func (b *Book) tidy() {
	b.endRun()
	// Rows of neighbouring authors are often neighbours in memory.
	for _, author := range slices.Sorted(maps.Keys(b.unsorted)) {
		b.tidyRow(author)
	}
	// A map keeps its size when it is emptied, and one busy author can make a buffer large.
	b.unsorted, b.added = map[agent]int{}, 0
	b.arriving.records, b.sorting = nil, nil
}

func (b *Book) tidyRow(author agent) {
	b.endRun()
	row, sorted := b.rows[author], b.sortedRow(author)
	delete(b.unsorted, author)
	if len(sorted) == len(row) {
		return
	}
	b.sorting = append(b.sorting[:0], row[len(sorted):]...)
	fresh := b.sorting
	slices.SortFunc(fresh, compareRecords)
	for i, r := range fresh {
		if i > 0 && fresh[i-1].target == r.target {
			continue
		}
		if _, long := b.findLong(author, r.target); !long && len(about(sorted, r.target)) == 0 {
			b.raters = append(b.raters, rater{author, b.firstRater[r.target]})
			b.firstRater[r.target] = uint32(len(b.raters) - 1)
		}
	}
	row = merge.Sorted(sorted, fresh, compareRecords)
	if slices.ContainsFunc(fresh, func(r record) bool { return r.isTotal() }) {
		row = b.dropOutdatedTotals(row)
	}
	if len(row) >= b.longFrom || b.long[author] != nil {
		row = b.packLongPairs(author, row)
	}
	b.rows[author] = row
}

// dropOutdatedTotals keeps each chain's last total for a target and day, and of copies the earliest.
// One that confirms other capabilities stays too. Checkpoints keep the same ones.
func (b *Book) dropOutdatedTotals(row []record) []record {
	kept := row[:0]
	for rest := row; len(rest) > 0; {
		size := 1
		for size < len(rest) && rest[0].isTotal() && rest[0].target == rest[size].target && rest[0].replaces(&rest[size]) {
			size++
		}
		kept, rest = append(kept, b.lastOfDay(rest[:size])...), rest[size:]
	}
	return kept
}

func (b *Book) lastOfDay(totals []record) []record {
	if len(totals) == 1 {
		return totals
	}
	compareSources := func(x, y record) int {
		return cmp.Or(cmp.Compare(b.origins.chain(x.origin), b.origins.chain(y.origin)), cmp.Compare(x.detail, y.detail))
	}
	slices.SortFunc(totals, func(x, y record) int {
		return cmp.Or(compareSources(x, y), compareRecords(x, y), cmp.Compare(b.origins.vouched(x.origin).Position, b.origins.vouched(y.origin).Position))
	})
	totals = slices.CompactFunc(totals, func(x, y record) bool { return compareSources(x, y) == 0 })
	slices.SortFunc(totals, compareRecords)
	return totals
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
			if pair := b.pair(author, target); len(pair) > 0 && !yield(author, pair) {
				return
			}
		}
	}
}

// revise lets change edit an author's records, and drops those for which it returns false.
// It may pass over the records that are not void and that spared, a place in origins.nodes, has vouched for.
func (b *Book) revise(author agent, spared uint32, change func(*record) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tidyRow(author)
	b.rows[author], _ = reviseAll(b.rows[author], change)
	if len(b.rows[author]) == 0 {
		b.rows[author] = nil
	}
	b.reviseLong(author, spared, change)
}

func reviseAll(records []record, change func(*record) bool) (kept []record, changed bool) {
	kept = records[:0]
	for i := range records {
		before := records[i]
		stays := change(&records[i])
		changed = changed || !stays || records[i] != before
		if stays {
			kept = append(kept, records[i])
		}
	}
	return kept, changed
}

// pins returns whom an author has pinned, as true, and whom it has unpinned.
func (b *Book) pins(id identity.AgentID) map[identity.AgentID]bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	author, pins := b.enter(id), map[identity.AgentID]bool{}
	b.tidyRow(author)
	note := func(records []record) {
		for _, r := range slices.Backward(records) {
			if r.kind == Pin && !r.is(void) {
				pins[b.names.ids[r.target]] = r.Passed > 0
			}
		}
	}
	note(b.rows[author])
	for _, p := range b.long[author] {
		if p.hasPins {
			note(b.records(&p, nil))
		}
	}
	return pins
}
