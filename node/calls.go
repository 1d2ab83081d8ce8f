package node

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht"
	"hanse/internal/p2p"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/catalog"
	"hanse/node/publish"
	"hanse/node/trust"
)

// newLinks makes what the seller needs to reach services.
func (n *Node) newLinks() link.Env {
	links := link.Env{
		Hub: link.NewHub(), Guard: n.guard, ProveEvery: n.Settings.Hosting.ProveEvery.Duration,
		Servers: link.NewServers(2*n.Settings.Listings.HealthInterval.Duration + 5*time.Second),
	}
	n.finally(links.Hub.Close)
	n.finally(links.Servers.Close)
	return links
}

func (n *Node) startCalls(context.Context) (err error) {
	n.catalog = catalog.Catalog{Directory: n.directory, Reputation: n.reputation, Registry: n.registry, Blocks: n.blocks}
	web := p2p.NewWeb(n.host, n.network.ID.String(), n.directory.FindPeer)
	n.onClose(web.Close)
	n.homes = call.Homes{Web: web}
	if n.seller, err = call.NewSeller(n.calls); err != nil {
		return err
	}
	n.finally(n.seller.Close)
	n.publisher, err = publish.Open(publish.Config{
		Settings: n.Settings, Keys: n.keys, Network: n.network, IsAnchor: n.member.IsAnchor, Store: n.store, Ledger: n.ledger, Directory: n.directory,
		Seller: n.seller, Hub: n.calls.Links.Hub, Chain: n.chain, Rail: n.rail, Log: n.Log,
	})
	if err != nil {
		return err
	}
	n.finally(n.publisher.Close)

	// The operator's calls also find its private agents, which no listing shows.
	withOwn := catalog.Catalog{
		Directory: n.directory, Reputation: n.reputation, Registry: n.registry, Blocks: n.blocks,
		Own: func(idOrName string) *dht.Listing { return n.publisher.Private(common.Address{}, idOrName) },
	}
	if !n.Settings.Reputation.NoTrials {
		withOwn.Trials = catalog.NewTrials()
	}
	if n.buyer, err = call.NewBuyer(n.calls, withOwn, n.homes); err != nil {
		return err
	}
	n.finally(n.buyer.Close)
	return nil
}

func (n *Node) onBought(o call.Outcome) {
	if o.Failure != call.Unrefunded {
		n.metrics.Call("buyer", o.Amount > 0, o.Failure == "")
	}
	trust.LearnFrom(n.reputation, o)
}

func (n *Node) onSold(r call.Receipt) {
	n.metrics.Call("seller", r.Amount > 0, r.Status == call.Completed)
}
