package basedagents

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"html"
	"net/http"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/registry"
)

// Challenge is the reply to /v1/register/init.
type Challenge struct {
	ID         string `json:"challenge_id"`
	Challenge  string `json:"challenge" doc:"The text to sign and to work on."`
	Difficulty int    `json:"difficulty" doc:"Leading zero bits of SHA-256 over the key's bytes, the challenge's text and the nonce's bytes."`
	Expires    string `json:"expires_at" format:"date-time"`
	// Previous is the end of this node's chain.
	Previous identity.Hash `json:"previous_hash"`
}

type challengeRequest struct {
	PublicKey string `json:"public_key" doc:"An Ed25519 key in base58."`
}

// Application is the body of /v1/register/complete.
type Application struct {
	ChallengeID   string       `json:"challenge_id"`
	PublicKey     string       `json:"public_key"`
	Signature     string       `json:"signature" doc:"Of the challenge's text, in base64."`
	Nonce         string       `json:"nonce" doc:"The proof of work, in hex."`
	Profile       ProfileDraft `json:"profile"`
	WalletAddress string       `json:"wallet_address,omitzero" doc:"It stays unverified until PATCH /v1/agents/{id}/wallet proves it."`
	WalletNetwork string       `json:"wallet_network,omitzero"`
}

// Registration is the reply to /v1/register/complete.
type Registration struct {
	ID            identity.AgentID `json:"agent_id"`
	Status        string           `json:"status"`
	Sequence      uint64           `json:"chain_sequence"`
	EntryHash     identity.Hash    `json:"entry_hash"`
	ProfileURL    string           `json:"profile_url"`
	BadgeURL      string           `json:"badge_url"`
	EmbedMarkdown string           `json:"embed_markdown"`
	EmbedHTML     string           `json:"embed_html"`
	Message       string           `json:"message"`
	WebhookSecret *string          `json:"webhook_secret" doc:"Shown this once."`
	Agent         Profile          `json:"agent"`
}

func (s *Server) routeRegistration() {
	Route(s, Op{
		Pattern: "POST /v1/register/init", Summary: "Ask for a challenge, to join this node or move to it",
		Errors: []int{http.StatusForbidden, http.StatusConflict},
	}, func(ctx context.Context, in *struct{ Body challengeRequest }) (Challenge, error) {
		c, err := s.Registry.Challenge(api.Client(Request(ctx)), in.Body.PublicKey)
		chains := s.Registry.Ledger
		return Challenge{c.ID, c.Text, c.Bits, ledger.Timestamp(c.Expires), chains.Chain(chains.Self()).Last().End.Hash}, err
	})
	Route(s, Op{
		Pattern: "POST /v1/register/complete", Summary: "Register with a signed challenge and its proof of work", Status: http.StatusCreated,
		Errors: []int{http.StatusForbidden, http.StatusConflict, http.StatusGone, http.StatusUnprocessableEntity},
	}, s.register)
}

func (s *Server) register(ctx context.Context, in *struct{ Body Application }) (Registration, error) {
	a := in.Body
	joined, err := s.Registry.Register(ctx, registry.Application{
		ChallengeID: a.ChallengeID, PublicKey: a.PublicKey, Signature: a.Signature, Nonce: a.Nonce,
		Profile: jsontext.Value(a.Profile), WalletAddress: a.WalletAddress, WalletNetwork: a.WalletNetwork,
	})
	if err != nil {
		return Registration{}, err
	}
	profile, err := s.fullProfile(joined.Agent)
	page := s.BaseURL(ctx) + "/v1/agents/" + joined.Agent.ID.String()
	return Registration{
		ID: joined.Agent.ID, Status: profile.Status, Sequence: joined.Tip.Sequence, EntryHash: joined.Tip.Hash,
		ProfileURL: page, BadgeURL: page + "/badge", EmbedMarkdown: fmt.Sprintf("[![BasedAgents](%s/badge)](%[1]s)", page),
		EmbedHTML: fmt.Sprintf("<a href='%s'><img src='%[1]s/badge' alt='BasedAgents' /></a>", html.EscapeString(page)),
		Message:   "Registration complete. Agent is " + profile.Status + ".", WebhookSecret: ptr.NonEmpty(joined.Private.WebhookSecret), Agent: profile,
	}, err
}
