package manifest

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func schemaOf(text string) *Schema { return &Schema{raw: []byte(text)} }

func repeated(n int, item string) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }

func TestValidate(t *testing.T) {
	const tree = `{"type": "object", "properties": {"n": {"type": "integer"}, "kids": {"items": {"$ref": "#"}}}}`
	for _, c := range []struct{ schema, fits, misfits, says string }{
		{`{"required": ["a"]}`, `{"a": 1}`, `{}`, "missing property 'a'"},
		{`{"properties": {"a/b": {"items": {"type": "string"}}}}`, `{"a/b": ["x"]}`, `{"a/b": ["x", 1]}`, `at "/a~1b/1": got number, want string`},
		{`{"additionalProperties": false}`, `{}`, `{"z": 1}`, "'z' not allowed"},
		{`{"maximum": 9007199254740992}`, "9007199254740992", "9007199254740993", "at most 9007199254740992"},
		{`{"multipleOf": 0.01}`, "19.99", "19.991", "multiple of 0.01"},
		{`{"type": "integer"}`, "1.0e2", "1.00000000000000000001", "want integer"},
		{`{"enum": [1, {"a": [2]}]}`, `{"a": [2.0]}`, `"1"`, `one of [1,{"a":[2]}]`},
		{`{"const": 0}`, "-0", "false", "must be 0"},
		{`{"uniqueItems": true}`, `[[[], []], [[[]]], 1, "1"]`, `[{"a": 1, "b": 2}, 3, {"b": 2.0, "a": 1}]`, "items 0 and 2"},
		{`{"format": "email", "maxLength": 2}`, `"üü"`, `"abc"`, "maxLength"},
		{`{"anyOf": [{"type": "null"}, {"minLength": 2}]}`, "null", `"a"`, "minLength"},
		{`{"anyOf": [{"type": "null"}, {"type": "string"}]}`, "null", "1", "got number, want null or string"},
		{`{"allOf": [{"properties": {"a": true}}], "unevaluatedProperties": false}`, `{"a": 1}`, `{"b": 1}`, `"/b": is not allowed`},
		{`{"$id": "https://example.com/s", "$ref": "#/$defs/a", "$defs": {"a": {"type": "null"}}}`, "null", "1", "want null"},
		{tree, `{"kids": [{"kids": [{"n": 1}]}]}`, `{"kids": [{"kids": [{"n": ""}]}]}`, "/kids/0/kids/0/n"},
		{"true", "5e-324", "1e999999999", "exponent"},
		{"true", "1.7976931348623157e308", strings.Repeat("9", 401), "digits"},
		{"true", `{"a": {"a": 1}}`, `{"a": 1, "\u0061": 2}`, "duplicate"},
		{"true", `[{"a": [1e9]}]`, `[{"a": [1e999999999]}]`, `"/0/a/0": a number's digits`},
		{"true", `[{"a": []}]`, `[{"a": [}]`, "not valid JSON at byte 8"},
		{`{"items": {"minProperties": 2}}`, `[{"a": [[]], "b": {}}]`, `[{"a": [[]]}]`, "minProperties"},
		{"true", " 1 ", "1 2", "text follows"},
		{"true", "null", "", "empty"},
		{"true", strings.Repeat("[", 64) + strings.Repeat("]", 64), strings.Repeat("[", 65) + strings.Repeat("]", 65), "nesting"},
	} {
		t.Run(c.says, func(t *testing.T) {
			s := schemaOf(c.schema)
			require.NoError(t, s.Validate([]byte(c.fits)))
			require.ErrorContains(t, s.Validate([]byte(c.misfits)), c.says)
		})
	}
}

func TestNilSchemaAcceptsAnyJSON(t *testing.T) {
	var s *Schema
	require.Nil(t, s.Raw())
	require.NoError(t, s.Validate([]byte(`[1e999999999, {"a": null}]`)))
	for _, bad := range []string{"", "{", "1 2", `{"a": 1, "a": 1}`, "\"\xff\""} {
		require.ErrorContains(t, s.Validate([]byte(bad)), "not valid JSON", bad)
	}
}

func TestErrorsAreShort(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	s := schemaOf(`{"additionalProperties": {"pattern": "^a"}, "propertyNames": {"maxLength": 9}}`)
	err := s.Validate([]byte("{" + manyOf(20, `"%d`+long+`": "`+long+`"`) + "}"))
	require.ErrorContains(t, err, "and more")
	require.Less(t, len(err.Error()), 1200)
}

// doubling is a schema whose levels each refer twice to the next; wrap surrounds each reference.
func doubling(levels int, wrap string) string {
	var defs []string
	for i := range levels {
		next := fmt.Sprintf(wrap, fmt.Sprintf(`{"$ref": "#/$defs/%d"}`, i+1))
		defs = append(defs, fmt.Sprintf(`"%d": {"allOf": [%s, %s]}`, i, next, next))
	}
	return fmt.Sprintf(`{"$ref": "#/$defs/0", "$defs": {%s, "%d": {"minimum": 0}}}`, strings.Join(defs, ","), levels)
}

