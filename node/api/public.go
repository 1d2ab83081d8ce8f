package api

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

// certificateLife is how long a loaded certificate is used before its files are read again.
const certificateLife = time.Minute

// TLS serves the certificate in two PEM files, and takes up a renewed one without a restart.
func TLS(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	current, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("api.tls_cert and api.tls_key: %w", err)
	}
	var mu sync.Mutex
	loaded := time.Now()
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(loaded) > certificateLife {
			loaded = time.Now()
			if renewed, err := tls.LoadX509KeyPair(certFile, keyFile); err == nil {
				current = renewed
			} else {
				log.Warn("cannot read the certificate again, so the last one stays", "error", err)
			}
		}
		return new(current), nil
	}}, nil
}

// BehindProxies counts a request that came through one of the proxies against the client that they name.
func BehindProxies(proxies []netip.Prefix, next http.Handler) http.Handler {
	if len(proxies) == 0 {
		return next
	}
	isProxy := func(ip netip.Addr) bool {
		return slices.ContainsFunc(proxies, func(p netip.Prefix) bool { return p.Contains(ip.Unmap()) })
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Only the end of the list was written by the proxies; a client can put anything before that.
		hops := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
		for _, hop := range slices.Backward(hops) {
			from, _ := netip.ParseAddrPort(r.RemoteAddr)
			named, err := netip.ParseAddr(strings.TrimSpace(hop))
			if err != nil || !isProxy(from.Addr()) {
				break
			}
			r.RemoteAddr = netip.AddrPortFrom(named, 0).String()
		}
		next.ServeHTTP(w, r)
	})
}
