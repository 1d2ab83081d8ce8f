package ledger

import (
	"encoding/json/v2"
	"errors"
	"maps"
	"slices"
	"time"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// Accept stores the blocks that extend their chains, in the order given, and syncs them to disk.
// For each block it returns nil or a Refusal. A refused block changes nothing, except that one which
// conflicts with a held block proves a fork. The error is the store's.
func (l *Ledger) Accept(blocks ...*Block) (refusals []error, err error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	next := l.newBatch()
	refusals = make([]error, len(blocks))
	for i, b := range blocks {
		if refusals[i] = next.add(b); refusals[i] != nil && !errors.As(refusals[i], new(Refusal)) {
			return nil, refusals[i]
		}
	}
	return refusals, next.commit()
}

// AcceptFork records a fork proof. It returns ErrKnown if one as low is held already.
func (l *Ledger) AcceptFork(f *Fork) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.newBatch().fork(f)
}

// batch gathers changes for one commit. Its user holds Ledger.writing.
type batch struct {
	*Ledger
	changed map[identity.NodeKey]Chain
	// rows are written together with the chains' records; the indexes may follow in later updates.
	rows    []row
	weight  int
	places  []Place
	indexes index
	// spent is what the batch adds to the untrusted chains.
	spent int64
	// reset are the nodes whose earlier entries may count differently afterwards.
	reset []identity.NodeKey
}

func (l *Ledger) newBatch() *batch { return &batch{Ledger: l, changed: map[identity.NodeKey]Chain{}} }

func (t *batch) chain(node identity.NodeKey) Chain {
	if chain, ok := t.changed[node]; ok {
		return chain
	}
	return t.Chain(node)
}

func (t *batch) add(b *Block) error {
	before := t.chain(b.Node)
	if before.Holds(b.Position) {
		return t.compare(b)
	}
	if s := before.Snapshot; s.position() == b.Position && s.Block != b.Hash {
		return t.compare(b) // The checkpoint that this node started from is in another block.
	}
	after, err := before.extended(b)
	if err != nil {
		return err
	}
	if b.Position > after.Offered && after.False == 0 && t.rules.CheckpointIn(b) != nil {
		after.Offered = b.Position
	}
	if b.Time.Sub(t.now()) > MaxSkew {
		return ErrFuture
	}
	stored, x := b.row(), t.rules.index(b)
	cost, resets := int64(stored.weight()+weigh(x.rows)), x.epochs || after.Fork != before.Fork
	if b.Height() == 1 {
		cost += epochCost
	}
	if resets {
		cost += t.resetCost()
	}
	if err := t.pay(b.Node, cost, b.Time); err != nil {
		return err
	}
	// Paying may have pruned this chain.
	paid := t.chain(b.Node)
	after.Bytes, after.Pruned, after.Floors = paid.Bytes, paid.Pruned, paid.Floors
	after.Absent = before.holding(x.types).Absent
	const headWeight = 400
	weight := stored.weight() + 2*placeSize + len(after.Heads)*headWeight + 2*len(after.Proof)
	if t.weight+weight > commitWeight*3/4 {
		if err := t.commit(); err != nil {
			return err
		}
	}
	if after.Fork != before.Fork {
		if _, err := t.noteVoided(before, after.Fork); err != nil {
			return err
		}
	}
	if !t.Trusted(b.Node) {
		t.spent += cost
	}
	after.Bytes += cost
	t.changed[b.Node] = after
	t.rows, t.weight, t.places = append(t.rows, stored), t.weight+weight, append(t.places, b.Place)
	t.indexes.rows = append(t.indexes.rows, x.rows...)
	t.indexes.agents = append(t.indexes.agents, x.agents...)
	t.indexes.lines = append(t.indexes.lines, x.lines...)
	if resets {
		t.reset = append(t.reset, b.Node)
	}
	return nil
}

// compare sets b against the block held in its place.
func (t *batch) compare(b *Block) error {
	if t.chain(b.Node).Head(b.Epoch()).Hash == b.Hash {
		return ErrKnown
	}
	if !t.Chain(b.Node).Holds(b.Position) {
		if err := t.commit(); err != nil {
			return err
		}
	}
	value, err := t.store.Get(blockPrefix + b.key())
	if errors.Is(err, store.ErrNotFound) && !t.chain(b.Node).Whole() {
		return ErrKnown // A node that has kept the block finds the fork, if this is one.
	}
	if err != nil {
		return err
	}
	_, held := splitStored(value)
	if t.rules.Hash(held) == b.Hash {
		return ErrKnown
	}
	// Verifying again keeps a damaged disk from accusing anyone.
	proof, err := t.rules.VerifyFork(slices.Concat(held[:HeaderSize], b.raw[:HeaderSize]))
	if err == nil {
		err = t.fork(proof)
	}
	if err != nil {
		return err
	}
	return ErrForked
}

