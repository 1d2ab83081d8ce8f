package node_test

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/host"
	libp2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/p2p"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node"
	"hanse/node/api"
	"hanse/node/api/basedagents"
	"hanse/node/api/taskview"
	"hanse/node/call"
	"hanse/node/config"
	"hanse/node/market"
	"hanse/node/market/task"
	"hanse/node/registry"
)

func members(keys ...ed25519.PrivateKey) (list network.Lists) {
	for _, key := range keys {
		list.Members = append(list.Members, identity.NodeOf(key))
	}
	return list
}

func strangerHost(t *testing.T) (host.Host, ed25519.PrivateKey) {
	_, key, _ := ed25519.GenerateKey(nil)
	return bareHost(t, key), key
}

// negotiates reports whether the other end agrees to speak the protocol.
func negotiates(ctx context.Context, h host.Host, to peer.ID, name protocol.ID) bool {
	_ = h.Peerstore().SetProtocols(to) // Else the stream would open without a word from the other end.
	stream, err := h.NewStream(ctx, to, name)
	if err == nil {
		_ = stream.Reset()
	}
	return err == nil
}

func TestClosedNetworkGivesAnOutsiderNothing(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Free: true, Closed: true})
	admin, member := net.Nodes[0], net.Nodes[1]
	service := nodetest.Serve(t, nodetest.Echo)
	agent := member.Publish(nodetest.Offer{Name: "confidential-service"}, service)
	task := nodetest.Must[taskview.Detail](member, http.MethodPost, "/v1/node/tasks", market.Posting{Brief: task.Brief{Title: "confidential-task", Description: "d"}}).Task.TaskID
	require.Equal(t, []string{"confidential-service"}, admin.Find(nodetest.Capability))

	t.Run("a node with the ticket", func(t *testing.T) {
		settings, err := devnet.Settings()
		require.NoError(t, err)
		options := node.Options{Folder: config.Folder(t.TempDir()), Settings: settings, Ticket: net.Network.Ticket().String(), Log: admin.Options.Log}
		_, err = node.Start(t.Context(), options)
		require.ErrorContains(t, err, "hanse network admit 12D3")
		require.NoFileExists(t, options.Folder.NetworkPath())
	})

	t.Run("every protocol", func(t *testing.T) {
		for _, n := range net.Nodes {
			target := n.P2PHost()
			protocols := target.Mux().Protocols()
			require.Greater(t, len(protocols), 8)
			for _, address := range multiaddr.FilterAddrs(target.Addrs(), func(a multiaddr.Multiaddr) bool { return !p2p.IsRelayed(a) }) {
				outsider, _ := strangerHost(t)
				outsider.Peerstore().AddAddr(target.ID(), address, peerstore.PermanentAddrTTL)
				_, err := outsider.Network().DialPeer(t.Context(), target.ID())
				require.NoError(t, err, "this is all that AutoNAT's dial-back does, and it must succeed at %s", address)
				for _, name := range protocols {
					require.False(t, negotiates(t.Context(), outsider, target.ID(), name), "%s at %s", name, address)
				}
				_, err = client.Reserve(t.Context(), outsider, peer.AddrInfo{ID: target.ID()})
				require.Error(t, err)
				require.Error(t, p2p.Connect(t.Context(), target, *host.InfoFromHost(outsider)), "a member dials no outsider either")
			}
		}
	})

	t.Run("admitted and removed", func(t *testing.T) {
		guest, key := strangerHost(t)
		require.Equal(t, 2, amend(admin, network.Change{Add: members(key)}).Reached)
		for _, n := range net.Nodes {
			require.NoError(t, guest.Connect(t.Context(), *host.InfoFromHost(n.P2PHost())))
			for _, name := range n.P2PHost().Mux().Protocols() {
				require.True(t, negotiates(t.Context(), guest, n.P2PHost().ID(), name), name)
			}
		}
		amend(admin, network.Change{Remove: members(key)})
		for _, n := range net.Nodes {
			require.Empty(t, n.P2PHost().Network().ConnsToPeer(guest.ID()), "the command returns only once it is cut off")
			nodetest.Await(t, "the close to arrive", func() bool { return guest.Network().Connectedness(n.P2PHost().ID()) != libp2p.Connected })
			require.False(t, negotiates(t.Context(), guest, n.P2PHost().ID(), "/ipfs/id/1.0.0"))
		}
	})

	t.Run("every route", func(t *testing.T) {
		patterns, token := member.LocalPatterns(), member.Keys.GuestToken()
		require.Greater(t, len(patterns), 100)
		// The console has a table of its own.
		for _, page := range strings.Fields("checks money search agents/{a} calls/{id} ledger ledger/{n} house desk board sales.csv people/ people/tasks/{id}") {
			patterns = append(patterns, "GET /console/"+page)
		}
		wildcard := regexp.MustCompile(`\{[^}]*\}`)
		for _, pattern := range patterns {
			methods, path := []string{http.MethodGet, http.MethodPost}, pattern
			if method, rest, named := strings.Cut(pattern, " "); named {
				methods, path = []string{method}, rest
			}
			path = strings.TrimSuffix(path, "{$}")
			open := slices.Contains([]string{"/healthz", "/readyz", "/v1/network/socket", "/v1/network/results"}, path) ||
				strings.HasPrefix(path, "/console") && !strings.HasPrefix(path, "/console/people")
			for _, method := range methods {
				for _, value := range []string{agent.String(), task} {
					url := member.URL + wildcard.ReplaceAllString(path, value) + "?capability=" + nodetest.Capability
					got := nodetest.Fetch(method, url, nodetest.Envelope, api.GuestHeader, admin.Keys.GuestToken())
					require.NotContains(t, got.Body, "confidential", pattern)
					if !open {
						require.Equal(t, http.StatusUnauthorized, got.Status, pattern)
						require.Contains(t, got.Body, "closed_network", pattern)
					}
				}
			}
			if strings.HasPrefix(path, "/v1/node/") {
				got := nodetest.Fetch(methods[0], member.URL+wildcard.ReplaceAllString(path, "x"), "{}", "Authorization", "Bearer "+token)
				require.Equal(t, http.StatusUnauthorized, got.Status, "a guest is not the operator: %s", pattern)
			}
		}
		for _, path := range []string{"/console/../v1/tasks", "/console/%2e%2e/v1/tasks", "/console//people/", "/console/%70eople/", "/healthz/../v1/tasks", "/guest/wrong/v1/tasks", "/guest//v1/tasks"} {
			require.Equal(t, http.StatusUnauthorized, nodetest.Fetch(http.MethodGet, member.URL+path, "").Status, path)
		}
		require.Zero(t, service.Runs.Load())
	})

	t.Run("a guest with the token", func(t *testing.T) {
		token := member.Keys.GuestToken()
		base := member.URL + api.GuestPrefix + token
		require.Contains(t, nodetest.Fetch(http.MethodGet, member.URL+"/v1/tasks", "", api.GuestHeader, token).Body, "confidential-task")
		require.Contains(t, nodetest.Fetch(http.MethodGet, member.URL+"/v1/tasks", "", "Authorization", "Bearer "+token).Body, "confidential-task")

		buying := nodetest.Must[map[string]any](member, http.MethodPost, "/v1/node/tokens", map[string]string{"name": "assistant"})["secret"]
		require.Contains(t, nodetest.Fetch(http.MethodGet, member.URL+"/v1/tasks", "", "Authorization", fmt.Sprint("Bearer ", buying)).Body, "confidential-task")

		card := "/a2a/" + agent.String()
		require.Contains(t, nodetest.Fetch(http.MethodGet, base+card, "").Body, base+card, "the card leads where its reader can go")
		require.NotContains(t, nodetest.Fetch(http.MethodGet, member.URL+card, "", api.GuestHeader, token).Body, token)
		require.Contains(t, nodetest.Fetch(http.MethodGet, base+"/v1/status", "", "X-Forwarded-Proto", "https").Header.Get("Set-Cookie"), "; Secure")

		jar, _ := cookiejar.New(nil)
		for _, url := range []string{base + "/v1/status", member.URL + "/v1/tasks"} {
			response, err := (&http.Client{Jar: jar}).Get(url)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			require.Equal(t, http.StatusOK, response.StatusCode, url)
		}

		_, key, _ := ed25519.GenerateKey(nil)
		draft := registry.Draft{Profile: ledger.Profile{Name: "visitor", Description: "Visits.", Capabilities: []string{"visiting"}, Protocols: []string{"https"}}}
		_, err := basedagents.Client{URL: member.URL, Key: key}.Register(t.Context(), draft)
		require.Error(t, err)
		visitor := trader{basedagents.Client{URL: base, Key: key}, t}
		_, err = visitor.Register(t.Context(), draft)
		require.NoError(t, err)
		visitor.must("/"+task+"/claim", nil)
	})

	t.Run("a member that is removed", func(t *testing.T) {
		_, err := admin.Call(call.Order{})
		require.NoError(t, err)
		amend(admin, network.Change{Remove: members(member.Keys.Node)})
		for range 2 {
			admin.AwaitPeers(1)
			require.Equal(t, 1, admin.Status().Peers)
			require.Empty(t, admin.Find(nodetest.Capability), "its listing has not expired, and is not shown")
			require.Empty(t, nodetest.Must[basedagents.Found](admin, http.MethodGet, "/v1/agents/search?q=confidential", nil).Agents)
			admin.Restart()
		}
		amend(admin, network.Change{Add: members(member.Keys.Node)})
		member.Restart()
		nodetest.Await(t, "its listing", func() bool { return len(admin.Find(nodetest.Capability)) == 1 })
	})
}
