package dht

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// linger is how long offers to one peer are gathered into one request.
	linger        = 2 * time.Millisecond
	maxBatchBytes = 256 << 10
)

// batch is the offers on their way to one peer. It is guarded by Directory.outboxMu until it is sent.
type batch struct {
	request
	editions    []*edition
	keys, bytes int
	sent        chan struct{}
	reply       *reply
}

// delivery is a peer's answer about one edition under one key.
type delivery struct {
	status status
	winner []byte
	peers  []peer.AddrInfo
}

// deliver offers an edition to a peer, with the content only if the peer lacks it. It returns nil if
// the peer did not answer.
func (d *Directory) deliver(to peer.AddrInfo, e *edition, k key, wantPeers bool) *delivery {
	if e.long && !d.willTie(to, e) {
		return nil
	}
	withContent := !e.stocked.has(to.ID)
	delivered := d.post(to, e, k, withContent, wantPeers)
	if delivered != nil && delivered.status == needsContent && !withContent {
		delivered = d.post(to, e, k, true, wantPeers)
	}
	if delivered != nil && delivered.status == stored {
		e.stocked.add(to.ID)
	}
	return delivered
}

// post adds an offer to the peer's open batch and waits for the reply. Whoever opens a batch sends it.
func (d *Directory) post(to peer.AddrInfo, e *edition, k key, withContent, wantPeers bool) *delivery {
	d.outboxMu.Lock()
	b := d.outbox[to.ID]
	opened := b == nil || b.keys == maxBatch || b.bytes > maxBatchBytes
	if opened {
		b = &batch{request: request{count: nearby}, sent: make(chan struct{})}
		d.outbox[to.ID] = b
	}
	i, j := b.add(e, k, withContent, wantPeers)
	d.outboxMu.Unlock()

	if opened {
		time.Sleep(linger)
		d.outboxMu.Lock()
		if d.outbox[to.ID] == b {
			delete(d.outbox, to.ID)
		}
		d.outboxMu.Unlock()
		if d.takesTies(to.ID) {
			b.tie.grace = d.grace()
		}
		b.reply, _ = d.ask(to, &b.request)
		close(b.sent)
	}
	<-b.sent
	if b.reply == nil || i >= len(b.reply.receipts) || j >= len(b.reply.receipts[i].statuses) {
		return nil
	}
	if b.tie.grace > 0 {
		e.ties.note(to.ID, b.reply.conn)
	} else {
		e.ties.note(to.ID, nil)
	}
	return &delivery{b.reply.receipts[i].statuses[j], b.reply.receipts[i].winner, b.reply.peers}
}

// add returns which offer has the edition, and which of its keys is k.
func (b *batch) add(e *edition, k key, withContent, wantPeers bool) (offerAt, keyAt int) {
	if offerAt = slices.Index(b.editions, e); offerAt < 0 {
		offerAt = len(b.editions)
		b.editions = append(b.editions, e)
		b.offers = append(b.offers, offer{lease: e.lease.raw, ttl: time.Until(e.until)})
		b.bytes += len(e.lease.raw)
	}
	o := &b.offers[offerAt]
	if withContent && e.content != nil && o.content == nil {
		o.content = e.content.raw
		b.bytes += len(o.content)
	}
	if wantPeers && !slices.Contains(b.near, k) {
		b.near = append(b.near, k)
	}
	o.keys = append(o.keys, k)
	b.keys++
	return offerAt, len(o.keys) - 1
}
