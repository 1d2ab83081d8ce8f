package node

import (
	"context"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht"
	"hanse/node/api/dexl"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/catalog"
	"hanse/node/config"
	"hanse/node/role/gateway"
)

// openLinks gives the seller what it needs to reach services, before it takes up any call.
func (n *Node) openLinks(context.Context) error {
	settings := n.Settings.Hosting
	n.calls.Links = link.Env{Hub: link.NewHub(), Guard: n.guard, ProveEvery: settings.ProveEvery.Duration}
	n.calls.Guests = call.GuestLimits{CallsAtOnce: settings.CallsAtOnce, PaidCallsPerDay: settings.PaidCallsPerDay}
	n.calls.Custody = new(call.Custody)
	n.finally(n.calls.Links.Hub.Close)
	n.calls.Links.Servers = link.NewServers(2*n.Settings.Listings.HealthInterval.Duration + 5*time.Second)
	n.finally(n.calls.Links.Servers.Close)
	return nil
}

// withOwnAgents lets the operator's calls find its private agents, which no listing shows.
func (n *Node) withOwnAgents(c catalog.Catalog) catalog.Catalog {
	c.Own = func(idOrName string) *dht.Listing { return n.publisher.Private(common.Address{}, idOrName) }
	return c
}

func (n *Node) routeGateway() error {
	gateway, err := gateway.Open(gateway.Config{
		Settings: n.Settings.Hosting, Open: slices.Contains(n.roles(), config.Gateway), Secret: n.keys.Agent.Seed(),
		Store: n.store, Ledger: n.ledger, Publisher: n.publisher, Guard: n.guard, FetchAgent: n.gossip.FetchAgent,
		Pace: n.registry.Pace, Unpaced: n.Settings.Registry.ChangesPerMinute == 0, Log: n.Log,
	})
	if err != nil {
		return err
	}
	edge := &dexl.Server{Server: n.native, Gateway: gateway, Hub: n.calls.Links.Hub, Token: n.keys.Token}
	edge.Route(n.localRoutes)
	n.native.Private, n.native.Pending = edge.Private, edge.Pending
	return nil
}
