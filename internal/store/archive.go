package store

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/klauspost/compress/s2"
)

// Compactions rewrite all that the tables hold, and more often as the store grows. So a flush gathers the archived
// values into packs, which are large enough for the value log, and leaves in the tables only where each one is.
// A pack is a row of compressed chunks. It is written once, and goes only when it expires.
const (
	// packPrefix sorts between the format and the ledger's keys, so compactions keep passing it and find what has expired.
	packPrefix = "history/"
	// inPack is Badger's user flag on a key whose value is a place in a pack.
	inPack = 1
	// A value under leastArchived is little longer than its place would be.
	leastArchived = 64
	chunkSize     = 8 << 10
	// packExpiryStep, in seconds, is how far apart the expiries of one pack's values may be.
	packExpiryStep = 3600
)

// Archive is SetFor for a value that is seldom read and all but never changed. It costs a busy store less, but
// its space may stay taken, even if it is replaced or deleted, until two hours after its lifetime.
func (tx *Tx) Archive(key string, value []byte, lifetime time.Duration) {
	tx.SetFor(key, value, lifetime)
	c := tx.writes[key]
	c.archived = len(value) >= leastArchived && len(value) < largeValue
	tx.writes[key] = c
}

// chunk is some values, joined and compressed.
type chunk struct {
	members []*versions
	data    []byte
}

func chunksOf(members []*versions) (chunks []chunk, total int) {
	// Neighbouring keys have similar values.
	slices.SortFunc(members, compareKeys)
	var joined []byte
	first := 0
	for i, h := range members {
		joined = append(joined, h.newest.value...)
		if len(joined) >= chunkSize || i == len(members)-1 {
			data := s2.Encode(nil, joined)
			chunks, total = append(chunks, chunk{members[first : i+1], data}), total+len(data)
			joined, first = joined[:0], i+1
		}
	}
	return chunks, total
}

// packExpiry outlasts the value by a step at least, so that a reader who finds the value finds its pack.
func packExpiry(value uint64) uint64 {
	if value == 0 {
		return 0
	}
	return (value/packExpiryStep + 2) * packExpiryStep
}

// pack returns the entries that stand for the recent archived values, by key, with those of their packs.
// It leaves out the values that are too few to fill one.
func (w *writer) pack() map[string]*badger.Entry {
	byExpiry := map[uint64][]*versions{}
	for _, h := range w.now.recent.keys {
		// A store in memory has no value log.
		if h.newest.archived && w.journal.dir != "" {
			expiry := packExpiry(h.newest.expiresAt)
			byExpiry[expiry] = append(byExpiry[expiry], h)
		}
	}
	entries := map[string]*badger.Entry{}
	var name, pack []byte
	for expiry, members := range byExpiry {
		chunks, left := chunksOf(members)
		if left < largeValue {
			continue
		}
		for _, c := range chunks {
			if pack == nil {
				// No other flush starts from this commit.
				name = binary.AppendUvarint(binary.AppendUvarint(nil, w.now.base.txn.ReadTs()), uint64(len(entries)))
			}
			at := place{chunkStart: uint32(len(pack)), chunkSize: uint16(len(c.data))}
			for _, h := range c.members {
				at.size = uint16(len(h.newest.value))
				entries[h.key] = &badger.Entry{Key: []byte(h.key), Value: at.in(name), ExpiresAt: h.newest.expiresAt, UserMeta: inPack}
				at.start += at.size
			}
			pack, left = append(pack, c.data...), left-len(c.data)
			if left == 0 || len(pack) >= largeValue && left >= largeValue {
				key := packPrefix + string(name)
				entries[key], pack = &badger.Entry{Key: []byte(key), Value: pack, ExpiresAt: expiry}, nil
			}
		}
	}
	return entries
}

// place is where a chunk is in its pack, and a value in that chunk. It is stored big-endian, before the pack's name.
type place struct {
	chunkStart             uint32
	chunkSize, start, size uint16
}

func (p place) in(pack []byte) []byte {
	order := binary.BigEndian
	return append(order.AppendUint16(order.AppendUint16(order.AppendUint16(order.AppendUint32(nil, p.chunkStart), p.chunkSize), p.start), p.size), pack...)
}

func readPlace(b []byte) (p place, pack []byte) {
	order := binary.BigEndian
	return place{order.Uint32(b), order.Uint16(b[4:]), order.Uint16(b[6:]), order.Uint16(b[8:])}, b[10:]
}

// unpack visits the value that Badger's stands for. Checksums have vouched for the place and the pack.
func (s snapshot) unpack(e entry, stored []byte, visit func([]byte) error) error {
	if e.item.UserMeta() != inPack {
		return visit(stored)
	}
	at, name := readPlace(stored)
	var joined []byte
	err := s.read(packPrefix+string(name), func(pack []byte) (err error) {
		joined, err = s2.Decode(nil, pack[at.chunkStart:][:at.chunkSize])
		return err
	})
	switch {
	case err == nil:
		return visit(joined[at.start:][:at.size])
	case !errors.Is(err, ErrNotFound):
		return err
	case e.item.ExpiresAt() != 0:
		return errPackExpired
	}
	return s.health.note(damage("the store", "lacks the pack that holds %.80q", e.key))
}

// errPackExpired is met after the clock has been set back: the key is live again, but its value is gone.
var errPackExpired = errors.New("the value's pack has expired")
