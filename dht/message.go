package dht

import (
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/crypto/cryptobyte"
)

const (
	maxMessage = 2 << 20
	maxDigests = 4096
	// maxBatch bounds a request's offers, and the keys across them.
	maxBatch = 256
	maxPeers = 256
)

// request is the protocol's one question. Any of its parts may be empty.
type request struct {
	// near asks for the count peers nearest each key.
	near   []key
	count  uint8
	query  *query
	offers []offer
	// tie is for all the offers. Only its grace is on the wire.
	tie tie
}

// query asks what is held under a key. The reply names all of it, and carries what the asker lacks
// until the budget is spent, beginning start/256 of the way down the list.
type query struct {
	key              key
	start            uint8
	budget           uint32
	leases, contents []digest
}

// nth is the index of the entry that is n-th to be filled, of count.
func (q *query) nth(n, count int) int { return (count*int(q.start)/256 + n) % count }

// offer asks a holder to keep a lease under some keys. The content may be left out.
type offer struct {
	lease, content []byte
	// ttl is the time left, so that a holder's clock need not match the home's.
	ttl  time.Duration
	keys []key
}

type reply struct {
	peers    []peer.AddrInfo
	entries  []entry
	receipts []receipt
	// conn brought the reply. It is not on the wire.
	conn network.Conn
}

// entry names one held lease.
type entry struct {
	digest digest
	// ttl is zero where the lease is there only to overrule an older one under this key.
	ttl time.Duration
	// scope is where the holder saw the home.
	scope          scope
	lease, content []byte
}

// receipt answers an offer, with a status for each of its keys.
type receipt struct {
	statuses []status
	// winner is the lease that made the offer stale.
	winner []byte
}

// status values are on the wire.
type status uint8

const (
	stored status = iota + 1
	needsContent
	stale
	invalid
	skewed
	full
)

func (s status) String() string {
	switch s {
	case stale:
		return "they know a newer listing or a later join"
	case skewed:
		return "this machine's clock is more than a minute from theirs; set it right"
	case full:
		return "they have no more room for this node's listings"
	}
	return "they hold it to be invalid; check that this node has the network's current file"
}

func (r *request) encode() []byte {
	var b cryptobyte.Builder
	addList(&b, r.near, addKey)
	b.AddUint8(r.count)
	b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
		if q := r.query; q != nil {
			addKey(b, q.key)
			b.AddUint8(q.start)
			b.AddUint32(q.budget)
			addList(b, q.leases, addDigest)
			addList(b, q.contents, addDigest)
		}
	})
	addList(&b, r.offers, func(b *cryptobyte.Builder, o offer) {
		addBytes16(b, o.lease)
		addBytes24(b, o.content)
		addTTL(b, o.ttl)
		addList(b, o.keys, addKey)
	})
	if r.tie.grace > 0 {
		addTTL(&b, r.tie.grace)
	}
	return b.BytesOrPanic()
}

func (r *request) decode(s cryptobyte.String) bool {
	var asked cryptobyte.String
	if !readList(&s, &r.near, maxBatch, readKey) || !s.ReadUint8(&r.count) || !s.ReadUint24LengthPrefixed(&asked) {
		return false
	}
	if !asked.Empty() {
		q := new(query)
		r.query = q
		if !readKey(&asked, &q.key) || !asked.ReadUint8(&q.start) || !asked.ReadUint32(&q.budget) ||
			!readList(&asked, &q.leases, maxDigests, readDigest) ||
			!readList(&asked, &q.contents, maxDigests, readDigest) || !asked.Empty() {
			return false
		}
	}
	keysLeft := maxBatch
	return readList(&s, &r.offers, maxBatch, func(s *cryptobyte.String, o *offer) bool {
		ok := readBytes16(s, &o.lease) && readBytes24(s, &o.content) && readTTL(s, &o.ttl) &&
			readList(s, &o.keys, keysLeft, readKey)
		keysLeft -= len(o.keys)
		return ok
	}) && (s.Empty() || readTTL(&s, &r.tie.grace) && r.tie.grace > 0 && s.Empty())
}

