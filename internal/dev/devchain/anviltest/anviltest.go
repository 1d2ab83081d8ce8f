// Package anviltest runs Foundry's anvil, a second EVM, for the interoperability tests.
package anviltest

import (
	"bufio"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devchain"
	"hanse/ledger/network"
)

// Start runs anvil on loopback, with the dev chain's contracts, until the test ends.
func Start(t testing.TB) network.Chain {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	require.NoError(t, err)
	root := filepath.Dir(strings.TrimSpace(string(module)))
	// The package's own launcher would leave anvil running when it is killed.
	binaries, _ := filepath.Glob(filepath.Join(root, "interop/node_modules/@foundry-rs/anvil-*/bin/anvil"))
	require.NotEmpty(t, binaries, "run `npm ci --ignore-scripts` in interop/")
	anvil := exec.Command(binaries[0], "--host", "127.0.0.1", "--port", "0", "--chain-id", "84532")
	output, err := anvil.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, anvil.Start())
	t.Cleanup(func() { _, _ = anvil.Process.Kill(), anvil.Wait() })
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if address, ok := strings.CutPrefix(lines.Text(), "Listening on "); ok {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			terms, err := devchain.InstallOnAnvil(t.Context(), "http://"+address)
			require.NoError(t, err)
			return terms
		}
	}
	require.FailNow(t, "anvil ended without listening")
	return network.Chain{}
}
