package main

import (
	"encoding/json/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/ledger/network"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/blocklist"
	"hanse/node/config"
	"hanse/node/trust"
	"hanse/node/upkeep/netfile"
)

func TestBootstrapNodeIsReplacedOnARunningDevnet(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 4})
	admin, successor, member, away := d.Nodes[0], d.Nodes[1], d.Nodes[2], d.Nodes[3]
	require.NoError(t, away.Stop())
	anchor := mustJSON[native.Status](t, successor.Dir, "network", "id").Agent
	settings, err := successor.Folder().Config()
	require.NoError(t, err)
	listen, err := config.Multiaddrs(settings.P2P.Listen)
	require.NoError(t, err)
	named := successor.Peer.String() + "@localhost:" + config.Port(listen[0])

	require.Contains(t, failure(t, member.Dir, "network", "update", "--add-anchor", anchor.String()).Message, "only an admin")
	require.Equal(t, "usage", failure(t, admin.Dir, "network", "update", "--add-bootstrap", "localhost:1").Code)
	require.Equal(t, usageStatus, hanseIn(t, admin.Dir, "network", "update").status)
	mustJSON[netfile.Spread](t, admin.Dir, "network", "update", "--add-bootstrap", named)
	earlierTicket := strings.TrimSpace(hanseIn(t, admin.Dir, "network", "ticket").stdout)
	spread := mustJSON[netfile.Spread](t, admin.Dir, "network", "update", "--remove-bootstrap", admin.Peer.String(), "--add-anchor", anchor.String())
	require.Equal(t, []int{3, 2}, []int{spread.Version, spread.Reached})
	require.NoError(t, admin.Stop())

	require.NoError(t, away.Start(t.Context()))
	for _, n := range []*devnet.Node{member, away} {
		nodetest.Await(t, "the new anchor to be trusted", func() bool {
			roots := mustJSON[trust.PreTrust](t, n.Dir, "trust", "list").Agents
			return slices.ContainsFunc(roots, func(r trust.Root) bool { return r.Agent == anchor && r.Reason == "anchor" })
		})
		shown := hanseIn(t, n.Dir, "network", "show").stdout
		require.Regexp(t, `Bootstrap +/dns/localhost/tcp/\d+/p2p/`+successor.Peer.String(), shown)
		require.NotRegexp(t, `Bootstrap .*`+admin.Peer.String(), shown)
	}
	require.Contains(t, mustJSON[native.Status](t, successor.Dir, "status").Roles, config.Bootstrap)
	require.Contains(t, hanseIn(t, away.Dir, "network", "log").stdout, anchor.String())
	nodetest.Await(t, "the peers' versions", func() bool { return mustJSON[native.Status](t, away.Dir, "status").PeerVersions[node.Version()] == 2 })
	require.Contains(t, hanseIn(t, away.Dir, "network", "peers").stdout, successor.Peer.String())

	// One of the earlier ticket's two nodes is gone, and the other has only a DNS name.
	own, err := devnet.Settings()
	require.NoError(t, err)
	newcomer, err := node.Start(t.Context(), node.Options{Folder: config.Folder(t.TempDir()), Settings: own, Ticket: earlierTicket, Log: newLog(t.Output(), own.Log)})
	require.NoError(t, err)
	require.Equal(t, 3, mustJSON[native.NetworkView](t, string(newcomer.Folder), "network", "show").Version)
	require.NoError(t, newcomer.Stop())
}

