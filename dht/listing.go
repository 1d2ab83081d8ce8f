package dht

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/multiformats/go-multiaddr"
	"golang.org/x/crypto/cryptobyte"

	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/ledger/identity"
)

// The signed formats are frozen: a change takes a new format number and a new protocol name.
const (
	leaseFormat, grantedLeaseFormat                  = 1, 2
	leasePurpose                    identity.Purpose = "listing"
)

// The reasons for refusing a listing, besides those of its manifest and its joins.
var (
	ErrMalformed = errors.New("the listing is malformed")
	ErrSignature = errors.New("the agent's home did not sign this listing")
	ErrOperator  = errors.New("the manifest's operator did not sign for this agent, manifest and payout address")
)

// Draft is what a home chooses to list.
type Draft struct {
	// Manifest, in a Listing, has the prices that a buyer pays.
	Manifest *manifest.Manifest
	// Payout is where buyers pay: with a Fee, the gateway's wallet.
	Payout common.Address
	Line   identity.Line
	// OperatorSignature covers the text of Mandate.
	OperatorSignature []byte
	Fee               *fee.Fee
	// Consent is set for an agent that a wallet owns.
	Consent *identity.Consent
	// Grant is set where a replica lists the agent. At the home, it makes the listing a notice of that grant.
	Grant *Grant
}

// Listing is a Draft whose signatures have been checked. Listings are shared: do not change one.
type Listing struct {
	Draft
	Agent identity.AgentID
	Home  identity.NodeKey
	// Replica is zero in the home's own listing.
	Replica identity.NodeKey
	// Addrs are those of Node's signed addresses that are safe to dial, given who passed them on.
	Addrs   []multiaddr.Multiaddr
	Version uint64
	// Expires is by the home's clock.
	Expires time.Time

	record
	scope scope
	// servers are the listings that this one stands for, if there are several.
	servers []*Listing
}

// Bytes returns the signed form, which Verify reads.
func (l *Listing) Bytes() []byte {
	var b cryptobyte.Builder
	addBytes16(&b, l.lease.raw)
	b.AddBytes(l.content.raw)
	return b.BytesOrPanic()
}

// Verify checks a listing's bytes and keeps only its public addresses. It does not read the clock.
func Verify(raw []byte, network identity.NetworkID, workBits int) (*Listing, error) {
	var signed cryptobyte.String
	s := cryptobyte.String(raw)
	if !s.ReadUint16LengthPrefixed(&signed) {
		return nil, ErrMalformed
	}
	r := rules{network, workBits}
	lease, err := r.verifyLease(signed, func(listingID) record { return record{} })
	if err != nil {
		return nil, err
	}
	content, err := r.verifyContent(s, lease)
	if err != nil {
		return nil, err
	}
	return record{lease, content}.listing(public), nil
}

// record is an agent's lease and, unless it is withdrawn or yet to be fetched, the content.
type record struct {
	lease   *lease
	content *content
}

func (r record) listing(from scope) *Listing {
	return &Listing{
		Draft:   Draft{r.content.manifest, r.content.payout, r.lease.line, r.content.operatorSignature, r.content.fee, r.content.consent, r.lease.grant},
		Agent:   r.lease.agent,
		Home:    r.lease.line.Last().Home,
		Replica: r.lease.replica,
		Addrs:   from.filter(r.lease.addrs),
		Version: r.lease.version,
		Expires: r.lease.expires,
		record:  r,
		scope:   from,
	}
}

func (r record) listedUnder(k key) bool {
	if r.content == nil {
		return false
	}
	_, listed := r.content.keys[k]
	return listed
}

// size is what the record counts against limits in bytes.
func (r record) size() int {
	const bookkeeping, perKey = 512, 128
	if r.content == nil {
		return bookkeeping + len(r.lease.raw)
	}
	return bookkeeping + len(r.lease.raw) + len(r.content.raw) + perKey*len(r.content.keys)
}

// lease is the small signed part of a listing, which each renewal replaces.
type lease struct {
	raw     []byte
	digest  digest
	agent   identity.AgentID
	version uint64
	expires time.Time
	// content is the SHA-256 of the content. Zero makes the lease a tombstone.
	content identity.Hash
	line    identity.Line
	rawLine []byte
	addrs   []multiaddr.Multiaddr
	// grant is set where replica signed the lease. Otherwise the home did.
	grant   *Grant
	replica identity.NodeKey
}

// listingID names the leases that replace each other: the home's for an agent, or one replica's.
type listingID struct {
	agent   identity.AgentID
	replica identity.NodeKey
}

func (l *lease) id() listingID { return listingID{l.agent, l.replica} }

func (l *lease) signer() identity.NodeKey {
	if l.grant != nil {
		return l.replica
	}
	return l.line.Last().Home
}

// lapsed is true once the lease's grant has expired.
func (l *lease) lapsed(now time.Time) bool { return l.grant != nil && !now.Before(l.grant.Expires) }

func (l *lease) withdrawn() bool { return l.content == identity.Hash{} }

// plausible reports whether a clock within MaxSkew of ours could hold the lease to be running.
func (l *lease) plausible(now time.Time) bool {
	return l.expires.After(now.Add(-MaxSkew)) && !l.expires.After(now.Add(MaxLifetime+MaxSkew)) && !l.lapsed(now)
}

// content is the part of a listing that stays the same from one renewal to the next.
type content struct {
	raw               []byte
	hash              identity.Hash
	agent             identity.AgentID
	payout            common.Address
	operatorSignature []byte
	fee               *fee.Fee
	consent           *identity.Consent
	manifest          *manifest.Manifest
	// keys says where the listing belongs, and whether that key is for anchors only.
	keys map[key]bool
}

