package fee

import (
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/cryptobyte"
	"pgregory.net/rapid"

	"hanse/dht/manifest"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

func percent(t *testing.T, text string) (p Percent) {
	require.NoError(t, p.UnmarshalText([]byte(text)))
	return p
}

func TestTheSpecificationsExamples(t *testing.T) {
	tenth, hundredth := &Fee{Rule: Rule{Percent: percent(t, "10")}}, &Fee{Rule: Rule{Percent: percent(t, "1 %")}}
	require.Equal(t, Split{Total: 2200, Share: 2000, Fee: 200}, tenth.Split(manifest.DexL, 2000))
	require.Equal(t, Split{Total: 400_000, Share: 396_000, Fee: 4000}, hundredth.Split(manifest.AgentJSON, 400_000))
	require.Equal(t, []string{"10", "1", "0", "0.25"}, []string{tenth.Percent.String(), hundredth.Percent.String(), Percent(0).String(), percent(t, ".25").String()})
	require.Error(t, new(Percent).UnmarshalText([]byte("100.1")))
}

func TestPartsAddUpWithinTheirBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		amount := func(name string) money.Amount { return money.Amount(rapid.Uint64Max(uint64(money.Max)).Draw(t, name)) }
		f := &Fee{Rule: Rule{"global", Percent(rapid.Uint64Max(uint64(whole)).Draw(t, "percent")), amount("fixed"), amount("min"), amount("max")}}
		if f.Check() != nil {
			f.Min, f.Max = f.Max, f.Min
		}
		price := amount("price")
		added, taken := f.Split(manifest.DexL, price), f.Split(manifest.AgentJSON, price)
		require.Equal(t, []money.Amount{price, price}, []money.Amount{added.Share, taken.Total})
		for _, s := range []Split{added, taken} {
			require.Equal(t, s.Total, s.Share+s.Fee)
			require.True(t, s.Share <= s.Total && (f.Max == 0 || s.Fee <= f.Max))
		}
		require.True(t, price == 0 && added.Fee == 0 || added.Fee >= f.Min)

		var b cryptobyte.Builder
		f.Append(&b)
		wire, read := cryptobyte.String(b.BytesOrPanic()), new(Fee)
		require.True(t, read.Read(&wire))
		require.Equal(t, f, read)
	})
}

func TestTheNarrowestScopeWins(t *testing.T) {
	agent, owner := identity.AgentID{9, 9}, common.HexToAddress("0xabcdef0000000000000000000000000000000001")
	m := &manifest.Manifest{Dialect: manifest.DexL, ServiceType: "tool", Capabilities: []manifest.Capability{{Price: 1000}}}
	rules := []Rule{
		{Scope: "service_type:model", Fixed: 9}, {Scope: "global", Fixed: 1}, {Scope: "service_type:tool", Fixed: 2},
		{Scope: "organisation:0xabcdef0000000000000000000000000000000001", Fixed: 3}, {Scope: "agent:" + agent.String()},
	}
	for n, want := range []money.Amount{0, 1, 2, 3, 0} {
		require.NoError(t, rules[n].Check())
		rule, takes := Pick(rules[:n+1], agent, owner, m)
		require.Equal(t, []any{want, want > 0}, []any{rule.Fixed, takes})
	}
	f := &Fee{Rule: rules[3]}
	require.EqualValues(t, 1003, f.Apply(f.Apply(m)).Capabilities[0].Price)
	require.EqualValues(t, 1000, m.Capabilities[0].Price)
}
