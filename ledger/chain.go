package ledger

import (
	"cmp"
	"math"
	"slices"
	"time"

	"hanse/ledger/identity"
)

const (
	// MaxEpochs is the number of epochs at which a chain is closed, as if it had forked.
	MaxEpochs = 256
	// MaxSkew is how far ahead of the clock a block's time may be.
	MaxSkew = 2 * time.Minute
	// MinInterval is the least time between two blocks of an epoch.
	MinInterval = 20 * time.Millisecond
	// MaxRate is how many bytes of blocks an epoch may add for each millisecond.
	MaxRate = 2 << 10
)

// Head is the last block held of one epoch.
type Head struct {
	Position Position      `json:"position"`
	Hash     identity.Hash `json:"hash"`
	End      Tip           `json:"end"`
	// Next is the earliest time that the next block may bear, in Unix milliseconds.
	Next int64 `json:"next"`
}

func (b *Block) head() Head {
	pause := max(MinInterval.Milliseconds(), int64(len(b.raw)/MaxRate))
	return Head{b.Position, b.Hash, b.End, b.Time.UnixMilli() + pause}
}

// Chain is what this node holds of one node's blocks. It is a snapshot that nobody may change.
type Chain struct {
	Node identity.NodeKey `json:"node"`
	// Heads has one head for each epoch, in order. None reaches the fork.
	Heads []Head `json:"heads"`
	// Fork is the lowest position at which the node is proven to have signed two blocks, or zero.
	// For a chain of MaxEpochs it is at most the end of the last, which needs no Proof.
	Fork  Position `json:"fork,omitzero"`
	Proof []byte   `json:"proof,omitempty"`
	// Pruned, unless it is zero, is the position below which blocks may have made way for newer ones.
	Pruned Position `json:"pruned,omitzero"`
	// Snapshot, unless it is nil, stands for the blocks that it covers.
	Snapshot *Snapshot `json:"snapshot,omitzero"`
	// Floors has, for each epoch whose first blocks the snapshot has replaced, the lowest that is stored.
	Floors []Position `json:"floors,omitempty"`
	// Offered is the latest checkpoint held, and Tried the last that this node checked and could not use.
	Offered Position `json:"offered,omitzero"`
	Tried   Position `json:"tried,omitzero"`
	// False is the first checkpoint that is proven false, or zero.
	False Position `json:"false,omitzero"`
	// Absent has types of which the chain is known to hold no entry, so that feeds need not read it.
	Absent typeSet `json:"absent,omitzero"`
	// Bytes is what the chain counts against the budget.
	Bytes int64 `json:"bytes"`
}

func (c Chain) find(epoch uint32) (int, bool) {
	return slices.BinarySearchFunc(c.Heads, epoch, func(h Head, epoch uint32) int { return cmp.Compare(h.Position.Epoch(), epoch) })
}

// Head returns the epoch's head, which has height zero if no block of it is held.
func (c Chain) Head(epoch uint32) Head {
	if i, ok := c.find(epoch); ok {
		return c.Heads[i]
	}
	return Head{Position: At(epoch, 0)}
}

// Last returns the head of the latest epoch, or a zero Head.
func (c Chain) Last() Head {
	if len(c.Heads) == 0 {
		return Head{}
	}
	return c.Heads[len(c.Heads)-1]
}

func (c Chain) positions() (heads []Position) {
	for _, head := range c.Heads {
		heads = append(heads, head.Position)
	}
	return heads
}

// Blocks counts the blocks held, over all epochs.
func (c Chain) Blocks() (count uint64) {
	for _, head := range c.Heads {
		count += uint64(head.Position.Height())
	}
	return count
}

// Holds reports whether a block was taken at p, below any fork. It may have gone: see Pruned and Lacks.
func (c Chain) Holds(p Position) bool { return p.Height() > 0 && p <= c.Head(p.Epoch()).Position }

