package native

import (
	"encoding/json/jsontext"
	"net/http"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht"
	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/catalog"
	"hanse/reputation"
)

// Seller names an agent and its home.
type Seller struct {
	Agent identity.AgentID `json:"agent_id"`
	// ID repeats Agent under DexL's likely name.
	ID    identity.AgentID `json:"id"`
	Name  string           `json:"name"`
	Slug  string           `json:"slug"`
	Node  identity.NodeKey `json:"node"`
	PayTo string           `json:"pay_to"`
	// Servers are the nodes that sell for the agent now, where it has replicas.
	Servers []identity.NodeKey `json:"served_by,omitempty"`
	// Score is nil for an unrated agent.
	Score       *float64               `json:"score"`
	Performance reputation.Performance `json:"performance"`
}

func sellerOf(o catalog.Offer) Seller {
	var servers []identity.NodeKey
	if o.Replicated() || o.Node() != o.Home {
		for _, server := range o.Servers() {
			servers = append(servers, server.Node())
		}
	}
	return Seller{
		Agent: o.Agent, ID: o.Agent, Name: o.Manifest.Name, Slug: o.Manifest.Slug(), Node: o.Home, PayTo: o.Payout.Hex(),
		Servers: servers, Score: o.Score, Performance: o.Performance,
	}
}

// Priced is a capability and its price.
type Priced struct {
	Capability  string         `json:"capability"`
	Description string         `json:"description"`
	Price       money.Amount   `json:"price_atomic"`
	PriceUSD    jsontext.Value `json:"price_usd"`
	// Ceiling says that the service is quoted or metered, so a call may cost less.
	Ceiling bool `json:"price_is_ceiling,omitzero"`
	// Model has the prices of one that is paid by the token.
	Model *manifest.Model `json:"model,omitzero"`
}

func pricedOf(c *manifest.Capability) Priced {
	return Priced{Capability: c.ID, Description: c.Description, Price: c.Price, PriceUSD: call.USD(c.Price), Ceiling: c.Quoted() || c.Metered(), Model: c.Model}
}

// Agent is all that a listing says.
type Agent struct {
	Seller
	Description  string           `json:"description"`
	Version      string           `json:"version"`
	Status       string           `json:"status"`
	Expires      time.Time        `json:"listing_expires_at,omitzero"`
	Capabilities []Capability     `json:"capabilities"`
	Reputation   reputation.Score `json:"reputation"`
	// Manifest is as its author wrote it.
	Manifest jsontext.Value `json:"manifest"`
	manifest.Pin
	// Owner is set for an agent that a gateway hosts for a wallet, and Fee where its home takes one.
	Owner string   `json:"owner,omitempty"`
	Fee   *fee.Fee `json:"fee,omitzero"`
}

// Capability is one thing that an agent sells, with its limits.
type Capability struct {
	Priced
	Input  jsontext.Value `json:"input_schema,omitzero"`
	Output jsontext.Value `json:"output_schema,omitzero"`
	// Outlined means that the schemas are shown only when the capability is asked for by name.
	Outlined      bool  `json:"outlined,omitzero"`
	TimeoutMillis int64 `json:"timeout_ms"`
	MaxConcurrent int   `json:"max_concurrent"`
	MaxInputBytes int   `json:"max_input_bytes"`
}

func (s *Server) show(r *http.Request) (any, error) {
	listing, unlisted := s.resolve(r, r.PathValue("agent"))
	if unlisted != nil {
		if listing = s.Gateway.PendingListing(r.PathValue("agent")); listing == nil {
			return nil, unlisted
		}
	}
	score, err := s.Catalog.Score(r.Context(), listing.Agent)
	if err != nil {
		return nil, err
	}
	offer, err := s.Catalog.Rate(r.Context(), listing, nil)
	if err != nil {
		return nil, err
	}
	m, err := s.Catalog.WithSchemas(r.Context(), listing, r.URL.Query().Get("capability"))
	if err != nil {
		return nil, err
	}
	agent := Agent{
		Seller: sellerOf(offer), Description: m.Description, Version: m.Version, Status: score.Status(),
		Expires: listing.Expires.UTC(), Manifest: m.Raw, Reputation: score, Pin: m.Pin(), Fee: listing.Fee,
	}
	if listing.Consent != nil {
		agent.Owner = listing.Consent.Owner.Hex()
	}
	if unlisted != nil {
		agent.Status = "pending_verification"
	}
	for _, c := range m.Capabilities {
		if c.Outlined() {
			c.Input, c.Output = nil, nil
		}
		agent.Capabilities = append(agent.Capabilities, Capability{
			Priced: pricedOf(&c), Input: c.Input.Raw(), Output: c.Output.Raw(), Outlined: c.Outlined(),
			TimeoutMillis: c.Timeout.Milliseconds(), MaxConcurrent: c.MaxConcurrent, MaxInputBytes: m.Limits.MaxInputBytes,
		})
	}
	return agent, nil
}

// resolve is the catalog's, with the private agents of whoever asks.
func (s *Server) resolve(r *http.Request, idOrName string) (*dht.Listing, error) {
	if own := s.private(r, idOrName); own != nil {
		return s.Catalog.Whole(r.Context(), own)
	}
	return s.Catalog.Resolve(r.Context(), idOrName)
}

// private lets the operator and each wallet reach their own private agents.
func (s *Server) private(r *http.Request, idOrName string) *dht.Listing {
	if s.Gate.IsOperator(r) {
		return s.Publisher.Private(common.Address{}, idOrName)
	}
	if api.Bearer(r) == "" {
		return nil
	}
	account, err := s.Gateway.Authenticate(api.Bearer(r))
	if err != nil {
		return nil
	}
	return s.Publisher.Private(account.Address, idOrName)
}
