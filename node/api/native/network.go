package native

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"hanse/escrow/channel"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api"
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

// routeNetwork adds the routes of `hanse network`.
func (s *Server) routeNetwork(route router) {
	route("GET /v1/node/network", s.showNetwork)
	route("PATCH /v1/node/network", withBody(func(r *http.Request, change network.Change) (any, error) {
		if err := config.CheckChange(change); err != nil {
			return nil, err
		}
		return s.Member.Amend(r.Context(), change)
	}))
	route("PUT /v1/node/network/file", func(r *http.Request) (any, error) {
		raw, err := api.ReadBody(r, network.MaxBytes)
		if err != nil {
			return nil, err
		}
		return s.Member.Import(r.Context(), raw)
	})
	route("POST /v1/node/network/accept", withBody(func(r *http.Request, asked Acceptance) (any, error) {
		if err := s.Member.Accept(asked.Version, func() (int, error) { return s.countOpenMoney(r.Context()) }); err != nil {
			return nil, err
		}
		return s.showNetwork(r)
	}))
	route("GET /v1/node/peers", func(*http.Request) (any, error) { return Peers{s.peers()}, nil })
}

func (s *Server) showNetwork(*http.Request) (any, error) {
	view := ViewOf(s.Member.Current())
	view.Notices = s.Member.Notices()
	return view, nil
}

func (s *Server) countOpenMoney(ctx context.Context) (int, error) {
	status, err := s.status(ctx)
	if err != nil {
		return 0, err
	}
	house, err := s.Market.Host.Status(ctx)
	open := len(status.Unsettled) + len(status.Unrefunded) + house.Held + house.Moving + len(house.Stuck)
	unread := s.Channels.Channels(func(c channel.Summary) {
		if c.Status != channel.Closed && c.Held() > 0 {
			open++
		}
	})
	return open, cmp.Or(err, unread)
}

func (s *Server) peers() []Peer {
	peers := []Peer{}
	for _, id := range s.Host.Network().Peers() {
		if conns := s.Host.Network().ConnsToPeer(id); len(conns) > 0 {
			address := conns[0].RemoteMultiaddr()
			peers = append(peers, Peer{id.String(), p2p.VersionOf(s.Host, id), address.String(), p2p.IsRelayed(address)})
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Or(cmp.Compare(a.Version, b.Version), cmp.Compare(a.ID, b.ID)) })
	return peers
}
