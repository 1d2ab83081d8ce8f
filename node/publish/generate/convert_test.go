package generate

import (
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
)

func TestOlderDraftsKeepTheirMeaning(t *testing.T) {
	for schema, values := range map[string]map[string]bool{
		`{"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": true}`:      {`1`: false, `2`: true},
		`{"items": [{"type": "string"}], "additionalItems": false}`:                                           {`["a"]`: true, `[1]`: false, `["a", 1]`: false},
		`{"dependencies": {"a": ["b"]}, "properties": {"a": {"required": true}}}`:                             {`{"a": 1}`: false, `{"a": 1, "b": 1}`: true, `{}`: true},
		`{"properties": {"a": {"$ref": "#/definitions/n"}, "b": {"$ref": "#"}}, "definitions": {"n": false}}`: {`{"b": {"a": 1}}`: false, `{"b": {}}`: true},
		`{"enum": [812345678901234567]}`:                    {`812345678901234567`: true, `812345678901234568`: false},
		`{"type": "object", "oneOf": [{"type": "string"}]}`: {`"a"`: true, `1`: false},
		// What cannot be checked must not make the schema stricter.
		`{"not": {"type": "string", "pattern": "(a)\\1"}}`:                                {`"b"`: true},
		`{"patternProperties": {"(?i)x": {}}, "additionalProperties": false}`:             {`{"X": 1}`: true},
		`{"oneOf": [{"type": "string", "pattern": "(a)\\1"}, {"const": "b"}]}`:            {`"b"`: true, `1`: false},
		`{"allOf": [{"$ref": "#"}, {"$ref": "https://example.com/s"}], "type": "object"}`: {`{}`: true, `1`: false},
	} {
		agent := Agent{Name: "one", Description: "d", Operator: common.Address{1}}
		_, err := agent.Add(Capability{Description: "d", Tool: "t", Input: FromJSON([]byte(schema), Input), Output: Verbatim(`{}`)}, "t")
		require.NoError(t, err)
		m, err := manifest.Check(agent.Write(), manifest.Options{})
		require.NoError(t, err, schema)
		for value, fits := range values {
			require.Equal(t, fits, m.Capabilities[0].Input.Validate([]byte(value)) == nil, "%s under %s", value, schema)
		}
	}
}
