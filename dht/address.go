package dht

import (
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/crypto/cryptobyte"
)

const (
	maxAddrs     = 16
	maxAddrBytes = 255
)

// scope is how near an address is. A peer may name addresses at its own scope or farther out.
// The values are on the wire.
type scope uint8

const (
	public scope = iota
	private
	loopback
	undialable
)

// scopeOf takes a name to be private, since it may resolve to anything.
func scopeOf(addr multiaddr.Multiaddr) scope {
	if len(addr) == 0 {
		return undialable
	}
	ip, isIP := ipOf(addr)
	switch code := addr[0].Code(); {
	case code == multiaddr.P_DNS || code == multiaddr.P_DNS4 || code == multiaddr.P_DNS6:
		return private
	case !isIP || ip.Is4In6() || ip.IsLinkLocalUnicast():
		return undialable
	case ip.IsLoopback():
		return loopback
	case manet.IsPrivateAddr(addr[:1]):
		return private
	case manet.IsPublicAddr(addr[:1]) && !nat64.Contains(ip):
		return public
	}
	return undialable
}

// nat64 addresses wrap any IPv4 address, private ones included.
var nat64 = netip.MustParsePrefix("64:ff9b::/32")

func ipOf(addr multiaddr.Multiaddr) (netip.Addr, bool) {
	if len(addr) == 0 || addr[0].Code() != multiaddr.P_IP4 && addr[0].Code() != multiaddr.P_IP6 {
		return netip.Addr{}, false
	}
	return netip.AddrFromSlice(addr[0].RawValue())
}

// filter keeps the addresses that a peer at this scope may ask us to dial, the farthest first.
func (s scope) filter(addrs []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	var kept []multiaddr.Multiaddr
	for _, addr := range addrs {
		if scopeOf(addr) <= s && len(addr.Bytes()) <= maxAddrBytes {
			kept = append(kept, addr)
		}
	}
	slices.SortStableFunc(kept, func(a, b multiaddr.Multiaddr) int { return int(scopeOf(a)) - int(scopeOf(b)) })
	return kept[:min(len(kept), maxAddrs)]
}

// source is what limits are counted against: a public address range, or one peer nearer than that.
type source struct {
	name  string
	scope scope
	// relayed says that the range is a relay's, and the peer may be anywhere.
	relayed bool
}

func sourceOf(conn network.Conn) source { return sourceAt(conn.RemotePeer(), conn.RemoteMultiaddr()) }

func sourceAt(id peer.ID, addr multiaddr.Multiaddr) source {
	_, err := addr.ValueForProtocol(multiaddr.P_CIRCUIT)
	relayed := err == nil
	ip, _ := ipOf(addr)
	if s := scopeOf(addr); ip.IsValid() && !relayed && (s == private || s == loopback) {
		return source{name: string(id), scope: s}
	}
	bits := 48
	if ip.Is4() {
		bits = 24
	}
	return source{name: netip.PrefixFrom(ip, bits).Masked().String(), scope: public, relayed: relayed}
}

// claimedSource is where a peer that has not answered yet is said to be.
func claimedSource(p peer.AddrInfo) source {
	if len(p.Addrs) == 0 {
		return source{name: string(p.ID)}
	}
	return sourceAt(p.ID, p.Addrs[0])
}

// byRange splits peers, which come nearest first, into the nearest of each range and the rest.
// Keys cost nothing, so only the first kind can be taken for different parties.
func byRange(peers []*candidate) (distinct, rest []*candidate) {
	taken := make(map[source]bool, len(peers))
	for _, c := range peers {
		if c.from.relayed || taken[c.from] {
			rest = append(rest, c)
			continue
		}
		taken[c.from] = true
		distinct = append(distinct, c)
	}
	return distinct, rest
}

func addAddrs(b *cryptobyte.Builder, addrs []multiaddr.Multiaddr) {
	b.AddUint8(uint8(len(addrs)))
	for _, addr := range addrs {
		b.AddUint8LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(addr.Bytes()) })
	}
}

// readAddrs skips addresses that it cannot parse, which may be of a newer transport.
func readAddrs(s *cryptobyte.String, addrs *[]multiaddr.Multiaddr) bool {
	var count uint8
	if !s.ReadUint8(&count) || count > maxAddrs {
		return false
	}
	for range count {
		var raw cryptobyte.String
		if !s.ReadUint8LengthPrefixed(&raw) {
			return false
		}
		if addr, err := multiaddr.NewMultiaddrBytes(raw); err == nil {
			*addrs = append(*addrs, addr)
		}
	}
	return true
}
