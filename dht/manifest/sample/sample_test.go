package sample

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
)

func TestSamples(t *testing.T) {
	for schema, want := range map[string]string{
		`{}`: `{}`,
		`{"type": "object", "examples": [{"city": "Lübeck"}]}`:                                                                                    `{"city":"Lübeck"}`,
		`{"required": ["a", "b", "c"], "properties": {"a": {"enum": [7]}, "b": {"type": ["integer", "null"], "exclusiveMinimum": 4}, "c": true}}`: `{"a":7,"b":5,"c":{}}`,
		`{"type": "array", "minItems": 2, "items": {"$ref": "#/$defs/x"}, "$defs": {"x": {"type": "string", "maxLength": 2}}}`:                    `["pr","pr"]`,
		`{"oneOf": [{"type": "string", "format": "email"}, {"type": "number"}]}`:                                                                  `"probe@example.invalid"`,
		`{"type": "string", "pattern": "^0x[0-9a-f]{40}$"}`:                                                                                       "",
		`{"type": "string", "minLength": 1000000000}`:                                                                                             "",
		`{"type": "array", "minItems": 1000000000, "items": {"type": "array", "minItems": 1000000000}}`:                                           "",
		`{"type": "object", "required": ["a", "b"], "properties": {"a": {"$ref": "#/$defs/x"}}, "$defs": {"x": {"type": "object", "required": ["a", "b"], "properties": {"a": {"$ref": "#/$defs/x"}, "b": {"$ref": "#/$defs/x"}}}}}`: "",
	} {
		m, err := manifest.Parse(fmt.Appendf(nil, `{"name": "name", "description": "Does anything.", "version": "1.0.0", "service_type": "tool", "capabilities": ["a.b"],
			"endpoint": "https://example.com", "pricing": {"model": "per_call", "price_usd": 0, "max_price_usd": 0, "currency": "USD"}, "input_schema": %s}`, schema))
		require.NoError(t, err)
		input, fits := sample(m.Capabilities[0].Input)
		if require.Equal(t, want != "", fits, schema); fits {
			require.JSONEq(t, want, string(input))
		}
	}
}
