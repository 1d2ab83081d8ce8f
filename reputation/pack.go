package reputation

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// claim is an observation as a chain gave it.
type claim struct {
	Observation
	// terms stand for Confirmed.
	terms []term
	// vouched is where its author's home spoke for it.
	vouched ledger.Place
}

func claimOf(o Observation, vouched ledger.Place) claim {
	return claim{o, hashAll(o.Confirmed, capabilityTerm), vouched}
}

// The numbers of a packed claim. Checkpoints hash these bytes, so the order is for ever.
// Those that change most come first, where the mask takes one byte.
const (
	atDay = iota
	atPosition
	atLatency
	atPassed
	atPaid
	atEarned
	atRun
	atTarget
	atAuthor
	atJob
	atHome
	atKind
	atFailed
	atTimedOut
	atStreak
	atLost
	atOverlapped
	atRejected
	atCoherence
	atMarks
	atTerms
	claimNumbers
)

// fullPack is the size at which a pack is closed. One more claim leaves it within an entry.
const fullPack = 100 << 10

// packer writes claims in about ten bytes each. Keys and lists of terms are numbered in the order in
// which they come, and are spelled out after the first claim that has them.
type packer struct {
	b     []byte
	last  [claimNumbers]uint64
	keys  map[[32]byte]uint64
	lists map[string]uint64
}

func (p *packer) add(c *claim) {
	if p.keys == nil {
		p.keys, p.lists = map[[32]byte]uint64{}, map[string]uint64{}
	}
	var spelled []byte
	key := func(key [32]byte) uint64 {
		if _, known := p.keys[key]; !known {
			p.keys[key], spelled = uint64(len(p.keys)), append(spelled, key[:]...)
		}
		return p.keys[key]
	}
	millis := uint64(c.Time.UnixMilli())
	next := [claimNumbers]uint64{
		atDay: millis / dayMilliseconds, atPosition: uint64(c.vouched.Position), atJob: uint64(c.job), atKind: uint64(c.Kind),
		atPassed: uint64(c.Passed), atPaid: uint64(c.Paid), atFailed: uint64(c.Failed), atTimedOut: uint64(c.TimedOut),
		atLatency: uint64(c.LatencyMillis), atEarned: uint64(c.Earned), atLost: uint64(c.Lost), atRun: uint64(c.Run),
		atStreak: uint64(c.Streak), atOverlapped: uint64(c.Overlapped), atRejected: uint64(c.Rejected), atMarks: uint64(c.allMarks()),
	}
	if c.Coherence != nil {
		next[atCoherence] = 1 + uint64(math.Round(*c.Coherence*100))
	}
	next[atAuthor] = key(c.Author)
	next[atTarget] = key(c.Target)
	next[atHome] = key(c.vouched.Node)
	list := appendTerms(nil, c.terms)
	if _, known := p.lists[string(list)]; !known {
		p.lists[string(list)] = uint64(len(p.lists))
		spelled = append(binary.BigEndian.AppendUint16(spelled, uint16(len(list))), list...)
	}
	next[atTerms] = p.lists[string(list)]
	p.b = binary.BigEndian.AppendUint32(p.b, uint32(millis%dayMilliseconds))
	p.b = append(appendChanges(p.b, p.last[:], next[:]), spelled...)
	p.last = next
}

// take returns the pack and starts another.
func (p *packer) take() []byte {
	b := p.b
	*p = packer{}
	return b
}

var errPack = errors.New("packed evidence is malformed")

// unpack visits a pack's claims. Each is valid only during its visit, but for its terms.
func unpack(s cryptobyte.String, visit func(*claim)) error {
	var n [claimNumbers]uint64
	var keys [][32]byte
	var lists [][]term
	key := func(index uint64, to *[32]byte) bool {
		if index == uint64(len(keys)) && s.CopyBytes(to[:]) {
			keys = append(keys, *to)
		}
		if index >= uint64(len(keys)) {
			return false
		}
		*to = keys[index]
		return true
	}
	var c claim
	for !s.Empty() {
		var millis uint32
		var list cryptobyte.String
		ok := s.ReadUint32(&millis)
		if ok {
			s, ok = applyChanges(s, n[:])
		}
		c.setNumbers(&n, millis)
		ok = ok && key(n[atAuthor], (*[32]byte)(&c.Author)) && key(n[atTarget], (*[32]byte)(&c.Target)) && key(n[atHome], (*[32]byte)(&c.vouched.Node))
		if ok && n[atTerms] == uint64(len(lists)) && s.ReadUint16LengthPrefixed(&list) {
			lists = append(lists, parseTerms(list))
		}
		if !ok || n[atTerms] >= uint64(len(lists)) {
			return errPack
		}
		c.terms = lists[n[atTerms]]
		visit(&c)
	}
	return nil
}

// setNumbers writes in place, since a start reads millions.
func (c *claim) setNumbers(n *[claimNumbers]uint64, millis uint32) {
	c.Kind, c.Time, c.Streak = Kind(n[atKind]), time.UnixMilli(int64(n[atDay]*dayMilliseconds+uint64(millis))), uint8(n[atStreak])
	c.Passed, c.Paid, c.Failed, c.TimedOut = uint16(n[atPassed]), uint16(n[atPaid]), uint16(n[atFailed]), uint16(n[atTimedOut])
	c.Overlapped, c.Rejected, c.Run = uint16(n[atOverlapped]), uint16(n[atRejected]), uint8(n[atRun])
	c.LatencyMillis, c.Earned, c.Lost = uint32(n[atLatency]), money.Amount(n[atEarned]), money.Amount(n[atLost])
	c.job, c.marks, c.vouched.Position, c.Coherence = uint32(n[atJob]), marks(n[atMarks]), ledger.Position(n[atPosition]), nil
	if n[atCoherence] > 0 {
		c.Coherence = new(float64(n[atCoherence]-1) / 100)
	}
}

func appendTerms(b []byte, sorted []term) []byte {
	for _, hash := range sorted {
		b = binary.BigEndian.AppendUint64(b, uint64(hash))
	}
	return b
}

func parseTerms(s cryptobyte.String) (list []term) {
	for hash := uint64(0); s.ReadUint64(&hash); {
		list = append(list, term(hash))
	}
	return list
}

// joined is the claim that stands for an agent's join in a pack. An agent's word on itself says nothing else.
func joined(id identity.AgentID, at ledger.Place) claim {
	return claim{Observation: Observation{Author: id, Target: id, Kind: Pin, Time: time.UnixMilli(0)}, vouched: at}
}
