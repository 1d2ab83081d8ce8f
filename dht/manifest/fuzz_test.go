package manifest

import (
	"encoding/json/jsontext"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzManifest(f *testing.F) {
	f.Add(sample(f, "agent.json"))
	f.Add(sample(f, "dexl.json"))
	f.Add(Starter("seed", operator, 0))
	f.Add([]byte("{'a': [1,], // b\n"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		m, parseErr := Parse(raw)
		if _, err := Check(raw, Options{}); err == nil {
			require.NoError(t, parseErr, "whatever an author may publish, peers can read")
		}
		if parseErr != nil {
			var faults Faults
			require.ErrorAs(t, parseErr, &faults)
			require.NotEmpty(t, faults)
			return
		}
		require.NotEmpty(t, m.Slug())
		for _, key := range m.Keys() {
			_, found := m.Capability(key)
			require.True(t, found && ValidKey(key), key)
		}
		canonical := jsontext.Value(m.Raw).Clone()
		require.NoError(t, canonical.Canonicalize())
		require.Equal(t, m.Digest(), (&Manifest{Raw: canonical}).Digest())
	})
}

func FuzzSchema(f *testing.F) {
	f.Add(`{"properties": {"a": {"pattern": "^(?!b)[\\s\\u00e9]+$"}}, "required": ["a"]}`, `{"a": "é"}`)
	f.Add(`{"items": {"$ref": "#"}, "uniqueItems": true, "multipleOf": 0.1, "enum": [[1e2], 100]}`, "[100.0]")
	f.Add(`{"$id": "a", "oneOf": [{"$ref": "#b"}, false], "$defs": {"c": {"$anchor": "b"}}}`, "null")
	f.Add(doubling(3, `{"contains": %s}`), "[[[-1]]]")
	f.Fuzz(func(t *testing.T, schema, value string) {
		if err := schemaOf(schema).Validate([]byte(value)); err != nil {
			require.Less(t, len(err.Error()), 8<<10)
		} else {
			require.True(t, jsontext.Value(value).IsValid())
		}
	})
}
