package ledger

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"hanse/ledger/identity"
)

const (
	// MaxBlock is the largest block, in bytes.
	MaxBlock = 256 << 10
	// MaxEntries is the most entries in a block.
	MaxEntries = 1024
	// HeaderSize is the length of a header with its signature, which is how every block starts.
	HeaderSize = signedSize + ed25519.SignatureSize

	signedSize = 161
	version    = 1

	blockPurpose identity.Purpose = "block"
	epochPurpose identity.Purpose = "epoch"
)

// Refusal is the name of the reason why a block or a fork proof was not taken.
type Refusal string

func (r Refusal) Error() string { return "refused: " + string(r) }

// Refusals that the bytes alone prove, so that whoever passed them on is at fault.
const (
	ErrTooLarge  Refusal = "too_large"
	ErrMalformed Refusal = "malformed"
	ErrWork      Refusal = "too_little_work"
	ErrSignature Refusal = "bad_signature"
	ErrEntries   Refusal = "wrong_entries_hash"
	ErrNoFork    Refusal = "not_a_fork"
)

// Refusals that depend on what this node holds, on its clock or on its version.
const (
	ErrVersion  Refusal = "unknown_version"
	ErrKnown    Refusal = "already_held"
	ErrGap      Refusal = "missing_parent"
	ErrParent   Refusal = "wrong_parent"
	ErrSequence Refusal = "wrong_sequence"
	ErrTooFast  Refusal = "too_fast"
	ErrFuture   Refusal = "from_the_future"
	ErrForked   Refusal = "chain_forked"
	ErrBudget   Refusal = "over_budget"
)

// Rules are all that it takes to check a block.
type Rules struct {
	Network identity.NetworkID
	// WorkBits is the proof of work that a join or an epoch costs.
	WorkBits int
}

// Position is an epoch, in the upper 32 bits, and a height in it. Heights start at 1.
// A join's OldHeight is a Position.
type Position uint64

// At makes a Position.
func At(epoch, height uint32) Position { return Position(epoch)<<32 | Position(height) }

// Epoch names one unbroken run of a node's blocks.
func (p Position) Epoch() uint32 { return uint32(p >> 32) }

// Height counts blocks within the epoch.
func (p Position) Height() uint32 { return uint32(p) }

func (p Position) String() string { return fmt.Sprintf("epoch %d height %d", p.Epoch(), p.Height()) }

// Place says where a block stands among all chains.
type Place struct {
	Node identity.NodeKey
	Position
}

func (p Place) String() string { return fmt.Sprintf("%s %s", p.Node, p.Position) }

// Tip is the state of the BasedAgents running hash after Sequence entries.
type Tip struct {
	Sequence uint64        `json:"sequence"`
	Hash     identity.Hash `json:"hash"`
}

func (t Tip) add(e *Entry) Tip { return Tip{t.Sequence + 1, e.After(t.Hash)} }

// Header is the signed part of a block.
type Header struct {
	Place
	// Work is the epoch's proof-of-work nonce.
	Work     [8]byte
	Time     time.Time
	Previous identity.Hash
	// Start is the running hash before the block's first entry.
	Start       Tip
	entriesHash identity.Hash
}

// ParseHeader reads the start of a block and verifies nothing.
func ParseHeader(raw []byte) (h Header, err error) {
	if len(raw) < HeaderSize {
		return h, ErrMalformed
	}
	if raw[0] != version {
		return h, ErrVersion
	}
	s := cryptobyte.String(raw[1:])
	ok := s.CopyBytes(h.Node[:]) && s.ReadUint64((*uint64)(&h.Position)) && s.CopyBytes(h.Work[:]) && readTime(&s, &h.Time) &&
		s.CopyBytes(h.Previous[:]) && s.ReadUint64(&h.Start.Sequence) && s.CopyBytes(h.Start.Hash[:]) && s.CopyBytes(h.entriesHash[:])
	const lastSequence = 1 << 52 // JSON readers keep whole numbers exact up to twice this.
	if !ok || h.Epoch() == 0 || h.Height() == 0 || h.Start.Sequence > lastSequence || (h.Height() == 1) != (h.Previous == identity.Hash{}) {
		return h, ErrMalformed
	}
	return h, nil
}

// Block is a block whose bytes have been verified. Nobody may change it.
type Block struct {
	Header
	Hash    identity.Hash
	Entries []Entry
	// End is the running hash after the last entry.
	End Tip

	raw      []byte
	verdicts []verdict
}

// verdict is the outcome of an entry's Check, which is stored so that it runs only once.
type verdict = byte

