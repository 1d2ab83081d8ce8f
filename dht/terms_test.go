package dht

import (
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

// hostedDraft is a DexL agent at 0.002 that the operator's wallet owns, and whose home takes 10%.
func hostedDraft(t testing.TB, home string) Draft {
	m, err := manifest.Parse([]byte(`{"name": "hosted", "description": "Counts words.", "version": "1.0.0", "service_type": "tool",
		"capabilities": ["text.count"], "endpoint": "https://agent.example", "pricing": {"model": "per_call", "max_price_usd": 0.002}}`))
	require.NoError(t, err)
	owner := crypto.PubkeyToAddress(operator.PublicKey)
	join := identity.Join{Home: identity.NodeOf(keyNamed(home))}
	join.OwnedBy(owner, testRules.network)
	join.Nonce, err = identity.FindWork(t.Context(), append(join.Agent[:], join.Challenge(testRules.network)...), testRules.workBits)
	require.NoError(t, err)
	consent := &identity.Consent{Owner: owner, Home: join.Home, Salt: [16]byte{5}, Issued: time.UnixMilli(1_799_999_000_000)}
	consent.Signature, err = identity.SignText(operator, consent.Text(testRules.network, owner.Hex(), m.Digest().String()))
	require.NoError(t, err)
	return Draft{Manifest: m, Payout: payout, Line: identity.Line{join}, Consent: consent, Fee: &fee.Fee{Rule: fee.Rule{Scope: "global", Percent: 10_000_000}, Seller: owner}}
}

// If this fails, the change is wrong: the format is frozen.
func TestGoldenHostedListing(t *testing.T) {
	draft := hostedDraft(t, "home")
	raw := golden(t, "hosted")
	require.Equal(t, raw, encodeListing(t, "home", draft.Line, draft))
	l, err := Verify(raw, testRules.network, testRules.workBits)
	require.NoError(t, err)
	require.Equal(t, raw, encodeListing(t, "home", l.Line, l.Draft))
	require.Equal(t, []money.Amount{2200, 2000}, []money.Amount{l.Manifest.Capabilities[0].Price, l.Manifest.Capabilities[0].OwnPrice()})
	require.Equal(t, []common.Address{payout, draft.Consent.Owner}, []common.Address{l.Payout, l.Payee()})
}

func TestAHomeCannotListWhatTheOwnerDidNotSign(t *testing.T) {
	elsewhere, keyed := hostedDraft(t, "other"), service{name: "alpha"}.draft(t, keyNamed("home"))
	for name, change := range map[string]func(*Draft){
		"no consent":               func(d *Draft) { d.Consent = nil },
		"consent for another home": func(d *Draft) { d.Consent = elsewhere.Consent },
		"that consent, relabelled": func(d *Draft) { d.Consent.Signature = elsewhere.Consent.Signature },
		"another manifest":         func(d *Draft) { d.Manifest = keyed.Manifest },
		"another payout":           func(d *Draft) { d.Fee = nil },
		"another seller":           func(d *Draft) { d.Fee.Seller = common.Address{1} },
		"a fee over the whole":     func(d *Draft) { d.Fee.Percent = 100_000_001 },
		"an agent with a key":      func(d *Draft) { d.Line = keyed.Line },
		"a fee that the operator did not sign for": func(d *Draft) {
			*d = keyed
			d.Payout, d.Fee = common.Address{1}, &fee.Fee{Rule: fee.Rule{Scope: "global"}, Seller: keyed.Payout}
		},
	} {
		draft := hostedDraft(t, "home")
		change(&draft)
		_, err := Verify(encodeListing(t, "home", draft.Line, draft), testRules.network, testRules.workBits)
		require.Error(t, err, name)
	}
}

func FuzzTerms(f *testing.F) {
	raw, err := encodeContent(hostedDraft(f, "home"))
	require.NoError(f, err)
	f.Add(raw)
	f.Fuzz(func(t *testing.T, raw []byte) {
		if c, err := testRules.parseContent(raw); err == nil && c.fee != nil {
			require.NoError(t, c.fee.Check())
		}
	})
}
