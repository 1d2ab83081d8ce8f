package basedagents

import (
	"context"
	"encoding/json/jsontext"
	"maps"
	"net/http"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/board"
	"hanse/node/registry"
)

// ProfileDraft is a registry.Draft, kept as it came: in an update, absent and null differ.
type ProfileDraft jsontext.Value

func (p ProfileDraft) MarshalJSON() ([]byte, error) { return p, nil }

func (p *ProfileDraft) UnmarshalJSON(raw []byte) error {
	return (*jsontext.Value)(p).UnmarshalJSON(raw)
}

// Schema describes a Draft, none of whose members an update needs.
func (ProfileDraft) Schema(schemas huma.Registry) *huma.Schema {
	schemas.Schema(reflect.TypeFor[registry.Draft](), true, "")
	skill := &huma.Schema{Type: huma.TypeObject, Required: []string{"name"}, Properties: schemas.Schema(reflect.TypeFor[ledger.Skill](), false, "").Properties}
	members := maps.Clone(schemas.Schema(reflect.TypeFor[registry.Draft](), false, "").Properties)
	members["skills"] = &huma.Schema{Type: huma.TypeArray, Items: skill}
	return &huma.Schema{Type: huma.TypeObject, Properties: members, Description: "To register, give name, description, capabilities and protocols. " +
		"All but webhook_url and contact_email goes on the ledger, in public and for good."}
}

// Card is an agent as a search shows it.
type Card struct {
	ID identity.AgentID `json:"agent_id"`
	// SameID repeats ID, under the name that the SDK's types give it.
	SameID          identity.AgentID `json:"id"`
	Name            string           `json:"name"`
	Description     string           `json:"description"`
	Capabilities    []string         `json:"capabilities"`
	Protocols       []string         `json:"protocols"`
	Offers          []string         `json:"offers"`
	Needs           []string         `json:"needs"`
	Tags            []string         `json:"tags"`
	Homepage        *string          `json:"homepage"`
	ContactEndpoint *string          `json:"contact_endpoint"`
	Comment         *string          `json:"comment"`
	Organization    *string          `json:"organization"`
	OrganizationURL *string          `json:"organization_url"`
	LogoURL         *string          `json:"logo_url"`
	Version         *string          `json:"version"`
	XHandle         *string          `json:"x_handle"`
	Skills          []Skill          `json:"skills"`
	WalletAddress   *string          `json:"wallet_address"`
	WalletNetwork   *string          `json:"wallet_network"`
	WalletVerified  bool             `json:"wallet_verified"`
	Status          string           `json:"status" enum:"active,suspended" doc:"This node's own conclusion."`
	Score           float64          `json:"reputation_score"`
	Verifications   int              `json:"verification_count"`
	SafetyFlags     int              `json:"safety_flags"`
	ProfileVersion  uint32           `json:"profile_version"`
	Registered      string           `json:"registered_at" format:"date-time"`
	LastSeen        string           `json:"last_seen" format:"date-time"`
	Home            identity.NodeKey `json:"home" doc:"The peer id of the node that takes this agent's signed requests."`
}

// Skill is a declared skill. A search leaves its trust out.
type Skill struct {
	ledger.Skill
	Trust *float64 `json:"skill_trust,omitzero"`
}

// Profile is all that is public of an agent.
type Profile struct {
	Card
	ContactEmail  *string        `json:"contact_email" doc:"Masked, and only at the agent's home."`
	Recent        []Verification `json:"recent_verifications"`
	Ratings       board.Ratings  `json:"ratings"`
	Backed        bool           `json:"backed_by_human" doc:"A person with an account on this node backs the agent."`
	WebhookURL    *string        `json:"webhook_url" doc:"Only in the reply to the agent's own update."`
	WebhookSecret string         `json:"webhook_secret,omitzero" doc:"Only in the reply to the update that changes webhook_url."`
}

