package guard

import (
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"hanse/internal/lazy"
)

var (
	// reservedRanges are the special-purpose ranges that netip has no method for, and the IPv6 ranges
	// that carry an IPv4 address inside.
	reservedRanges = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4"), netip.MustParsePrefix("::/8"),
		netip.MustParsePrefix("2001::/32"), netip.MustParsePrefix("2002::/16"), netip.MustParsePrefix("fec0::/10"),
	}
	// publicName wants a last label that starts with a letter: resolvers read 127.1 and 0x7f.1 as addresses.
	publicName = lazy.Regexp(`^([\pL\pM\pN_-]+\.)+\pL[\pL\pM\pN-]*$`)
	localName  = lazy.Regexp(`\.(localhost|localdomain|local|internal|lan|home\.arpa)$`)
)

// PublicHost judges a URL's host from its text alone. Whoever dials must still check what a name resolves to.
func PublicHost(host string) bool {
	host = strings.TrimSuffix(strings.ToLower(norm.NFKC.String(host)), ".")
	if ip, err := netip.ParseAddr(host); err == nil {
		return PublicAddress(ip)
	}
	return publicName.MatchString(host) && !localName.MatchString(host)
}

// PublicAddress reports whether an address is one on the internet.
func PublicAddress(ip netip.Addr) bool {
	ip = ip.Unmap().WithZone("")
	return ip.IsGlobalUnicast() && !ip.IsPrivate() &&
		!slices.ContainsFunc(reservedRanges, func(reserved netip.Prefix) bool { return reserved.Contains(ip) })
}

func loopbackHost(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}
