package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"

	"hanse/escrow/toploc/hub"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/ledger/identity"
	"hanse/node/api"
	deskapi "hanse/node/api/desk"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
	"hanse/node/role/desk"
)

// offerPath is the service behind a provider's listing.
const offerPath = "/v1/desk/offer"

// deskParts is the node's share in a Xahau desk. It dials nothing until it is used.
type deskParts struct {
	// agent is nil where neither the network nor the settings name a desk.
	agent  *desk.Agent
	shelf  *desk.Shelf
	models []hub.Ref
	// worker is nil without the desk role.
	worker *desk.Worker
}

func (d *deskParts) close() {
	if d.worker != nil {
		d.worker.Close()
	}
	if d.agent != nil {
		d.agent.Close()
	}
}

func (n *Node) openDesk(context.Context) error {
	// Every node makes its account at once, so that every backup holds it.
	key, err := n.Folder.XahauKey(config.AccountSeed)
	if err != nil {
		return err
	}
	settings := n.Settings.Xahau
	terms := settings.Over(n.network.Desk)
	if terms.URL == "" || terms.NetworkID == 0 || terms.Account == "" || terms.API == "" {
		if n.member.Has(config.DeskRole) || n.member.Has(config.ProviderRole) {
			return desk.ErrNoDesk
		}
		return nil
	}
	account, err := xahau.ParseAddress(terms.Account)
	if err != nil {
		return fmt.Errorf("the network's desk: %w", err)
	}
	site := desk.Site{Desk: hook.Desk(account), Ledger: xahau.NewClient(terms.URL, terms.NetworkID), API: desk.Client(terms.API), Store: n.store, Monitor: &n.work, Log: n.Log}
	n.finally(site.Ledger.Close)
	n.desk.shelf = &desk.Shelf{Log: n.Log}
	if n.desk.models, n.desk.shelf.Folders, err = settings.Shelf(); err != nil {
		return err
	}
	n.desk.agent, err = desk.OpenAgent(desk.AgentConfig{
		Site: site, Catalog: n.catalog, Network: n.network.ID,
		Key: key, MaxFee: settings.MaxFee.Drops, XAHPrice: settings.Price.Amount,
	})
	if err != nil {
		return err
	}
	n.finally(n.desk.close)
	if n.member.Has(config.DeskRole) {
		return n.startWorker()
	}
	return nil
}

// listProvider needs the API to be served, since a provider's listing points at it.
func (n *Node) listProvider(ctx context.Context) error {
	// A listing from an earlier run must not stand before this one can work.
	if slices.ContainsFunc(n.publisher.Services(), func(s publish.Service) bool {
		return s.Name == desk.ServiceName && slices.Contains(s.Capabilities, desk.Capability)
	}) {
		if _, err := n.publisher.Unpublish(ctx, desk.ServiceName); err != nil {
			n.Log.Warn("cannot withdraw the provider's earlier listing", "error", err)
		}
	}
	if n.member.Has(config.ProviderRole) {
		return n.startProvider()
	}
	return nil
}

func (n *Node) startWorker() error {
	key, err := n.Folder.ReadSeed(config.WorkerSeed)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the desk role needs %s, which `hanse desk deploy` makes", n.Folder.SeedPath(config.WorkerSeed))
	} else if err != nil {
		return err
	}
	site, settings := n.desk.agent.Site, n.Settings.Desk
	n.desk.worker, err = desk.OpenWorker(desk.WorkerConfig{
		Site: site, Sender: xahau.NewSender(site.Ledger, key, n.store, n.Settings.Xahau.MaxFee.Drops, nil), Shelf: n.desk.shelf, Models: n.desk.models,
		Chains: n.ledger, Operator: identity.AgentOf(n.keys.Agent),
		Limits: desk.Limits{
			PromptBytes: settings.MaxPromptBytes, NewTokens: settings.MaxNewTokens, Queue: settings.Queue,
			SecondsLeft: int(settings.Margin.Seconds()), RequestsPerSecond: settings.RequestsPerSecond,
		},
	})
	if err != nil {
		return err
	}
	listener, err := n.listenOn("desk.listen", settings.Listen)
	if err != nil {
		return err
	}
	n.serveOn(listener, api.BehindProxies(n.proxies, deskapi.Handler(n.desk.worker, api.NewGate(n.keys.Token, settings.RequestsPerSecond))))
	return nil
}

func (n *Node) startProvider() error {
	agentKey, err := publish.AgentKey(n.keys.Agent, n.network.ID, desk.ServiceName)
	if err != nil {
		return err
	}
	site, key := n.desk.agent.Site, n.desk.agent.Key
	offer := desk.Offer{
		Network: site.Ledger.NetworkID(), Desk: site.Desk.Account(), Provider: key.Account, Models: n.desk.models,
		Price: n.Settings.Provider.Price.Drops, Card: new(desk.NewCard(n.network.ID, agentKey, key)),
	}
	manifest, err := offer.Manifest(n.keys.WalletAddress().Hex())
	if err != nil {
		return err
	}
	n.localRoutes.Handle("POST "+offerPath, n.native.Public(func(*http.Request) (any, error) { return offer, nil }))
	provider := &desk.Provider{Site: site, Key: key, Shelf: n.desk.shelf, Offer: offer, List: func(ctx context.Context) error {
		_, err := n.publisher.Publish(ctx, publish.Request{Manifest: string(manifest), Generated: true, Spec: link.Spec{
			To: n.URL + offerPath, Headers: []link.Header{{Name: api.GuestHeader, Value: n.keys.GuestToken()}},
		}})
		return err
	}}
	n.background(provider.Run)
	return nil
}
