package dht

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"hanse/internal/work"
	"hanse/ledger/identity"
)

const (
	claimPurpose identity.Purpose = "claim"
	// A wallet's arbiters are so many bootstrap nodes, and so many of the peers nearest its key.
	bootstrapArbiters, nearArbiters = 2, 3
	arbiterTimeout                  = 3 * time.Second
	// A claim matters only until its payment is mined.
	claimsKept = 1 << 16
)

// claim is a public key, the node that claims it, and that key's signature of the node. The key is
// derived from a payment's name, so only those who have been shown the payment can claim it.
type claim [2*ed25519.PublicKeySize + ed25519.SignatureSize]byte

type claimKey = [ed25519.PublicKeySize]byte

func (c *claim) key() claimKey          { return claimKey(c[:32]) }
func (c *claim) node() identity.NodeKey { return identity.NodeKey(c[32:64]) }

func (r rules) signClaim(payment string, node identity.NodeKey) claim {
	seed := identity.Purpose("claim/key").Digest(r.network, []byte(payment))
	private := ed25519.NewKeyFromSeed(seed[:])
	return claim(slices.Concat(private.Public().(ed25519.PublicKey), node[:], claimPurpose.Sign(private, r.network, node[:])))
}

func (r rules) isSigned(c claim) bool {
	return claimPurpose.Verify(c.key(), r.network, c[32:64], c[64:])
}

// Claim reports whether this node is the first to claim a payment to a wallet, which other nodes may sell for too.
// Call it before the payment's name is public. Two nodes that reach one honest arbiter in common never both win.
func (d *Directory) Claim(ctx context.Context, wallet common.Address, payment string) bool {
	own := d.signClaim(payment, identity.NodeOf(d.config.Key))
	beats := func(first claim) bool {
		return first.key() == own.key() && first.node() != own.node() && d.isSigned(first)
	}

	// One arbiter is asked before the others, so that two nodes that race do not both lose.
	arbiters := d.arbitersOf(wallet)
	for answered := false; !answered && len(arbiters) > 0; arbiters = arbiters[1:] {
		var first claim
		first, answered = d.askArbiter(ctx, arbiters[0], own)
		if beats(first) {
			return false
		}
	}
	var lost atomic.Bool
	work.Each(arbiters, func(_ int, arbiter peer.AddrInfo) {
		first, _ := d.askArbiter(ctx, arbiter, own)
		if beats(first) {
			lost.Store(true)
		}
	})
	return !lost.Load()
}

// arbitersOf includes this node, and has the order that other nodes give the same peers.
func (d *Directory) arbitersOf(wallet common.Address) (arbiters []peer.AddrInfo) {
	now := time.Now()
	add := func(p peer.AddrInfo) {
		if !slices.ContainsFunc(arbiters, func(other peer.AddrInfo) bool { return other.ID == p.ID }) {
			arbiters = append(arbiters, p)
		}
	}
	if d.config.Bootstrap != nil {
		for _, p := range d.config.Bootstrap() {
			c := d.contacts.lookup(p, now)
			if len(arbiters) < bootstrapArbiters && !c.suspect(now) && d.keepsClaims(p.ID) {
				add(p)
			}
		}
	}
	target := key(identity.Purpose("key/wallet").Digest(d.network, wallet[:])).position()
	near := d.contacts.nearest(target, nearArbiters, func(c *contact) bool { return c.good(now) && d.keepsClaims(c.ID) })
	near = append(near, contact{AddrInfo: peer.AddrInfo{ID: d.host.ID()}, position: d.contacts.self})
	slices.SortFunc(near, func(a, b contact) int { return cmp.Compare(a.position^target, b.position^target) })
	for _, c := range near {
		add(c.AddrInfo)
	}
	return arbiters
}

// keepsClaims is false of a peer that is known to hold listings alone, as an older release does.
func (d *Directory) keepsClaims(id peer.ID) bool {
	spoken, _ := d.host.Peerstore().SupportsProtocols(id, d.protocol, d.claimProtocol) // An unknown peer speaks none.
	return len(spoken) == 0 || slices.Contains(spoken, d.claimProtocol)
}

// askArbiter returns the first claim that the arbiter got for that key.
func (d *Directory) askArbiter(ctx context.Context, arbiter peer.AddrInfo, own claim) (first claim, answered bool) {
	if arbiter.ID == d.host.ID() {
		return d.decide(own), true
	}
	if !d.connected(arbiter.ID) {
		d.host.Peerstore().AddAddrs(arbiter.ID, arbiter.Addrs, peerstore.TempAddrTTL)
	}
	// A payer who hangs up must not make the arbiters seem silent.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), arbiterTimeout)
	defer cancel()
	raw, _, err := d.exchange(ctx, arbiter.ID, d.claimProtocol, own[:])
	if err != nil || len(raw) != len(first) {
		d.contacts.missed(arbiter, time.Now())
		return first, false
	}
	return claim(raw), true
}

func (d *Directory) decide(c claim) (first claim) {
	first, known, _ := d.claims.PeekOrAdd(c.key(), c)
	if known {
		return first
	}
	return c
}

func (d *Directory) serveClaim(stream network.Stream) {
	if !d.limiter(sourceOf(stream.Conn())).Allow() {
		_ = stream.ResetWithError(network.StreamRateLimited)
		return
	}
	_ = stream.SetDeadline(time.Now().Add(requestTimeout))
	var c claim
	_, err := io.ReadFull(stream, c[:])
	if err != nil || !d.isSigned(c) {
		_ = stream.ResetWithError(network.StreamProtocolViolation)
		return
	}
	first := d.decide(c)
	_, _ = stream.Write(first[:]) // The asker takes silence for no answer.
	_ = stream.Close()
}
