package native

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/escrow/channel"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/p2p"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/publish"
)

// mostStuck bounds the stuck work that a status lists.
const mostStuck = 100

// Status is a node's health.
type Status struct {
	Peer           identity.NodeKey   `json:"peer_id"`
	Agent          identity.AgentID   `json:"agent_id"`
	Version        string             `json:"version"`
	Network        string             `json:"network"`
	NetworkID      identity.NetworkID `json:"network_id"`
	NetworkVersion int                `json:"network_version"`
	Roles          []string           `json:"roles"`
	API            string             `json:"api"`
	Addresses      []string           `json:"addresses"`
	// Reachability is public, private or unknown.
	Reachability string `json:"reachability"`
	Peers        int    `json:"peers"`
	// PeerVersions counts the connected peers by the version of hanse that they say they run.
	PeerVersions map[string]int `json:"peer_versions"`
	// Notices are what waits for the operator.
	Notices []string `json:"notices"`
	// Heads counts the blocks held of each node's chain, by peer id.
	Heads    map[string]uint64 `json:"heads"`
	Services []publish.Service `json:"services"`
	// Payments is nil on a node with no chain.
	Payments  *x402.Status   `json:"payments,omitzero"`
	Unsettled []Unsettled    `json:"unsettled"`
	Channels  channel.Totals `json:"channels"`
	// Unrefunded holds the request ids of failed calls whose payers have not been paid back.
	Unrefunded []string `json:"unrefunded"`
	// Stuck is the oldest of the work that keeps failing, and StuckCount counts all of it.
	Stuck      []work.Stuck `json:"stuck"`
	StuckCount int          `json:"stuck_count"`
}

// Unsettled is a payment whose outcome is unknown.
type Unsettled struct {
	Kind    escrow.Kind  `json:"kind"`
	Request string       `json:"request"`
	Amount  money.Amount `json:"amount_atomic"`
	Expires time.Time    `json:"expires_at"`
}

// routeUpkeep adds the routes by which an operator looks after the node and its roles.
func (s *Server) routeUpkeep(route router) {
	route("GET /v1/node/status", func(r *http.Request) (any, error) { return s.status(r.Context()) })
	route("GET /v1/node/doctor", func(r *http.Request) (any, error) { return s.Doctor.Examine(r.Context()), nil })
	route("POST /v1/node/console/links", func(*http.Request) (any, error) { return s.ConsoleLink(), nil })
	route("POST /v1/node/stop", func(*http.Request) (any, error) {
		s.AskToStop()
		return struct{}{}, nil
	})
	// This is a backup's copy of the store. The keys never cross the API.
	route("GET /v1/node/store", func(r *http.Request) (any, error) {
		return s.download("application/octet-stream", func(w io.Writer) error { return s.Store.Dump(r.Context(), w) }), nil
	})
	route("GET /v1/node/verifier", func(*http.Request) (any, error) {
		if s.Verifier == nil {
			return nil, fault.New("not_a_verifier", "this node is no verifier; start it with `hanse run --role verifier`")
		}
		return s.Verifier.Status()
	})
	route("GET /v1/node/bootstrap", func(*http.Request) (any, error) {
		if !s.Bootstrap.Active() {
			return nil, fault.New("not_a_bootstrap", "this node is no bootstrap node; `hanse network show` names those of its network")
		}
		return s.Bootstrap.Status(), nil
	})
}

func (s *Server) status(ctx context.Context) (Status, error) {
	stuck := s.Work.Stuck()
	status := Status{
		Peer: s.Self, Agent: s.Trust.Engine.Self(), Version: s.Version, API: s.URL, Roles: s.Member.Roles(),
		Network: s.Network.Name, NetworkID: s.Network.ID, NetworkVersion: s.Member.Current().Version, Notices: slices.Concat(s.Doctor.Alarms(), s.Member.Notices(), s.Ledger.Notices()),
		Reachability: p2p.Reachability(s.Host), PeerVersions: map[string]int{}, Heads: map[string]uint64{},
		Services: s.Publisher.Services(), Stuck: stuck[:min(len(stuck), mostStuck)], StuckCount: len(stuck),
	}
	for _, address := range s.Host.Addrs() {
		status.Addresses = append(status.Addresses, address.String()+"/p2p/"+s.Host.ID().String())
	}
	for _, id := range s.Host.Network().Peers() {
		status.Peers++
		status.PeerVersions[p2p.VersionOf(s.Host, id)]++
	}
	for _, chain := range s.Ledger.Chains() {
		status.Heads[chain.Node.String()] = chain.Blocks()
	}
	if s.Network.Closed && status.Peers == 0 && !s.Member.IsBootstrap() {
		status.Notices = append(status.Notices, "No peer is connected. A closed network does not tell a node that it was removed, so if this lasts, ask an admin.")
	}
	if rail := s.Wallet.Rail; rail != nil {
		status.Payments = new(rail.Status(ctx))
	}
	unsettled, err := s.Wallet.Book.Unsettled()
	if err != nil {
		return status, err
	}
	for _, p := range unsettled {
		status.Unsettled = append(status.Unsettled, Unsettled{
			Kind: p.Kind, Request: p.Request, Amount: p.Transfer.Amount, Expires: time.Unix(p.Transfer.ValidBefore, 0).UTC(),
		})
	}
	if status.Channels, err = s.Channels.Totals(); err != nil {
		return status, err
	}
	status.Unrefunded, err = s.Seller.Unrefunded()
	return status, err
}

// RouteMonitoring adds the routes for supervisors. mayScrape guards the metrics.
func (s *Server) RouteMonitoring(routes *http.ServeMux, mayScrape func(*http.Request) bool) {
	type health struct {
		Status   string   `json:"status"`
		Warnings []string `json:"warnings,omitempty"`
	}
	routes.Handle("GET /healthz", s.serve(func(*http.Request) (any, error) { return health{Status: "ok"}, nil }))
	routes.Handle("GET /readyz", s.serve(func(*http.Request) (any, error) { return health{"ok", s.Doctor.Warnings()}, s.Doctor.Unready() }))
	scrape := s.Metrics.Handler()
	routes.Handle("GET /metrics", s.serve(func(r *http.Request) (any, error) {
		if !mayScrape(r) {
			return nil, fault.New("unauthorized", "metrics are for this machine and for api.metrics_listen")
		}
		return scrape, nil
	}))
}