func TestClosedNetworkBlocksAndRotationOnTheCommandLine(t *testing.T) {
	founder, other := t.TempDir(), t.TempDir()
	start := func(dir, ticket string) (*node.Node, error) {
		settings, err := config.Folder(dir).Config()
		require.NoError(t, err)
		n, err := node.Start(t.Context(), node.Options{Folder: config.Folder(dir), Settings: settings, Ticket: ticket, Log: newLog(t.Output(), settings.Log)})
		if err == nil {
			t.Cleanup(func() { require.NoError(t, n.Stop()) })
		}
		return n, err
	}
	for _, dir := range []string{founder, other} {
		settings, err := devnet.Settings()
		require.NoError(t, err)
		require.NoError(t, config.Folder(dir).WriteConfig(settings))
	}
	ticket := strings.TrimSpace(hanseIn(t, founder, "network", "create", "--closed", "--work-bits", "4").stdout)
	running, err := start(founder, "")
	require.NoError(t, err)
	id := mustJSON[native.Status](t, other, "network", "id").Peer.String()
	_, err = start(other, ticket)
	require.ErrorContains(t, err, "hanse network admit "+id)
	mustJSON[netfile.Spread](t, founder, "network", "admit", id)
	_, err = start(other, ticket)
	require.NoError(t, err)
	token := strings.TrimSpace(hanseIn(t, founder, "network", "token").stdout)
	require.Equal(t, 200, nodetest.Fetch("GET", running.URL+"/guest/"+token+"/v1/tasks", "").Status)
	require.Zero(t, hanseIn(t, founder, "message", "list").status, "the operator's own signed requests pass")

	require.True(t, mustJSON[blocklist.Entry](t, founder, "block", id, "--reason", "spam\x1b[2J").Blocked)
	require.Regexp(t, `node +`+id+` +operator +spam[^\x1b]*$`, hanseIn(t, founder, "block").stdout)
	require.False(t, mustJSON[blocklist.Entry](t, founder, "unblock", id).Blocked)
	require.Equal(t, "bad_request", failure(t, founder, "block", id[:30]).Code)

	mustJSON[netfile.Spread](t, founder, "network", "remove", id)
	require.Zero(t, mustJSON[native.Status](t, founder, "status").Peers)
	require.Contains(t, failure(t, founder, "network", "remove", id).Message, "is not a member")

	before := mustJSON[native.Wallet](t, founder, "wallet").Address
	require.Equal(t, "running", failure(t, founder, "wallet", "rotate").Code)
	require.NoError(t, running.Stop())
	require.NotZero(t, hanseIn(t, founder, "wallet", "rotate", "-").status, "an empty key is not a request for a new one")
	require.NotEqual(t, before, mustJSON[native.Wallet](t, founder, "wallet", "rotate").Address)
}

func TestFoundingNeedsAFixedPort(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(config.Folder(dir).ConfigPath(), []byte("roles = ['gateway']\n"), 0o600))
	for _, flags := range [][]string{nil, {"--address", "127.0.0.1"}, {"--address", "127.0.0.1:7440"}} {
		require.Contains(t, failure(t, dir, append([]string{"network", "create"}, flags...)...).Message, "p2p.listen")
	}
	require.NoFileExists(t, config.Folder(dir).NetworkPath())
}

func TestAFounderListensOnItsTicketsPortAndTakesAChainFile(t *testing.T) {
	free, err := config.OnFreePorts("0.0.0.0")
	require.NoError(t, err)
	_, port, err := net.SplitHostPort(free.API.Listen)
	require.NoError(t, err)
	number, err := strconv.Atoi(port)
	require.NoError(t, err)
	port = strconv.Itoa(number - 1)
	chain, err := network.Preset("base")
	require.NoError(t, err)
	chain.RPC, chain.TokenName = "http://127.0.0.1:1", "Harbour Dollar"
	text, err := json.Marshal(chain)
	require.NoError(t, err)
	file, folder := filepath.Join(t.TempDir(), "chain.json"), config.Folder(t.TempDir())
	require.NoError(t, os.WriteFile(file, text, 0o600))

	mustJSON[map[string]any](t, string(folder), "network", "create", "--address", "127.0.0.1:"+port, "--chain", file)
	founded, err := folder.Network()
	require.NoError(t, err)
	require.Equal(t, "Harbour Dollar", founded.Payment.TokenName)
	require.Contains(t, founded.Bootstrap[1], "/tcp/"+port+"/")
	settings, err := folder.Config()
	require.NoError(t, err)
	require.Subset(t, settings.P2P.Listen, free.P2P.Listen)
}
