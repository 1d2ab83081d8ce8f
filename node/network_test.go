package node_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json/jsontext"
	"io"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/call"
	"hanse/node/config"
	"hanse/node/market"
	"hanse/node/market/task"
	"hanse/node/trust"
	"hanse/node/upkeep/netfile"
)

const networkRoute = "/v1/node/network"

func amend(admin *nodetest.Node, change network.Change) netfile.Spread {
	return nodetest.Must[netfile.Spread](admin, http.MethodPatch, networkRoute, change)
}

func networkAt(n *nodetest.Node) native.NetworkView {
	return nodetest.Must[native.NetworkView](n, http.MethodGet, networkRoute, nil)
}

func awaitVersion(t *testing.T, version int, nodes ...*nodetest.Node) {
	t.Helper()
	for _, n := range nodes {
		nodetest.Await(t, "the network's version", func() bool { return networkAt(n).Version == version })
	}
}

func operatorOf(n *nodetest.Node) []identity.AgentID {
	return []identity.AgentID{identity.AgentOf(n.Keys.Agent)}
}
func peerOf(n *nodetest.Node) []identity.NodeKey {
	return []identity.NodeKey{identity.NodeOf(n.Keys.Node)}
}

func TestOlderOrUnsignedNetworkFileIsRefused(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	admin, member := net.Nodes[0], net.Nodes[1]
	change := network.Change{Add: network.Lists{Anchors: operatorOf(member)}}
	_, err := nodetest.Ask[netfile.Spread](member, http.MethodPatch, networkRoute, change)
	require.ErrorContains(t, err, "only an admin")
	require.Equal(t, netfile.Spread{Version: 2, Changed: true, Reached: 1, Peers: 1}, amend(admin, change))

	held, err := member.Folder.SignedNetwork()
	require.NoError(t, err)
	next, err := held.Amend(network.Change{Add: network.Lists{Houses: peerOf(admin)}}, admin.Keys.Agent, time.Now())
	require.NoError(t, err)
	forged := bytes.Replace(next.Bytes(), []byte(peerOf(admin)[0].String()+`"
          ]`), []byte(peerOf(member)[0].String()+`"]`), 1)
	require.NotEqual(t, next.Bytes(), forged)

	stranger, _ := strangerHost(t)
	require.NoError(t, stranger.Connect(t.Context(), *host.InfoFromHost(member.P2PHost())))
	push := func(raw []byte) {
		stream, err := stranger.NewStream(t.Context(), member.P2PHost().ID(), protocol.ID("/hanse/"+held.ID.String()+"/network/1"))
		require.NoError(t, err)
		for _, part := range []any{network.Head{Version: 99}, true, uint32(len(raw)), raw} {
			require.NoError(t, binary.Write(stream, binary.BigEndian, part))
		}
		_, err = io.ReadAll(stream)
		require.NoError(t, err)
	}
	for why, raw := range map[string][]byte{"older": net.Network.Bytes(), "not what an admin signed": forged} {
		_, err := nodetest.Ask[netfile.Spread](member, http.MethodPut, networkRoute+"/file", jsontext.Value(raw))
		require.ErrorContains(t, err, why)
		push(raw)
		require.Equal(t, 2, networkAt(member).Version)
	}
	push(next.Bytes())
	awaitVersion(t, 3, member, admin)
}

func TestAdminsWhoWereApartBothKeepTheirChanges(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	first, second := net.Nodes[0], net.Nodes[1]
	amend(first, network.Change{Add: network.Lists{Admins: operatorOf(second)}})
	require.NoError(t, second.Stop())
	amend(first, network.Change{Add: network.Lists{Anchors: []identity.AgentID{{1}}}})
	require.NoError(t, first.Stop())
	second.Start()
	amend(second, network.Change{Add: network.Lists{Anchors: []identity.AgentID{{2}}}})
	first.Start()
	awaitVersion(t, 4, first, second)
	require.Equal(t, networkAt(first).Terms, networkAt(second).Terms)
	require.Len(t, networkAt(first).Anchors, 3)
}

func TestNodeWithNoPeerLeftComesBackByANewTicket(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true, Closed: true})
	admin, away := net.Nodes[0], net.Nodes[1]
	require.NoError(t, away.Stop())
	successor := net.Join()
	require.NotContains(t, successor.P2PHost().Mux().Protocols(), protocol.ID(proto.ProtoIDv2Hop))
	amend(admin, network.Change{Add: network.Lists{Bootstrap: successor.Status().Addresses}, Remove: network.Lists{Bootstrap: []string{peerOf(admin)[0].String()}}})
	require.Contains(t, successor.P2PHost().Mux().Protocols(), protocol.ID(proto.ProtoIDv2Hop), "it relays with no restart")
	require.NoError(t, admin.Stop())

	away.Options.Ticket = networkAt(successor).Ticket
	away.Start()
	away.AwaitPeers(1)
	require.Equal(t, networkAt(successor).Version, networkAt(away).Version)
}

func postBounty(n *nodetest.Node, amount money.Amount) (taskview.View, error) {
	posted, err := nodetest.Ask[taskview.Detail](n, http.MethodPost, "/v1/node/tasks", market.Posting{Brief: task.Brief{Title: "Count", Description: "One two."}, Bounty: &amount})
	return posted.Task, err
}

func actOn(n *nodetest.Node, id, act string) error {
	_, err := nodetest.Ask[taskview.Detail](n, http.MethodPost, "/v1/node/tasks/"+id+"/"+act, market.Details{Delivery: task.Delivery{Summary: "Two", Type: "json", Content: new("2")}})
	return err
}

func balanceOf(n *nodetest.Node) money.Amount {
	return *nodetest.Must[native.Wallet](n, http.MethodGet, "/v1/node/wallet", nil).Balance
}

