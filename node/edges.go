package node

import (
	"net/http"

	"hanse/node/api/a2a"
	"hanse/node/api/basedagents"
	"hanse/node/api/mcp"
	"hanse/node/api/native"
	"hanse/node/market"
	"hanse/node/publish/adopt"
	"hanse/node/tokens"
)

// routeEdges adds buying tokens, MCP and A2A. It returns what the API's listener serves.
func (n *Node) routeEdges() (http.Handler, error) {
	held, err := tokens.Open(n.store, n.keys.Token)
	if err != nil {
		return nil, err
	}
	buying := native.TokenRoutes{
		Server: n.native, Store: n.store, Tokens: held,
		Tasks:    tokens.Tasks{Store: n.store, Market: n.market},
		Ratings:  tokens.Ratings{Store: n.store, Buyer: n.buyer, Market: n.market, Reputation: n.reputation},
		ShowTask: func(file *market.File) any { return basedagents.ShowTask(n.market, file) },
	}
	assistants := mcp.Handler(Version(), func() string { return n.URL })
	n.localRoutes.Handle("/mcp", buying.AsToken(func(*http.Request) (any, error) { return assistants, nil }))
	a2a.Route(n.localRoutes, n.native)
	n.localRoutes.Handle("POST /v1/node/drafts", n.native.Operator(func(r *http.Request) (any, error) {
		request, err := native.Read[adopt.Request](n.native, r)
		if err != nil {
			return nil, err
		}
		return adopt.Describe(r.Context(), n.calls.Links.Servers, n.keys.WalletAddress(), request)
	}))
	return n.closeToOutsiders(buying.Route(n.localRoutes), held), nil
}
