package main

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
)

func TestDemoPaysACallAndSettlesTwoBounties(t *testing.T) {
	got := hanseIn(t, t.TempDir(), "demo", "--json")
	require.Zero(t, got.status, got.stderr)
	require.Contains(t, got.stderr, "of the local chain")
	require.Regexp(t, `1000 calls in [2-5] transactions`, got.stderr)
	require.Contains(t, got.stderr, "0 held, 1 released, 1 refunded")
	var result struct {
		Result  map[string]any `json:"result"`
		Receipt call.Receipt   `json:"receipt"`
	}
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &result))
	require.EqualValues(t, 8, result.Result["word_count"])
	require.EqualValues(t, 10_000, result.Receipt.Amount)
}

// runByHand starts `hanse run` on loopback, as a user would in another terminal.
func runByHand(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd := exec.Command(program(t), append([]string{"run", "--dir", dir}, args...)...)
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	nodetest.Await(t, "the node", func() bool { return hanseIn(t, dir, "status").status == 0 })
}

func loopbackFolder(t *testing.T) string {
	dir := t.TempDir()
	settings, err := config.OnFreePorts("127.0.0.1")
	require.NoError(t, err)
	require.NoError(t, config.Folder(dir).WriteConfig(settings))
	return dir
}

func failure(t *testing.T, dir string, args ...string) fault.Error {
	t.Helper()
	got := hanseIn(t, dir, append(args, "--json")...)
	require.NotZero(t, got.status, got.stdout)
	var body struct {
		Error fault.Error `json:"error"`
	}
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &body))
	return body.Error
}

func TestFoundingAFreeNetworkAndSellingACommand(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the service is a POSIX command")
	}
	founder, member := loopbackFolder(t), loopbackFolder(t)
	require.Contains(t, failure(t, founder, "run").Message, "hanse network create")
	require.Equal(t, "not_running", failure(t, founder, "find", "a").Code)
	require.Equal(t, "usage", failure(t, founder, "call", "a").Code)
	ticket := strings.TrimSpace(hanseIn(t, founder, "network", "create", "--work-bits", "8").stdout)
	require.Equal(t, ticket, mustJSON[map[string]any](t, founder, "network", "ticket")["ticket"])
	require.Equal(t, "has_network", failure(t, founder, "network", "create").Code)
	require.Equal(t, "bad_ticket", failure(t, member, "run", "--join", ticket[:len(ticket)-3]).Code)
	require.Equal(t, "network_unreachable", failure(t, member, "run", "--join", ticket).Code)

	runByHand(t, founder)
	runByHand(t, member, "--join", ticket)
	require.Equal(t, "running", failure(t, founder, "run").Code)
	file := filepath.Join(t.TempDir(), "agent.json")
	mustJSON[any](t, member, "init", file, "--name", "parrot")
	require.Equal(t, "exists", failure(t, member, "init", file).Code)
	capability := mustJSON[map[string]any](t, member, "check", file)["capabilities"].([]any)[0].(map[string]any)["id"].(string)
	require.Equal(t, "service_down", failure(t, member, "publish", file, "--exec", "no-such-program --flag").Code)
	mustJSON[any](t, member, "publish", file, "--exec", "cat")

	require.Contains(t, hanseIn(t, founder, "find", capability).stdout, "parrot")
	require.Contains(t, hanseIn(t, founder, "show", "parrot").stdout, capability)
	const hostile = `{"text": "$(reboot) \u001b[2J \u009b \u202e"}`
	got := hanseIn(t, founder, "call", capability, "--input", hostile)
	require.JSONEq(t, hostile, got.stdout, got.stderr)
	require.False(t, strings.ContainsAny(got.stdout, "\x1b\u009b\u202e"))
	require.Equal(t, "invalid_input", failure(t, founder, "call", capability, "--input", "{text: 1}").Code)
	require.Nil(t, mustJSON[native.Wallet](t, founder, "wallet").Balance)
	require.Equal(t, "no_chain", failure(t, founder, "faucet").Code)

	mustJSON[any](t, member, "unpublish", "parrot")
	require.Empty(t, mustJSON[native.Page](t, founder, "find", capability).Agents)
}

func TestJoiningADevnetByHandWithAnImportedWallet(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 1})
	publishOffer(t, d.Nodes[0], nodetest.Offer{Price: "1.50"}, "--to", nodetest.Serve(t, nodetest.Echo).URL)
	dir, keyFile := loopbackFolder(t), filepath.Join(t.TempDir(), "key")
	account := d.EVM.Accounts[0]
	require.NoError(t, os.WriteFile(keyFile, []byte(account.Key+"\r\n"), 0o600))
	old := mustJSON[native.Wallet](t, dir, "wallet").Address
	require.NotContains(t, failure(t, dir, "wallet", "import", account.Key).Message, account.Key[2:])
	require.Equal(t, account.Address, mustJSON[native.Wallet](t, dir, "wallet", "import", keyFile).Address)
	require.FileExists(t, filepath.Join(dir, "keys", "wallet-"+old+".key"))

	runByHand(t, dir, "--join", d.Ticket)
	require.Equal(t, "running", failure(t, dir, "wallet", "import", keyFile).Code)
	require.Equal(t, "cannot_settle", failure(t, dir, "wallet", "send", old, "1").Code)
	mustJSON[any](t, dir, "faucet", "--amount", "2")
	mustJSON[any](t, dir, "wallet", "send", old, "0.50")

	require.Equal(t, "over_budget", failure(t, dir, "call", "data.echo", "--input", nodetest.Input).Code)
	mustJSON[any](t, dir, "budget", "set", "--per-call", "$2")
	require.Equal(t, call.Completed, mustJSON[call.Result](t, dir, "call", "data.echo", "--input", nodetest.Input).Status)
	require.Equal(t, devnet.Funds, *mustJSON[native.Wallet](t, dir, "wallet").Balance)
	require.EqualValues(t, 3_500_000, mustJSON[native.Budget](t, dir, "budget").Remaining)
}

func TestMistypedSubcommandIsAUsageError(t *testing.T) {
	for _, group := range commands(&cli{}) {
		if group.HasSubCommands() {
			require.Equal(t, usageStatus, hanseIn(t, t.TempDir(), group.Name(), "mistyped").status, group.Name())
		}
	}
}
