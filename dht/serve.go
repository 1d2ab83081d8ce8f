package dht

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
)

// A source spends a token on each request, each key that it wants peers for, and each bytesPerToken
// either way. An offer costs one more for each bytesPerSignature of its lease, which holds its joins.
const (
	publicRate        = 1000
	localRate         = 50_000
	burstSeconds      = 5
	bytesPerToken     = 2048
	bytesPerSignature = 256
	maxBudget         = 1 << 20
)

func (d *Directory) limiter(from source) *rate.Limiter {
	perSecond := localRate
	if from.scope == public {
		perSecond = publicRate
	}
	return d.limiters.Of(from, rate.Limit(perSecond), burstSeconds*perSecond)
}

// Holdings is what a node does as a holder.
type Holdings struct {
	// Held counts the live listings. Bytes is the size of what it keeps for others.
	Held  int `json:"held"`
	Bytes int `json:"bytes"`
	// Requests counts those that it has answered.
	Requests int64 `json:"requests"`
}

// Holdings reads the present figures.
func (d *Directory) Holdings() Holdings {
	held, bytes := d.shelf.usage(time.Now())
	return Holdings{Held: held, Bytes: bytes, Requests: d.answered.Load()}
}

var errOverRate = errors.New("the source is over its rate")

// meteredReader charges for bytes as they arrive, so that unfinished requests cannot fill memory.
type meteredReader struct {
	io.Reader
	limiter *rate.Limiter
	unpaid  int
}

func (m *meteredReader) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	m.unpaid += n
	tokens := m.unpaid / bytesPerToken
	m.unpaid %= bytesPerToken
	// Even no tokens are refused to a source in debt, which may have finished many requests at once.
	if !m.limiter.AllowN(time.Now(), tokens) {
		return 0, errOverRate
	}
	return n, err
}

// serve answers the one request on a stream.
func (d *Directory) serve(stream network.Stream) {
	from := sourceOf(stream.Conn())
	limiter := d.limiter(from)
	if !limiter.Allow() {
		_ = stream.ResetWithError(network.StreamRateLimited)
		return
	}
	// Work is charged once its size is known. A source in debt waits until it has paid.
	charge := func(tokens int) { limiter.ReserveN(time.Now(), tokens) }
	_ = stream.SetDeadline(time.Now().Add(requestTimeout))
	raw, err := readMessage(&meteredReader{Reader: stream, limiter: limiter})
	if errors.Is(err, errOverRate) {
		_ = stream.ResetWithError(network.StreamRateLimited)
		return
	}
	var req request
	if err != nil || !req.decode(raw) {
		_ = stream.ResetWithError(network.StreamProtocolViolation)
		return
	}
	d.answered.Add(1)
	d.used.Add(stream.Conn().RemotePeer(), time.Now())
	charge(len(req.near))
	for _, o := range req.offers {
		charge(max(1, len(o.lease)/bytesPerSignature))
	}
	req.tie.conn = stream.Conn()
	raw = d.answer(&req, stream.Conn().RemotePeer(), from).encode()
	charge(len(raw) / bytesPerToken)
	if _, err := stream.Write(raw); errors.Join(err, stream.Close()) != nil {
		_ = stream.Reset()
	}
}

func (d *Directory) answer(req *request, asker peer.ID, from source) *reply {
	now := time.Now()
	r := &reply{peers: d.contacts.recommend(req.near, int(req.count), asker, from.scope, now)}
	if req.query != nil {
		r.entries = req.query.answer(d.shelf.under(req.query.key, now))
	}
	winners := 0
	for _, o := range req.offers {
		receipt := d.hold(o, asker, from, req.tie, now)
		winners += len(receipt.winner)
		if winners > maxBudget {
			receipt.winner = nil
		}
		r.receipts = append(r.receipts, receipt)
	}
	return r
}

// readsGrants stands among a query's contents if the reader knows replicas. An older one would take them for forgeries.
const readsGrants digest = 0

func (q *query) answer(items []item) []entry {
	slices.Sort(q.leases)
	slices.Sort(q.contents)
	has := func(digests []digest, d digest) bool {
		_, found := slices.BinarySearch(digests, d)
		return found
	}
	if !has(q.contents, readsGrants) {
		items = slices.DeleteFunc(items, func(it item) bool { return it.lease.grant != nil })
	}
	entries := make([]entry, len(items))
	budget := int(min(q.budget, maxBudget))
	for n := range items {
		i := q.nth(n, len(items))
		it, e := items[i], &entries[i]
		*e = entry{digest: it.lease.digest, ttl: it.ttl, scope: it.scope}
		if budget <= 0 {
			continue
		}
		if !has(q.leases, e.digest) {
			e.lease = it.lease.raw
		}
		if it.content != nil && !has(q.contents, shorten(it.content.hash)) {
			e.content = it.content.raw
		}
		budget -= len(e.lease) + len(e.content)
	}
	return entries
}

// hold checks an offer and shelves it. Only its signer may make one, so nobody can replay a listing
// or spend another's allowance.
func (d *Directory) hold(o offer, sender peer.ID, from source, tied tie, now time.Time) receipt {
	l, err := d.verifyLease(o.lease, d.shelf.get)
	if err != nil || l.signer().Peer() != sender || o.ttl > MaxLifetime {
		return refuse(o.keys, invalid)
	}
	if now.Add(o.ttl).Sub(l.expires).Abs() > MaxSkew {
		return refuse(o.keys, skewed)
	}
	if d.moved(l) {
		return refuse(o.keys, stale)
	}
	r := record{lease: l}
	if !l.withdrawn() {
		r.content = d.shelf.get(l.id()).content
		switch {
		case r.content != nil && r.content.hash == l.content:
		case len(o.content) == 0:
			return refuse(o.keys, needsContent)
		default:
			if r.content, err = d.verifyContent(o.content, l); err != nil || len(r.content.keys) == 0 {
				return refuse(o.keys, invalid)
			}
		}
	}
	barred := func(k key) bool { return r.listedUnder(k) && !d.mayList(r.content, k) }
	result := d.shelf.put(r, from, slices.DeleteFunc(slices.Clone(o.keys), barred), now.Add(o.ttl))
	d.shelf.tie(l, tied)
	for i, k := range o.keys {
		if barred(k) {
			result.statuses = slices.Insert(result.statuses, i, invalid)
		}
	}
	return result
}

// moved reports whether the ledger knows a better line of joins than the lease's.
func (d *Directory) moved(l *lease) bool {
	if d.config.LatestLine == nil {
		return false
	}
	line := d.config.LatestLine(l.agent)
	return len(line) > 0 && line.Last().Signature != l.line.Last().Signature && line.Compare(l.line, d.network) > 0
}

func (d *Directory) mayList(c *content, k key) bool {
	return !c.keys[k] || d.config.Anchor != nil && d.config.Anchor(c.agent)
}