func TestSchemaFaults(t *testing.T) {
	var mistakes []mistake
	for _, c := range []struct{ schema, path, says string }{
		{`{"type": "text"}`, "/type", "must be one of"},
		{`{"properties": {"a": {"required": true}}}`, "/properties/a/required", "on the parent object"},
		{`{"items": {"$ref": "https://example.com/s.json#/a"}}`, "/items/$ref", "loads no schema"},
		{`{"$ref": "testdata/agent.json"}`, "/$ref", "loads no schema"},
		{`{"$ref": "file:///testdata/agent.json"}`, "/$ref", "loads no schema"},
		{`{"$ref": "` + draftURL + `"}`, "/$ref", "loads no schema"},
		{`{"$ref": "#/$defs/gone"}`, "/$ref", "refers to nothing"},
		{`{"$ref": "#gone"}`, "/$ref", "refers to nothing"},
		{`{"$schema": "http://json-schema.org/draft-07/schema#"}`, "/$schema", "2020-12"},
		{`{"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}}`, "/items", "$dynamicRef"},
		{`{"allOf": [{"$ref": "#"}]}`, "", "never ends"},
		{doubling(14, "%s"), "/$defs/2", "unfolds"},
		{`{"maximum": 1e999999999}`, "/maximum", "exponent"},
		{`{"maxLength": 1e30}`, "/maxLength", "too large"},
		{`{"anyOf": ` + repeated(MaxSubschemas, "{}") + `}`, "", "over 10000"},
		{`{"pattern": "("}`, "/pattern", "missing closing )"},
		{`{"pattern": "[a."}`, "/pattern", "missing closing ]"},
		{`{"pattern": "(?i)a"}`, "/pattern", "inline flags"},
		{`{"$id": "` + strings.Repeat("a", 3000) + `"}`, "", "$id"},
		{`{"pattern": "a(?=b)"}`, "/pattern", "lookahead"},
		{`{"pattern": "^(?=a)b|c"}`, "/pattern", "lookahead"},
		{`{"pattern": "(?<!a)b"}`, "/pattern", "lookbehind"},
		{`{"pattern": "(a)\\1"}`, "/pattern", "backreferences"},
		{`{"pattern": "^.{1,5000}$"}`, "/pattern", "maxLength"},
		{`{"pattern": "` + strings.Repeat(".{1000}", 200) + `"}`, "/pattern", "too large"},
		{`{"properties": {"a": {"patternProperties": {"(": true}}}}`, "", "missing closing )"},
	} {
		mistakes = append(mistakes, mistake{`"input": true`, `"input": ` + c.schema, "/capabilities/1/input" + c.path, c.says})
	}
	testMistakes(t, "agent.json", mistakes)
}

func TestCostlyValidationsStop(t *testing.T) {
	nested := strings.Repeat("[", 60) + "1" + strings.Repeat("]", 60)
	for name, c := range map[string]struct{ schema, value string }{
		"doubling for each level of the value": {doubling(60, `{"items": %s}`), nested},
		"recursion that doubles":               {`{"items": {"$ref": "#"}, "contains": {"$ref": "#"}}`, nested},
		"a wide schema on each item":           {`{"items": {"anyOf": ` + repeated(1500, "false") + `}}`, repeated(5000, "0")},
		"a wide pattern":                       {`{"pattern": "(a?){1000}b"}`, `"` + strings.Repeat("a", 100_000) + `"`},
	} {
		s := schemaOf(c.schema)
		require.ErrorIs(t, s.Validate([]byte(c.value)), errTooCostly, name)
		require.NoError(t, s.Validate([]byte("null")), "the schema still works after "+name)
	}
}

func TestLargeOrdinaryValuesPass(t *testing.T) {
	for schema, value := range map[string]string{
		`{"pattern": "^[A-Za-z0-9+/]*={0,2}$"}`:                      `"` + strings.Repeat("QUJD", 1<<18) + `"`,
		`{"items": {"type": "number", "minimum": -1, "maximum": 1}}`: repeated(50_000, "0.12345678"),
		`{"uniqueItems": true, "items": {"pattern": "^.{1,1000}$"}}`: "[" + manyOf(20_000, `"name %d"`) + "]",
	} {
		require.NoError(t, schemaOf(schema).Validate([]byte(value)), schema)
	}
}

