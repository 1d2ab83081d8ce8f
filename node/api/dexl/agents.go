package dexl

import (
	"net/http"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/publish"
	"hanse/node/role/gateway"
)

// Agent is a registration as its owner sees it.
type Agent struct {
	ID identity.AgentID `json:"id"`
	// AgentID repeats ID, because DexL's guide names neither.
	AgentID    identity.AgentID    `json:"agent_id"`
	Name       string              `json:"name"`
	Slug       string              `json:"slug"`
	Version    string              `json:"version"`
	Status     gateway.Status      `json:"status"`
	Visibility manifest.Visibility `json:"visibility"`
	Listed     bool                `json:"listed"`
	Problem    string              `json:"problem,omitempty"`
	Owner      string              `json:"owner"`
	Payout     string              `json:"payout"`
	Node       identity.NodeKey    `json:"node"`
	// Quotes show what a call to each capability costs and earns.
	Quotes []call.Quotation `json:"quotes"`
	manifest.Pin
}

func (s *Server) agentOf(a gateway.Agent) Agent {
	m := a.Draft.Manifest
	shown := Agent{
		ID: a.ID, AgentID: a.ID, Name: m.Name, Slug: m.Slug(), Version: m.Version, Status: a.Status, Visibility: m.Visibility, Listed: a.Listed,
		Problem: a.Problem, Owner: a.Draft.Consent.Owner.Hex(), Payout: a.Draft.Payee().Hex(), Node: s.Self, Pin: m.Pin(),
	}
	prices := call.PriceList{Agent: a.ID, Manifest: m, PayTo: a.Draft.Payout, Fee: a.Draft.Fee, Chain: s.Wallet.Chain}
	for _, capability := range m.Capabilities {
		shown.Quotes = append(shown.Quotes, prices.Quote(&capability, capability.OwnPrice()))
	}
	return shown
}

func (s *Server) challengeManifest(r *http.Request, account gateway.Account) (any, error) {
	c, err := s.Gateway.ChallengeManifest(api.Client(r), account.Address)
	return map[string]string{
		"nonce": c.Nonce, "issued_at": identity.Stamp(c.Issued), "expires_at": identity.Stamp(c.Expires), "message_template": c.Template,
	}, err
}

// Registered is the reply to POST /v1/network/agents.
type Registered struct {
	Agent Agent `json:"agent"`
	// Token is empty for a websocket service.
	Token        string            `json:"endpoint_token,omitempty"`
	Verification map[string]string `json:"verification"`
	// Secret signs what the gateway sends to the service, and opens its websocket.
	Secret   string   `json:"service_secret"`
	Warnings []string `json:"warnings"`
}

func (s *Server) register(r *http.Request, account gateway.Account) (any, error) {
	asked, err := api.Read[gateway.Application](r, maxBody, leniently)
	if err != nil {
		return nil, err
	}
	if asked.Manifest.Kind() != '{' {
		return nil, fault.New("bad_request", `the body needs "manifest" as a JSON object, "signature" and "signature_nonce"`)
	}
	taken, err := s.Gateway.Register(r.Context(), api.Client(r), account.Address, asked)
	if err != nil {
		return nil, err
	}
	verification := map[string]string{"method": "websocket", "connect_to": publish.SocketPath}
	if taken.Token != "" {
		at := link.ProofURL(taken.Draft.Manifest.Endpoint.URL)
		verification = map[string]string{
			"method": "well_known", "publish_at": at, "url": at, "agent_verification": taken.Token,
			"then": "POST /v1/network/agents/" + taken.ID.String() + "/verify-endpoint",
		}
	}
	body, err := api.Encode(Registered{s.agentOf(taken.Agent), taken.Token, verification, taken.Secret, taken.Warnings})
	return call.Reply{Status: http.StatusCreated, Body: body}, err
}

func (s *Server) verifyEndpoint(r *http.Request, account gateway.Account) (any, error) {
	started := time.Now()
	agent, err := s.Gateway.VerifyEndpoint(r.Context(), api.Client(r), account.Address, r.PathValue("agent"))
	if err != nil {
		return nil, err
	}
	return map[string]any{"agent": s.agentOf(agent), "latency_ms": time.Since(started).Milliseconds()}, nil
}

func (s *Server) delete(r *http.Request, account gateway.Account) (any, error) {
	agent, err := s.Gateway.Delete(r.Context(), account.Address, r.PathValue("agent"))
	return native.Unpublished{Agent: agent}, err
}
