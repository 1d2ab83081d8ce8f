package declare

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/x402-foundation/x402/go/v2/extensions/bazaar"
	"github.com/x402-foundation/x402/go/v2/extensions/types"

	"hanse/dht/manifest"
	"hanse/escrow"
)

func parse(t *testing.T, name, description, input string) *manifest.Manifest {
	m, err := manifest.Parse(fmt.Appendf(nil, `{"name": %q, "description": %q, "version": "1.0.0", "service_type": "tool", "capabilities": ["text.count"],
		"endpoint": "https://a.example", "pricing": {"model": "per_call", "price_usd": 0.01, "max_price_usd": 0.01}, "input_schema": %s}`, name, description, input))
	require.NoError(t, err)
	return m
}

func TestTheSDKAcceptsEveryDeclaration(t *testing.T) {
	const withRef = `{"type": "object", "required": ["n"], "properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer", "minimum": 7}}}`
	for name, c := range map[string]struct {
		input, example string
		keepsSchema    bool
	}{
		"a reference":        {withRef, `{"n": 7}`, true},
		"too large":          {`{"type": "integer", "minimum": 7, "description": "` + strings.Repeat("x", 2000) + `"}`, `7`, false},
		"no example to make": {`{"type": "string", "pattern": "^0x7$"}`, `{}`, false},
	} {
		text := escrow.Marshal(Extensions(&parse(t, "Counter", "Counts words.", c.input).Capabilities[0], InHeader)["bazaar"])
		require.LessOrEqual(t, len(text), InHeader, name)
		var declared types.DiscoveryExtension
		require.NoError(t, json.Unmarshal(text, &declared))
		require.Empty(t, bazaar.ValidateDiscoveryExtension(declared).Errors, name)
		body := declared.Info.Input.(types.BodyInput).Body.(map[string]any)
		require.JSONEq(t, c.example, string(escrow.Marshal(body["input"])), name)

		body["input"] = map[string]any{"n": 6}
		require.Equal(t, !c.keepsSchema, bazaar.ValidateDiscoveryExtension(declared).Valid, name)
	}
}

func TestAResourceKeepsToTheCataloguesLimits(t *testing.T) {
	m := parse(t, "Wörter zählen", "x"+strings.Repeat("ä", 245), "{}")
	resource := Resource("https://a.example", m, &m.Capabilities[0])
	require.Equal(t, "worter-zahlen", resource.ServiceName)
	require.Equal(t, "x"+strings.Repeat("ä", 239), resource.Description)
	require.Equal(t, []string{"text", "count"}, resource.Tags)
}
