package manifest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUpdates(t *testing.T) {
	const schema = `{"type": "object", "required": ["a"], "additionalProperties": false,
		"properties": {"a": {"type": "string", "maxLength": 9}, "b": {"type": "integer", "enum": [1, 2]}}}`
	written := func(input, output string) string {
		return fmt.Sprintf(`{"name": "feed", "version": "1.0.0", "description": "d", "operator": "0x%s", "endpoint": {"transport": "websocket"},
			"capabilities": [{"id": "data.feed@1", "description": "d", "input": %s, "output": %s,
			"pricing": {"model": "fixed", "price": "0.40"}, "sla": {"deliverWithin": "1m", "maxConcurrent": 1}}]}`, strings.Repeat("1", 40), input, output)
	}
	first := written(schema, schema)
	verdict := func(text string, edits ...string) error {
		old, err := Parse([]byte(first))
		require.NoError(t, err)
		next, err := Parse([]byte(strings.NewReplacer(edits...).Replace(text)))
		require.NoError(t, err)
		return old.CheckUpdate(next)
	}
	require.NoError(t, verdict(first, ": ", ":"), "spacing is no change")
	require.ErrorContains(t, verdict(first, "0.40", "0.50"), "as to 1.0.1")
	require.ErrorContains(t, verdict(first, "1.0.0", "1.0.0-rc.1"), `raise "version"`)
	require.NoError(t, verdict(first, "0.40", "0.50", "1.0.0", "1.0.1"))
	require.ErrorContains(t, verdict(first, "0x1", "0x2", "1.0.0", "1.0.1"), "operator")

	for _, c := range []struct{ old, changed, input, output string }{
		{`"properties": {`, `"properties": {"c": {"type": "string"}, `, "", ""},
		{`"maxLength": 9`, `"maxLength": 9, "description": "words", "minLength": 0`, "", ""},
		{`["a"]`, `["a", "b"]`, "/required", ""},
		{`["a"]`, `[]`, "", "/required"},
		{`"string"`, `"boolean"`, "/properties/a/type", "/properties/a/type"},
		{`"integer"`, `"number"`, "", "/properties/b/type"},
		{`9`, `5`, "/properties/a/maxLength", ""},
		{`9`, `9, "pattern": "^x"`, "/properties/a/pattern", ""},
		{`[1, 2]`, `[1, 2, 3]`, "", "/properties/b/enum"},
		{`"b":`, `"c":`, "/additionalProperties", ""},
	} {
		changed := strings.Replace(schema, c.old, c.changed, 1)
		for text, broken := range map[string]string{written(changed, schema): c.input, written(schema, changed): c.output} {
			if err := verdict(text, "1.0.0", "2.0.0"); broken == "" {
				require.NoError(t, err, c.changed)
			} else {
				require.ErrorContains(t, err, " "+broken+" ", c.changed)
			}
			require.NoError(t, verdict(text, "1.0.0", "1.1.0", "feed@1", "feed@2"))
		}
	}
}
