package native

import (
	"context"
	"net/http"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/publish"
)

// NewReplicas names the nodes that are to sell for an agent.
type NewReplicas struct {
	Nodes []identity.NodeKey `json:"peer_ids"`
}

func (s *Server) routeReplicas(route router) {
	route("POST /v1/node/services/{agent}/replicas", withStrictBody(s, func(r *http.Request, asked NewReplicas) (any, error) {
		return s.Publisher.AddReplicas(r.Context(), r.PathValue("agent"), asked.Nodes)
	}))
	route("DELETE /v1/node/services/{agent}/replicas/{peer}", func(r *http.Request) (any, error) {
		var node identity.NodeKey
		if err := node.UnmarshalText([]byte(r.PathValue("peer"))); err != nil {
			return nil, fault.New("bad_request", "%.80q is not a peer id", r.PathValue("peer"))
		}
		return s.Publisher.RevokeReplica(r.Context(), r.PathValue("agent"), node)
	})
}

// routeReplicaPeers adds what homes, replicas and their buyers ask of each other. None of it counts against a peer's
// rate: a buyer asks before each call, and a home must be able to revoke however many calls it has forwarded.
func (s *Server) routeReplicaPeers(peers *http.ServeMux) {
	route := func(pattern string, handle Handler) {
		peers.Handle(pattern, s.serve(handle))
	}
	const longest = 1 << 10
	route("GET "+call.ReadyPath("{agent}"), s.readyHere)
	route("POST "+publish.ReplicaPath, s.fromPeer(longest, func(ctx context.Context, from identity.NodeKey, body []byte) (any, error) {
		message, err := decode[publish.GrantMessage](body)
		if err != nil {
			return nil, err
		}
		return s.Publisher.Report(ctx, from, message)
	}))
	route("POST "+publish.GrantPath, s.fromPeer(longest, func(_ context.Context, from identity.NodeKey, body []byte) (any, error) {
		message, err := decode[publish.GrantMessage](body)
		if err != nil {
			return nil, err
		}
		return s.Publisher.LatestGrant(message.Agent, from)
	}))
}

func (s *Server) readyHere(r *http.Request) (any, error) {
	agent, err := identity.ParseAgentID(r.PathValue("agent"))
	if err != nil {
		return nil, fault.New("not_found", "%v", err)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }), s.Seller.Ready(agent)
}
