//go:build interop

package console_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/signer/core/apitypes"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
)

// browser is Chromium with a virtual authenticator. A script error or a breach of the content security policy fails its test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func startBrowser(t *testing.T, more ...chromedp.ExecAllocatorOption) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(cmp.Or(os.Getenv("HANSE_CHROMIUM"), "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.StartTimeout(nodetest.Patience))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(options, more...)...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &browser{t, ctx}
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(360, 700)))

	var faults []string
	var listening sync.WaitGroup
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || strings.Contains(m.Text, "Content Security Policy") {
				faults = append(faults, m.Text)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		listening.Wait()
		require.Empty(t, faults)
	})
	_, err := chromedp.Call(ctx, webauthn.Enable, webauthn.EnableParams{})
	require.NoError(t, err)
	_, err = chromedp.Call(ctx, webauthn.AddVirtualAuthenticator, webauthn.AddVirtualAuthenticatorParams{Options: &webauthn.VirtualAuthenticatorOptions{
		Protocol: "ctap2", Transport: "internal", HasResidentKey: true, HasUserVerification: true, IsUserVerified: true, AutomaticPresenceSimulation: true,
	}})
	require.NoError(t, err)
	b.inject(mishaps)
	b.inject(settling)
	return b
}

// mishaps lets a test lose the reply to one request, dismiss the passkey prompt, or hide the tab.
const mishaps = `{
	const send = fetch.bind(window);
	window.fetch = async (path, init) => {
		const away = window.away;
		const response = await send(path, init);
		// A tab that was hidden meanwhile stays as it was.
		if (window.away !== away) {
			throw new TypeError("Failed to fetch");
		}
		if (path === window.loseReplyTo) {
			window.loseReplyTo = "";
			throw new TypeError("Failed to fetch");
		}
		return response;
	};
	if (navigator.credentials) {
		const get = navigator.credentials.get.bind(navigator.credentials);
		navigator.credentials.get = options => window.dismiss ? Promise.reject(new DOMException("", "NotAllowedError")) : get(options);
	}
	Object.defineProperty(document, "hidden", {get: () => Boolean(window.away)});
}`

// settling defines settled(): the page has loaded, its script has started, and it is neither sending a form nor being left.
const settling = `{
	let shown = false;
	addEventListener("pageshow", () => shown = true);
	addEventListener("submit", event => shown &&= event.defaultPrevented || event.target.method === "dialog");
	navigation.addEventListener("navigate", event => shown &&= event.destination.sameDocument);
	window.settled = () => shown && "ready" in document.documentElement.dataset && !document.querySelector("[aria-busy=true]");
}`

// run is a subtest in the same tab.
func (b *browser) run(name string, test func(*testing.T, *browser)) {
	b.t.Run(name, func(t *testing.T) { test(t, &browser{t, b.ctx}) })
}

// visit types an address, so the browser sends its cookies.
func (b *browser) visit(url, words string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
	b.see(words)
}

// set gives a value to one of the variables of mishaps or of the wallet.
func (b *browser) set(name, value string) { b.eval(fmt.Sprintf(`window.%s = %q`, name, value)) }

func (b *browser) text() string { return b.eval(`document.body.innerText`) }

func (b *browser) value(name string) string {
	return b.eval(fmt.Sprintf(`document.querySelector('[name=%q]').value`, name))
}

// asked waits for the question before a change that cannot be undone.
func (b *browser) asked(words string) {
	b.t.Helper()
	nodetest.Await(b.t, "a question", func() bool { return b.eval(`document.querySelector("dialog[open]")?.innerText ?? ""`) != "" })
	require.Contains(b.t, b.eval(`document.querySelector("dialog").innerText`), words)
}

// confirm presses a button, and says yes to its question.
func (b *browser) confirm(label, question string) {
	b.t.Helper()
	b.press(label)
	b.asked(question)
	b.press(label)
}

// gone waits until the page no longer shows some text.
func (b *browser) gone(words string) {
	b.t.Helper()
	nodetest.Await(b.t, fmt.Sprintf("the end of %q", words), func() bool { return !strings.Contains(b.text(), words) })
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, nodetest.Patience)
	defer cancel()
	require.NoError(b.t, chromedp.Do(ctx, steps...))
}

func (b *browser) inject(script string) {
	_, err := chromedp.Call(b.ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: script})
	require.NoError(b.t, err)
}

