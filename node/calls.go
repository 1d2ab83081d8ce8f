package node

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht"
	"hanse/internal/fault"
	"hanse/internal/work"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/call/files"
	"hanse/node/call/link"
	"hanse/node/call/sell"
	"hanse/node/catalog"
	"hanse/node/publish"
	"hanse/node/tokens"
	"hanse/node/trust"
)

func (n *Node) startSeller(context.Context) (err error) {
	keep, hosting := n.Settings.Payments.KeepResults.Duration, n.Settings.Hosting
	disk := files.Options{Dir: n.Folder.FilesPath(), Capacity: int64(n.Settings.Files.CapacityMB) * 1e6, Keep: keep, DiskRoom: n.store.HasRoom}
	if n.shelves, err = call.OpenShelves(disk); err != nil {
		return err
	}
	n.uploads = n.shelves.Uploads(n.ledger.Self(), n.keys.Node.Seed(), n.homes)
	n.background(n.shelves.Sweep)
	n.links = link.Env{
		Hub: link.NewHub(), Guard: n.guard, Files: n.uploads.Fetch, ProveEvery: hosting.ProveEvery.Duration,
		Servers: link.NewServers(2*n.Settings.Listings.HealthInterval.Duration + 5*time.Second),
	}
	n.finally(n.links.Hub.Close)
	n.finally(n.links.Servers.Close)
	n.catalog = catalog.Catalog{
		Directory: n.directory, Reputation: n.reputation, Registry: n.registry, Blocks: n.blocks,
		Parts: catalog.NewParts(n.homes.Part), Recent: catalog.NewRecent(),
	}
	n.seller, err = sell.New(sell.Config{
		Key: n.keys.Node, Network: n.network.ID, Store: n.store, Wallet: n.wallet, Schemes: n.homes.Schemes,
		KeepResults: keep, Files: n.shelves, Links: n.links, Closed: n.network.Closed,
		Guests:   sell.GuestLimits{CallsAtOnce: hosting.CallsAtOnce, PaidCallsPerDay: hosting.PaidCallsPerDay},
		Services: &n.services, Blocks: n.blocks, Monitor: &n.work, Sold: n.onSold, Log: n.Log,
	})
	if err != nil {
		return err
	}
	n.finally(n.seller.Close)
	n.finally(n.wallet.KeepSweeping(&n.work))
	n.publisher, err = publish.Open(publish.Config{
		Settings: n.Settings, Operator: n.keys.Agent, Wallet: n.wallet, Network: n.network, IsAnchor: n.member.IsAnchor, Store: n.store, Ledger: n.ledger, Directory: n.directory,
		Seller: n.seller, Hub: n.links.Hub, Web: n.homes.Web, Channels: n.channels, Log: n.Log,
	})
	if err != nil {
		return err
	}
	n.finally(n.publisher.Close)
	n.background(n.publisher.KeepGranting)
	return nil
}

func (n *Node) startBuyer(context.Context) (err error) {
	// The operator's calls also find its private agents, which no listing shows.
	withOwn := n.catalog
	withOwn.Own = func(idOrName string) *dht.Listing { return n.publisher.Private(common.Address{}, idOrName) }
	if !n.Settings.Reputation.NoTrials {
		withOwn.Trials = catalog.NewTrials()
	}
	payments := n.Settings.Payments
	n.buyer, err = buy.New(buy.Config{
		URLs:    buy.URLs{Guard: n.guard, Allow: func(account call.Account) error { return tokens.MayCallURLs(n.store, account) }},
		Network: n.network.ID, Store: n.store, Wallet: n.wallet, Schemes: n.homes.Schemes, Catalog: withOwn, Lately: withOwn.Lately(),
		Homes: n.homes, Escrow: n.market.Jobs,
		Files: n.shelves, Uploads: n.uploads, KeepResults: payments.KeepResults.Duration, RefundWithin: payments.RefundWithin.Duration,
		FirstReady: n.homes.FirstReady, Observe: n.onBought, Paid: n.channels.Paid, Monitor: &n.work, Log: n.Log,
	})
	if err != nil {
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

// PublishWhenUp lists a service that may still be starting, as beside a container. It waits out
// whatever can pass, for as long as the node is wanted.
func (n *Node) PublishWhenUp(request publish.Request) error {
	backoff := work.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}
	for reported := ""; ; {
		published, err := n.publisher.Publish(n.Wanted, request)
		switch {
		case err == nil:
			n.Log.Info("published", "agent", published.Agent, "name", published.Name, "warnings", published.Warnings)
			return nil
		case n.Wanted.Err() != nil:
			return nil
		case !fault.From(err).Retryable:
			return err
		case fault.From(err).Code != reported:
			reported = fault.From(err).Code
			n.Log.Warn("waiting to publish", "error", err)
		}
		if backoff.Wait(n.Wanted) != nil {
			return nil
		}
	}
}
