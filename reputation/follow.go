package reputation

import (
	"errors"
	"slices"
	"time"

	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// follower copies the ledger into a Book, and keeps each record void or not as its author's joins say.
type follower struct {
	book   *Book
	ledger *ledger.Ledger
	feed   *ledger.Feed
	cache  *cache

	// concerned holds, for each node, the agents that wrote on its chain or once joined it.
	concerned map[identity.NodeKey]map[agent]struct{}
	// stale holds the agents whose standing or profile must be read again.
	stale map[agent]struct{}
	// speaker is the author of the last claim taken.
	speaker speakerOnChain
	// uncached counts each chain's costly entries since the cache was last told of it.
	uncached map[identity.NodeKey]int
	// verdicts holds the new ones that count as their authors', until takeVerdicts gives them out.
	verdicts []Observation
	since    time.Time
	// taken counts the entries of the last read.
	taken int
	// needed is the size after the first read or the last count, and forgot says that some records have since been dropped.
	needed int
	forgot bool
}

// speakerOnChain spares a run of claims by one author all lookups but the first.
type speakerOnChain struct {
	id    identity.AgentID
	node  identity.NodeKey
	chain uint32
	// standing is nil for a stale author, whose records are all judged when the read ends.
	standing *ledger.Standing
}

// leastWaste is how far a Book must have grown before it is worth making anew.
const leastWaste = 20_000

// wasteful reports whether most of the Book may be what forgotten chains and ended evidence left behind.
// A flood of chains that push each other out would otherwise grow it for ever.
func (f *follower) wasteful() bool {
	outgrown := func() bool { return f.forgot && f.book.size() > 2*f.needed+leastWaste }
	if outgrown() {
		// A newcomer's Book grows as fast, with no waste.
		f.needed = 1 + f.book.inUse()
		for _, agents := range f.concerned {
			f.needed += len(agents)
		}
	}
	return outgrown()
}

func newFollower(book *Book, cache *cache, since time.Time) *follower {
	book.sumLongPairs(dayOf(since))
	return &follower{
		book: book, ledger: cache.ledger, feed: cache.ledger.FollowLive(followedTypes()...), cache: cache, since: since,
		concerned: map[identity.NodeKey]map[agent]struct{}{}, stale: map[agent]struct{}{}, uncached: map[identity.NodeKey]int{},
	}
}

// start takes what the cache has. It comes before the first read.
func (f *follower) start(stop <-chan struct{}) (failure error) {
	err := f.cache.load(f.feed, func(chain identity.NodeKey, c *claim) {
		if failure == nil && !work.IsClosed(stop) {
			failure = f.take(chain, c, false)
		}
	})
	return errors.Join(err, failure)
}

// read takes what is new, and reports whether there was any. It gives up when stop is closed.
func (f *follower) read(stop <-chan struct{}) (changed bool, err error) {
	f.taken, f.speaker = 0, speakerOnChain{}
	err = errors.Join(f.feed.Read(ledger.Follower{
		Forget:  f.forget,
		Changed: func(id identity.AgentID) { f.stale[f.enter(id)] = struct{}{} },
		Add: func(r ledger.Record) {
			changed, f.taken = true, f.taken+1
			if err == nil && !work.IsClosed(stop) {
				err = f.add(r)
			}
		},
	}), err)
	for id := range f.ledger.Preloaded(slices.Values(f.staleIDs())) {
		changed = true
		if err != nil || work.IsClosed(stop) {
			break
		}
		err = f.refresh(f.enter(id))
	}
	f.stale = map[agent]struct{}{}
	return changed, err
}

func (f *follower) staleIDs() (ids []identity.AgentID) {
	for a := range f.stale {
		ids = append(ids, f.book.names.ids[a])
	}
	return ids
}

func (f *follower) enter(id identity.AgentID) agent {
	f.book.mu.Lock()
	defer f.book.mu.Unlock()
	return f.book.enter(id)
}

func (f *follower) concern(node identity.NodeKey, a agent) {
	if f.concerned[node] == nil {
		f.concerned[node] = map[agent]struct{}{}
	}
	f.concerned[node][a] = struct{}{}
}

func (f *follower) add(r ledger.Record) (err error) {
	node := r.At.Node
	if isCostly(r.Type) {
		f.uncached[node]++
	}
	if f.uncached[node] == cacheAfter {
		delete(f.uncached, node)
		f.cache.request(node, false)
	}
	news := r.Type == TypeReport && r.Time.After(f.since)
	readClaims(r, func(c *claim) {
		if err == nil {
			err = f.take(node, c, news)
		}
	})
	return err
}

// take adds a claim on a node's chain, unless it had ended before the follower began.
func (f *follower) take(node identity.NodeKey, c *claim, news bool) error {
	if c.Author == c.Target {
		a := f.enter(c.Author)
		f.concern(node, a)
		f.stale[a] = struct{}{}
		return nil
	}
	if c.Kind != Pin && Ended(c.Time, f.since) {
		return nil
	}
	if err := f.turnTo(node, c.Author, news); err != nil {
		return err
	}
	from, err := f.book.origins.of(f.speaker.chain, c.vouched)
	if err != nil {
		return err
	}
	if standing := f.speaker.standing; standing != nil && !standing.Counts(c.vouched) {
		c.marks |= void
	} else if news {
		f.verdicts = append(f.verdicts, c.Observation)
	}
	f.book.add(c, from)
	return nil
}

// turnTo sets the speaker. Before the first scores all authors are stale, which spares a start a lookup for each claim.
func (f *follower) turnTo(node identity.NodeKey, id identity.AgentID, news bool) error {
	if f.speaker.id == id && f.speaker.node == node && (f.speaker.standing != nil || !news) {
		return nil
	}
	author := f.enter(id)
	f.concern(node, author)
	f.speaker = speakerOnChain{id: id, node: node, chain: f.book.origins.place(node)}
	if f.needed == 0 {
		f.stale[author] = struct{}{}
	}
	if _, stale := f.stale[author]; stale && !news {
		return nil
	}
	standing, err := f.ledger.Standing(id)
	f.speaker.standing = &standing
	return err
}

func (f *follower) forget(node identity.NodeKey) {
	origins := &f.book.origins
	place := origins.place(node)
	for a := range f.concerned[node] {
		f.book.revise(a, nowhere, func(r *record) bool { return origins.chain(r.origin) != place })
		f.stale[a] = struct{}{}
	}
	delete(f.concerned, node)
	delete(f.uncached, node)
	f.cache.request(node, true)
	f.forgot, f.speaker = true, speakerOnChain{}
}

func (f *follower) refresh(a agent) error {
	id := f.book.names.ids[a]
	known, err := f.ledger.Agent(id)
	if errors.Is(err, ledger.ErrUnknownAgent) {
		known, err = &ledger.Agent{}, nil
	}
	if err != nil {
		return err
	}
	for _, join := range known.Line {
		f.concern(join.Home, a)
	}
	f.book.Declare(id, known.Profile)
	var home uint32
	if known.Known() && !known.Stranded {
		home = f.book.origins.place(known.Home())
	}
	f.book.revise(a, home, func(r *record) bool {
		r.marks &^= void
		if r.origin != 0 && !known.Counts(f.book.origins.vouched(r.origin)) {
			r.marks |= void
		}
		return true
	})
	return nil
}

// prune drops what has grown too old to count.
func (f *follower) prune(today day) {
	for a := range agent(len(f.book.rows)) {
		f.book.revise(a, nowhere, func(r *record) bool {
			counts := r.kind == Pin || today-r.day() < horizon
			f.forgot = f.forgot || !counts
			return counts
		})
	}
}

// maxHeldVerdicts bounds the verdicts that wait for their authors to be trusted.
const maxHeldVerdicts = 1000

// takeVerdicts gives out the new verdicts of trusted authors. It holds the others back, because
// chains arrive in any order, and a verdict may come before the vote for its author.
func (f *follower) takeVerdicts(view *View) (trusted []Observation) {
	var held []Observation
	for _, verdict := range f.verdicts {
		if view.Trust(verdict.Author) > 0 {
			trusted = append(trusted, verdict)
		} else {
			held = append(held, verdict)
		}
	}
	f.verdicts = held[max(0, len(held)-maxHeldVerdicts):]
	return trusted
}