func (t *batch) fork(f *Fork) error {
	if err := t.commit(); err != nil {
		return err
	}
	before := t.chain(f.Node)
	if before.Voids(f.Position) {
		return ErrKnown
	}
	rewinds := before.Pruned != 0 || before.Snapshot != nil && before.Snapshot.At >= f.Position
	var err error
	if rewinds {
		before, err = t.rewind(before, f.Position)
	}
	if err != nil {
		return err
	}
	// The first proof against a held chain is always taken, and so is any against a trusted one.
	var cost int64
	if before.Bytes == 0 {
		cost = epochCost
	} else if before.Fork != 0 && !t.Trusted(f.Node) {
		cost = t.resetCost()
	}
	if cost > 0 {
		if err := t.pay(f.Node, cost, time.Time{}); err != nil {
			return err
		}
		before.Bytes += cost
	}
	var below *Block
	if before.Holds(f.Position - 1) {
		if below, err = t.Block(Place{f.Node, f.Position - 1}); err != nil {
			return err
		}
	}
	voided, err := t.noteVoided(before, f.Position)
	if err != nil {
		return err
	}
	// An author can sign ever lower proofs for nothing. Most change no entry's standing.
	t.changed[f.Node] = before.cut(f, below)
	if voided || rewinds || f.Epoch() != before.Fork.Epoch() {
		t.reset = append(t.reset, f.Node)
	}
	if err := t.commit(); err != nil {
		return err
	}
	if err := t.sweep(f.Node); err != nil {
		return err
	}
	if before.Fork == 0 {
		t.log.Warn("a node signed two blocks at one height; its votes from there on are void", "node", f.Node, "at", f.Position)
	}
	t.tell(nil, f)
	return nil
}

func (l *Ledger) tell(b *Block, f *Fork) {
	if l.peers != nil {
		l.peers.Announce(b, f)
	}
}

// commit writes the batch, shows it to readers and empties it.
func (t *batch) commit() error {
	if len(t.changed) == 0 {
		return nil
	}
	rows := t.rows
	for node, chain := range t.changed {
		record, err := json.Marshal(chain)
		if err != nil {
			return err
		}
		rows = append(rows, row{chainPrefix + string(node[:]), record})
	}
	later := slices.Concat(t.indexes.rows, t.departureRows(t.indexes.lines))
	if weigh(rows)+weigh(later) > commitWeight {
		var places []byte
		for _, place := range t.places {
			places = append(places, place.key()...)
		}
		rows, later = append(rows, row{indexingKey, places}), append(later, row{key: indexingKey})
	}
	if err := t.write(append(rows, later...)); err != nil {
		return err
	}
	t.publish(slices.Collect(maps.Values(t.changed)), t.reset, t.indexes)
	*t = *t.newBatch()
	return nil
}

// publish shows readers what is on disk. A chain of no bytes is one that was dropped.
func (l *Ledger) publish(chains []Chain, reset []identity.NodeKey, x index) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, chain := range chains {
		l.charge(chain.Node, chain.Bytes-l.chains[chain.Node].Bytes)
		l.chains[chain.Node] = chain
		if chain.Bytes == 0 {
			delete(l.chains, chain.Node)
		}
		l.summary.set(chain, 0)
		l.noteDispute(chain)
	}
	if len(reset) > 0 {
		l.standings.Purge()
		l.agents.Purge()
	}
	for _, agent := range x.agents {
		l.standings.Remove(agent)
		l.agents.Remove(agent)
	}
	l.followLines(x.lines...)
	for feed := range l.feeds {
		feed.note(chains, reset, x.agents)
	}
}

// finishIndexing completes a commit that a crash cut short.
func (l *Ledger) finishIndexing() error {
	places, err := l.store.Get(indexingKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	var rows []row
	for place := range slices.Chunk(places, placeSize) {
		b, err := l.Block(placeAtEnd(string(place)))
		if err != nil {
			return err
		}
		x := l.rules.index(b)
		rows = append(append(rows, x.rows...), l.departureRows(x.lines)...)
	}
	return l.write(append(rows, row{key: indexingKey}))
}