// injectWallet gives each page an EIP-1193 wallet that starts on another chain, with the account
// whose index is in window.account. go-ethereum hashes what it signs. The page's text at its last
// prompt is in sessionStorage.shownAtSigning.
func (b *browser) injectWallet(payers ...*nodetest.Payer) {
	var accounts []string
	for _, payer := range payers {
		accounts = append(accounts, strings.ToLower(payer.Address.Hex()))
	}
	b.do(chromedp.ExposeFunc("signTypedData", func(_ context.Context, request []string) (string, error) {
		var typed apitypes.TypedData
		if err := json.Unmarshal([]byte(request[1]), &typed); err != nil {
			return "", err
		}
		if id, _ := typed.Domain.ChainId.MarshalText(); string(id) != request[2] {
			return "", errors.New("the wallet is on another chain")
		}
		hash, _, err := apitypes.TypedDataAndHash(typed)
		if err != nil {
			return "", err
		}
		signature, err := crypto.Sign(hash, payers[slices.Index(accounts, request[0])].Key)
		signature[crypto.RecoveryIDOffset] += 27
		return hexutil.Encode(signature), err
	}))
	b.inject(fmt.Sprintf(`{
		let chain = "0x1";
		window.ethereum = {async request({method, params}) {
			if (window.decline) throw {code: 4001};
			switch (method) {
			case "eth_requestAccounts": return [%s[window.account ?? 0]];
			case "eth_chainId": return chain;
			case "wallet_switchEthereumChain": chain = params[0].chainId; return null;
			case "eth_signTypedData_v4":
				sessionStorage.shownAtSigning = document.body.innerText;
				return signTypedData(...params, chain);
			}
			throw {code: 4200};
		}};
	}`, text(b.t, accounts)))
}

func (b *browser) eval(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
	require.NoError(b.t, err)
	return result
}

// open follows a link from another site, as one in webmail is. The browser sends no strict cookie with it.
func (b *browser) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"))
	b.eval(fmt.Sprintf(`location.href = %q`, url))
}

// see waits until a settled page shows some text. An error message fails at once, unless that or an earlier wait found its text.
func (b *browser) see(words string) {
	b.t.Helper()
	var last string
	defer func() {
		if !strings.Contains(last, words) {
			b.t.Logf("the page says:\n%s", last)
		}
	}()
	nodetest.Await(b.t, fmt.Sprintf("%q on the page", words), func() bool {
		// This fails while one page gives way to the next.
		shown, _ := chromedp.Run(b.ctx, chromedp.Evaluate[[]string](fmt.Sprintf(`{
			const alert = document.querySelector("[data-message][role=alert]:not([data-expected])");
			alert?.toggleAttribute("data-expected", alert.innerText.includes(%q));
			settled() ? [document.body.innerText, alert?.innerText ?? ""] : [];
		}`, words)))
		if len(shown) == 0 {
			return false
		}
		last = shown[0]
		found := strings.Contains(last, words)
		require.True(b.t, found || shown[1] == "", "waiting for %q, the page says: %s", words, shown[1])
		return found
	})
}

// focus waits for the element that a script finds, since a page may still be bringing itself up to date.
func (b *browser) focus(name, script string) {
	b.t.Helper()
	nodetest.Await(b.t, fmt.Sprintf("%q on the page", name), func() bool {
		return b.eval(fmt.Sprintf(`{const found = %s; found?.focus(); String(Boolean(found))}`, script)) == "true"
	})
}

// press uses the keyboard alone, on the first link, button or summary that starts with a label.
func (b *browser) press(label string) {
	b.t.Helper()
	b.focus(label, fmt.Sprintf(`(document.querySelector("dialog[open]") ? [...document.querySelectorAll("dialog button")] :
		[...document.querySelectorAll("main a, main button, summary"), ...document.querySelectorAll("header a, header button")])
		.filter(e => e.checkVisibility() && e.textContent.trim().startsWith(%q)).sort((a, b) => b.matches("button") - a.matches("button"))[0]`, label))
	b.do(chromedp.KeyEvent("\r"))
}

func (b *browser) fill(name, words string) {
	b.t.Helper()
	field := fmt.Sprintf(`document.querySelector('[name=%q]')`, name)
	b.focus(name, field)
	b.eval(fmt.Sprintf(`%s.value = %q`, field, words))
}

// look checks a page at a phone's width. With HANSE_SCREENSHOTS it saves pictures in that folder.
func (b *browser) look(name string) {
	b.t.Helper()
	for _, screen := range []struct {
		name, scheme string
		width        int64
	}{{"dark", "dark", 1200}, {"desktop", "light", 1200}, {"phone", "light", 360}} {
		folder := os.Getenv("HANSE_SCREENSHOTS")
		if folder == "" && screen.name != "phone" {
			continue
		}
		b.do(chromedp.EmulateViewport(screen.width, 700))
		require.Empty(b.t, b.eval(`[
			document.documentElement.scrollWidth > innerWidth && "it is wider than the screen",
			document.title === "ran" && "it ran another's text",
			/<no value>|<nil>|%!/.test(document.body.innerText) && "it shows a Go value",
			...[...document.querySelectorAll(".trust div")].map(e => e.scrollHeight > e.clientHeight && "it clips " + e.title),
			document.querySelectorAll("h1").length !== 1 && "it needs one main heading",
			...[...document.querySelectorAll("input:not([type=hidden]), select, textarea")].map(e => !e.labels.length && e.name + " has no label"),
		].filter(Boolean).join("; ")`), "%s on a %s", name, screen.name)
		if folder != "" {
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}}})
			require.NoError(b.t, err)
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			require.NoError(b.t, err)
			require.NoError(b.t, os.WriteFile(filepath.Join(folder, name+"."+screen.name+".png"), picture, 0o644))
		}
	}
}
