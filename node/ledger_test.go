package node_test

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"log/slog"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"hanse/gossip"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/p2p"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/publish"
)

// outsider is a peer with a bare ledger, which shows what a node tells the network and can tell it anything.
func outsider(t *testing.T, net *nodetest.Net) *lt.Node {
	o := lt.New(t, "outsider", func(c *ledger.Config) {
		c.Rules = ledger.Rules{Network: net.Network.ID, WorkBits: net.Network.WorkBits}
	})
	h, err := p2p.NewHost(o.Config.Key, []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")}, nil, "test")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, h.Close()) })
	service, err := gossip.Start(h, o.Among, nil, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(service.Close)
	require.NoError(t, h.Connect(t.Context(), net.Network.Ticket().Bootstrap[0]))
	return o
}

func awaitAgent(t *testing.T, o *lt.Node, id identity.AgentID, holds func(*ledger.Agent) bool) (agent *ledger.Agent) {
	t.Helper()
	nodetest.Await(t, "the agent", func() bool {
		agent, _ = o.Agent(id)
		return agent != nil && holds(agent)
	})
	return agent
}

func livesAt(n *nodetest.Node) func(*ledger.Agent) bool {
	home := n.Status().Peer
	return func(a *ledger.Agent) bool { return a.Home() == home }
}

func TestOperatorAndServicesJoinThroughTheChain(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	home, o, service := net.Nodes[1], outsider(t, net), nodetest.Serve(t, nodetest.Echo)
	operator := awaitAgent(t, o, identity.AgentOf(home.Keys.Agent), livesAt(home))
	require.Equal(t, home.Keys.WalletAddress(), operator.Wallet.Address)
	require.NotNil(t, operator.Wallet.Proof)

	id := home.Publish(nodetest.Offer{}, service)
	require.Equal(t, []string{nodetest.Capability}, awaitAgent(t, o, id, livesAt(home)).Profile.Capabilities)
	unlisted, err := publishRaw(home, publish.Request{Manifest: dexlManifest("Quiet", service.URL, `, "visibility": "unlisted"`), Spec: link.Spec{To: service.URL}})
	require.NoError(t, err)
	quiet := awaitAgent(t, o, unlisted.Agent, livesAt(home))
	require.Empty(t, quiet.Profile.Name+quiet.Profile.Description)
	require.Empty(t, quiet.Profile.Capabilities)

	self := home.Status().Peer.String()
	written := func() uint64 {
		shown := nodetest.Must[native.Entries](home, http.MethodPost, "/v1/node/ledger/entries", native.EntryQuery{Limit: 1000})
		return uint64(len(slices.DeleteFunc(shown.Entries, func(e native.ShownEntry) bool { return e.Agent != id })))
	}
	home.Restart()
	home.Publish(nodetest.Offer{}, service)
	require.EqualValues(t, 1, written(), "neither a restart nor the same manifest adds an entry")
	nodetest.Await(t, "equal heads", func() bool { return net.Nodes[0].Status().Heads[self] == home.Status().Heads[self] })
	require.GreaterOrEqual(t, home.Status().Heads[self], uint64(3))

	nodetest.Must[map[string]any](home, http.MethodDelete, "/v1/node/services/echo", nil)
	awaitAgent(t, o, id, func(a *ledger.Agent) bool { return len(a.Profile.Capabilities) == 0 })
}

func TestAListingUnderAnOlderJoinIsDropped(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	reader, home, o, service := net.Nodes[0], net.Nodes[1], outsider(t, net), nodetest.Serve(t, nodetest.Echo)
	id := home.Publish(nodetest.Offer{}, service)
	profile := awaitAgent(t, o, id, livesAt(home)).Profile
	require.Len(t, reader.Find(nodetest.Capability), 1)

	seed, err := hkdf.Key(sha256.New, home.Keys.Agent.Seed(), net.Network.ID[:], "hanse/service/echo", ed25519.SeedSize)
	require.NoError(t, err)
	_, err = o.Enroll(t.Context(), ed25519.NewKeyFromSeed(seed), profile, nil)
	require.NoError(t, err)
	nodetest.Await(t, "the listing to go", func() bool { return len(reader.Find(nodetest.Capability)) == 0 })

	nodetest.Await(t, "the home to learn", func() bool { return home.Status().Heads[o.Self().String()] > 0 })
	home.Publish(nodetest.Offer{}, service)
	require.Len(t, awaitAgent(t, o, id, livesAt(home)).Line, 3, "publishing brings the agent back")
	require.Len(t, reader.Find(nodetest.Capability), 1)
}

func TestAForkedNodeComesBackUnderANewKey(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	reader, home, o, service := net.Nodes[0], net.Nodes[1], outsider(t, net), nodetest.Serve(t, nodetest.Echo)
	id := home.Publish(nodetest.Offer{}, service)
	awaitAgent(t, o, id, livesAt(home))

	old := identity.NodeOf(home.Keys.Node)
	last, err := o.Block(ledger.Place{Node: old, Position: o.Chain(old).Last().Position})
	require.NoError(t, err)
	twin, err := o.Rules().Verify(o.Rules().Sign(home.Keys.Node, last.Header, ledger.Entry{Type: lt.Note, Time: time.Now()}))
	require.NoError(t, err)
	_, err = o.Accept(twin)
	require.NoError(t, err)
	nodetest.Await(t, "the proof", func() bool {
		return nodetest.Must[native.Overview](home, http.MethodGet, "/v1/node/ledger", nil).Chains[0].Fork != nil
	})
	_, err = publishRaw(home, publish.Request{Manifest: nodetest.Offer{Name: "other"}.Manifest(home.Keys.WalletAddress()), Spec: link.Spec{To: service.URL}})
	require.Equal(t, "chain_forked", fault.From(err).Code)

	require.NoError(t, home.Stop())
	keys, err := node.Rekey(t.Context(), home.Options.Folder)
	require.NoError(t, err)
	_, err = node.Rekey(t.Context(), home.Options.Folder)
	require.Equal(t, "not_forked", fault.From(err).Code)
	home.Start()
	require.Equal(t, node.Rekeyed{Old: old, New: home.Status().Peer}, keys)
	for _, agent := range []identity.AgentID{id, identity.AgentOf(home.Keys.Agent)} {
		require.False(t, awaitAgent(t, o, agent, livesAt(home)).Stranded)
	}
	nodetest.Await(t, "a call to the new home", func() bool {
		result, err := reader.Call(call.Order{})
		return err == nil && result.Status == call.Completed
	})
}
