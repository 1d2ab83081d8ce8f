package config

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/multiformats/go-multiaddr"

	"hanse/internal/money"
)

// Duration is a setting such as "90s".
type Duration struct{ time.Duration }

func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d *Duration) UnmarshalText(text []byte) (err error) {
	if d.Duration, err = time.ParseDuration(string(text)); err != nil {
		return fmt.Errorf("%q is not a duration: give a unit, as in \"30s\", \"10m\" or \"48h\"", text)
	}
	return nil
}

// Dollars is a setting or flag such as "0.40".
type Dollars struct{ Amount money.Amount }

func (d Dollars) MarshalText() ([]byte, error) { return []byte(d.Amount.Dollars()), nil }

func (d *Dollars) UnmarshalText(text []byte) (err error) {
	d.Amount, err = money.ParseUSD(strings.TrimPrefix(strings.TrimSpace(string(text)), "$"))
	return err
}

// Multiaddrs parses a list of addresses.
func Multiaddrs(texts []string) (addresses []multiaddr.Multiaddr, err error) {
	for _, text := range texts {
		address, err := multiaddr.NewMultiaddr(text)
		if err != nil {
			return nil, fmt.Errorf("%q is not a multiaddr such as /ip4/0.0.0.0/tcp/7440", text)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// PeerAddresses returns the QUIC and TCP multiaddrs of a host name or IP address and a port.
func PeerAddresses(host, port string) []string {
	family := "dns"
	if ip := net.ParseIP(host); ip.To4() != nil {
		family = "ip4"
	} else if ip != nil {
		family = "ip6"
	}
	base := "/" + family + "/" + host
	return []string{base + "/udp/" + port + "/quic-v1", base + "/tcp/" + port}
}

// ProxyRanges parses the proxies.
func (a API) ProxyRanges() (ranges []netip.Prefix, err error) {
	for _, text := range a.Proxies {
		prefix, err := netip.ParsePrefix(text)
		if ip, notIP := netip.ParseAddr(text); notIP == nil {
			prefix, err = ip.Prefix(ip.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not an address or a range such as 10.0.0.0/8", text)
		}
		ranges = append(ranges, prefix)
	}
	return ranges, nil
}

// Port returns the UDP or TCP port of an address.
func Port(address multiaddr.Multiaddr) string {
	udp, _ := address.ValueForProtocol(multiaddr.P_UDP)
	tcp, _ := address.ValueForProtocol(multiaddr.P_TCP)
	return udp + tcp
}
