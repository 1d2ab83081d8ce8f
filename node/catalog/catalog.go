// Package catalog turns listings into ranked offers, and names into agents.
package catalog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

// Catalog is a reader's view of what the network sells.
type Catalog struct{ Directory *dht.Directory }

// Offer is one capability of one listed agent.
type Offer struct {
	*dht.Listing
	Capability *manifest.Capability
}

// Query selects offers.
type Query struct {
	Capability string
	// MaxPrice is nil for any price.
	MaxPrice *money.Amount
}

// Search returns the live offers, best first.
func (c Catalog) Search(ctx context.Context, q Query) ([]Offer, error) {
	name := strings.ToLower(strings.TrimSpace(q.Capability))
	if !manifest.ValidKey(name) {
		return nil, fault.New(http.StatusBadRequest, "bad_capability", "%.80q is not a capability, which is a name such as text.statistics or data.price-feed@1", q.Capability)
	}
	listings, err := c.Directory.Find(ctx, name)
	if err != nil {
		return nil, searchFailed(err)
	}
	offers := make([]Offer, 0, len(listings))
	for _, listing := range listings {
		if capability, ok := listing.Manifest.Capability(name); ok && (q.MaxPrice == nil || capability.Price <= *q.MaxPrice) {
			offers = append(offers, Offer{listing, capability})
		}
	}
	// The id breaks ties, so that pages do not overlap.
	slices.SortFunc(offers, func(a, b Offer) int {
		return cmp.Or(cmp.Compare(a.Capability.Price, b.Capability.Price), bytes.Compare(a.Agent[:], b.Agent[:]))
	})
	return offers, nil
}

// Resolve finds the listing of an agent id, or of a name that only one agent has.
func (c Catalog) Resolve(ctx context.Context, idOrName string) (*dht.Listing, error) {
	missing := func() error {
		return fault.New(http.StatusNotFound, "not_found", "no agent %.80q is listed; its service or its node may be down", idOrName)
	}
	if strings.HasPrefix(idOrName, identity.AgentPrefix) {
		agent, err := identity.ParseAgentID(idOrName)
		if err != nil {
			return nil, fault.New(http.StatusNotFound, "not_found", "%v", err)
		}
		listing, err := c.Directory.Get(ctx, agent)
		if errors.Is(err, dht.ErrNotFound) {
			return nil, missing()
		}
		return listing, searchFailed(err)
	}
	listings, err := c.Directory.Named(ctx, slugOf(idOrName))
	switch {
	case err != nil:
		return nil, searchFailed(err)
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
	ambiguous := fault.New(http.StatusConflict, "ambiguous_name", "%d agents are named %.80q; use an id, such as one of %s",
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
	if err == nil {
		return nil
	}
	return fault.New(http.StatusServiceUnavailable, "network_unreachable", "the search failed: %v; see `hanse status`", err)
}
