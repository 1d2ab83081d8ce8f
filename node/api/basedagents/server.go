// Package basedagents serves the BasedAgents HTTP API. It holds no rule of its own.
//
// A file adds routes with Route, and /openapi.json then describes them.
package basedagents

import (
	"encoding/json/v2"
	"log/slog"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"hanse/gossip"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/inbox"
	"hanse/node/market"
	"hanse/node/people"
	"hanse/node/registry"
	"hanse/reputation"
)

// Server holds the parts of a node that the routes reach. Its fields never change.
type Server struct {
	Registry    *registry.Registry
	Inbox       *inbox.Inbox
	Market      *market.Market
	People      *people.People
	Assignments reputation.Assignments
	Gossip      *gossip.Service
	Gate        *api.Gate
	Version     string
	// PublicURL is where clients reach this node. If it is empty, each request's Host says.
	PublicURL string
	// OtherEdges are the routes of other edges, which /openapi.json describes too.
	OtherEdges []native.Operation
	Log        *slog.Logger

	mux *http.ServeMux
	api huma.API
}

// Verification is a report, as a profile shows it.
type Verification struct {
	Verifier  identity.AgentID `json:"verifier"`
	Result    string           `json:"result"`
	Coherence *float64         `json:"coherence_score"`
	Date      string           `json:"date"`
}

// VerificationTotals counts the reports that this node holds.
type VerificationTotals struct {
	Total  int     `json:"total"`
	LastAt *string `json:"last_at"`
}

// Mount adds the routes to mux.
func (s *Server) Mount(mux *http.ServeMux) {
	format := huma.Format{Marshal: hold, Unmarshal: func(body []byte, into any) error { return json.Unmarshal(body, into) }}
	config := huma.Config{OpenAPI: newDocument(s.Version), Formats: map[string]huma.Format{"application/json": format, "application/problem+json": format}}
	config.AllowAdditionalPropertiesByDefault = true
	s.mux, s.api = mux, huma.NewAPI(config, adapter{s})
	s.routeDocument()
	s.routeRegistration()
	s.routeAgents()
	s.routeWallet()
	s.routeSkills()
	s.routeMessages()
	s.routeEvents()
	s.routeStatus()
	s.routeReputation()
	s.routeVerification()
	s.routeChain()
	s.routeTasks()
	s.routeActs()
	s.routePayments()
	s.routeSignIn()
	s.routeAccount()
	s.routeBoard()
	s.routeOwnTasks()
	for _, operation := range s.OtherEdges {
		operation.AddTo(s.api.OpenAPI())
	}
	s.allowNulls()
}
