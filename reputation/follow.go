package reputation

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// follower copies the ledger into a Book, and keeps each record void or not as its author's joins say.
type follower struct {
	book   *Book
	ledger *ledger.Ledger
	feed   *ledger.Feed

	// origins is indexed by origin. Each names its chain and home by their places in nodes.
	origins []source
	nodes   []identity.NodeKey
	places  map[identity.NodeKey]uint32
	// concerned holds, for each node, the agents that wrote on its chain or once joined it.
	concerned map[identity.NodeKey]map[agent]struct{}
	// stale holds the agents whose standing or profile must be read again.
	stale map[agent]struct{}
	// verdicts holds the new ones that count as their authors', until takeVerdicts gives them out.
	verdicts []Observation
	since    time.Time
	// taken counts the entries of the last read.
	taken int
	// needed is the size after the first read, and forgot says that a chain has since been forgotten.
	needed int
	forgot bool
}

// leastWaste is how far a Book must have grown before it is worth making anew.
const leastWaste = 20_000

// wasteful reports whether most of the Book may be what forgotten chains left behind. A flood of
// chains that push each other out would otherwise grow it for ever.
func (f *follower) wasteful() bool { return f.forgot && f.size() > 2*f.needed+leastWaste }

func (f *follower) size() int { return f.book.size() + len(f.origins) + len(f.nodes) }

type source struct {
	// chain holds the record, and home spoke for its author at position.
	chain, home uint32
	position    ledger.Position
}

func newFollower(book *Book, l *ledger.Ledger, since time.Time) *follower {
	return &follower{
		book: book, ledger: l, feed: l.Follow(append(slices.Collect(maps.Keys(readers)), ledger.TypeJoin, ledger.TypeWitness)...),
		origins: make([]source, 1), nodes: make([]identity.NodeKey, 1), places: map[identity.NodeKey]uint32{{}: 0},
		concerned: map[identity.NodeKey]map[agent]struct{}{}, since: since,
	}
}

// read takes what is new, and reports whether there was any. It gives up when stop is closed.
func (f *follower) read(stop <-chan struct{}) (changed bool, err error) {
	f.stale, f.taken = map[agent]struct{}{}, 0
	err = errors.Join(f.feed.Read(ledger.Follower{
		Forget:  f.forget,
		Changed: func(id identity.AgentID) { f.stale[f.enter(id)] = struct{}{} },
		Add: func(r ledger.Record) {
			if changed, f.taken = true, f.taken+1; err == nil && !closed(stop) {
				err = f.add(r)
			}
		},
	}), err)
	for a := range f.stale {
		if changed = true; err == nil && !closed(stop) {
			err = f.refresh(a)
		}
	}
	return changed, err
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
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

func (f *follower) place(node identity.NodeKey) uint32 {
	place, ok := f.places[node]
	if !ok {
		place = uint32(len(f.nodes))
		f.places[node], f.nodes = place, append(f.nodes, node)
	}
	return place
}

func (f *follower) add(r ledger.Record) error {
	read, ok := readers[r.Type]
	if !ok {
		a := f.enter(r.Agent)
		f.concern(r.At.Node, a)
		f.stale[a] = struct{}{}
		return nil
	}
	t, err := read(r)
	if err != nil || len(t.observations) == 0 {
		return nil //nolint:nilerr // An entry that cannot be read says nothing.
	}
	vouched := cmp.Or(t.vouched, r.At)
	from := source{f.place(r.At.Node), f.place(vouched.Node), vouched.Position}
	if from != f.origins[len(f.origins)-1] {
		f.origins = append(f.origins, from)
	}
	id := t.observations[0].Author
	author := f.enter(id)
	f.concern(r.At.Node, author)
	// A stale author's records are all judged when the read ends, which spares a start a lookup for each.
	var standing ledger.Standing
	news := r.Type == TypeReport && r.Time.After(f.since)
	if _, stale := f.stale[author]; news || !stale {
		if standing, err = f.ledger.Standing(id); err != nil {
			return err
		}
	}
	for _, o := range t.observations {
		if !f.counts(from, standing) {
			o.marks |= void
		} else if news {
			f.verdicts = append(f.verdicts, o)
		}
		f.book.add(o, origin(len(f.origins)-1))
	}
	return nil
}

func (f *follower) counts(from source, author ledger.Standing) bool {
	return author.Counts(ledger.Place{Node: f.nodes[from.home], Position: from.position})
}

func (f *follower) forget(node identity.NodeKey) {
	place := f.place(node)
	for a := range f.concerned[node] {
		f.book.revise(a, func(r *record) bool { return f.origins[r.origin].chain != place })
		f.stale[a] = struct{}{}
	}
	delete(f.concerned, node)
	f.forgot = true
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
	f.book.revise(a, func(r *record) bool {
		if r.marks &^= void; r.origin != 0 && !f.counts(f.origins[r.origin], known.Standing) {
			r.marks |= void
		}
		return true
	})
	return nil
}

// prune drops what has grown too old to count.
func (f *follower) prune(today day) {
	for a := range agent(len(f.book.rows)) {
		f.book.revise(a, func(r *record) bool { return r.kind == Pin || today-r.day() < horizon })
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
