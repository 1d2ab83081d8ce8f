package node

import (
	"net/http"
	"slices"

	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/api/a2a"
	"hanse/node/api/basedagents"
	"hanse/node/api/bazaar"
	"hanse/node/api/dexl"
	"hanse/node/api/mcp"
	"hanse/node/api/native"
	"hanse/node/api/openai"
	"hanse/node/call/forward"
	"hanse/node/call/outside"
	"hanse/node/config"
	"hanse/node/console"
	"hanse/node/publish/adopt"
	"hanse/node/role/gateway"
	"hanse/node/tokens"
	"hanse/node/upkeep/doctor"
	"hanse/reputation"
)

// routeEdges mounts every HTTP edge. It returns what the API's listener serves.
func (n *Node) routeEdges(peerRoutes *http.ServeMux) (http.Handler, error) {
	pages := console.New(console.Config{
		Node: n.ledger.Self(), Agent: identity.AgentOf(n.keys.Agent), Gate: n.gate, Buyer: n.buyer, Seller: n.seller, Market: n.market, People: n.people, Name: n.registry.Name,
		API:      native.Client{URL: n.URL, Token: n.keys.Token},
		Score:    func(agent identity.AgentID) reputation.Score { return n.reputation.View().Score(agent) },
		HasRole:  n.member.Has,
		UsesDesk: n.desk.agent != nil, Closed: n.network.Closed, Log: n.Log,
	})
	pages.Route(n.localRoutes)

	if err := n.openNative(pages); err != nil {
		return nil, err
	}
	n.native.Route(n.localRoutes, peerRoutes)

	basedAgents := &basedagents.Server{
		Registry: n.registry, Inbox: n.inbox, Market: n.market, People: n.people, Gossip: n.gossip,
		Assignments: reputation.Assignments{Engine: n.reputation, Wait: n.Settings.Reputation.VerifierWait.Duration},
		Gate:        n.gate, Version: Version(), PublicURL: n.Settings.Registry.PublicURL, Log: n.Log,
		OtherEdges: slices.Concat(native.Operations, bazaar.Operations),
	}
	basedAgents.Mount(n.localRoutes)
	bazaar.Server{Node: n.native, Chain: n.chain, PublicURL: n.Settings.Registry.PublicURL}.Route(n.localRoutes)

	dexL := &dexl.Server{Server: n.native, Hub: n.links.Hub, Token: n.keys.Token}
	dexL.Route(n.localRoutes)

	assistants := mcp.Handler(Version(), n.URL)
	n.localRoutes.Handle("/mcp", n.native.AsToken(func(*http.Request) (any, error) { return assistants, nil }))
	models := &openai.Server{Gate: n.gate, Tokens: n.native.Tokens, Catalog: n.catalog, Buyer: n.buyer, Log: n.Log}
	models.Route(n.localRoutes)
	a2a.Route(n.localRoutes, n.native)
	routes := n.native.WithBuyingTokens(n.localRoutes)
	if !n.network.Closed {
		return api.AllowPages(n.Settings.API.Origins, routes), nil
	}
	// This covers every route of a closed network's node, whoever added it.
	return n.gate.Closed(n.keys.GuestToken(), n.native.HasBuyingToken, routes), nil
}

func (n *Node) openNative(pages *console.Console) error {
	buyingTokens, err := tokens.Open(n.store, n.keys.Token)
	if err != nil {
		return err
	}
	hosting, err := gateway.Open(gateway.Config{
		Settings: n.Settings.Hosting, Open: n.member.Has(config.Gateway), Secret: n.keys.Agent.Seed(),
		Store: n.store, Ledger: n.ledger, Publisher: n.publisher, Guard: n.guard, FetchAgent: n.gossip.FetchAgent,
		Pace: n.registry.Pace, Unpaced: n.Settings.Registry.ChangesPerMinute == 0, Log: n.Log,
	})
	if err != nil {
		return err
	}
	checks := doctor.Doctor{
		Host: n.host, Web: n.homes.Web, Directory: n.directory, Member: n.member, Ledger: n.ledger, Copies: n.copies, Backups: n.backups,
		Wallet: n.wallet, Channels: n.channels, Seller: n.seller, Publisher: n.publisher, Stopping: &n.stopping,
	}
	n.metrics.Node(checks, n.Folder.FilesPath())
	n.native = &native.Server{
		Self: n.ledger.Self(), Version: Version(), URL: n.URL, Network: n.network, Member: n.member,
		Gate: n.gate, Store: n.store, Work: &n.work, Log: n.Log,
		Host: n.host, Ledger: n.ledger, Gossip: n.gossip, Trust: n.trust, Inbox: n.inbox, Doctor: checks, Metrics: n.metrics,
		Verifier: n.verifier, Bootstrap: n.bootstrap, Catalogues: outside.Catalogues{URLs: n.Settings.Outside.Catalogues, Chain: n.chain},
		Catalog: n.catalog, Publisher: n.publisher, Gateway: hosting, Market: n.market,
		Router: forward.Router{Self: n.ledger.Self(), Catalog: n.catalog, Homes: n.homes, Seller: n.seller},
		Homes:  n.homes, Uploads: n.uploads, Wallet: n.wallet, Channels: n.channels, Books: n.books, Seller: n.seller, Buyer: n.buyer,
		Tokens:       buyingTokens,
		TokenTasks:   tokens.Tasks{Store: n.store, Market: n.market},
		TokenRatings: tokens.Ratings{Store: n.store, Buyer: n.buyer, Reputation: n.reputation},
		DeskAgent:    n.desk.agent, DeskWorker: n.desk.worker,
		Adopter:     adopt.Node{Servers: n.links.Servers, Operator: n.keys.WalletAddress(), Published: n.publisher.Published},
		ConsoleLink: func() any { return pages.NewLink(n.localOrigin()) },
		AskToStop:   n.askToStop,
	}
	return nil
}
