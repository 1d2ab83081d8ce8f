package manifest

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/money"
)

// withCapability is an agent.json whose one capability has these members beside its usual ones.
func withCapability(members string) []byte {
	if !strings.Contains(members, `"pricing"`) {
		members += `"pricing": {"model": "fixed", "price": "0.01"},`
	}
	if !strings.Contains(members, `"input"`) {
		members += `"input": {"type": "object"},`
	}
	return []byte(`{"name": "one", "version": "1.0.0", "description": "d", "operator": "0x` + strings.Repeat("1", 40) + `", "endpoint": {"transport": "websocket"},
		"capabilities": [{` + members + ` "id": "data.one@1", "description": "d", "output": {}, "sla": {"deliverWithin": "1m", "maxConcurrent": 1}}]}`)
}

func TestOnlyWhatIsMarkedOrReadsIsSafeToProbe(t *testing.T) {
	const get, post = `"http": {"method": "GET", "path": "/"},`, `"http": {"method": "POST", "path": "/"},`
	for members, safe := range map[string]bool{
		``: false, post: false, get: true, get + `"probe": false,`: false, post + `"probe": true,`: true, `"probe": {"a": 1},`: true,
		`"input": {"examples": [{}]},`: false,
	} {
		m, err := Check(withCapability(members), Options{})
		require.NoError(t, err, members)
		require.Equal(t, safe, m.Capabilities[0].Safe, members)
	}
	m, err := Parse(withCapability(`"probe": {"a": 1},`))
	require.NoError(t, err)
	require.JSONEq(t, `{"a": 1}`, string(m.Capabilities[0].Example))
	_, err = Check(withCapability(`"probe": "text",`), Options{})
	require.ErrorContains(t, err, "does not fit the input schema")
}

func TestUnitsAreChargedUpToTheCeiling(t *testing.T) {
	priced := func(unit string) []byte {
		return withCapability(`"pricing": {"model": "fixed", "price": "0.01", "unitPrice": ` + unit + `},`)
	}
	m, err := Check(priced(`"0.00000015"`), Options{})
	require.NoError(t, err)
	require.True(t, m.Capabilities[0].Metered())
	for units, want := range map[uint64]money.Amount{0: 0, 1: 1, 20: 3, 21: 4, 1e6: 10_000, math.MaxUint64: 10_000} {
		require.Equal(t, want, m.Capabilities[0].Charge(units), units)
	}
	for _, unit := range []string{`"0.02"`, `"1e-7"`, `0.001`} {
		_, err = Check(priced(unit), Options{})
		require.ErrorContains(t, err, "unitPrice", unit)
		_, err = Parse(priced(unit))
		require.NoError(t, err, "older nodes list it")
	}
}
