package main

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/toploc/toploctest"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/dev/standin"
	"hanse/node/config"
	"hanse/node/role/desk"
)

func TestDeskCommands(t *testing.T) {
	t.Parallel()
	model := toploctest.New(1).Folder(t)
	d := startDevnet(t, devnet.Options{Nodes: 2, Provider: true, Configure: func(_ int, s *config.Config) {
		s.Xahau.Models = []string{toploctest.Ref.String() + "=" + model}
	}})
	agent, provider := d.Nodes[0].Dir, d.Nodes[1].Dir
	var info struct {
		Xahau struct {
			Accounts []devnet.XahauAccount `json:"accounts"`
		} `json:"xahau"`
	}
	text, err := os.ReadFile(filepath.Join(filepath.Dir(agent), devnet.InfoFile))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &info))
	require.Len(t, info.Xahau.Accounts, 8)

	for _, args := range [][]string{
		{"fund", "1,5"}, {"fund", "1", "--provider", info.Xahau.Accounts[0].Seed}, {"fund", "1", "--job-cap", "-1"},
		{"ask", " "}, {"ask", "\xff"}, {"ask", "a", "--max-new-tokens", "0"}, {"reclaim", "12"},
	} {
		got := hanseIn(t, agent, append([]string{"desk"}, args...)...)
		require.Equal(t, usageStatus, got.status, args)
		require.NotContains(t, got.stderr, info.Xahau.Accounts[0].Seed)
	}

	require.NoError(t, awaitProvider(t.Context(), d))
	nodetest.Await(t, "the listing", func() bool { return strings.Contains(hanseIn(t, agent, "desk", "providers").stdout, "0.20 XAH") })
	standing := mustJSON[desk.Standing](t, agent, "desk", "fund", "2 XAH", "--day-cap", "1.5")
	require.Equal(t, []xahau.Drops{2 * xahau.XAH, 1_500_000, hook.NoCap}, []xahau.Drops{standing.Balance, standing.Terms.DayCap, standing.Terms.JobCap})
	k := mustJSON[desk.Ask](t, agent, "desk", "ask", "Why?", "--max-new-tokens", "8", "--id", "why")
	require.Regexp(t, `receipt +released\npaid +0.20 XAH`, hanseIn(t, agent, "desk", "ask", "Why?", "--id", "why").stdout)
	require.Regexp(t, `why .* released +0.20 XAH +Why\?`, hanseIn(t, agent, "desk", "jobs").stdout)
	require.Equal(t, devnet.XAHFunds+hook.MinJob, mustJSON[desk.Standing](t, provider, "desk", "status").Wallet)

	// The provider's node checks the desk's verdict again; a verifier with other weights disagrees.
	evidence := filepath.Join(t.TempDir(), "evidence.json")
	proof := hanseIn(t, provider, "desk", "evidence", k.Cref.String()).stdout
	require.NoError(t, os.WriteFile(evidence, []byte(proof), 0o600))
	nodetest.Await(t, "the verdict", func() bool {
		return hanseIn(t, provider, "desk", "recheck", evidence, "--model-dir", model).status == 0
	})
	require.Equal(t, failedStatus, hanseIn(t, provider, "desk", "recheck", evidence, "--model-dir", toploctest.New(2).Folder(t)).status)
	require.NoError(t, os.WriteFile(evidence, []byte(strings.Replace(proof, "Why?", "How?", 1)), 0o600))
	require.Equal(t, undecidedStatus, hanseIn(t, provider, "desk", "recheck", evidence, "--model-dir", model).status)

	require.Equal(t, "Nothing is due.\n", hanseIn(t, agent, "desk", "reclaim").stdout)
	require.Contains(t, hanseIn(t, agent, "desk", "top-up", "1").stdout, "The fee balance is")
	require.Equal(t, 2*xahau.XAH-hook.MinJob, mustJSON[hook.Payment](t, agent, "desk", "withdraw").Paid)
	require.Contains(t, hanseIn(t, agent, "desk", "withdraw").stderr, "no free balance")
}

func TestDeskPromptFromStandardInput(t *testing.T) {
	for _, saved := range []string{"a\né", "a\né\n", "\ufeffa\r\né\r\n", "\xff\xfea\x00\n\x00\xe9\x00"} {
		prompt, err := readPrompt("-", strings.NewReader(saved))
		require.NoError(t, err)
		require.Equal(t, "a\né", prompt)
	}
}

func TestDeskDeploy(t *testing.T) {
	t.Parallel()
	ledger, client := xahautest.Serve(t, standin.Options{Eager: true}, time.Second)
	dir := t.TempDir()
	deploy := []string{"desk", "deploy", "--url", ledger.URL, "--network-id", "21338"}
	payer := mustJSON[desk.Standing](t, dir, "desk", "address").Account
	require.Contains(t, hanseIn(t, dir, deploy...).stderr, "--yes")
	deploy = append(deploy, "--yes")
	require.Contains(t, hanseIn(t, dir, deploy...).stderr, "does not exist yet")

	// It stops when the money runs out, and goes on without paying the worker twice.
	ledger.Mint(payer, 10*xahau.XAH)
	require.Contains(t, hanseIn(t, dir, deploy...).stderr, "does not hold that much")
	ledger.Mint(payer, 100*xahau.XAH)
	for range 2 {
		made := mustJSON[struct {
			Desk   xahau.Account `json:"desk"`
			Worker xahau.Account `json:"worker"`
		}](t, dir, deploy...)
		books, err := hook.Desk(made.Desk).Audit(t.Context(), client)
		require.NoError(t, err)
		worker, err := config.Folder(dir).ReadSeed(config.WorkerSeed)
		require.NoError(t, err)
		require.Equal(t, []xahau.Account{worker.Account, worker.Account}, []xahau.Account{made.Worker, books.Worker})
		require.NoFileExists(t, config.Folder(dir).SeedPath(config.DeskSeed))
	}
	root, err := client.Account(t.Context(), payer, xahau.Newest)
	require.NoError(t, err)
	require.InDelta(t, uint64(50*xahau.XAH), uint64(root.Balance), 100)
}

func TestDeskDeployKeepsTheKeyIfAnotherAccountSpoiledTheHook(t *testing.T) {
	t.Parallel()
	ledger, client := xahautest.Serve(t, standin.Options{Eager: true}, time.Second)
	_, err := ledger.Deploy(xahau.NewKey(), xahautest.Key("worker").Account, 100*xahau.XAH)
	require.NoError(t, err)
	ledger.Plant(xahau.DefinitionIndex(hook.Hash), xahau.Object{"HookCanEmit": xahau.Hash{1}})
	dir := t.TempDir()
	ledger.Mint(mustJSON[desk.Standing](t, dir, "desk", "address").Account, 100*xahau.XAH)

	require.Contains(t, hanseIn(t, dir, "desk", "deploy", "--url", ledger.URL, "--network-id", "21338", "--yes").stderr, "installed with other settings")
	key, err := config.Folder(dir).ReadSeed(config.DeskSeed)
	require.NoError(t, err)
	root, err := client.Account(t.Context(), key.Account, xahau.Newest)
	require.NoError(t, err)
	require.Zero(t, root.Flags&xahau.FlagDisableMaster)
}
