package node

import (
	"net/http"
	"slices"

	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/console"
	"hanse/reputation"
)

// routeConsole adds the web pages, and the route by which `hanse console` gets a link to them.
func (n *Node) routeConsole() {
	pages := console.New(console.Config{
		Node: identity.NodeOf(n.keys.Node), Gate: n.gate, Seller: n.seller, Market: n.market, People: n.people, Name: n.registry.Name,
		API:      func() native.Client { return native.Client{URL: n.URL, Token: n.keys.Token} },
		Score:    func(agent identity.AgentID) reputation.Score { return n.reputation.View().Score(agent) },
		IsHouse:  func() bool { return slices.Contains(n.roles(), config.HouseRole) },
		UsesDesk: n.desk.agent != nil, Closed: n.network.Closed, Log: n.Log,
	})
	pages.Route(n.localRoutes)
	n.localRoutes.Handle("POST /v1/node/console/links", n.native.Operator(func(*http.Request) (any, error) { return pages.NewLink(n.localOrigin()), nil }))
}
