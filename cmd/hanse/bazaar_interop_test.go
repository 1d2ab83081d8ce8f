//go:build interop

package main

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/node/api/bazaar"
	"hanse/node/call"
	"hanse/node/tokens"
)

func TestInteropOutsidersFindAndPayASeller(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 2})
	service, api := nodetest.Serve(t, nodetest.Echo), d.Nodes[0].API
	publishOffer(t, d.Nodes[1], nodetest.Offer{Price: "0.01", Probe: "false"}, "--to", service.URL)
	nodetest.Await(t, "the index", func() bool {
		var found bazaar.Matches
		return json.Unmarshal([]byte(nodetest.Fetch(http.MethodGet, api+"/discovery/search?query=repeats+input", "").Body), &found) == nil && len(found.Resources) == 1
	})
	findAndPay := fmt.Sprintf("findAndPay(%q, 'repeats input', %q)", api, d.EVM.Accounts[0].Key)
	requirePaid := func(t *testing.T, answer call.Answer) {
		require.Equal(t, call.Completed, answer.Status)
		require.EqualValues(t, 10_000, (&call.Result{Answer: answer}).Signed().Amount)
	}

	t.Run("stock clients", func(t *testing.T) {
		program := "import { findAndPay } from './bazaar-buy.mjs'; console.log(await " + findAndPay + ")"
		requirePaid(t, printedBy[call.Answer](t, script(t, nil, "node", "--input-type=module", "--eval", program)))
	})

	t.Run("a page on another origin", func(t *testing.T) {
		bundle, err := script(t, nil, "npx", "--no", "--", "esbuild", "bazaar-buy.mjs", "--bundle", "--global-name=shop", "--log-level=error", "--alias:url=./no-url.mjs").Output()
		require.NoError(t, err)
		site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/shop.js" {
				w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
				_, _ = w.Write(bundle)
				return
			}
			fmt.Fprintf(w, `<!doctype html><body><script src="/shop.js"></script><script>
				shop.%s.catch(String).then(text => document.body.append(Object.assign(document.createElement("output"), {textContent: text})))</script>`, findAndPay)
		}))
		defer site.Close()
		var answer call.Answer
		text := outputOfPage(t, site.URL)
		require.NoError(t, json.Unmarshal([]byte(text), &answer), text)
		requirePaid(t, answer)
	})

	t.Run("a generated client", func(t *testing.T) {
		dir := t.TempDir()
		require.NoError(t, script(t, nil, "openapi-python-client", "generate", "--url", api+"/openapi.json", "--meta", "none", "--output-path", filepath.Join(dir, "generated")).Run())
		program := fmt.Sprintf(`
import json
from generated import AuthenticatedClient
from generated.api.buying import buy
from generated.models import NativePurchase
result = buy.sync(client=AuthenticatedClient(%q, %q), body=NativePurchase(target=%q, input_={"text": "hello"}))
print(json.dumps(result.to_dict()))`, api, mustJSON[tokens.Token](t, d.Nodes[0].Dir, "token", "create", "generated").Secret, nodetest.Capability)
		requirePaid(t, printedBy[call.Answer](t, script(t, []string{"PYTHONPATH=" + dir}, "python3", "-B", "-c", program)))
	})
}

// outputOfPage opens a page in Chromium, and waits for its output element.
func outputOfPage(t *testing.T, url string) string {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(cmp.Or(os.Getenv("HANSE_CHROMIUM"), "chromium")), chromedp.DisableGPU,
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.StartTimeout(nodetest.Patience))
	ctx, cancel := context.WithTimeout(t.Context(), nodetest.Patience)
	defer cancel()
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	defer stop()
	ctx, closeTab := chromedp.NewContext(ctx)
	defer closeTab()
	require.NoError(t, chromedp.Do(ctx, chromedp.Navigate(url)))
	text, err := chromedp.Run(ctx, chromedp.Text(chromedp.CSS("output")))
	require.NoError(t, err)
	return strings.TrimSpace(text)
}
