package guard

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const public = "192.0.2.7"

// internet is a resolver and a dialer. Whatever address is dialled, the test's own server answers.
type internet struct {
	*Guard
	names   map[string][]string
	dialled []string
}

func newInternet(t *testing.T, allowLoopback bool) *internet {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		if r.URL.Path == "/loop" {
			http.Redirect(w, r, "/loop", http.StatusFound)
		} else if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusTemporaryRedirect)
		}
	}))
	t.Cleanup(server.Close)
	in := &internet{names: map[string][]string{"example.com": {public}}}
	in.Guard = New(Options{
		AllowLoopback: allowLoopback, TLS: server.Client().Transport.(*http.Transport).TLSClientConfig,
		Resolve: func(_ context.Context, _, host string) (addresses []netip.Addr, err error) {
			for _, text := range in.names[host] {
				addresses = append(addresses, netip.MustParseAddr(text))
			}
			return addresses, nil
		},
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			if in.dialled = append(in.dialled, address); address == "192.0.2.1:443" {
				return nil, errors.New("no route")
			}
			return net.Dial("tcp", server.Listener.Addr().String())
		},
	})
	return in
}

func (in *internet) get(url string) error {
	response, err := in.Client(time.Minute).Get(url)
	if err == nil {
		err = response.Body.Close()
	}
	return err
}

var private = []string{
	"127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.0.9", "100.64.0.1", "0.0.0.0", "224.0.0.1", "255.255.255.255",
	"::1", "::", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "2001:0:a00:1::",
}

func TestURLsThatArePlainlyNotPublicAreRefusedUndialled(t *testing.T) {
	in := newInternet(t, false)
	urls := []string{
		"http://example.com", "ftp://example.com", "example.com", "https://", "https://example.com:99999", "https://localhost", "https://db",
		"https://db.internal", "https://printer.LOCAL.", "https://127.1", "https://0x7f.1", "https://2130706433", "https://①②⑦.0.0.1", "https://example.com@10.0.0.1",
	}
	for _, ip := range private {
		urls = append(urls, "https://"+net.JoinHostPort(ip, "443"))
	}
	for _, url := range urls {
		require.ErrorIs(t, in.Check(url), ErrRefused, url)
		require.Error(t, in.get(url), url)
	}
	require.Empty(t, in.dialled)
	require.NoError(t, in.Check("https://example.com:8443/hook?key=1"))
}

func TestNameIsCheckedAtEachConnectionAndItsAddressDialled(t *testing.T) {
	in := newInternet(t, false)
	in.names["example.com"] = []string{"192.0.2.1", public}
	require.NoError(t, in.get("https://example.com"))
	for _, ip := range private {
		in.names["example.com"] = []string{public, ip}
		require.ErrorIs(t, in.get("https://example.com"), ErrRefused, ip)
	}
	in.names["example.com"] = nil
	require.ErrorIs(t, in.get("https://example.com"), ErrRefused)
	require.Equal(t, []string{"192.0.2.1:443", public + ":443"}, in.dialled)
}

func TestRedirectsAreCheckedAndBounded(t *testing.T) {
	in := newInternet(t, false)
	in.names["inside.example.com"] = []string{"10.0.0.1"}
	require.NoError(t, in.get("https://example.com/?to=/elsewhere"))
	for _, target := range []string{"https://10.0.0.1/", "https://inside.example.com/", "http://example.com/"} {
		require.ErrorIs(t, in.get("https://example.com/?to="+target), ErrRefused, target)
	}
	require.ErrorContains(t, in.get("https://example.com/loop"), fmt.Sprint(maxRedirects, " redirects"))
	for _, address := range in.dialled {
		require.Equal(t, public+":443", address)
	}
}

func TestAllowingLoopbackAllowsNothingElse(t *testing.T) {
	in := newInternet(t, true)
	in.names["127.0.0.1"], in.names["example.com"] = []string{"127.0.0.1"}, []string{"10.0.0.1"}
	require.NoError(t, in.Check("http://localhost:8080"))
	require.NoError(t, in.get("https://127.0.0.1"))
	for _, url := range []string{"https://example.com", "https://192.168.1.1", "http://example.org"} {
		require.ErrorIs(t, in.get(url), ErrRefused, url)
	}
	require.Len(t, in.dialled, 1)
}