func TestPatternsFollowECMA262(t *testing.T) {
	for _, c := range []struct {
		pattern         string
		matches, others []string
	}{
		{``, []string{"", "a"}, nil},
		{`^(?=.*\d)(?=.*[a-z)]).{4,}$`, []string{"abc1", "1)11"}, []string{"abcd", "1234", "a1"}},
		{`^(?!\.)(?!.*\.\.)[\w.]+@\w+$`, []string{"a.b@c"}, []string{".a@c", "a..b@c"}},
		{`^(?!a|(b))`, []string{"ca"}, []string{"a", "b"}},
		{`^\s\S[\s][\S][^\S]$`, []string{"\u00a0a\uFEFFb\v"}, []string{" \u3000 b ", " a \u2003 "}},
		{`^.$`, []string{"😀"}, []string{"\r", "\u2028", "a\n"}},
		{`^[\u00e0-\u00ff]\u{1F600}\ud83d\ude00\cJ\x41\0$`, []string{"ü😀😀\nA\x00"}, []string{"u😀😀\nA\x00"}},
		{`^\p{Letter}\p{Script=Greek}\P{Lu}\d\w$`, []string{"üλa1_"}, []string{"üaa1_", "üλa٣_"}},
		{`^[^][[:a][\b][\w-.]\/(?<n>x)$`, []string{"\n[\b-/x"}, []string{"\nb\b-/x"}},
		{`^[a-z\s-]+$`, []string{"a -"}, []string{"A"}},
		{`a[]`, nil, []string{"a", "a]"}},
		{`^(a+)+$`, []string{"aa"}, []string{strings.Repeat("a", 5000) + "!"}},
	} {
		p, err := patternEngine(&meter{left: maxSteps})(c.pattern)
		require.NoError(t, err, c.pattern)
		for _, text := range c.matches {
			require.True(t, p.MatchString(text), "%s on %q", c.pattern, text)
		}
		for _, text := range c.others {
			require.False(t, p.MatchString(text), "%s on %q", c.pattern, text)
		}
	}
}

func TestConcurrentCallsKeepTheirOwnMeters(t *testing.T) {
	s := schemaOf(`{"items": {"pattern": "^a"}}`)
	results := make([]error, 32)
	var calls sync.WaitGroup
	for i := range results {
		calls.Go(func() { results[i] = s.Validate([]byte(repeated(100, []string{`"a"`, `"b"`}[i%2]))) })
	}
	calls.Wait()
	for i, err := range results {
		require.Equal(t, i%2 == 0, err == nil)
	}
}

func drawValue(t *rapid.T, depth int) string {
	forms := []string{"0", "-0", "1", "1.0", "10e-1", "1.5", `"1"`, `"a"`, `""`, "null", "true", "[]", "{}"}
	if depth > 0 {
		forms = append(forms, "[$]", "[$,$]", "[$,$,$]", `{"a":$}`, `{"a":$,"b":$}`, `{"b":$,"a":$}`)
	}
	form := rapid.SampledFrom(forms).Draw(t, "value")
	for range strings.Count(form, "$") {
		form = strings.Replace(form, "$", drawValue(t, depth-1), 1)
	}
	return form
}

func drawSchema(t *rapid.T, depth int) string {
	forms := []string{
		"true", "false", `{"type":"integer"}`, `{"type":["number","array"],"minimum":1}`, `{"type":["object","null"]}`,
		`{"const":$}`, `{"enum":[$,$]}`, `{"uniqueItems":true}`, `{"required":["a"]}`, `{"pattern":"^a"}`,
	}
	if depth > 0 {
		forms = append(forms, `{"not":#}`, `{"anyOf":[#,#]}`, `{"oneOf":[#,#]}`, `{"if":#,"then":#,"else":#}`, `{"contains":#}`,
			`{"allOf":[#],"unevaluatedProperties":#}`, `{"anyOf":[#,#],"unevaluatedItems":#}`, `{"prefixItems":[#],"items":#}`,
			`{"properties":{"a":#},"additionalProperties":#}`, `{"propertyNames":#}`, `{"dependentSchemas":{"a":#}}`)
	}
	form := rapid.SampledFrom(forms).Draw(t, "schema")
	for range strings.Count(form, "$") {
		form = strings.Replace(form, "$", drawValue(t, 1), 1)
	}
	for range strings.Count(form, "#") {
		form = strings.Replace(form, "#", drawSchema(t, depth-1), 1)
	}
	return form
}

func TestMeteringChangesNoVerdict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := drawSchema(t, 3)
		document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		require.NoError(t, err)
		compiler := jsonschema.NewCompiler()
		require.NoError(t, compiler.AddResource(schemaURL, document))
		plain, metered := compiler.MustCompile(schemaURL), schemaOf(text)
		for range 30 {
			value := drawValue(t, 2)
			decoded, err := jsonschema.UnmarshalJSON(strings.NewReader(value))
			require.NoError(t, err)
			require.Equal(t, plain.Validate(decoded) == nil, metered.Validate([]byte(value)) == nil, "%s on %s", text, value)
		}
	})
}

func TestValueWithNoSchemaIsBoundedInDepth(t *testing.T) {
	nested := func(depth int) []byte { return []byte(strings.Repeat("[", depth) + strings.Repeat("]", depth)) }
	var none *Schema
	require.NoError(t, none.Validate(nested(1000)))
	require.ErrorContains(t, none.Validate(nested(10_000)), "1000 levels")
}
