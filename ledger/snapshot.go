package ledger

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

const (
	// MaxPage is the largest page of a snapshot, in bytes.
	MaxPage = 512 << 10
	// totalsWeight is what a byte of totals counts against a budget. They are packed, and take more in memory.
	totalsWeight = 4
)

// Snapshot describes the stored pages of the checkpoint that a chain is read from.
type Snapshot struct {
	// At and Block name the block that holds the checkpoint.
	At     Position         `json:"at"`
	Block  identity.Hash    `json:"block"`
	Agent  identity.AgentID `json:"agent"`
	Time   time.Time        `json:"time"`
	Covers []Position       `json:"covers"`
	Pages  int              `json:"pages"`
	// Fetched says that this snapshot, or one that it goes on from, was taken on a peer's word.
	Fetched bool `json:"fetched,omitzero"`
	// Bytes is what the pages count against the budget, and ChainBytes what the whole chain did when they were new.
	Bytes      int64 `json:"bytes"`
	ChainBytes int64 `json:"chain_bytes"`
}

func (c *Checkpoint) snapshot(size int64) *Snapshot {
	return &Snapshot{At: c.block.Position, Block: c.block.Hash, Agent: c.Agent, Time: c.Time, Covers: c.Covers, Pages: len(c.Pages), Bytes: size}
}

// Name tells snapshots apart. It is zero for none.
func (s *Snapshot) Name() identity.Hash {
	if s == nil {
		return identity.Hash{}
	}
	return s.Block
}

func (s *Snapshot) position() Position {
	if s == nil {
		return 0
	}
	return s.At
}

func (s *Snapshot) covered(epoch uint32) Position {
	if s == nil {
		return At(epoch, 0)
	}
	return inEpoch(s.Covers, epoch)
}

// PageID names a page of the snapshot of the checkpoint in one block.
type PageID struct {
	Node  identity.NodeKey
	Block identity.Hash
	Index uint16
}

func snapshotRows(node identity.NodeKey, block identity.Hash) string {
	return pagePrefix + string(node[:]) + string(block[:])
}

func (id PageID) key() string {
	return snapshotRows(id.Node, id.Block) + string(binary.BigEndian.AppendUint16(nil, id.Index))
}

func (c *Checkpoint) page(index int) PageID { return PageID{c.block.Node, c.block.Hash, uint16(index)} }

// checked is an entry with its place and the outcome of its Check.
type checked struct {
	Record
	verdict verdict
}

// page is a run of a snapshot's entries. It is stored as a block is: verdicts, then the bytes that were hashed.
type page struct {
	verdicts []verdict
	raw      []byte
}

func (p page) row(id PageID) row { return row{id.key(), joinStored(p.verdicts, p.raw)} }

func (r *Record) append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, uint64(r.At.Position))
	return r.Entry.append(binary.BigEndian.AppendUint16(b, uint16(r.Index)))
}

func (r *Record) read(s *cryptobyte.String) bool {
	var index uint16
	ok := s.ReadUint64((*uint64)(&r.At.Position)) && s.ReadUint16(&index) && r.Entry.read(s)
	r.Index = int(index)
	return ok
}

var errDamagedPage = errors.New("a stored snapshot is damaged")

func (p page) each(node identity.NodeKey, visit func(checked) error) error {
	rest := cryptobyte.String(p.raw)
	for _, v := range p.verdicts {
		one := checked{Record{At: Place{Node: node}}, v}
		if !one.read(&rest) {
			return errDamagedPage
		}
		if err := visit(one); err != nil {
			return err
		}
	}
	return nil
}

// weight is what the page counts against a budget.
func (p page) weight() int64 {
	weight := len(p.raw) + len(p.verdicts)
	_ = p.each(identity.NodeKey{}, func(one checked) error { // The page was made or checked just now.
		if one.At.Position == 0 {
			weight += (totalsWeight - 1) * len(one.Body)
		}
		return nil
	})
	return int64(weight)
}

func (l *Ledger) storedPage(id PageID) (p page, err error) {
	value, err := l.store.Get(id.key())
	p.verdicts, p.raw = splitStored(value)
	return p, err
}

