package config

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func withConfig(t *testing.T, text string) Folder {
	f := Folder(t.TempDir())
	require.NoError(t, os.WriteFile(f.ConfigPath(), []byte(text), 0o600))
	return f
}

func TestConfigReadsBackHoweverItIsSaved(t *testing.T) {
	want, err := OnFreePorts("127.0.0.1")
	require.NoError(t, err)
	first := Folder(t.TempDir())
	require.NoError(t, first.WriteConfig(want))
	want, err = first.Config()
	require.NoError(t, err)
	written, err := os.ReadFile(first.ConfigPath())
	require.NoError(t, err)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(string(written))
	require.NoError(t, err)
	for _, text := range []string{"\ufeff" + strings.ReplaceAll(string(written), "\n", "\r\n"), wide} {
		got, err := withConfig(t, text).Config()
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestEnvironmentWinsOverTheFile(t *testing.T) {
	t.Setenv("HANSE_BUDGET_PER_DAY", "$7.50")
	t.Setenv("HANSE_P2P_ANNOUNCE", "/dns/a.example/tcp/1, /dns/b.example/tcp/2")
	got, err := withConfig(t, "[budget]\nper_call = 0.25\nper_day = '1'\n[listings]\nlifetime = '30s'").Config()
	require.NoError(t, err)
	require.Equal(t, Budget{Dollars{250_000}, Dollars{7_500_000}}, got.Budget)
	require.Len(t, got.P2P.Announce, 2)
	require.Equal(t, 30*time.Second, got.Listings.Lifetime.Duration)
}

func TestGasCeilingIsWholeOrNotAndRPCsAreAList(t *testing.T) {
	folder := withConfig(t, "[payments]\nmax_gas_gwei = 25\nrpc = 'https://a.example, https://b.example'")
	got, err := folder.Config()
	require.NoError(t, err)
	require.EqualValues(t, 25, got.Payments.MaxGasGwei)
	t.Setenv("HANSE_PAYMENTS_MAX_GAS_GWEI", "0.5")
	got, err = folder.Config()
	require.NoError(t, err)
	require.EqualValues(t, 0.5, got.Payments.MaxGasGwei)
}

func TestBadSettingsAreNamed(t *testing.T) {
	for text, says := range map[string]string{
		"\n[budget]\nper_cal = '1'":                           `config.toml:3: there is no setting "budget.per_cal"`,
		"[budget]\nper_call = '1,50'":                         "not an amount",
		"shutdown_wait = 30":                                  "give a unit",
		"[listings]\nlifetime = '1s'":                         "listings.lifetime",
		"[payments]\nchain = 'ethereum'":                      "base-sepolia",
		"[payments]\nrpc = 'https://a.example, wss://s3cret'": "payments.rpc",
		"[payments]\nmax_gas_gwei = 0":                        "payments.max_gas_gwei",
		"[payments]\nrpc = 'wss://s3cret'":                    "payments.rpc",
		"[p2p]\nlisten = ['0.0.0.0:7440']":                    "not a multiaddr",
		"[api]\nlisten = “127.0.0.1:7441”":                    "config.toml:2:10",
	} {
		_, err := withConfig(t, text).Config()
		require.ErrorContains(t, err, says, text)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func TestKeysArePrivateAndNeverReplaced(t *testing.T) {
	f := Folder(t.TempDir())
	first, err := f.Keys()
	require.NoError(t, err)
	wallet := filepath.Join(string(f), "keys", walletFile)
	require.NoError(t, os.Chmod(wallet, 0o644))
	again, err := f.Keys()
	require.NoError(t, err)
	require.Equal(t, first.WalletAddress(), again.WalletAddress())
	info, err := os.Stat(wallet)
	require.NoError(t, err)
	require.True(t, info.Mode().Perm() == 0o600 || runtime.GOOS == "windows")

	require.NoError(t, os.Mkdir(f.DataPath(), 0o700))
	require.NoError(t, os.Remove(wallet))
	_, err = f.Keys()
	require.ErrorContains(t, err, "restore it from a backup")
}