func (r *reply) encode() []byte {
	var b cryptobyte.Builder
	addList(&b, r.peers, func(b *cryptobyte.Builder, p peer.AddrInfo) {
		b.AddUint8LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(p.ID)) })
		addAddrs(b, p.Addrs)
	})
	addList(&b, r.entries, func(b *cryptobyte.Builder, e entry) {
		addDigest(b, e.digest)
		addTTL(b, e.ttl)
		b.AddUint8(uint8(e.scope))
		addBytes16(b, e.lease)
		addBytes24(b, e.content)
	})
	addList(&b, r.receipts, func(b *cryptobyte.Builder, r receipt) {
		addList(b, r.statuses, func(b *cryptobyte.Builder, s status) { b.AddUint8(uint8(s)) })
		addBytes16(b, r.winner)
	})
	return b.BytesOrPanic()
}

func (r *reply) decode(s cryptobyte.String) bool {
	return readList(&s, &r.peers, maxPeers, func(s *cryptobyte.String, p *peer.AddrInfo) bool {
		var id cryptobyte.String
		return s.ReadUint8LengthPrefixed(&id) && p.ID.UnmarshalBinary(id) == nil && readAddrs(s, &p.Addrs)
	}) && readList(&s, &r.entries, 2*maxEntries, func(s *cryptobyte.String, e *entry) bool {
		return readDigest(s, &e.digest) && readTTL(s, &e.ttl) && s.ReadUint8((*uint8)(&e.scope)) &&
			readBytes16(s, &e.lease) && readBytes24(s, &e.content)
	}) && readList(&s, &r.receipts, maxBatch, func(s *cryptobyte.String, r *receipt) bool {
		return readList(s, &r.statuses, maxBatch, func(s *cryptobyte.String, status *status) bool {
			return s.ReadUint8((*uint8)(status))
		}) && readBytes16(s, &r.winner)
	}) && s.Empty()
}

func addList[T any](b *cryptobyte.Builder, list []T, add func(*cryptobyte.Builder, T)) {
	b.AddUint16(uint16(len(list)))
	for _, item := range list {
		add(b, item)
	}
}

func readList[T any](s *cryptobyte.String, list *[]T, most int, read func(*cryptobyte.String, *T) bool) bool {
	var count uint16
	if !s.ReadUint16(&count) || int(count) > min(most, len(*s)) {
		return false
	}
	*list = make([]T, count)
	for i := range *list {
		if !read(s, &(*list)[i]) {
			return false
		}
	}
	return true
}

func addKey(b *cryptobyte.Builder, k key)             { b.AddBytes(k[:]) }
func readKey(s *cryptobyte.String, k *key) bool       { return s.CopyBytes(k[:]) }
func addDigest(b *cryptobyte.Builder, d digest)       { b.AddUint64(uint64(d)) }
func readDigest(s *cryptobyte.String, d *digest) bool { return s.ReadUint64((*uint64)(d)) }

func addTTL(b *cryptobyte.Builder, ttl time.Duration) {
	b.AddUint32(uint32(max(ttl, 0).Milliseconds()))
}

func readTTL(s *cryptobyte.String, ttl *time.Duration) bool {
	var milliseconds uint32
	ok := s.ReadUint32(&milliseconds)
	*ttl = time.Duration(milliseconds) * time.Millisecond
	return ok
}

func addBytes16(b *cryptobyte.Builder, data []byte) {
	b.AddUint16(uint16(len(data)))
	b.AddBytes(data)
}

func addBytes24(b *cryptobyte.Builder, data []byte) {
	b.AddUint24(uint32(len(data)))
	b.AddBytes(data)
}

func readBytes16(s *cryptobyte.String, data *[]byte) bool {
	return s.ReadUint16LengthPrefixed((*cryptobyte.String)(data))
}

func readBytes24(s *cryptobyte.String, data *[]byte) bool {
	return s.ReadUint24LengthPrefixed((*cryptobyte.String)(data))
}
