package manifest

import (
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

func (r *reader) endpointURL(n *node) string {
	text, ok := r.string(n)
	address := webURL(text)
	switch {
	case !ok:
	case address == nil:
		r.fault(n, `%q is not a web address; write one such as "https://agent.example.com"`, clip(text))
	case address.User != nil:
		r.fault(n, "has a user name or password, which everyone could read in the listing; remove it")
	case r.AllowLocalEndpoints:
	case !publicHost(address.Hostname()):
		r.fault(n, "%q is not a public host; write a public https:// address (--allow-local-endpoints accepts a local one)", clip(address.Hostname()))
	case address.Scheme != "https":
		r.fault(n, "is not HTTPS; start it with https://")
	}
	return text
}

// webURL returns nil unless text is an absolute HTTP or HTTPS address.
func webURL(text string) *url.URL {
	const longest = 2048
	address, err := url.Parse(text)
	if err != nil || len(text) > longest || address.Hostname() == "" || address.Scheme != "https" && address.Scheme != "http" {
		return nil
	}
	if _, err := strconv.ParseUint("0"+address.Port(), 10, 16); err != nil {
		return nil
	}
	return address
}

var (
	// reservedRanges are the special-purpose ranges that netip has no method for.
	reservedRanges = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4"), netip.MustParsePrefix("::/8"),
		netip.MustParsePrefix("2002::/16"), netip.MustParsePrefix("fec0::/10"),
	}
	// publicName wants a last label that starts with a letter: resolvers read 127.1 and 0x7f.1 as addresses.
	publicName = regexp.MustCompile(`^([\pL\pM\pN_-]+\.)+\pL[\pL\pM\pN-]*$`)
	localName  = regexp.MustCompile(`\.(localhost|localdomain|local|internal|lan|home\.arpa)$`)
)

// publicHost judges from the text alone. Whoever dials must still check what a name resolves to.
func publicHost(host string) bool {
	host = strings.TrimSuffix(strings.ToLower(norm.NFKC.String(host)), ".")
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return publicName.MatchString(host) && !localName.MatchString(host)
	}
	ip = ip.Unmap().WithZone("")
	return ip.IsGlobalUnicast() && !ip.IsPrivate() &&
		!slices.ContainsFunc(reservedRanges, func(reserved netip.Prefix) bool { return reserved.Contains(ip) })
}
