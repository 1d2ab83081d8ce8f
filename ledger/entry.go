package ledger

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"hanse/ledger/identity"
)

// MaxBody is the largest body of an entry, in bytes.
const MaxBody = 128 << 10

// ErrEntrySize means that an entry cannot go in a block.
var ErrEntrySize = errors.New("the entry is too large for the chain")

// Type says how to read an entry's body. Numbers are for ever; docs/internals/ledger-format.md lists them.
type Type uint16

// typeSet has a bit for each type. Those from 64 up share that of type 0.
type typeSet uint64

const allTypes = ^typeSet(0)

func setOf(types ...Type) (set typeSet) {
	for _, t := range types {
		set |= 1 << (min(t, 64) % 64)
	}
	return set
}

// Check decides whether an entry on node's chain is well formed and signed. It runs once for each
// entry, on many goroutines, and must depend on its arguments alone. An entry that fails stays in
// its block and is shown to no reader, so nodes that know different types hold the same blocks.
type Check func(rules Rules, node identity.NodeKey, entry Entry) error

type kind struct {
	name  string
	check Check
}

var kinds = map[Type]kind{}

// Define adds an entry type. Call it to initialise a package-level variable.
func Define(number Type, name string, check Check) Type {
	if taken, ok := kinds[number]; ok {
		panic(fmt.Sprintf("entry type %d is both %s and %s", number, taken.name, name))
	}
	kinds[number] = kind{name, check}
	return number
}

func (t Type) String() string {
	if known, ok := kinds[t]; ok {
		return known.name
	}
	return fmt.Sprintf("type_%d", uint16(t))
}

// Entry is one statement on a chain. Everything in it is public for ever.
type Entry struct {
	Type Type
	// Agent is who acted.
	Agent identity.AgentID
	// Time is the chain's word for when, to the millisecond. If zero, staging sets it.
	Time time.Time
	// Nonce and Subject feed the BasedAgents running hash, and are usually empty. Subject is the
	// hash of something that is not in the body, such as a private receipt.
	Nonce   []byte
	Subject identity.Hash
	Body    []byte
}

// ProfileHash is the BasedAgents profile_hash: the subject, or else the hash of the body.
func (e *Entry) ProfileHash() identity.Hash {
	if e.Subject != (identity.Hash{}) {
		return e.Subject
	}
	return sha256.Sum256(e.Body)
}

// Timestamp writes a time as the running hash covers it.
func Timestamp(t time.Time) string { return string(appendTimestamp(nil, t)) }

// appendTimestamp starts from RFC 3339, which package time writes several times as fast as any other layout.
func appendTimestamp(b []byte, t time.Time) []byte {
	b = t.UTC().AppendFormat(b, time.RFC3339)
	ms := t.Nanosecond() / 1e6
	return append(b[:len(b)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z')
}

// After returns the BasedAgents entry_hash of this entry when it follows previous.
func (e *Entry) After(previous identity.Hash) identity.Hash {
	var text [2 * sha256.Size]byte
	b := make([]byte, 0, 288)
	profile := e.ProfileHash()
	b = appendField(b, hex.AppendEncode(text[:0], previous[:]))
	b = appendField(b, e.Agent[:])
	b = appendField(b, hex.AppendEncode(text[:0], e.Nonce))
	b = appendField(b, hex.AppendEncode(text[:0], profile[:]))
	return sha256.Sum256(appendField(b, appendTimestamp(text[:0], e.Time)))
}

func appendField(b, field []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(field))), field...)
}

// lastTime is the end of the year 9999, in Unix milliseconds: the last that a timestamp can show.
const lastTime = 253402300799999

func readTime(s *cryptobyte.String, t *time.Time) bool {
	var milliseconds uint64
	ok := s.ReadUint64(&milliseconds) && milliseconds <= lastTime
	*t = time.UnixMilli(int64(milliseconds)).UTC()
	return ok
}

func (e *Entry) fits() bool {
	return len(e.Body) <= MaxBody && len(e.Nonce) <= identity.MaxNonce && uint64(e.Time.UnixMilli()) <= lastTime
}

// room is enough for the entry's bytes.
func (e *Entry) room() int {
	const fixed = 80
	return fixed + len(e.Nonce) + len(e.Body)
}

func (e *Entry) append(b []byte) []byte {
	b = binary.BigEndian.AppendUint16(slices.Grow(b, e.room()), uint16(e.Type))
	b = binary.BigEndian.AppendUint64(append(b, e.Agent[:]...), uint64(e.Time.UnixMilli()))
	b = append(append(b, byte(len(e.Nonce))), e.Nonce...)
	if e.Subject == (identity.Hash{}) {
		b = append(b, 0)
	} else {
		b = append(append(b, 1), e.Subject[:]...)
	}
	return appendField(b, e.Body)
}

func (e *Entry) read(s *cryptobyte.String) bool {
	var hasSubject uint8
	var length uint32
	return s.ReadUint16((*uint16)(&e.Type)) && s.CopyBytes(e.Agent[:]) && readTime(s, &e.Time) &&
		s.ReadUint8LengthPrefixed((*cryptobyte.String)(&e.Nonce)) && s.ReadUint8(&hasSubject) &&
		(hasSubject == 0 || hasSubject == 1 && s.CopyBytes(e.Subject[:]) && e.Subject != identity.Hash{}) &&
		s.ReadUint32(&length) && s.ReadBytes(&e.Body, int(length)) && e.fits()
}
