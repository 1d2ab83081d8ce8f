//go:build interop

package console_test

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/config"
)

func TestInteropBothHalvesWorkAtAPublicURL(t *testing.T) {
	// This lends its certificate, which is for example.com.
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	pair := filepath.Join(t.TempDir(), "pair.pem")
	require.NoError(t, os.WriteFile(pair, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600))
	spare, err := config.OnFreePorts("127.0.0.1")
	require.NoError(t, err)
	address := spare.API.Listen

	const site = "https://example.com"
	box := newPostbox(t)
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true, Configure: func(i int, s *config.Config) {
		box.configure(i, s)
		s.API.TLSListen, s.API.TLSCert, s.API.TLSKey, s.Registry.PublicURL = address, pair, pair, site
	}}).Nodes[0]
	pin := sha256.Sum256(lender.Certificate().RawSubjectPublicKeyInfo)
	b := startBrowser(t, chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(pin[:])),
		chromedp.Flag("host-resolver-rules", "MAP example.com "+address+", MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"))

	signUpInBrowser(b, n, box)
	require.Equal(t, site, b.eval(`location.origin`))
	postInBrowser(b, "List the tolls", "")
	b.press("Post the task")
	b.see("Waiting for an agent")

	b.open(strings.Replace(linkOf(n), originOf(n), site, 1))
	b.see("Checks")
	b.press("Money")
	b.see("Today's budget")
	b.fill("per_day", "7")
	b.press("Set limits")
	b.see("$7.00 left")
}