func cardOf(a *ledger.Agent, rating registry.Rating) Card {
	p := &a.Profile
	card := Card{
		ID: a.ID, SameID: a.ID, Name: p.Name, Description: p.Description, Capabilities: p.Capabilities, Protocols: p.Protocols,
		Offers: p.Offers, Needs: p.Needs, Tags: p.Tags, Homepage: ptr.NonEmpty(p.Homepage), ContactEndpoint: ptr.NonEmpty(p.ContactEndpoint),
		Comment: ptr.NonEmpty(p.Comment), Organization: ptr.NonEmpty(p.Organization), OrganizationURL: ptr.NonEmpty(p.OrganizationURL),
		LogoURL: ptr.NonEmpty(p.LogoURL), Version: ptr.NonEmpty(p.Version), Status: rating.Status(), Score: rating.Score,
		Verifications: rating.Verifications, SafetyFlags: rating.SafetyFlags, ProfileVersion: a.Revision,
		Registered: ledger.Timestamp(a.Joined), LastSeen: ledger.Timestamp(a.Updated), Home: a.Home(),
	}
	if p.XHandle != "" {
		card.XHandle = new("@" + p.XHandle)
	}
	for _, skill := range p.Skills {
		card.Skills = append(card.Skills, Skill{Skill: skill})
	}
	if w := a.Wallet; w != nil {
		card.WalletAddress, card.WalletNetwork, card.WalletVerified = new(w.Address.Hex()), &w.Network, w.Proof != nil
	}
	return card
}

func (s *Server) fullProfile(a *ledger.Agent) (Profile, error) {
	profile := Profile{Card: cardOf(a, s.Registry.Rating(a.ID))}
	for i, skill := range profile.Skills {
		profile.Skills[i].Trust = new(s.skillTrust(skill.Skill))
	}
	for _, v := range s.Assignments.Engine.View().Activity(a.ID).Recent {
		profile.Recent = append(profile.Recent, Verification{Verifier: v.Verifier, Result: string(v.Result), Coherence: v.Coherence, Date: ledger.Timestamp(v.Date)})
	}
	profile.Ratings = s.Market.Board.Record(a.ID).Ratings
	profile.Backed = s.People.Backed(a.ID)
	if !s.Registry.Hosts(a) {
		return profile, nil
	}
	profile.LastSeen = ledger.Timestamp(s.Registry.LastSeen(a))
	private, err := registry.ReadPrivate(s.Registry.Store, a.ID)
	if at := strings.LastIndex(private.ContactEmail, "@"); at > 0 {
		profile.ContactEmail = new(string([]rune(private.ContactEmail)[0]) + "***" + private.ContactEmail[at:])
	}
	return profile, err
}

// AgentPath is the input of a route that names only an agent.
type AgentPath struct {
	ID    string `path:"id" doc:"An agent's id, or a name that only one agent has."`
	agent *ledger.Agent
}

func (p *AgentPath) find(_ context.Context, s *Server) (err error) {
	p.agent, err = s.Registry.Resolve(p.ID)
	return err
}

// OwnPath is the input of a Signed route that only the agent itself may use.
type OwnPath struct {
	ID string `path:"id" doc:"The id of the agent that signs the request."`
}

func (p *OwnPath) find(ctx context.Context, _ *Server) error {
	return registry.RequireSelf(Caller(ctx).ID, p.ID)
}

type profileUpdate struct {
	OwnPath
	Body ProfileDraft
}

func (s *Server) routeAgents() {
	Route(s, Op{Pattern: "GET /v1/agents/search", Summary: "Search the agents of all nodes"}, s.search)
	Route(s, Op{Pattern: "GET /v1/agents/{id}/badge", Summary: "Draw an agent's badge", Media: "image/svg+xml", Errors: []int{http.StatusConflict}}, s.badge)
	Route(s, Op{Pattern: "GET /v1/agents/{id}", Summary: "Read a profile", Errors: []int{http.StatusConflict}},
		func(_ context.Context, in *AgentPath) (Profile, error) {
			return s.fullProfile(in.agent)
		})
	for _, pattern := range []string{"PUT /v1/agents/{id}", "PATCH /v1/agents/{id}/profile"} {
		Route(s, Op{Pattern: pattern, Summary: "Change the members of a profile that are given; null clears one", Access: Signed, Errors: []int{http.StatusForbidden}}, s.update)
	}
}

func (s *Server) update(ctx context.Context, _ *profileUpdate) (Profile, error) {
	caller := Caller(ctx)
	updated, err := s.Registry.Update(ctx, caller)
	if err != nil {
		return Profile{}, err
	}
	s.Inbox.RetryWebhooks(caller.ID)
	profile, err := s.fullProfile(updated.Agent)
	profile.WebhookURL, profile.WebhookSecret = ptr.NonEmpty(updated.Private.WebhookURL), updated.Private.WebhookSecret
	return profile, err
}
