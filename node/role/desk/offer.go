package desk

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"hanse/escrow/toploc/hub"
	"hanse/escrow/xahau"
	"hanse/node/catalog"
)

const (
	// Capability is the key under which providers are listed. Calling it returns the Offer, for free.
	Capability = "compute.desk-inference@1"
	// ServiceName is the name of a node's provider agent.
	ServiceName = "desk-provider"
)

// Offer is the xahau_desk member of a provider's manifest.
type Offer struct {
	Network  uint32        `json:"xahau_network"`
	Desk     xahau.Account `json:"desk"`
	Provider xahau.Account `json:"provider"`
	Models   []hub.Ref     `json:"models"`
	// Price is for one job within the desk's limits.
	Price xahau.Drops `json:"price_atomic"`
	Card  *Card       `json:"card,omitzero"`
	// Score is the reader's own view. It is not in the manifest.
	Score *float64 `json:"score,omitzero"`
}

// Manifest is the agent.json that lists the offer.
func (o Offer) Manifest(operator string) ([]byte, error) {
	var names []string
	for _, ref := range o.Models {
		names = append(names, ref.Model)
	}
	description := fmt.Sprintf("Runs %.300s for %s a job, paid on proof through a Xahau desk. Use `hanse desk ask`.", strings.Join(names, ", "), o.Price)
	return json.Marshal(map[string]any{
		"name": ServiceName, "version": "1.0.0", "description": description, "operator": operator,
		"capabilities": []any{map[string]any{
			"id": Capability, "description": "The provider's account, desk, models and price.",
			"input": map[string]any{"type": "object"}, "output": map[string]any{"type": "object"},
			"pricing": map[string]any{"model": "fixed", "price": "0"}, "sla": map[string]any{"deliverWithin": "10s", "maxConcurrent": 16},
		}},
		"endpoint":   map[string]any{"transport": "websocket"},
		"xahau_desk": o,
	}, json.Deterministic(true), jsontext.WithIndent("  "))
}

// Offers returns the live offers, the best-scored first and then the cheapest.
func (a *Agent) Offers(ctx context.Context) ([]Offer, error) {
	listed, err := a.Catalog.Search(ctx, catalog.Query{Capability: Capability})
	var offers []Offer
	for _, listing := range listed {
		var manifest struct {
			Offer Offer `json:"xahau_desk"`
		}
		o := &manifest.Offer
		if json.Unmarshal(listing.Manifest.Raw, &manifest) == nil && o.Desk == a.Desk.Account() && o.Network == a.Ledger.NetworkID() &&
			o.Card.Names(a.Network, o.Provider) && o.Card.Agent == listing.Agent {
			o.Score = listing.Score
			offers = append(offers, *o)
		}
	}
	cheapestAmongEquals(offers)
	return offers, err
}

// cheapestAmongEquals keeps the catalog's order, which knows no price in XAH, except within one score.
func cheapestAmongEquals(offers []Offer) {
	for len(offers) > 0 {
		n := 1
		for n < len(offers) && reflect.DeepEqual(offers[n].Score, offers[0].Score) {
			n++
		}
		slices.SortStableFunc(offers[:n], func(a, b Offer) int { return cmp.Compare(a.Price, b.Price) })
		offers = offers[n:]
	}
}
