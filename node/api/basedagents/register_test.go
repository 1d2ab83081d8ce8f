package basedagents_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/nodetest"
	"hanse/ledger"
	"hanse/ledger/ledgertest"
	"hanse/node/api/basedagents"
	"hanse/node/registry"
)

func TestRegisteredAgentHasAProfile(t *testing.T) {
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true}).Nodes[0]
	c := basedagents.Client{URL: n.URL, Key: ledgertest.Key("ada")}
	_, err := c.Register(t.Context(), registry.Draft{Profile: ledger.Profile{Name: "ada", Description: "d", Capabilities: []string{"x"}, Protocols: []string{"https"}}})
	require.NoError(t, err)
	profile, err := basedagents.Do[basedagents.Profile](t.Context(), c, "PUT", "/v1/agents/"+c.ID().String(), map[string]any{"version": "2"})
	require.NoError(t, err)
	require.Equal(t, "2", *profile.Version)
	require.Contains(t, nodetest.Fetch("GET", n.URL+"/openapi.json", "").Body, "/v1/register/init")
}