// digest is the start of a SHA-256, by which peers tell each other what they have.
type digest uint64

func shorten(hash identity.Hash) digest { return digest(binary.BigEndian.Uint64(hash[:])) }

// rules are what a network asks of a listing.
type rules struct {
	network  identity.NetworkID
	workBits int
}

// signLease is for the home where grant is nil.
func (r rules) signLease(signer ed25519.PrivateKey, line identity.Line, grant *Grant, content identity.Hash,
	version uint64, expires time.Time, addrs []multiaddr.Multiaddr) []byte {
	format, right := uint8(leaseFormat), line.Bytes()
	if grant != nil {
		node := identity.NodeOf(signer)
		format, right = grantedLeaseFormat, slices.Concat(node[:], grant.raw)
	}
	var b cryptobyte.Builder
	b.AddUint8(format)
	b.AddUint64(version)
	b.AddUint64(uint64(expires.UnixMilli()))
	b.AddBytes(content[:])
	addBytes16(&b, right)
	addAddrs(&b, addrs)
	signed := b.BytesOrPanic()
	return append(signed, leasePurpose.Sign(signer, r.network, signed)...)
}

// parseLease reads a lease without checking any signature.
func parseLease(raw []byte) (*lease, error) {
	l := &lease{raw: slices.Clone(raw), digest: shorten(sha256.Sum256(raw))}
	var format uint8
	var expires uint64
	var right cryptobyte.String
	s := cryptobyte.String(l.raw)
	if !s.ReadUint8(&format) || !s.ReadUint64(&l.version) || !s.ReadUint64(&expires) ||
		!s.CopyBytes(l.content[:]) || !s.ReadUint16LengthPrefixed(&right) ||
		!readAddrs(&s, &l.addrs) || len(s) != ed25519.SignatureSize {
		return nil, ErrMalformed
	}
	if err := l.readRight(format, right); err != nil {
		return nil, err
	}
	l.agent, l.expires = l.line.Last().Agent, time.UnixMilli(int64(expires))
	return l, nil
}

// readRight reads by what right the signer lists the agent: the joins, or its own key and a grant.
func (l *lease) readRight(format uint8, right cryptobyte.String) (err error) {
	if format == leaseFormat {
		l.rawLine = right
		l.line, err = identity.ParseLine(right)
		return err
	}
	if format != grantedLeaseFormat || !right.CopyBytes(l.replica[:]) || l.replica == (identity.NodeKey{}) {
		return ErrMalformed
	}
	l.grant, err = parseGrant(right)
	if err != nil {
		return err
	}
	l.line, l.rawLine = l.grant.Line, l.grant.rawLine
	if !l.grant.Names(l.replica) && !l.isNotice() || l.content != l.grant.content && !l.withdrawn() {
		return ErrGrant
	}
	return nil
}

// verifyLease checks the signatures, and the joins unless the known record has the same.
func (r rules) verifyLease(raw []byte, known func(listingID) record) (*lease, error) {
	l, err := parseLease(raw)
	if err != nil {
		return nil, err
	}
	before := known(l.id()).lease
	if before != nil && bytes.Equal(before.raw, raw) {
		return before, nil
	}
	end := len(raw) - ed25519.SignatureSize
	if !leasePurpose.Verify(l.signer(), r.network, raw[:end], raw[end:]) {
		return nil, ErrSignature
	}
	if l.grant != nil && !r.isGranted(l.grant) {
		return nil, ErrGrant
	}
	if before == nil || !bytes.Equal(before.rawLine, l.rawLine) {
		if err := l.line.Verify(r.network, r.workBits); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// beats orders the leases of one listingID: by line of joins, then version, then bytes.
func (r rules) beats(l, other *lease) bool {
	if other == nil {
		return true
	}
	if !bytes.Equal(l.rawLine, other.rawLine) {
		if order := l.line.Compare(other.line, r.network); order != 0 {
			return order > 0
		}
	}
	if l.version != other.version {
		return l.version > other.version
	}
	return bytes.Compare(l.raw, other.raw) > 0
}

func encodeContent(draft Draft) ([]byte, error) {
	var b cryptobyte.Builder
	b.AddBytes(draft.Line.Last().Agent[:])
	b.AddBytes(draft.Payout[:])
	b.AddUint8LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(draft.OperatorSignature) })
	addTerms(&b, draft)
	b.AddBytes(draft.Manifest.Raw)
	return b.Bytes()
}

// verifyContent checks that raw is what the lease signs for, and that its operator agreed.
func (r rules) verifyContent(raw []byte, l *lease) (*content, error) {
	if sha256.Sum256(raw) != l.content {
		return nil, ErrSignature
	}
	c, err := r.parseContent(raw)
	if err == nil && !r.belongs(c, l.line) {
		return nil, ErrMalformed
	}
	return c, err
}

func (r rules) parseContent(raw []byte) (*content, error) {
	c := &content{raw: slices.Clone(raw), hash: sha256.Sum256(raw)}
	s := cryptobyte.String(c.raw)
	if !s.CopyBytes(c.agent[:]) || !s.CopyBytes(c.payout[:]) ||
		!s.ReadUint8LengthPrefixed((*cryptobyte.String)(&c.operatorSignature)) || !c.readTerms(&s) {
		return nil, ErrMalformed
	}
	m, err := manifest.ParseListed(s)
	if err != nil {
		return nil, fmt.Errorf("the listing's manifest: %w", err)
	}
	if !(Draft{m, c.payout, nil, c.operatorSignature, c.fee, c.consent, nil}).agreed(r.network, c.agent) {
		return nil, ErrOperator
	}
	c.manifest, c.keys = c.fee.Apply(m), r.keysOf(c.agent, m)
	return c, nil
}
