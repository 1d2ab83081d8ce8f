// Package guard fetches URLs that strangers supply, without letting them reach a private address.
package guard

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"
)

const (
	maxURL       = 2048
	maxRedirects = 3
	maxAddresses = 8
	dialTimeout  = 10 * time.Second
	// leastDial is what each of a name's addresses gets before the next is tried.
	leastDial = 2 * time.Second
)

// ErrRefused is in every error for a URL that the guard will not fetch.
var ErrRefused = errors.New("is not a public https:// address")

// Options have safe zero values.
type Options struct {
	// AllowLoopback also lets through this machine's own address, with or without TLS. It is for a devnet.
	AllowLoopback bool
	// Resolve, Dial and TLS replace the system's.
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	TLS     *tls.Config
}

// Guard is an http.RoundTripper, and safe for concurrent use.
type Guard struct {
	options   Options
	transport *http.Transport
}

// New makes a Guard. It uses no proxy, which would resolve names out of its sight.
func New(options Options) *Guard {
	if options.Resolve == nil {
		options.Resolve = net.DefaultResolver.LookupNetIP
	}
	if options.Dial == nil {
		options.Dial = new(net.Dialer).DialContext
	}
	g := &Guard{options: options}
	g.transport = &http.Transport{
		DialContext: g.dial, TLSClientConfig: options.TLS, TLSHandshakeTimeout: dialTimeout,
		MaxIdleConns: 64, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: 64 << 10,
	}
	return g
}

// Check judges a URL from its text, so that a bad one can be refused when it is given.
func (g *Guard) Check(text string) error {
	address, err := url.Parse(text)
	if err != nil || len(text) > maxURL {
		return ErrRefused
	}
	return g.check(address)
}

func (g *Guard) check(address *url.URL) error {
	if _, err := strconv.ParseUint("0"+address.Port(), 10, 16); err != nil {
		return ErrRefused
	}
	host := address.Hostname()
	if address.Scheme == "https" && PublicHost(host) ||
		(address.Scheme == "https" || address.Scheme == "http") && g.options.AllowLoopback && loopbackHost(host) {
		return nil
	}
	return ErrRefused
}

// Client gives up on a request, its redirects and its body after timeout. The caller bounds how much it reads.
func (g *Guard) Client(timeout time.Duration) *http.Client {
	return &http.Client{Transport: g, Timeout: timeout, CheckRedirect: func(_ *http.Request, earlier []*http.Request) error {
		if len(earlier) > maxRedirects {
			return fmt.Errorf("more than %d redirects", maxRedirects)
		}
		return nil
	}}
}

// RoundTrip checks every request, and so every redirect.
func (g *Guard) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := g.check(r.URL); err != nil {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, fmt.Errorf("%.100q %w", r.URL.Host, err)
	}
	return g.transport.RoundTrip(r)
}

// Close drops the idle connections.
func (g *Guard) Close() { g.transport.CloseIdleConnections() }

// dial connects to the very address that it checked, so a name cannot change its answer in between.
func (g *Guard) dial(ctx context.Context, network, hostAndPort string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	host, port, err := net.SplitHostPort(hostAndPort)
	if err != nil {
		return nil, err
	}
	addresses, err := g.options.Resolve(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("%.100q %w", host, ErrRefused)
	for _, ip := range addresses {
		if !PublicAddress(ip) && (!g.options.AllowLoopback || !ip.IsLoopback()) {
			return nil, err
		}
	}
	addresses = addresses[:min(len(addresses), maxAddresses)]
	for i, ip := range addresses {
		timeout := leastDial
		if i == len(addresses)-1 {
			timeout = dialTimeout
		}
		trying, cancel := context.WithTimeout(ctx, timeout)
		var conn net.Conn
		conn, err = g.options.Dial(trying, network, net.JoinHostPort(ip.Unmap().String(), port))
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}
