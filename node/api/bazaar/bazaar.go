// Package bazaar serves the network's paid offers as an x402 catalogue, so that stock clients can find and pay them.
package bazaar

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/x402-foundation/x402/go/v2/types"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/work"
	"hanse/ledger/network"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/declare"
	"hanse/node/catalog"
)

const (
	version                  = 2
	defaultPage, largestPage = 20, 100
	schemaWait               = 2 * time.Second
	// signFor is how long a client is told to sign for.
	signFor = 2 * time.Minute
)

// Server is the catalogue's edge.
type Server struct {
	Node *native.Server
	// Chain is nil on a network without payments, whose catalogue is empty.
	Chain *network.Chain
	// PublicURL is where clients reach this node. If it is empty, each request's Host says.
	PublicURL string
}

// Route adds the edge's routes, which anyone may use.
func (s Server) Route(local *http.ServeMux) {
	local.Handle("GET /discovery/resources", s.Node.Public(s.list))
	local.Handle("GET /discovery/search", s.Node.Public(s.search))
	local.Handle("POST /v1/network/agents/{agent}/execute/{capability}", s.Node.Public(api.WithBody(call.MaxRequestBytes, s.execute)))
}

// Entry is one capability of one agent.
type Entry struct {
	Resource    string                      `json:"resource"`
	Type        string                      `json:"type"`
	Version     int                         `json:"x402Version"`
	Accepts     []types.PaymentRequirements `json:"accepts"`
	LastUpdated time.Time                   `json:"lastUpdated"`
	Description string                      `json:"description"`
	MimeType    string                      `json:"mimeType"`
	ServiceName string                      `json:"serviceName"`
	Tags        []string                    `json:"tags"`
	Extensions  map[string]any              `json:"extensions"`
}

// List is a page of all entries. Until the last page, its total counts one for each seller that is yet to be asked.
type List struct {
	Version    int     `json:"x402Version"`
	Items      []Entry `json:"items"`
	Pagination struct {
		Limit  int `json:"limit"`
		Offset int `json:"offset"`
		Total  int `json:"total"`
	} `json:"pagination"`
}

// Matches is a page of a search. Its cursor is null on the last.
type Matches struct {
	Version    int     `json:"x402Version"`
	Resources  []Entry `json:"resources"`
	Pagination struct {
		Limit  int     `json:"limit"`
		Cursor *string `json:"cursor"`
	} `json:"pagination"`
}

func (s Server) list(r *http.Request) (any, error) {
	params := r.URL.Query()
	offset, limit, err := readPage(params, "offset")
	if err != nil {
		return nil, err
	}
	offers, unasked, err := s.Node.Catalog.All(r.Context(), offset+limit, s.filter(params))
	if err != nil {
		return nil, err
	}
	list := List{Version: version, Items: s.entries(r, offers, offset, limit)}
	list.Pagination.Limit, list.Pagination.Offset, list.Pagination.Total = limit, offset, len(offers)+unasked
	return list, nil
}

func (s Server) search(r *http.Request) (any, error) {
	params := r.URL.Query()
	offset, limit, err := readPage(params, "cursor")
	if err != nil {
		return nil, err
	}
	// One more shows whether there is another page.
	offers, err := s.Node.Catalog.Find(r.Context(), params.Get("query"), catalog.Query{Keep: s.filter(params)}, offset+limit+1)
	if err != nil {
		return nil, err
	}
	matches := Matches{Version: version, Resources: s.entries(r, offers, offset, limit)}
	matches.Pagination.Limit = limit
	if len(offers) > offset+limit {
		matches.Pagination.Cursor = new(strconv.Itoa(offset + limit))
	}
	return matches, nil
}

// readPage takes the offset from the parameter named start.
func readPage(params url.Values, start string) (offset, limit int, err error) {
	first, badStart := strconv.ParseUint(cmp.Or(params.Get(start), "0"), 10, 30)
	size, badSize := strconv.ParseUint(cmp.Or(params.Get("limit"), "0"), 10, 30)
	if badStart != nil || badSize != nil {
		return 0, 0, fault.New("bad_request", "%s and limit must be whole numbers", start)
	}
	return int(first), min(cmp.Or(int(size), defaultPage), largestPage), nil
}

// filter keeps the paid offers that fit a catalogue's filters.
func (s Server) filter(params url.Values) func(catalog.Offer) bool {
	fits := func(name, value string) bool {
		return params.Get(name) == "" || strings.EqualFold(params.Get(name), value)
	}
	possible := s.Chain != nil && fits("network", s.Chain.Network) && fits("type", "http") && fits("scheme", escrow.Exact) && fits("extensions", "bazaar")
	return func(o catalog.Offer) bool {
		return possible && o.Capability.Price > 0 && (params.Get("payTo") == "" || fits("payTo", o.Payout.Hex()))
	}
}

func (s Server) entries(r *http.Request, offers []catalog.Offer, offset, limit int) []Entry {
	base, now := cmp.Or(strings.TrimSuffix(s.PublicURL, "/"), api.OwnBase(r)), time.Now().UTC().Truncate(time.Second)
	page := offers[min(offset, len(offers)):min(offset+limit, len(offers))]
	entries := make([]Entry, 0, len(page))
	for _, o := range s.withSchemas(r.Context(), page) {
		// A catalogue's key is the URL, so each capability has its own.
		resource := declare.Resource(base+"/v1/network/agents/"+o.Agent.String()+"/execute/"+o.Capability.ID, o.Manifest, o.Capability)
		price := escrow.Offer{PayTo: o.Payout, Amount: o.Capability.Price, Lifetime: signFor}
		entries = append(entries, Entry{
			Resource: resource.URL, Type: "http", Version: version, Accepts: []types.PaymentRequirements{x402.Requirements(*s.Chain, price)},
			LastUpdated: now, Description: resource.Description, MimeType: resource.MimeType, ServiceName: resource.ServiceName, Tags: resource.Tags,
			Extensions: declare.Extensions(o.Capability, declare.InEntry),
		})
	}
	return entries
}

// withSchemas fetches those that a large agent's listing leaves out. An offer whose home is slow goes without.
func (s Server) withSchemas(ctx context.Context, offers []catalog.Offer) []catalog.Offer {
	ctx, cancel := context.WithTimeout(ctx, schemaWait)
	defer cancel()
	work.Each(offers, func(i int, offer catalog.Offer) {
		if detailed, err := s.Node.Catalog.Detail(ctx, offer); err == nil {
			offers[i] = detailed
		}
	})
	return offers
}

// execute is the native route with the capability in its path.
func (s Server) execute(r *http.Request, request call.Request) (any, error) {
	capability := r.PathValue("capability")
	if request.Capability != "" && request.Capability != capability {
		return nil, fault.New("bad_request", "the path and the body name different capabilities")
	}
	if len(request.Input) == 0 {
		return nil, fault.New("bad_request", `the body needs an "input" member, as in {"input": {…}}`)
	}
	request.Capability = capability
	envelope, err := json.Marshal(request)
	if err != nil {
		return nil, fault.New("bad_request", "the capability is not valid text")
	}
	return s.Node.Relay(r, r.PathValue("agent"), envelope, r.Header.Get(escrow.PaymentHeader))
}
