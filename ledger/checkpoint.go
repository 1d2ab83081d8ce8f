package ledger

import (
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"hanse/ledger/identity"
)

// TypeCheckpoint holds the hashes of a snapshot: what is still live of its chain up to some blocks.
// The snapshot is on no chain. Whoever holds those blocks computes it, and others fetch it.
const TypeCheckpoint Type = 6

const checkpointPurpose identity.Purpose = "checkpoint"

var _ = Define(TypeCheckpoint, "checkpoint", checkCheckpoint)

var errCheckpointSignature = errors.New("the checkpoint's agent has not signed it")

// Checkpoint is a checkpoint entry. Nobody may change one that was read from a block.
type Checkpoint struct {
	Agent identity.AgentID
	Time  time.Time
	// Previous is the position of the checkpoint whose snapshot this one goes on from, or zero.
	Previous Position
	// Rules are the numbers of the rules that made the snapshot, rising.
	Rules []uint8
	// Covers has the last block that is summed up of each epoch, rising, and Hashes has those blocks' hashes.
	Covers []Position
	Hashes []identity.Hash
	// Pages has the SHA-256 of each page of the snapshot.
	Pages []identity.Hash

	block *Block
}

// At is the place of the block that holds the checkpoint.
func (c *Checkpoint) At() Place { return c.block.Place }

// Name is that of its Snapshot.
func (c *Checkpoint) Name() identity.Hash { return c.block.Hash }

// Entry signs the checkpoint for a node's chain.
func (c *Checkpoint) Entry(rules Rules, node identity.NodeKey, agent ed25519.PrivateKey) Entry {
	b := binary.BigEndian.AppendUint64(nil, uint64(c.Time.UnixMilli()))
	b = binary.BigEndian.AppendUint64(b, uint64(c.Previous))
	b = append(append(b, byte(len(c.Rules))), c.Rules...)
	b = append(b, byte(len(c.Covers)))
	for i, last := range c.Covers {
		b = append(binary.BigEndian.AppendUint64(b, uint64(last)), c.Hashes[i][:]...)
	}
	for _, page := range c.Pages {
		b = append(b, page[:]...)
	}
	signature := checkpointPurpose.Sign(agent, rules.Network, slices.Concat(node[:], b))
	return Entry{Type: TypeCheckpoint, Agent: identity.AgentOf(agent), Body: append(signature, b...)}
}

func parseCheckpoint(e Entry) (*Checkpoint, error) {
	c, s := &Checkpoint{Agent: e.Agent}, cryptobyte.String(e.Body)
	var epochs uint8
	ok := s.Skip(ed25519.SignatureSize) && readTime(&s, &c.Time) && s.ReadUint64((*uint64)(&c.Previous)) &&
		s.ReadUint8LengthPrefixed((*cryptobyte.String)(&c.Rules)) && s.ReadUint8(&epochs) && epochs > 0
	for i := 1; ok && i < len(c.Rules); i++ {
		ok = c.Rules[i-1] < c.Rules[i]
	}
	c.Covers, c.Hashes = make([]Position, epochs), make([]identity.Hash, epochs)
	var epoch uint32
	for i := 0; ok && i < int(epochs); i++ {
		ok = s.ReadUint64((*uint64)(&c.Covers[i])) && s.CopyBytes(c.Hashes[i][:]) && c.Covers[i].Epoch() > epoch && c.Covers[i].Height() > 0
		epoch = c.Covers[i].Epoch()
	}
	for ok && !s.Empty() {
		var page identity.Hash
		ok = s.CopyBytes(page[:])
		c.Pages = append(c.Pages, page)
	}
	if !ok {
		return nil, errChangeForm
	}
	return c, nil
}

func checkCheckpoint(rules Rules, node identity.NodeKey, e Entry) error {
	if _, err := parseCheckpoint(e); err != nil {
		return err
	}
	signature, content := e.Body[:ed25519.SignatureSize], e.Body[ed25519.SignatureSize:]
	if !checkpointPurpose.Verify(e.Agent, rules.Network, slices.Concat(node[:], content), signature) {
		return errCheckpointSignature
	}
	return nil
}

// CheckpointIn returns a block's first checkpoint, or nil. One that claims to know of later blocks or times is none,
// and so is one that does not cover the checkpoint that it goes on from: nobody could be sure to have that block.
func (r Rules) CheckpointIn(b *Block) *Checkpoint {
	i := slices.IndexFunc(b.Entries, func(e Entry) bool { return e.Type == TypeCheckpoint })
	if i < 0 || !r.Passes(b, i) {
		return nil
	}
	c, _ := parseCheckpoint(b.Entries[i]) // It has passed its check.
	if !c.coversPrevious() || slices.Max(c.Covers) >= b.Position || c.Time.Sub(b.Time) > MaxSkew {
		return nil
	}
	c.block = b
	return c
}

func (c *Checkpoint) coversPrevious() bool {
	return c.Previous == 0 || c.Previous.Height() > 0 && c.Previous <= inEpoch(c.Covers, c.Previous.Epoch())
}

// follows reports whether an honest author can go on to this checkpoint from another, which may be nil.
func (c *Checkpoint) follows(previous *Checkpoint) bool {
	dropsRule := func(number uint8) bool { return !slices.Contains(c.Rules, number) }
	return previous != nil && previous.Agent == c.Agent && c.includes(previous.snapshot(0)) && !slices.ContainsFunc(previous.Rules, dropsRule)
}

// understood reports whether this version has all of the checkpoint's rules.
func (c *Checkpoint) understood() bool {
	return !slices.ContainsFunc(c.Rules, func(number uint8) bool { return liveRules[number].live == nil })
}

// includes reports whether the checkpoint covers all that a snapshot does.
func (c *Checkpoint) includes(s *Snapshot) bool {
	return s == nil || !slices.ContainsFunc(s.Covers, func(p Position) bool { return p > inEpoch(c.Covers, p.Epoch()) })
}

// inEpoch returns the one of some positions that is in an epoch, or that epoch's height zero.
func inEpoch(positions []Position, epoch uint32) Position {
	for _, p := range positions {
		if p.Epoch() == epoch {
			return p
		}
	}
	return At(epoch, 0)
}

func describeCheckpoint(e Entry) []string {
	c, _ := parseCheckpoint(e) // Its check has read it.
	return []string{fmt.Sprintf("Summed up what is still live of this chain up to block %d.", slices.Max(c.Covers).Height())}
}
