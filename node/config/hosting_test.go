package config

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/dht/fee"
)

func TestFeeRulesAsPeopleWriteThem(t *testing.T) {
	folder := Folder(t.TempDir())
	read := func(text string) ([]fee.Rule, error) {
		require.NoError(t, os.WriteFile(folder.ConfigPath(), []byte(text), 0o600))
		c, err := folder.Config()
		return c.Hosting.Rules(), err
	}
	want := []fee.Rule{{Scope: "global", Percent: 1_500_000, Fixed: 100, Max: 500_000}}
	const inline = `[{scope = "global", percent = 1.5, fixed_usd = "0.0001", max_usd = 0.5}]`
	for _, text := range []string{"[gateway]\nfees = " + inline, "[[gateway.fees]]\npercent = \"1.5%\"\nfixed_usd = 0.0001\nmax_usd = \"$0.50\""} {
		rules, err := read(text)
		require.NoError(t, err)
		require.Equal(t, want, rules)
	}
	rules, err := read("[gateway]\nfees = [{percent = 10, min_usd = 1}]")
	require.NoError(t, err)
	require.Equal(t, []fee.Rule{{Scope: "global", Percent: 10_000_000, Min: 1_000_000}}, rules)
	for says, text := range map[string]string{
		"not a scope": `[{scope = "tools"}]`, "two rules": `[{percent = 1}, {scope = "global"}]`, "percentage": `[{percent = 101}]`,
		"minimum": `[{min_usd = 2, max_usd = 1}]`, "no setting": `[{fixed = 1}]`,
	} {
		_, err := read("[gateway]\nfees = " + text)
		require.ErrorContains(t, err, says)
	}
	t.Setenv("HANSE_GATEWAY_FEES", inline)
	rules, err = read("")
	require.NoError(t, err)
	require.Equal(t, want, rules)
}
