// Package a2a gives every listed agent an A2A card and endpoint at this node, paid by x402.
package a2a

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/call"
)

const (
	prefix   = "/a2a/"
	jsonType = "application/json"
	// PaymentsExtension is A2A's x402 extension, and SkillsExtension carries each skill's price and schemas.
	PaymentsExtension = "https://github.com/google-agentic-commerce/a2a-x402/blob/main/spec/v0.2"
	SkillsExtension   = "urn:hanse:a2a:skills:v1"
)

// paymentsExtensions adds the URI under which x402's own specification names the extension.
var paymentsExtensions = []string{PaymentsExtension, "https://github.com/google-a2a/a2a-x402/v0.1"}

// Server is the A2A edge.
type Server struct {
	node  *native.Server
	tasks *tasks
}

// Route adds the edge's routes, which anyone may use.
func Route(local *http.ServeMux, node *native.Server) {
	s := Server{node, newTasks()}
	// Clients differ in whether they add the well-known path to a URL that has a path.
	for _, path := range []string{"", "/{$}", a2asrv.WellKnownAgentCardPath} {
		local.Handle("GET "+prefix+"{agent}"+path, node.Public(s.card))
	}
	local.Handle("POST "+prefix+"{agent}", node.Public(s.rpc))
}

func (s Server) listing(r *http.Request) (*dht.Listing, error) {
	listing, err := s.node.Catalog.Resolve(r.Context(), r.PathValue("agent"))
	if err == nil && listing.Manifest.Visibility == manifest.Private {
		return nil, fault.New("not_found", "there is no such agent")
	}
	return listing, err
}

// card is one that clients of A2A 1.0 and of 0.3 can both read.
func (s Server) card(r *http.Request) (any, error) {
	listing, err := s.listing(r)
	if err != nil {
		return nil, err
	}
	m, err := s.node.Catalog.WithSchemas(r.Context(), listing, r.URL.Query().Get("skill"))
	if err != nil {
		return nil, err
	}
	url := api.OwnBase(r) + prefix + listing.Agent.String()
	card := &a2a.AgentCard{
		Name: m.Name, Description: m.Description, Version: m.Version, Capabilities: a2a.AgentCapabilities{Streaming: true},
		DefaultInputModes: []string{jsonType, "text/plain"}, DefaultOutputModes: []string{jsonType},
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface(url, a2a.TransportProtocolJSONRPC),
			{URL: url, ProtocolBinding: a2a.TransportProtocolJSONRPC, ProtocolVersion: a2av0.Version},
		},
	}
	terms, paid := map[string]any{}, false
	for _, c := range m.Capabilities {
		skill := a2a.AgentSkill{ID: c.ID, Name: c.ID, Description: cmp.Or(c.Description, m.Description), Tags: strings.Split(strings.Split(c.ID, "@")[0], ".")}
		if c.Price > 0 {
			skill.Description, paid = fmt.Sprintf("%s (A call costs at most %s.)", skill.Description, c.Price), true
		}
		if c.Files.Declared {
			skill.OutputModes = []string{c.Files.Type}
		}
		card.Skills = append(card.Skills, skill)
		terms[c.ID] = struct {
			Price  string          `json:"price_atomic"`
			Input  json.RawMessage `json:"input_schema,omitempty"`
			Output json.RawMessage `json:"output_schema,omitempty"`
		}{c.Price.Atomic(), c.Input.Raw(), c.Output.Raw()}
	}
	card.Capabilities.Extensions = []a2a.AgentExtension{{
		URI: SkillsExtension, Description: `Each skill's price and schemas. A message names its skill as "skill" in its metadata.`,
		Params: map[string]any{"agent_id": listing.Agent.String(), "pay_to": listing.Payout.Hex(), "skills": terms},
	}}
	for _, uri := range paymentsExtensions {
		if paid {
			card.Capabilities.Extensions = append(card.Capabilities.Extensions, a2a.AgentExtension{
				URI: uri, Description: "Payment by x402 version 2. A client that does not ask for this extension gets HTTP 402.",
			})
		}
	}
	body, err := a2av0.NewStaticAgentCardProducer(card).(a2asrv.AgentCardJSONProducer).CardJSON(r.Context())
	return call.Reply{Status: http.StatusOK, Body: body}, err
}
