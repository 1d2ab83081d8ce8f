// Package basedagents serves the BasedAgents HTTP API. It holds no rule of its own.
//
// A file adds routes with Route, at any time before the node serves, and /openapi.json then describes them.
package basedagents

import (
	"context"
	"encoding/json/v2"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/inbox"
	"hanse/node/registry"
)

// Server holds the parts of a node that the routes reach. Set its fields before the node serves.
type Server struct {
	Registry *registry.Registry
	Inbox    *inbox.Inbox
	Gate     *api.Gate
	Version  string
	// PublicURL is where clients reach this node. If it is empty, each request's Host says.
	PublicURL string
	Log       *slog.Logger

	// Other parts of the node fill these into profiles, /v1/status and the funnel. Each may stay nil.
	RecentVerifications func(identity.AgentID) []Verification
	Verifications       func() VerificationTotals
	SkillTrust          func(ledger.Skill) float64
	Backed              func(identity.AgentID) bool
	TaskRatings         func(identity.AgentID) TaskRatings
	Tasks               func() TaskCounts
	TaskFunnel          func(since time.Time) (map[string]registry.FunnelCount, error)
	// Payments reports whether bounties can be settled.
	Payments func(context.Context) bool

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

// TaskRatings sums up what posters gave an agent's deliveries.
type TaskRatings struct {
	Count   int      `json:"count"`
	Average *float64 `json:"average"`
}

// TaskCounts counts the tasks that this node knows.
type TaskCounts struct {
	Open      int `json:"open"`
	Claimed   int `json:"claimed"`
	Submitted int `json:"submitted"`
	Verified  int `json:"verified"`
	Cancelled int `json:"cancelled"`
	Paid      int `json:"paid"`
}

// Mount adds the registry's own routes to mux, where Route will add the others.
func (s *Server) Mount(mux *http.ServeMux) {
	config := huma.Config{OpenAPI: newDocument(s.Version), Formats: map[string]huma.Format{"application/json": {
		Marshal: func(w io.Writer, value any) (err error) {
			x := w.(*exchange)
			x.reply, err = api.Encode(value)
			return err
		},
		Unmarshal: func(body []byte, into any) error { return json.Unmarshal(body, into) },
	}}}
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
}
