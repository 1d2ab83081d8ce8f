package ledger

import (
	"bytes"
	"errors"
	"slices"

	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

// Record is an entry that passed its Check, with where it stands. Whether it counts as its agent's
// act is for Standing.Counts to say. A chain may hold the same entry twice.
type Record struct {
	Entry
	At Place
	// Index is the entry's place in its block.
	Index int
}

// Follower keeps some state in step with the chains. Its functions may call the Ledger, and may be nil.
type Follower struct {
	// Forget drops every record of a chain, after a fork, a restore or an eviction, or when the chain goes on
	// from a checkpoint that the feed had not reached. Those that still stand are given to Add again.
	// It may also have changed the Standing of any agent that lived there.
	Forget func(identity.NodeKey)
	// Changed says that an agent's Standing, profile or wallet may have changed.
	Changed func(identity.AgentID)
	// Add takes each record once, in the order of its epoch. Keeping its Body keeps the whole block.
	Add func(Record)
}

// Feed reads all entries of some types, and then those that arrive. It queues nothing, so a slow
// reader holds nobody up. One goroutine uses it.
type Feed struct {
	ledger *Ledger
	types  []Type
	// live starts each chain at its snapshot, also where the blocks before that are held.
	live bool
	// only is zero, or the one chain that is followed.
	only identity.NodeKey
	wake chan struct{}
	read map[identity.NodeKey]Cursor

	// Ledger.mu guards these. A chain is true if it must be forgotten first.
	chains map[identity.NodeKey]bool
	agents map[identity.AgentID]struct{}
}

// Cursor is how far a Feed has read one chain.
type Cursor struct {
	// Read has the last position read of each epoch.
	Read []Position `json:"read"`
	// What was read may no longer stand once these change.
	Fork  Position `json:"fork,omitzero"`
	False Position `json:"false,omitzero"`
}

// Follow starts a Feed at the beginning of every chain that is held whole, and at the snapshot of any other.
// Close it when done.
func (l *Ledger) Follow(types ...Type) *Feed { return l.follow(&Feed{types: types}) }

// FollowLive is Follow for a reader that needs only what checkpoints keep. Its start does not grow with history.
func (l *Ledger) FollowLive(types ...Type) *Feed { return l.follow(&Feed{types: types, live: true}) }

// FollowChain is FollowLive for one chain.
func (l *Ledger) FollowChain(node identity.NodeKey, types ...Type) *Feed {
	return l.follow(&Feed{types: types, live: true, only: node})
}

func (l *Ledger) follow(f *Feed) *Feed {
	f.ledger, f.wake, f.read = l, make(chan struct{}, 1), map[identity.NodeKey]Cursor{}
	f.chains, f.agents = map[identity.NodeKey]bool{}, map[identity.AgentID]struct{}{}
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.only != (identity.NodeKey{}) {
		f.chains[f.only] = false
	} else {
		for node := range l.chains {
			f.chains[node] = false
		}
	}
	l.feeds[f] = struct{}{}
	work.Signal(f.wake)
	return f
}

// Close ends the feed.
func (f *Feed) Close() {
	f.ledger.mu.Lock()
	defer f.ledger.mu.Unlock()
	delete(f.ledger.feeds, f)
}

// Wake delivers when Read may have something new, and once at the start.
func (f *Feed) Wake() <-chan struct{} { return f.wake }

// Cursor says how far a chain has been read, for a later Feed to resume.
func (f *Feed) Cursor(node identity.NodeKey) Cursor { return f.read[node] }

// Resume skips what an earlier Feed has read of a chain. It reports false, and does nothing, if that no
// longer stands or the blocks after it have gone. Call it before the first Read.
func (f *Feed) Resume(node identity.NodeKey, from Cursor) bool {
	chain := f.ledger.Chain(node)
	gone := slices.ContainsFunc(from.Read, func(p Position) bool { return !chain.Holds(p) })
	if gone || chain.Fork != from.Fork || chain.False != from.False || chain.Pruned != 0 || from.fellBehind(chain) {
		return false
	}
	f.read[node] = from
	return true
}

// fellBehind reports whether the next blocks to read have gone.
func (c Cursor) fellBehind(chain Chain) bool {
	return slices.ContainsFunc(chain.Floors, func(floor Position) bool { return inEpoch(c.Read, floor.Epoch())+1 < floor })
}

func (f *Feed) note(chains []Chain, reset []identity.NodeKey, agents []identity.AgentID) {
	for _, chain := range chains {
		if f.only == (identity.NodeKey{}) || f.only == chain.Node {
			f.chains[chain.Node] = f.chains[chain.Node] || slices.Contains(reset, chain.Node)
		}
	}
	for _, agent := range agents {
		f.agents[agent] = struct{}{}
	}
	work.Signal(f.wake)
}

// Read tells the follower what happened since the last Read: first Forget, then Changed, then Add.
// A chain that is cut back meanwhile is forgotten and read again. After an error the feed is of no more use.
func (f *Feed) Read(to Follower) error {
	l := f.ledger
	l.mu.Lock()
	changed, agents := f.chains, f.agents
	f.chains, f.agents = map[identity.NodeKey]bool{}, map[identity.AgentID]struct{}{}
	chains := make([]Chain, 0, len(changed))
	for node := range changed {
		chain := l.chains[node]
		chain.Node = node
		chains = append(chains, chain)
	}
	l.mu.Unlock()
	// In the order of their keys, the chains are read from the store's cache.
	slices.SortFunc(chains, func(a, b Chain) int { return bytes.Compare(a.Node[:], b.Node[:]) })

	for _, chain := range chains {
		cursor, begun := f.read[chain.Node]
		if changed[chain.Node] || begun && cursor.fellBehind(chain) {
			f.forget(chain.Node, to)
		}
	}
	if to.Changed != nil {
		for agent := range agents {
			to.Changed(agent)
		}
	}
	for i := 0; i < len(chains) && to.Add != nil; i++ {
		err := f.readChain(chains[i], to.Add)
		for errors.Is(err, errOvertaken) {
			f.forget(chains[i].Node, to)
			err = f.readChain(l.Chain(chains[i].Node), to.Add)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *Feed) forget(node identity.NodeKey, to Follower) {
	delete(f.read, node)
	if to.Forget != nil {
		to.Forget(node)
	}
}

var errOvertaken = errors.New("a checkpoint has replaced what was being read")

func (f *Feed) readChain(chain Chain, add func(Record)) error {
	if len(chain.Heads) == 0 {
		return nil
	}
	l := f.ledger
	offer := func(one checked) error {
		if slices.Contains(f.types, one.Type) && !chain.Voids(one.At.Position) && l.rules.passed(one) {
			add(one.Record)
		}
		return nil
	}
	from, begun := f.read[chain.Node]
	if setOf(f.types...)&^chain.Absent == 0 {
		from, begun = Cursor{Read: chain.positions()}, true
	}
	if !begun && chain.Snapshot != nil && (f.live || !chain.Whole()) {
		err := l.eachInSnapshot(chain.Node, chain.Snapshot, offer)
		if errors.Is(err, store.ErrNotFound) && l.Chain(chain.Node).Snapshot != chain.Snapshot {
			return errOvertaken
		}
		if err != nil {
			return err
		}
		from.Read = chain.Snapshot.Covers
	}
	reached := Cursor{Fork: chain.Fork, False: chain.False}
	for _, head := range chain.Heads {
		last := inEpoch(from.Read, head.Position.Epoch())
		err := l.eachStored(Place{chain.Node, last + 1}, head.Position, func(b *Block) error { return b.each(offer) })
		if err != nil {
			return err
		}
		reached.Read = append(reached.Read, max(last, head.Position))
	}
	if now := l.Chain(chain.Node); !slices.Equal(now.Floors, chain.Floors) && from.fellBehind(now) {
		return errOvertaken
	}
	f.read[chain.Node] = reached
	return nil
}

func (b *Block) each(visit func(checked) error) error {
	for i := range b.Entries {
		if err := visit(b.checked(i)); err != nil {
			return err
		}
	}
	return nil
}

func (b *Block) checked(i int) checked {
	return checked{Record{b.Entries[i], b.Place, i}, b.verdicts[i]}
}

// Passes reports whether an entry of a block has passed its Check.
func (r Rules) Passes(b *Block, i int) bool { return r.passed(b.checked(i)) }

// passed checks an entry now if it was stored before this node knew its type.
func (r Rules) passed(one checked) bool {
	return one.verdict == passed || one.verdict == unchecked && r.judge(one.At.Node, one.Entry) == passed
}
