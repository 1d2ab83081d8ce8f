package outside

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"hanse/internal/money"
	"hanse/internal/work"
	"hanse/ledger/network"
	"hanse/node/call"
)

const searchTimeout = 5 * time.Second

// Catalogues are the x402 catalogues that the operator has named, by their base URLs.
type Catalogues struct {
	URLs []string
	// Chain is nil on a node that cannot pay.
	Chain *network.Chain
}

// Hit is a resource that this node could pay. Nobody has rated it, and all of its text is a stranger's.
type Hit struct {
	URL         string       `json:"url"`
	Method      string       `json:"method,omitempty"`
	Description string       `json:"description"`
	Price       money.Amount `json:"price_atomic"`
	// Example is the body or the query that the catalogue suggests.
	Example   jsontext.Value `json:"example,omitzero"`
	Catalogue string         `json:"catalogue"`
}

// entry is what a Hit needs of a catalogue's entry.
type entry struct {
	Resource    string           `json:"resource"`
	Version     int              `json:"x402Version"`
	Description string           `json:"description"`
	Accepts     []jsontext.Value `json:"accepts"`
	Extensions  struct {
		Bazaar struct {
			Info struct {
				Input struct {
					Method string         `json:"method"`
					Body   jsontext.Value `json:"body"`
					Query  jsontext.Value `json:"queryParams"`
				} `json:"input"`
			} `json:"info"`
		} `json:"bazaar"`
	} `json:"extensions"`
}

// Search asks every catalogue at once for up to limit hits, and says which of them failed.
func (c Catalogues) Search(ctx context.Context, words string, limit int) (hits []Hit, failures []string) {
	if c.Chain == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	found, errs := work.Map(c.URLs, func(base string) ([]Hit, error) { return c.ask(ctx, base, words, limit) })
	for _, err := range errs {
		if err != nil {
			failures = append(failures, err.Error())
		}
	}
	return slices.Concat(found...), failures
}

func (c Catalogues) ask(ctx context.Context, base, words string, limit int) (hits []Hit, err error) {
	query := url.Values{"query": {words}, "network": {c.Chain.Network}, "limit": {strconv.Itoa(limit)}}
	request := Request{Method: http.MethodGet, URL: strings.TrimSuffix(base, "/") + "/discovery/search?" + query.Encode(), Header: http.Header{}}
	reply, err := request.Send(ctx, http.DefaultTransport)
	if err != nil {
		return nil, err
	}
	var page struct {
		Resources []jsontext.Value `json:"resources"`
	}
	if reply.Status != http.StatusOK || json.Unmarshal(reply.Body, &page) != nil {
		return nil, fmt.Errorf("%s answered %d, with no list of resources", request.Name(), reply.Status)
	}
	for _, text := range page.Resources[:min(len(page.Resources), limit)] {
		if hit, ok := c.read(text); ok {
			hit.Catalogue = Request{URL: base}.Name()
			hits = append(hits, hit)
		}
	}
	return hits, nil
}

// read passes over an entry that is malformed, or that this node could not pay.
func (c Catalogues) read(text jsontext.Value) (Hit, bool) {
	const maxURL, maxExample = 2048, 2048
	var e entry
	if json.Unmarshal(text, &e) != nil || !call.IsURL(e.Resource) || len(e.Resource) > maxURL {
		return Hit{}, false
	}
	terms, err := challenge{Version: e.Version, Accepts: e.Accepts}.cheapest(*c.Chain)
	input := e.Extensions.Bazaar.Info.Input
	hit := Hit{URL: e.Resource, Method: fmt.Sprintf("%.10s", input.Method), Description: fmt.Sprintf("%.500s", e.Description), Price: terms.Amount}
	for _, example := range []jsontext.Value{input.Query, input.Body} {
		if len(example) > 0 && len(example) <= maxExample {
			hit.Example = example
		}
	}
	return hit, err == nil
}
