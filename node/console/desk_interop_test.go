//go:build interop

package console_test

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/toploc/toploctest"
	"hanse/escrow/xahau"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/dev/standin"
	"hanse/node/config"
	"hanse/node/role/desk"
)

func TestInteropADeskShowsItsJobsAndWhereTheirMoneyWent(t *testing.T) {
	ledger, err := devnet.StartXahau(standin.Options{Eager: true}, 200*time.Millisecond)
	require.NoError(t, err)
	t.Cleanup(ledger.Ledger.Stop)
	role, seeds := config.Default(), config.Folder(t.TempDir())
	require.NoError(t, ledger.MakeDesk(&role))
	terms, err := ledger.Deploy(seeds)
	require.NoError(t, err)
	// Node 2 passes off other weights as the model.
	weights := []uint64{1, 1, 2}
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Free: true, Configure: func(i int, s *config.Config) {
		s.Xahau.URL, s.Xahau.NetworkID, s.Xahau.Desk, s.Xahau.DeskAPI = terms.URL, int(terms.NetworkID), terms.Account, terms.API
		s.Xahau.Models, s.Desk = []string{toploctest.Ref.String() + "=" + toploctest.New(weights[i]).Folder(t)}, role.Desk
	}})
	keeper, providers := net.Nodes[0], net.Nodes[1:]
	for _, n := range net.Nodes {
		require.NoError(t, ledger.Fund(n.Options.Folder))
	}
	b := startBrowser(t)
	b.open(linkOf(keeper))
	b.see("Checks")
	b.press("Desk")
	b.see("Your open jobs")
	b.look("desk")

	require.NoError(t, os.Rename(seeds.SeedPath(config.WorkerSeed), keeper.Options.Folder.SeedPath(config.WorkerSeed)))
	for i, role := range []string{config.DeskRole, config.ProviderRole, config.ProviderRole} {
		n := net.Nodes[i]
		require.NoError(t, n.Stop())
		n.Options.Settings.Roles = []string{config.Bootstrap, role}
		n.Start()
	}
	nodetest.Must[any](keeper, http.MethodPost, "/v1/node/desk/fund", desk.Funding{Amount: 5 * xahau.XAH})
	for i, prompt := range []string{"What is an escrow?", "Which ports freeze in March?"} {
		key, err := providers[i].Options.Folder.ReadSeed(config.AccountSeed)
		require.NoError(t, err)
		_, err = nodetest.Ask[any](keeper, http.MethodPost, "/v1/node/desk/jobs", desk.Question{Prompt: prompt, NewTokens: 12, Provider: key.Account})
		require.Equal(t, i == 0, err == nil, "%v", err)
	}
	b.open(linkOf(keeper))
	b.see("Checks")
	b.press("Desk")
	for _, words := range []string{"Proven", "Refused", "0.20 XAH paid to the provider", "0.20 XAH returned to you"} {
		b.see(words)
	}
	b.press("Answer")
	b.look("desk-jobs")
}
