package node

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/config"
)

// NetworkView is the latest network file, and what in it waits for the operator.
type NetworkView struct {
	ID identity.NetworkID `json:"network_id"`
	network.Terms
	Ticket  string   `json:"ticket"`
	Notices []string `json:"notices"`
}

// ViewOf describes a file, with no notices.
func ViewOf(file *network.Network) NetworkView {
	return NetworkView{ID: file.ID, Terms: file.Terms, Ticket: file.Ticket().String(), Notices: []string{}}
}

// Acceptance names the version whose chain and desk the operator agrees to.
type Acceptance struct {
	Version int `json:"version"`
}

// Peer is a connected node. Version is its own word.
type Peer struct {
	ID      string `json:"peer_id"`
	Version string `json:"version"`
	Address string `json:"address"`
	Relayed bool   `json:"relayed"`
}

// Peers lists the connected nodes, by version.
type Peers struct {
	Peers []Peer `json:"peers"`
}

// routeNetwork adds the operator's routes for `hanse network`.
func (n *Node) routeNetwork() {
	route := func(pattern string, handle native.Handler) { n.localRoutes.Handle(pattern, n.native.Operator(handle)) }
	show := func(*http.Request) (any, error) {
		file := n.latest()
		view := ViewOf(file)
		view.Notices = n.notices(file)
		return view, nil
	}
	route("GET /v1/node/network", show)
	route("PATCH /v1/node/network", func(r *http.Request) (any, error) {
		change, err := native.Read[network.Change](n.native, r)
		if err == nil {
			err = config.CheckChange(change)
		}
		if err != nil {
			return nil, err
		}
		return n.charter.Amend(r.Context(), change)
	})
	route("PUT /v1/node/network/file", func(r *http.Request) (any, error) {
		raw, err := n.gate.ReadBody(r, network.MaxBytes)
		if err != nil {
			return nil, err
		}
		return n.charter.Import(r.Context(), raw)
	})
	route("POST /v1/node/network/accept", func(r *http.Request) (any, error) {
		asked, err := native.Read[Acceptance](n.native, r)
		if err == nil {
			err = n.accept(r.Context(), asked.Version)
		}
		if err != nil {
			return nil, err
		}
		return show(r)
	})
	route("GET /v1/node/peers", func(*http.Request) (any, error) { return Peers{n.peers()}, nil })
}

func (n *Node) peers() []Peer {
	peers := []Peer{}
	for _, id := range n.host.Network().Peers() {
		if conns := n.host.Network().ConnsToPeer(id); len(conns) > 0 {
			address := conns[0].RemoteMultiaddr()
			peers = append(peers, Peer{id.String(), n.versionOf(id), address.String(), p2p.IsRelayed(address)})
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Or(cmp.Compare(a.Version, b.Version), cmp.Compare(a.ID, b.ID)) })
	return peers
}

func (n *Node) versionOf(id peer.ID) string {
	said, _ := n.host.Peerstore().Get(id, "AgentVersion") // It is absent until the peer has identified itself.
	text, _ := said.(string)
	return cmp.Or(fmt.Sprintf("%.64s", strings.TrimPrefix(text, agentPrefix)), "unknown")
}

func (n *Node) peerVersions() map[string]int {
	counts := map[string]int{}
	for _, id := range n.host.Network().Peers() {
		counts[n.versionOf(id)]++
	}
	return counts
}
