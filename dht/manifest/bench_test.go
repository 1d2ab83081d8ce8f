package manifest

import (
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
)

func BenchmarkParse(b *testing.B) {
	for _, name := range []string{"agent.json", "dexl.json"} {
		b.Run(name, func(b *testing.B) {
			raw := sample(b, name)
			for b.Loop() {
				if _, err := Parse(raw); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkValidate runs the metered validator beside the library alone.
func BenchmarkValidate(b *testing.B) {
	const schema = `{"type": "array", "items": {"type": "object", "required": ["port"], "properties": {
		"port": {"type": "string", "pattern": "^[A-Z]{5}$"}, "days": {"type": "integer", "minimum": 1}, "unit": {"enum": ["cm", "ft"]}}}}`
	const record = `{"port": "DEHAM", "days": 7, "unit": "cm"}`
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	require.NoError(b, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(b, compiler.AddResource(schemaURL, document))
	plain, metered := compiler.MustCompile(schemaURL), schemaOf(schema)
	for _, c := range []struct{ name, value string }{{"1-record", repeated(1, record)}, {"1000-records", repeated(1000, record)}} {
		b.Run(c.name+"/hanse", func(b *testing.B) {
			value := []byte(c.value)
			for b.Loop() {
				if err := metered.Validate(value); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(c.name+"/library", func(b *testing.B) {
			for b.Loop() {
				decoded, _ := jsonschema.UnmarshalJSON(strings.NewReader(c.value))
				if err := plain.Validate(decoded); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