// Voids reports whether a fork proof has voided p.
func (c Chain) Voids(p Position) bool { return c.Fork != 0 && p >= c.Fork }

// Covered returns the last block of an epoch that the snapshot stands for, or the epoch's height zero.
func (c Chain) Covered(epoch uint32) Position { return c.Snapshot.covered(epoch) }

// Lacks reports whether only the snapshot is left of the block at p. Ledger.Recall can fetch it.
func (c Chain) Lacks(p Position) bool { return p < inEpoch(c.Floors, p.Epoch()) }

// Whole reports whether every block that the chain Holds is stored.
func (c Chain) Whole() bool { return c.Pruned == 0 && len(c.Floors) == 0 }

// unchecked reports whether a checkpoint waits for Compact.
func (c Chain) unchecked() bool {
	return c.Offered != 0 && c.Offered != c.Tried && c.Offered != c.Snapshot.position() && c.Pruned == 0
}

// stuck reports whether the last checkpoint that was tried is newer than the snapshot, and may yet be true.
// With every block at hand, a true one can be computed.
func (c Chain) stuck() bool {
	return !c.Whole() && c.False == 0 && c.Tried > c.Snapshot.position()
}

// sameBasis reports whether what was computed from an earlier state of the chain still holds.
func (c Chain) sameBasis(earlier Chain) bool {
	shrunk := slices.ContainsFunc(earlier.Heads, func(h Head) bool { return !c.Holds(h.Position) })
	return !shrunk && c.Snapshot == earlier.Snapshot && c.Fork == earlier.Fork && c.False == earlier.False && c.Pruned == earlier.Pruned
}

// holding notes the types of entries that are about to be added.
func (c Chain) holding(types typeSet) Chain {
	if len(c.Heads) == 0 {
		c.Absent = allTypes
	}
	c.Absent &^= types
	return c
}

func (c Chain) withFloor(floor Position) Chain {
	c.Floors = slices.DeleteFunc(slices.Clone(c.Floors), func(p Position) bool { return p.Epoch() == floor.Epoch() })
	if floor.Height() > 1 {
		c.Floors = append(c.Floors, floor)
	}
	return c
}

func (c Chain) withHead(b *Block) Chain {
	i, started := c.find(b.Epoch())
	c.Heads = slices.Clone(c.Heads)
	if started {
		c.Heads[i] = b.head()
	} else {
		c.Heads = slices.Insert(c.Heads, i, b.head())
	}
	return c
}

// extended returns the chain with b on top of its epoch. The clock plays no part.
func (c Chain) extended(b *Block) (Chain, error) {
	_, started := c.find(b.Epoch())
	head := c.Head(b.Epoch())
	switch {
	case c.Voids(b.Position):
		return c, ErrForked
	case b.Position != head.Position+1:
		return c, ErrGap
	case b.Previous != head.Hash:
		return c, ErrParent
	case started && b.Start != head.End:
		return c, ErrSequence
	case b.Time.UnixMilli() < head.Next:
		return c, ErrTooFast
	}
	c = c.withHead(b)
	if len(c.Heads) >= MaxEpochs {
		// The lowest epochs stay. If the first to arrive did, an author could leave nodes with different ones.
		c.Heads = c.Heads[:MaxEpochs]
		if end := At(c.Last().Position.Epoch(), math.MaxUint32); !c.Voids(end) {
			c.Fork, c.Proof = end, nil
		}
	}
	return c, nil
}

// cut returns the chain as a fork leaves it. below is the block under the fork, if that is held.
func (c Chain) cut(f *Fork, below *Block) Chain {
	c.Fork, c.Proof = f.Position, f.raw
	c.Heads = slices.DeleteFunc(slices.Clone(c.Heads), func(h Head) bool { return h.Position >= f.Position || below != nil && h.Position == below.Position })
	if below != nil {
		c.Heads = append(c.Heads, below.head())
	}
	return c
}