// eachInSnapshot returns store.ErrNotFound if the snapshot is replaced meanwhile.
func (l *Ledger) eachInSnapshot(node identity.NodeKey, s *Snapshot, visit func(checked) error) error {
	for i := 0; s != nil && i < s.Pages; i++ {
		p, err := l.storedPage(PageID{node, s.Block, uint16(i)})
		if err != nil {
			return err
		}
		if err := p.each(node, visit); err != nil {
			return err
		}
	}
	return nil
}

// EachKept visits the entries in a chain's snapshot, also those that fail their Check. It returns
// store.ErrNotFound if the snapshot is replaced meanwhile.
func (l *Ledger) EachKept(chain Chain, visit func(record Record, passed bool) error) error {
	return l.eachInSnapshot(chain.Node, chain.Snapshot, func(one checked) error { return visit(one.Record, l.rules.passed(one)) })
}

// CheckpointBlock returns the block whose checkpoint a newcomer can start a chain from, or nil.
func (l *Ledger) CheckpointBlock(node identity.NodeKey) ([]byte, error) {
	chain := l.Chain(node)
	if chain.Snapshot == nil || chain.Pruned != 0 {
		return nil, nil
	}
	blocks, err := l.Blocks(Place{node, chain.Snapshot.At}, chain.Snapshot.At, 1)
	if len(blocks) == 0 {
		return nil, err
	}
	return blocks[0], err
}

// Page returns a page of a chain's snapshot, or nil.
func (l *Ledger) Page(id PageID) ([]byte, error) {
	if l.Chain(id.Node).Snapshot.Name() != id.Block {
		return nil, nil
	}
	p, err := store.OrZero(l.storedPage(id))
	return p.raw, err
}

// hasPages is false if a sweep has taken any since they were stored. The caller holds writing.
func (l *Ledger) hasPages(c *Checkpoint) bool {
	for i := range c.Pages {
		if l.store.Size(c.page(i).key()) == 0 {
			return false
		}
	}
	return true
}

// sparePages returns the rows that delete a node's pages, but for those of the snapshots named.
func (l *Ledger) sparePages(node identity.NodeKey, keep ...identity.Hash) (rows []row, err error) {
	prefix := pagePrefix + string(node[:])
	for from := prefix; from != "" && err == nil; {
		start := from
		from = ""
		err = l.store.Scan(prefix, start, func(key string, _ []byte) error {
			block := identity.Hash([]byte(key[len(prefix):]))
			if slices.Contains(keep, block) {
				from = snapshotRows(node, block) + "\xff\xff\xff" // Reading on would read the whole snapshot.
				return store.Stop
			}
			rows = append(rows, row{key: key})
			return nil
		})
	}
	return rows, err
}

// sweep deletes the pages of the snapshots that some chains no longer use. The caller holds writing.
func (l *Ledger) sweep(nodes ...identity.NodeKey) error {
	var rows []row
	for _, node := range nodes {
		spare, err := l.sparePages(node, l.Chain(node).Snapshot.Name())
		if err != nil {
			return err
		}
		rows = append(rows, spare...)
	}
	return l.write(rows)
}

// indexSnapshot returns what the entries of a snapshot that pass among add to the indexes.
func (l *Ledger) indexSnapshot(node identity.NodeKey, s *Snapshot, among func(Position) bool) (x index, err error) {
	err = l.eachInSnapshot(node, s, func(one checked) error {
		if among(one.At.Position) {
			l.rules.indexDetached(&x, one)
		}
		return nil
	})
	return x, err
}

// indexDetached keeps no more of a page in memory than the entry.
func (r Rules) indexDetached(x *index, one checked) {
	if one.Type <= TypeEpochs {
		one.Body = bytes.Clone(one.Body)
	}
	r.indexEntry(x, one)
}

// withSnapshot returns the chain as it is read from s, which may be nil.
func (c Chain) withSnapshot(s *Snapshot) Chain {
	if c.Snapshot != nil {
		c.Bytes -= c.Snapshot.Bytes
	}
	if s != nil {
		c.Bytes += s.Bytes
		s.ChainBytes = c.Bytes
	}
	c.Snapshot = s
	return c
}