func TestHouseChangesAtOnceAndTheTokenOnlyWithConsent(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	admin, successor, buyer := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	funds := balanceOf(buyer)
	early, err := postBounty(buyer, money.USD/2)
	require.NoError(t, err)
	amend(admin, network.Change{Add: network.Lists{Houses: peerOf(successor)}, Remove: network.Lists{Houses: peerOf(admin)}})
	late, err := postBounty(buyer, money.USD/2)
	require.NoError(t, err)
	for id, house := range map[string]*nodetest.Node{early.TaskID: admin, late.TaskID: successor} {
		parsed, err := task.ParseID(id)
		require.NoError(t, err)
		require.Equal(t, peerOf(house)[0], parsed.Host())
	}

	other := net.Chain.Terms()
	other.Token = common.Address{1}
	version := amend(admin, network.Change{Payment: &other}).Version
	accept := func(n *nodetest.Node, version int) error {
		_, err := nodetest.Ask[native.NetworkView](n, http.MethodPost, networkRoute+"/accept", native.Acceptance{Version: version})
		return err
	}
	requireRefusal(t, "money_open", accept(successor, version))
	require.NoError(t, actOn(buyer, early.TaskID, "cancel"), "a former house still refunds")
	require.NoError(t, actOn(buyer, late.TaskID, "cancel"))
	nodetest.Await(t, "both refunds", func() bool { return balanceOf(buyer) == funds })

	token := func() string {
		return nodetest.Must[native.Wallet](buyer, http.MethodGet, "/v1/node/wallet", nil).Token
	}
	buyer.Restart()
	require.Equal(t, net.Chain.Terms().Token.Hex(), token())
	require.Contains(t, buyer.Status().Notices[0], "hanse network accept 3")
	stopped, err := node.ChainOf(buyer.Folder, buyer.Settings.Payments)
	require.NoError(t, err)
	require.Equal(t, net.Chain.Terms().Token, stopped.Token)
	successor.Publish(nodetest.Offer{Price: "0.10"}, nodetest.Serve(t, nodetest.Echo))
	result, err := buyer.Call(call.Order{})
	require.NoError(t, err)
	require.Equal(t, call.Completed, result.Status)

	requireRefusal(t, "wrong_version", accept(buyer, version-1))
	nodetest.Await(t, "the payment to be decided", func() bool { return len(buyer.Status().Unsettled) == 0 })
	require.NoError(t, accept(buyer, version))
	require.Contains(t, buyer.Status().Notices[0], "At the next start")
	buyer.Restart()
	require.Equal(t, other.Token.Hex(), token())
	require.Empty(t, buyer.Status().Notices)
}

func TestLocalSettingsWinOverAnUpdate(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true, Configure: func(index int, settings *config.Config) {
		if index == 1 {
			settings.Payments.Chain, settings.IgnoreNetworkBlocks = "none", true
		}
	}})
	admin, member := net.Nodes[0], net.Nodes[1]
	unwanted := identity.AgentID{1}
	for _, method := range []string{http.MethodPut, http.MethodDelete} {
		nodetest.Must[trust.Why](member, method, "/v1/node/trust/"+unwanted.String(), nil)
	}
	chain := network.Chain{Network: "eip155:1337", Token: common.Address{1}, TokenName: "T", TokenVersion: "1", RPC: nodetest.Serve(t, nodetest.Echo).URL}
	amend(admin, network.Change{Add: network.Lists{Anchors: []identity.AgentID{unwanted, {2}}, Blocked: []network.Party{network.Agent(identity.AgentID{3})}}, Payment: &chain})

	var roots []trust.Root
	nodetest.Await(t, "the other anchor", func() bool {
		roots = nodetest.Must[trust.PreTrust](member, http.MethodGet, "/v1/node/trust", nil).Agents
		return slices.ContainsFunc(roots, func(r trust.Root) bool { return r.Agent == identity.AgentID{2} })
	})
	require.False(t, slices.ContainsFunc(roots, func(r trust.Root) bool { return r.Agent == unwanted }))
	require.Empty(t, member.Status().Notices)
	require.Len(t, admin.Status().Notices, 1)
	require.Empty(t, nodetest.Must[native.Blocks](member, http.MethodGet, "/v1/node/blocks", nil).Entries)

	// Copying a later file into the folder is no consent either.
	raw, err := os.ReadFile(member.Folder.NetworkPath())
	require.NoError(t, err)
	fresh := config.Folder(t.TempDir())
	require.NoError(t, fresh.JoinNetwork(net.Network))
	require.NoError(t, os.WriteFile(fresh.NetworkPath(), raw, 0o600))
	followed, err := fresh.Network()
	require.NoError(t, err)
	require.Nil(t, followed.Payment)
}

func TestANodeStaysOnAChainWhileItsChannelsHoldMoney(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, fixed, nodetest.Echo)
	s.buy(call.Order{Pay: "channel"})
	other := s.net.Chain.Terms()
	other.Token = common.Address{1}
	version := amend(s.seller, network.Change{Payment: &other}).Version
	accept := func(n *nodetest.Node) error {
		_, err := nodetest.Ask[native.NetworkView](n, http.MethodPost, networkRoute+"/accept", native.Acceptance{Version: version})
		return err
	}
	nodetest.Await(t, "the deposit and the new file", func() bool {
		status := s.buyer.Status()
		return len(status.Unsettled) == 0 && status.NetworkVersion == version
	})
	requireRefusal(t, "money_open", accept(s.buyer))
	requireRefusal(t, "money_open", accept(s.seller))

	closeChannels(s.buyer, false)
	nodetest.Await(t, "the buyer to be free to move", func() bool { return accept(s.buyer) == nil })
}
