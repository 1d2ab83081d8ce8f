//go:build interop

package console_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/config"
)

func TestInteropAHomeAndItsReplicaShowEachOther(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	home, replica := net.Nodes[0], net.Nodes[1]
	agent := home.Publish(nodetest.Offer{Name: "harbour-tolls"}, nodetest.Serve(t, nodetest.Echo))
	second := nodetest.Serve(t, nodetest.Echo)
	require.NoError(t, replica.PublishGrant(home.Grant(agent, replica), second))
	b := startBrowser(t)
	b.open(linkOf(replica))
	b.see("This node sells it as a replica")
	b.look("health-replica")
	b.press("harbour-tolls")
	b.see("Served by 2 nodes")
	b.look("agent-replicated")

	b.open(linkOf(home))
	b.see("Other nodes sell it too")
	b.gone("Not listed")
	b.look("health-home")
	second.Down.Store(true)
	b.see("Not listed")
	b.look("health-replica-down")
}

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
