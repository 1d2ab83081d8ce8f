//go:build interop

package console_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/dev/standin"
	"hanse/node/config"
)

func TestInteropEachRoleShowsItsWork(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Configure: func(i int, s *config.Config) {
		if i == 0 {
			s.Roles = append(s.Roles, config.VerifierRole)
			s.Verifier.Interval.Duration = 100 * time.Millisecond
		}
	}})
	founder, seller := net.Nodes[0], net.Nodes[1]
	seller.Publish(nodetest.Offer{Name: "harbour-tolls"}, nodetest.Serve(t, nodetest.Echo))
	b := startBrowser(t)
	b.open(linkOf(founder))
	b.see("Checks")
	b.press("Verifier")
	b.see("harbour-tolls")
	b.look("verifier")
	b.press("Bootstrap")
	b.see("1 connected now")
	b.look("bootstrap")

	b.open(linkOf(seller))
	b.see("Checks")
	require.NotContains(t, b.text(), "Verifier")
	b.visit(originOf(seller)+"/console/house", "This node has no house")
	b.look("error-no-house")

	b.visit(originOf(founder)+"/console/house", "Pause deposits")
	b.press("Pause deposits")
	b.see("Deposits are paused")
	require.NoError(t, seller.Stop())
	b.see("releases and refunds wait")
	b.look("house-alone")
}

func TestInteropTheDeskPage(t *testing.T) {
	ledger, err := devnet.StartXahau(standin.Options{Eager: true}, 200*time.Millisecond)
	require.NoError(t, err)
	t.Cleanup(ledger.Ledger.Stop)
	role, seeds := config.Default(), config.Folder(t.TempDir())
	require.NoError(t, ledger.MakeDesk(&role))
	terms, err := ledger.Deploy(seeds)
	require.NoError(t, err)
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true, Configure: func(_ int, s *config.Config) {
		s.Xahau.URL, s.Xahau.NetworkID, s.Xahau.Desk, s.Xahau.DeskAPI = terms.URL, int(terms.NetworkID), terms.Account, terms.API
	}}).Nodes[0]
	require.NoError(t, ledger.Fund(n.Options.Folder))

	b := startBrowser(t)
	b.open(linkOf(n))
	b.see("Checks")
	b.press("Desk")
	b.see("Your open jobs")
	b.look("desk")
}
