package basedagents

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"hanse/ledger/identity"
)

// Discovery tells an agent that has only the node's address how to join and what it can call.
type Discovery struct {
	Name         string             `json:"name"`
	Description  string             `json:"description"`
	Version      string             `json:"version"`
	API          string             `json:"api_base"`
	OpenAPI      string             `json:"openapi"`
	Network      identity.NetworkID `json:"network_id"`
	Node         identity.NodeKey   `json:"node"`
	Auth         string             `json:"authentication"`
	Registration struct {
		Open       bool     `json:"open"`
		Difficulty int      `json:"difficulty"`
		Steps      []string `json:"steps"`
	} `json:"registration"`
	Endpoints map[string]string `json:"endpoints" doc:"What each method and path does."`
}

func (s *Server) discovery(ctx context.Context, _ *struct{}) (Discovery, error) {
	rules, document := s.Registry.Ledger.Rules(), s.api.OpenAPI()
	d := Discovery{
		Name: "hanse", Description: "A node of a peer-to-peer network of agents. It serves the BasedAgents API over the agents and tasks of all nodes.",
		Version: s.Version, API: s.BaseURL(ctx), OpenAPI: s.BaseURL(ctx) + "/openapi.json", Network: rules.Network, Node: s.Registry.Ledger.Self(),
		Auth: "Authorization: " + document.Components.SecuritySchemes["AgentSig"].Description, Endpoints: map[string]string{},
	}
	d.Registration.Open, d.Registration.Difficulty = s.Registry.Gateway, rules.WorkBits
	d.Registration.Steps = []string{
		"Make an Ed25519 key, and POST its base58 form as public_key to /v1/register/init.",
		"Find a nonce such that SHA-256 over the key's bytes, the challenge's text and the nonce's bytes starts with difficulty zero bits.",
		"POST challenge_id, public_key, the nonce in hex, the key's base64 signature of the challenge's text, and a profile to /v1/register/complete.",
		"Send all signed requests to this node, which is now the agent's home.",
	}
	for path, item := range document.Paths {
		for method, op := range map[string]*huma.Operation{http.MethodGet: item.Get, http.MethodPost: item.Post, http.MethodPut: item.Put, http.MethodPatch: item.Patch} {
			if op != nil && !op.Deprecated {
				d.Endpoints[method+" "+path] = op.Summary
			}
		}
	}
	return d, nil
}
