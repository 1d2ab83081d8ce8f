package money

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseUSD(t *testing.T) {
	for text, want := range map[string]Amount{
		"0": 0, "0.40": 400_000, "5": 5 * USD, "5.": 5 * USD, ".5": 500_000,
		"0.000001": 1, "1.2300000000": 1_230_000, "1000000000": Max,
	} {
		got, err := ParseUSD(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
		again, err := ParseUSD(got.Dollars())
		require.NoError(t, err)
		require.Equal(t, want, again)
	}
	for _, text := range []string{"", ".", "-1", "1,5", "1e3", "0.0000001", "1000000000.01", "99999999999999999999", "NaN", "1\n"} {
		_, err := ParseUSD(text)
		require.Error(t, err, text)
	}
}

func TestWriting(t *testing.T) {
	require.Equal(t, "0.40 USDC", Amount(400_000).String())
	require.Equal(t, "12.000001", Amount(12_000_001).Dollars())
	require.Equal(t, "400000", Amount(400_000).Atomic())
	require.Equal(t, Amount(0), Amount(1).Minus(2))
}
