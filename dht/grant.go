package dht

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"hanse/ledger/identity"
)

const (
	// MaxReplicas is how many nodes one grant may name.
	MaxReplicas = 32

	grantPurpose identity.Purpose = "grant"
)

// ErrGrant refuses a listing that its grant does not cover.
var ErrGrant = errors.New("the agent's home did not grant this node, manifest and payout address")

// Grant is a home's word on which other nodes may sell for an agent, on what terms and until when. It names all
// of them, so a later grant revokes what it leaves out. Do not change one.
type Grant struct {
	Line     identity.Line
	Replicas []identity.NodeKey
	// Issued and Expires are by the home's clock.
	Issued, Expires time.Time

	raw, rawLine []byte
	// content is the hash of the one listing content that it allows.
	content identity.Hash
}

// Grant signs a grant of one of this node's agents. It replaces before, which may be nil.
func (d *Directory) Grant(draft Draft, replicas []identity.NodeKey, lifetime time.Duration, before *Grant) (*Grant, error) {
	if len(replicas) > MaxReplicas {
		return nil, fmt.Errorf("an agent may have %d replicas", MaxReplicas)
	}
	draft.Grant = nil
	c, err := d.check(draft)
	if err != nil {
		return nil, err
	}
	issued := time.Now()
	if before != nil {
		issued = latest(issued, before.Issued.Add(time.Millisecond))
	}
	var b cryptobyte.Builder
	addBytes16(&b, draft.Line.Bytes())
	b.AddUint64(uint64(issued.UnixMilli()))
	b.AddUint64(uint64(time.Now().Add(lifetime).UnixMilli()))
	b.AddBytes(c.hash[:])
	addList(&b, replicas, func(b *cryptobyte.Builder, node identity.NodeKey) { b.AddBytes(node[:]) })
	signed := b.BytesOrPanic()
	return parseGrant(append(signed, grantPurpose.Sign(d.config.Key, d.network, signed)...))
}

// parseGrant checks no signature.
func parseGrant(raw []byte) (g *Grant, err error) {
	g = &Grant{raw: slices.Clone(raw)}
	var issued, expires uint64
	readNode := func(s *cryptobyte.String, node *identity.NodeKey) bool { return s.CopyBytes(node[:]) }
	s := cryptobyte.String(g.raw)
	if !s.ReadUint16LengthPrefixed((*cryptobyte.String)(&g.rawLine)) || !s.ReadUint64(&issued) || !s.ReadUint64(&expires) ||
		!s.CopyBytes(g.content[:]) || !readList(&s, &g.Replicas, MaxReplicas, readNode) || len(s) != ed25519.SignatureSize {
		return nil, ErrMalformed
	}
	g.Issued, g.Expires = time.UnixMilli(int64(issued)).UTC(), time.UnixMilli(int64(expires)).UTC()
	g.Line, err = identity.ParseLine(g.rawLine)
	return g, err
}

// MarshalText writes the signed bytes in base64.
func (g *Grant) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, g.raw), nil
}

// UnmarshalText checks only the form. Directory.CheckGrant does the rest.
func (g *Grant) UnmarshalText(text []byte) error {
	raw, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return err
	}
	parsed, err := parseGrant(raw)
	if err == nil {
		*g = *parsed
	}
	return err
}

// Home is the node that signed the grant.
func (g *Grant) Home() identity.NodeKey { return g.Line.Last().Home }

// Agent is the one that the grant is for.
func (g *Grant) Agent() identity.AgentID { return g.Line.Last().Agent }

// Names reports whether the node is one of the replicas.
func (g *Grant) Names(node identity.NodeKey) bool { return slices.Contains(g.Replicas, node) }

// Covers reports whether the grant is for exactly this line, manifest and payout address.
func (g *Grant) Covers(draft Draft) bool {
	raw, err := encodeContent(draft)
	return err == nil && sha256.Sum256(raw) == g.content && bytes.Equal(draft.Line.Bytes(), g.rawLine)
}

// Replaces orders one agent's grants: by line of joins, then by time. other may be nil.
func (g *Grant) Replaces(other *Grant, network identity.NetworkID) bool {
	switch {
	case other == nil:
		return true
	case !bytes.Equal(g.rawLine, other.rawLine):
		return g.Line.Compare(other.Line, network) > 0
	}
	return g.Issued.After(other.Issued)
}

func (r rules) isGranted(g *Grant) bool {
	end := len(g.raw) - ed25519.SignatureSize
	return grantPurpose.Verify(g.Home(), r.network, g.raw[:end], g.raw[end:])
}

// CheckGrant checks that the agent's home signed the draft's grant, for that draft. It does not ask whom the
// grant names, or read the clock.
func (d *Directory) CheckGrant(draft Draft) error {
	if !d.isGranted(draft.Grant) || !draft.Grant.Covers(draft) {
		return ErrGrant
	}
	return draft.Line.Verify(d.network, d.workBits)
}

// isNotice is true of the lease by which a home spreads its latest grant. It offers nothing.
func (l *lease) isNotice() bool { return l.grant != nil && l.replica == l.grant.Home() }

// allows reports whether a replica's lease still stands under this grant, which may be later than its own.
func (g *Grant) allows(l *lease) bool {
	return g.Names(l.replica) && g.content == l.content && bytes.Equal(g.rawLine, l.rawLine)
}

// combine makes one listing of an agent's live ones, or returns nil if none stands. newest is the latest grant seen.
func combine(live []*Listing, newest *Grant) *Listing {
	var servers []*Listing
	home := slices.IndexFunc(live, func(l *Listing) bool { return l.lease.grant == nil })
	for _, l := range live {
		// The home's own listing changes a moment before its grant does.
		outdated := home >= 0 && (l.lease.content != live[home].lease.content || l.Home != live[home].Home)
		if l.lease.grant == nil || newest != nil && newest.allows(l.lease) && !l.lease.isNotice() && !outdated {
			servers = append(servers, l)
		}
	}
	switch len(servers) {
	case 0:
		return nil
	case 1:
		return servers[0]
	}
	// The home's Replica is zero, so it comes first.
	slices.SortFunc(servers, func(a, b *Listing) int { return bytes.Compare(a.Replica[:], b.Replica[:]) })
	combined := *servers[0]
	combined.servers = servers
	return &combined
}

// Node is the one that Addrs belong to: the home, or a replica.
func (l *Listing) Node() identity.NodeKey {
	if l.Replica != (identity.NodeKey{}) {
		return l.Replica
	}
	return l.Home
}

// Replicated reports whether more than one node serves the listing.
func (l *Listing) Replicated() bool { return len(l.servers) > 1 }

// Servers returns the listing once for each node that serves it. The home comes first, if it is one of them.
func (l *Listing) Servers() []*Listing {
	if !l.Replicated() {
		return []*Listing{l}
	}
	servers := make([]*Listing, len(l.servers))
	for i, server := range l.servers {
		at := *l
		at.Replica, at.Addrs, at.servers = server.Replica, server.Addrs, nil
		servers[i] = &at
	}
	return servers
}
