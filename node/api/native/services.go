package native

import (
	"context"
	"net/http"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/publish"
	"hanse/node/publish/adopt"
)

// NewReplicas names the nodes that are to sell for an agent.
type NewReplicas struct {
	Nodes []identity.NodeKey `json:"peer_ids"`
}

// Unpublished names the agent that was withdrawn.
type Unpublished struct {
	Agent identity.AgentID `json:"agent_id"`
}

// routeServices adds the routes of `hanse publish`, `hanse unpublish` and `hanse replica`.
func (s *Server) routeServices(route router) {
	// As a string, a manifest may be twice as long.
	route("POST /v1/node/services", api.WithBody(2*manifest.MaxBytes+call.MaxRequestBytes, func(r *http.Request, asked publish.Request) (any, error) {
		return s.Publisher.Publish(r.Context(), asked)
	}))
	route("DELETE /v1/node/services/{agent}", func(r *http.Request) (any, error) {
		agent, err := s.Publisher.Unpublish(r.Context(), r.PathValue("agent"))
		return Unpublished{agent}, err
	})
	route("POST /v1/node/drafts", withBody(func(r *http.Request, asked adopt.Request) (any, error) {
		return adopt.Describe(r.Context(), s.Adopter, asked)
	}))
	route("POST /v1/node/services/{agent}/replicas", withBody(func(r *http.Request, asked NewReplicas) (any, error) {
		return s.Publisher.AddReplicas(r.Context(), r.PathValue("agent"), asked.Nodes)
	}, strictly))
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
	peers.Handle("GET "+call.ReadyPath("{agent}"), s.serve(s.readyHere))
	route := func(path string, handle func(context.Context, identity.NodeKey, publish.GrantMessage) (any, error)) {
		const longest = 1 << 10
		peers.Handle("POST "+path, s.serve(fromPeer(longest, func(ctx context.Context, from identity.NodeKey, body []byte) (any, error) {
			message, err := api.Decode[publish.GrantMessage](body)
			if err != nil {
				return nil, err
			}
			return handle(ctx, from, message)
		})))
	}
	route(publish.ReplicaPath, func(ctx context.Context, from identity.NodeKey, message publish.GrantMessage) (any, error) {
		return s.Publisher.Report(ctx, from, message)
	})
	route(publish.GrantPath, func(_ context.Context, from identity.NodeKey, message publish.GrantMessage) (any, error) {
		return s.Publisher.LatestGrant(message.Agent, from)
	})
}

func (s *Server) readyHere(r *http.Request) (any, error) {
	agent, err := identity.ParseAgentID(r.PathValue("agent"))
	if err != nil {
		return nil, fault.New("not_found", "%v", err)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }), s.Seller.Ready(agent)
}