const (
	unchecked verdict = iota
	passed
	failed
)

// Bytes is the block as its author signed it.
func (b *Block) Bytes() []byte { return b.raw }

// Hash names the block that raw starts with. raw must have passed ParseHeader.
func (r Rules) Hash(raw []byte) identity.Hash {
	return blockPurpose.Digest(r.Network, raw[:signedSize])
}

// workPrefix is what an epoch's nonce follows.
func (r Rules) workPrefix(node identity.NodeKey, epoch uint32) []byte {
	digest := epochPurpose.Digest(r.Network, binary.BigEndian.AppendUint32(node[:], epoch))
	return digest[:]
}

// VerifyHeader checks the proof of work and the signature at the start of a block.
func (r Rules) VerifyHeader(raw []byte) (Header, error) {
	h, err := ParseHeader(raw)
	switch {
	case err != nil:
		return h, err
	case identity.Work(append(r.workPrefix(h.Node, h.Epoch()), h.Work[:]...)) < r.WorkBits:
		return h, ErrWork
	case !blockPurpose.Verify(h.Node, r.Network, raw[:signedSize], raw[signedSize:HeaderSize]):
		return h, ErrSignature
	}
	return h, nil
}

// Verify checks all that a block's bytes can show, and runs each entry's Check. It keeps raw.
func (r Rules) Verify(raw []byte) (*Block, error) {
	if len(raw) > MaxBlock {
		return nil, ErrTooLarge
	}
	header, err := r.VerifyHeader(raw)
	if err != nil {
		return nil, err
	}
	if sha256.Sum256(raw[HeaderSize:]) != header.entriesHash {
		return nil, ErrEntries
	}
	entries, err := parseEntries(raw[HeaderSize:])
	if err != nil {
		return nil, err
	}
	b := &Block{Header: header, Hash: r.Hash(raw), Entries: entries, End: header.Start, raw: raw, verdicts: make([]verdict, len(entries))}
	for i := range entries {
		b.End = b.End.add(&entries[i])
		b.verdicts[i] = r.judge(header.Node, entries[i])
	}
	return b, nil
}

func (r Rules) judge(node identity.NodeKey, entry Entry) verdict {
	kind, known := kinds[entry.Type]
	switch {
	case !known:
		return unchecked
	case kind.check(r, node, entry) != nil:
		return failed
	}
	return passed
}

func parseEntries(s cryptobyte.String) (entries []Entry, err error) {
	// Counting first costs less than growing the list.
	count := 0
	for rest := s; count == 0 || !rest.Empty(); count++ {
		if count == MaxEntries {
			return nil, ErrTooLarge
		}
		if !new(Entry).read(&rest) {
			return nil, ErrMalformed
		}
	}
	entries = make([]Entry, count)
	for i := range entries {
		entries[i].read(&s)
	}
	return entries, nil
}

// Sign encodes a block. Signing two at one position forks the chain for good: a node writes only
// through its Ledger.
func (r Rules) Sign(key ed25519.PrivateKey, h Header, entries ...Entry) []byte {
	size := 0
	for i := range entries {
		size += entries[i].room()
	}
	body := make([]byte, 0, size)
	for i := range entries {
		body = entries[i].append(body)
	}
	node, entriesHash := identity.NodeOf(key), sha256.Sum256(body)
	b := binary.BigEndian.AppendUint64(append([]byte{version}, node[:]...), uint64(h.Position))
	b = binary.BigEndian.AppendUint64(append(b, h.Work[:]...), uint64(h.Time.UnixMilli()))
	b = binary.BigEndian.AppendUint64(append(b, h.Previous[:]...), h.Start.Sequence)
	b = append(append(b, h.Start.Hash[:]...), entriesHash[:]...)
	return slices.Concat(b, blockPurpose.Sign(key, r.Network, b), body)
}

// Fork proves that a node signed two blocks at one position.
type Fork struct {
	Place
	raw []byte
}

// Bytes is the two signed headers.
func (f *Fork) Bytes() []byte { return f.raw }

// VerifyFork checks a fork proof.
func (r Rules) VerifyFork(raw []byte) (*Fork, error) {
	if len(raw) != 2*HeaderSize {
		return nil, ErrMalformed
	}
	first, err := r.VerifyHeader(raw)
	if err != nil {
		return nil, err
	}
	second, err := r.VerifyHeader(raw[HeaderSize:])
	if err != nil {
		return nil, err
	}
	if first.Place != second.Place || r.Hash(raw) == r.Hash(raw[HeaderSize:]) {
		return nil, ErrNoFork
	}
	return &Fork{first.Place, raw}, nil
}
