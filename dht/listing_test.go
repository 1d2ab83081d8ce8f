package dht

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
)

func golden(t testing.TB, name string) []byte {
	text, err := os.ReadFile("testdata/" + name + ".hex")
	require.NoError(t, err)
	raw, err := hex.DecodeString(strings.Join(strings.Fields(string(text)), ""))
	require.NoError(t, err)
	return raw
}

func addrs(texts ...string) (list []multiaddr.Multiaddr) {
	for _, text := range texts {
		list = append(list, multiaddr.StringCast(text))
	}
	return list
}

// encodeListing signs whatever it is given, as a careless or lying home would.
func encodeListing(t testing.TB, signer string, line identity.Line, draft Draft) []byte {
	raw, err := encodeContent(draft)
	require.NoError(t, err)
	signedLease := testRules.signLease(keyNamed(signer), line, nil, sha256.Sum256(raw), 7, time.UnixMilli(1_800_000_000_000),
		addrs("/ip4/11.0.0.1/udp/8000/quic-v1", "/ip4/127.0.0.1/tcp/8000"))
	return (&Listing{record: record{&lease{raw: signedLease}, &content{raw: raw}}}).Bytes()
}

// If this fails, the change is wrong: the format is frozen.
func TestGoldenListing(t *testing.T) {
	raw := golden(t, "listing")
	l, err := Verify(raw, testRules.network, testRules.workBits)
	require.NoError(t, err)
	require.Equal(t, raw, l.Bytes())
	require.Equal(t, raw, encodeListing(t, "home", l.Line, l.Draft))
	require.Equal(t, agentNamed("alpha"), l.Agent)
	require.Equal(t, identity.NodeOf(keyNamed("home")), l.Home)
	require.Equal(t, payout, l.Payout)
	require.EqualValues(t, 7, l.Version)
	require.EqualValues(t, 1_800_000_000, l.Expires.Unix())
	require.Equal(t, addrs("/ip4/11.0.0.1/udp/8000/quic-v1"), l.Addrs)

	byID, bySlug, byCapability := testRules.agentKey(l.Agent), testRules.slugKey("alpha"), testRules.capabilityKey(feed)
	require.Equal(t, golden(t, "keys"), slices.Concat(byID[:], bySlug[:], byCapability[:]))
}

func TestEveryByteIsSigned(t *testing.T) {
	raw := golden(t, "listing")
	for i := range raw {
		changed := slices.Clone(raw)
		changed[i] ^= 1
		_, err := Verify(changed, testRules.network, testRules.workBits)
		require.Error(t, err, "byte %d", i)
	}
}

func TestVerifyRefuses(t *testing.T) {
	good := service{name: "alpha"}.draft(t, keyNamed("home"))
	other := service{name: "beta"}.draft(t, keyNamed("home"))
	redirected, unsigned, borrowed := good, good, good
	redirected.Payout = common.Address{1}
	unsigned.OperatorSignature = nil
	borrowed.Line = other.Line
	forged := slices.Clone(good.Line)
	forged[0].Signature[0] ^= 1
	for name, c := range map[string]struct {
		raw  []byte
		want error
	}{
		"another node's signature":  {encodeListing(t, "stranger", good.Line, good), ErrSignature},
		"a join that nobody signed": {encodeListing(t, "home", forged, good), identity.ErrJoinSignature},
		"another payout":            {encodeListing(t, "home", good.Line, redirected), ErrOperator},
		"no operator's signature":   {encodeListing(t, "home", good.Line, unsigned), ErrOperator},
		"another agent's consent":   {encodeListing(t, "home", other.Line, borrowed), ErrOperator},
		"another agent's content":   {encodeListing(t, "home", other.Line, good), ErrMalformed},
	} {
		_, err := Verify(c.raw, testRules.network, testRules.workBits)
		require.ErrorIs(t, err, c.want, name)
	}
	_, err := Verify(golden(t, "listing"), identity.NetworkID{1}, 0)
	require.ErrorIs(t, err, ErrSignature)
	_, err = Verify(golden(t, "listing"), testRules.network, 40)
	require.ErrorIs(t, err, identity.ErrJoinWork)
}

func TestAddressScopes(t *testing.T) {
	for want, texts := range map[scope][]string{
		public:   {"/ip4/11.0.0.1/tcp/1", "/ip6/2a00::1/udp/1/quic-v1"},
		private:  {"/ip4/10.0.0.1/tcp/1", "/ip4/100.64.0.1/tcp/1", "/ip6/fd00::1/tcp/1", "/dns4/node.example/tcp/1"},
		loopback: {"/ip4/127.0.0.2/tcp/1", "/ip6/::1/tcp/1"},
		undialable: {
			"/ip4/0.0.0.0/tcp/1", "/ip4/169.254.1.1/tcp/1", "/ip4/224.0.0.1/udp/1", "/ip6/::ffff:10.0.0.1/tcp/1",
			"/ip6/64:ff9b::a00:1/tcp/1", "/ip6zone/eth0/ip6/fe80::1/tcp/1", "/unix/tmp/socket", "/dnsaddr/node.example",
		},
	} {
		for _, addr := range addrs(texts...) {
			require.Equal(t, want, scopeOf(addr), addr.String())
		}
	}
}

func FuzzVerify(f *testing.F) {
	f.Add(golden(f, "listing"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if l, err := Verify(raw, testRules.network, testRules.workBits); err == nil {
			require.Equal(t, raw, l.Bytes())
		}
	})
}

// FuzzContent reaches the parser that FuzzVerify cannot, for want of a signature.
func FuzzContent(f *testing.F) {
	f.Add(signed(f, service{name: "alpha"}, keyNamed("home"), 1).content.raw)
	f.Fuzz(func(t *testing.T, raw []byte) {
		if c, err := testRules.parseContent(raw); err == nil {
			require.Equal(t, raw, c.raw)
		}
	})
}
