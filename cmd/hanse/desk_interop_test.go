//go:build interop

package main

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/dev/devnet"
	"hanse/node/role/desk"
)

// These tests use the real model, and .ci/desk runs them.

func TestOutsideDeskAgentPaysOutsideProvider(t *testing.T) {
	t.Parallel()
	python := os.Getenv("TOPLOC_PYTHON")
	require.NotEmpty(t, python, "run .ci/desk")
	mustJSON[any](t, t.TempDir(), "model", "pull")
	x := startDevnet(t, devnet.Options{Nodes: 1}).Xahau
	payee := xahau.Secp256k1Key([16]byte{1})
	x.Ledger.Mint(payee.Account, xahau.XAH)
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	script := func(seed, program, name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, program, append([]string{filepath.Join("..", "..", "escrow", "xahau", "interop", name), x.WS, x.API}, args...)...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "XAHAU_SEED="+seed, "PYTHONDONTWRITEBYTECODE=1"), t.Output()
		return cmd
	}

	provider := script(payee.Seed(), python, "provider.py")
	output, err := provider.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, provider.Start())
	lines := bufio.NewScanner(output)
	require.True(t, lines.Scan())
	require.Equal(t, "ready", lines.Text())
	ruled := make(chan string, 1)
	go func() {
		lines.Scan()
		ruled <- lines.Text()
		if provider.Wait() != nil {
			cancel()
		}
	}()

	printed, err := script(x.Accounts[0].Seed, "node", "agent.mjs", payee.String()).Output()
	require.NoError(t, err)
	var seen struct {
		Output    string       `json:"output"`
		Paid      hook.Payment `json:"paid"`
		Returned  hook.Payment `json:"returned"`
		Withdrawn hook.Payment `json:"withdrawn"`
	}
	require.NoError(t, json.Unmarshal(printed, &seen))
	var ruling desk.Ruling
	require.NoError(t, json.Unmarshal([]byte(<-ruled), &ruling))
	t.Log(seen.Output)

	require.Equal(t, []any{toploc.Match, seen.Paid.Hash}, []any{ruling.Decision, ruling.PayoutTx})
	require.Contains(t, seen.Output, "escrow")
	require.Equal(t, xahau.XAH+xahau.XAH/2, x.Ledger.Entries()[xahau.AccountIndex(payee.Account)]["Balance"])
	require.Equal(t, []any{"timeout", xahau.XAH / 2, x.Accounts[0].Address}, []any{seen.Returned.Receipt.Reason, seen.Returned.Paid, seen.Returned.Receipt.PaidTo})
	require.Equal(t, 2*xahau.XAH, seen.Withdrawn.Paid)
}

func TestOutsideDeskDemo(t *testing.T) {
	t.Parallel()
	got := hanseIn(t, t.TempDir(), "desk", "demo")
	require.Zero(t, got.status, got.stderr)
	require.Regexp(t, `(?s)An escrow is.*receipt +released.*receipt +withdrawn`, got.stdout)
	require.Contains(t, got.stderr, "no answer (bad_proofs)")
}
