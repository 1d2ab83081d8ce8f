// Package catalog turns listings into ranked offers, and names into agents.
package catalog

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/blocklist"
	"hanse/node/registry"
	"hanse/reputation"
)

// Catalog is a reader's view of what the network sells.
type Catalog struct {
	Directory  *dht.Directory
	Reputation *reputation.Engine
	Registry   *registry.Registry
	Blocks     *blocklist.List
	Parts      *Parts
	Recent     *Recent
	// Trials is nil where every call goes to the best offer.
	Trials *Trials
	// Own, if set, is asked first for an agent that the reader may reach without a listing.
	Own func(idOrName string) *dht.Listing

	lately bool
}

// Search returns the live offers, best first.
func (c Catalog) Search(ctx context.Context, q Query) ([]Offer, error) {
	name := strings.ToLower(strings.TrimSpace(q.Capability))
	if !manifest.ValidKey(name) {
		return nil, fault.New("bad_capability", "%.80q is not a capability, which is a name such as text.statistics or data.price-feed@1", q.Capability)
	}
	// The directory asks these scores whom to fetch by id, so they must be ready first.
	view, err := c.Reputation.Current(ctx)
	if err != nil {
		return nil, err
	}
	listings, err := c.sellersOf(ctx, name)
	if err != nil {
		return nil, searchFailed(err)
	}
	offers := make([]Offer, 0, len(listings))
	for _, listing := range listings {
		if capability, ok := listing.Manifest.Capability(name); ok && c.Allows(listing) == nil {
			if offer, fits := q.offer(listing, capability, view); fits {
				offers = append(offers, offer)
			}
		}
	}
	sortOffers(offers, view)
	if q.Buying && c.Trials != nil && len(offers) > 1 {
		c.Trials.promote(name, offers, view)
	}
	return offers, nil
}

// Allows refuses a listing whose agent, home, wallet or only server is blocked.
func (c Catalog) Allows(l *dht.Listing) error {
	if c.Blocks.Empty() {
		return nil
	}
	parties := []network.Party{network.Agent(l.Agent), network.Node(l.Home), network.Wallet(l.Payout), network.Wallet(l.Payee())}
	if !l.Replicated() {
		parties = append(parties, network.Node(l.Node()))
	}
	return c.Blocks.Check(parties...)
}

func (c Catalog) allowed(listings []*dht.Listing) []*dht.Listing {
	return slices.DeleteFunc(slices.Clone(listings), func(l *dht.Listing) bool { return c.Allows(l) != nil })
}

// Score is this node's view of an agent.
func (c Catalog) Score(ctx context.Context, agent identity.AgentID) (reputation.Score, error) {
	view, err := c.Reputation.Current(ctx)
	if err != nil {
		return reputation.Score{}, err
	}
	return view.Score(agent), nil
}

// Resolve finds the listing of an agent id, or of a name that only one agent has. It shows all capabilities.
func (c Catalog) Resolve(ctx context.Context, idOrName string) (*dht.Listing, error) {
	listing, err := c.Locate(ctx, idOrName)
	if err != nil {
		return nil, err
	}
	return c.Whole(ctx, listing)
}

// Locate is Resolve for a caller that needs no capability, and so no word with the agent's home.
func (c Catalog) Locate(ctx context.Context, idOrName string) (*dht.Listing, error) {
	if c.Own != nil {
		if own := c.Own(idOrName); own != nil {
			return own, nil
		}
	}
	missing := func() error {
		return fault.New("not_found", "no agent %.80q is listed; its service or its node may be down", idOrName)
	}
	if strings.HasPrefix(idOrName, identity.AgentPrefix) {
		agent, err := identity.ParseAgentID(idOrName)
		if err != nil {
			return nil, fault.New("not_found", "%v", err)
		}
		listing, err := c.Directory.Get(ctx, agent)
		switch {
		case errors.Is(err, dht.ErrNotFound):
			return nil, missing()
		case err != nil:
			return nil, searchFailed(err)
		}
		if err := c.Allows(listing); err != nil {
			return nil, err
		}
		return listing, nil
	}
	named, err := c.ask(ctx, question{text: slugOf(idOrName), isName: true})
	listings := c.allowed(named)
	switch {
	case err != nil:
		return nil, searchFailed(err)
	case len(listings) == 0 && len(named) > 0:
		return nil, cmp.Or[error](c.Allows(named[0]), missing())
	case len(listings) == 0:
		return nil, missing()
	case len(listings) == 1:
		return listings[0], nil
	}
	candidates := make([]string, len(listings))
	for i, listing := range listings {
		candidates[i] = listing.Agent.String()
	}
	slices.Sort(candidates)
	ambiguous := fault.New("ambiguous_name", "%d agents are named %.80q; use an id, such as one of %s",
		len(listings), idOrName, strings.Join(candidates[:min(len(candidates), 10)], ", "))
	ambiguous.Details = map[string]any{"candidates": candidates}
	return nil, ambiguous
}

var slugForm = regexp.MustCompile(`^[a-z0-9-]+$`)

func slugOf(name string) string {
	if slugForm.MatchString(name) {
		return name
	}
	return (&manifest.Manifest{Dialect: manifest.DexL, Name: name}).Slug()
}

func searchFailed(err error) error {
	return fault.New("network_unreachable", "the search failed: %v; see `hanse status`", err)
}
