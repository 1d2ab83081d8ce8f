package ledger

import (
	"slices"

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
	// Forget drops every record of a chain, after a fork, a restore or an eviction. Those that still
	// stand are given to Add again. It may also have changed the Standing of any agent that lived there.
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
	wake   chan struct{}
	// read is the last position given to Add, for each epoch of each chain.
	read map[identity.NodeKey]map[uint32]Position

	// Ledger.mu guards these. A chain is true if it must be forgotten first.
	chains map[identity.NodeKey]bool
	agents map[identity.AgentID]struct{}
}

// Follow starts a Feed at the beginning of every chain. Close it when done.
func (l *Ledger) Follow(types ...Type) *Feed {
	f := &Feed{
		ledger: l, types: types, wake: make(chan struct{}, 1), read: map[identity.NodeKey]map[uint32]Position{},
		chains: map[identity.NodeKey]bool{}, agents: map[identity.AgentID]struct{}{},
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for node := range l.chains {
		f.chains[node] = false
	}
	l.feeds[f] = struct{}{}
	signal(f.wake)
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

func (f *Feed) note(chains []Chain, reset []identity.NodeKey, agents []identity.AgentID) {
	for _, chain := range chains {
		f.chains[chain.Node] = f.chains[chain.Node] || slices.Contains(reset, chain.Node)
	}
	for _, agent := range agents {
		f.agents[agent] = struct{}{}
	}
	signal(f.wake)
}

// Read tells the follower what happened since the last Read: first Forget, then Changed, then Add.
// After an error the feed is of no more use.
func (f *Feed) Read(to Follower) error {
	l := f.ledger
	l.mu.Lock()
	changed, agents := f.chains, f.agents
	f.chains, f.agents = map[identity.NodeKey]bool{}, map[identity.AgentID]struct{}{}
	chains := make([]Chain, 0, len(changed))
	for node := range changed {
		chains = append(chains, l.chains[node])
	}
	l.mu.Unlock()

	for node, reset := range changed {
		if !reset {
			continue
		}
		if delete(f.read, node); to.Forget != nil {
			to.Forget(node)
		}
	}
	if to.Changed != nil {
		for agent := range agents {
			to.Changed(agent)
		}
	}
	for _, chain := range chains {
		if err := f.readChain(chain, to.Add); err != nil {
			return err
		}
	}
	return nil
}

func (f *Feed) readChain(chain Chain, add func(Record)) error {
	if add == nil || len(chain.Heads) == 0 {
		return nil
	}
	if f.read[chain.Node] == nil {
		f.read[chain.Node] = map[uint32]Position{}
	}
	for _, head := range chain.Heads {
		epoch := head.Position.Epoch()
		first := Place{chain.Node, max(f.read[chain.Node][epoch], At(epoch, 0)) + 1}
		err := f.ledger.eachStored(first, head.Position, func(b *Block) error {
			for i, entry := range b.Entries {
				if slices.Contains(f.types, entry.Type) && f.ledger.rules.passes(b, i) {
					add(Record{entry, b.Place, i})
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		f.read[chain.Node][epoch] = head.Position
	}
	return nil
}

// passes checks an entry now if it was stored before this node knew its type.
func (r Rules) passes(b *Block, i int) bool {
	return b.verdicts[i] == passed || b.verdicts[i] == unchecked && r.judge(b.Node, b.Entries[i]) == passed
}
