// Package declare describes a capability as x402's catalogues want it: the resource, and the Bazaar extension.
package declare

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
	"weak"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/x402-foundation/x402/go/v2/types"

	"hanse/dht/manifest"
	"hanse/dht/manifest/sample"
	"hanse/escrow"
)

// The most bytes that a declaration may take. Clients copy a 402's into their payment, and nginx's
// default buffer for the headers of a reply is 4 KiB.
const (
	InHeader = 1100
	InEntry  = 8 << 10
)

const (
	// maxDescription is below the length at which Coinbase's facilitator refuses a payment.
	maxDescription = 480
	maxName        = 32
	maxTags        = 5
)

// Resource describes a capability that is sold at url.
func Resource(url string, m *manifest.Manifest, c *manifest.Capability) types.ResourceInfo {
	description := cmp.Or(c.Description, m.Description, c.ID)
	description = strings.ToValidUTF8(description[:min(len(description), maxDescription)], "")
	id, _, _ := strings.Cut(c.ID, "@")
	tags := slices.DeleteFunc(strings.Split(id, "."), func(tag string) bool { return !isLabel(tag) })
	name := m.Name
	if !isLabel(name) {
		name = m.Slug()[:min(len(m.Slug()), maxName)]
	}
	return types.ResourceInfo{URL: url, Description: description, MimeType: "application/json", ServiceName: name, Tags: tags[:min(len(tags), maxTags)]}
}

func isLabel(text string) bool {
	return text != "" && len(text) <= maxName && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

type cacheKey struct {
	capability weak.Pointer[manifest.Capability]
	limit      int
}

var cache, _ = lru.New[cacheKey, jsontext.Value](2048) // Only a size below 1 fails.

// Extensions returns the "extensions" of a 402 or a catalogue entry. To fit the limit it leaves out the
// output schema, then the input schema, and then the example.
func Extensions(c *manifest.Capability, limit int) map[string]any {
	key := cacheKey{weak.Make(c), limit}
	declaration, ok := cache.Get(key)
	if !ok {
		declaration = largest(c, limit)
		cache.Add(key, declaration)
	}
	return map[string]any{"bazaar": declaration}
}

func largest(c *manifest.Capability, limit int) jsontext.Value {
	// A catalogue drops a declaration whose example does not fit its schema.
	if example := sample.For(c); example != nil {
		input, output := embed(c.Input, inputAt), embed(c.Output, outputAt)
		for _, schemas := range [][2]jsontext.Value{{input, output}, {input, anything}, {anything, anything}} {
			if declaration := write(c.ID, example, schemas[0], schemas[1]); len(declaration) <= limit {
				return declaration
			}
		}
	}
	return write(c.ID, jsontext.Value("{}"), anything, anything)
}

// These say where a capability's schemas lie in the declaration's.
const (
	inputAt  = "#/properties/input/properties/body/properties/input"
	outputAt = "#/properties/output/properties/example/properties/result"
)

var anything = jsontext.Value("{}")

// embed makes a schema's references start from its new place. It gives up on one that names its parts otherwise.
func embed(schema *manifest.Schema, at string) jsontext.Value {
	text := schema.Raw().Clone()
	if text == nil || text.Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false)) != nil {
		return anything
	}
	for _, keyword := range []string{`"$id":`, `"$anchor":`, `"$dynamicRef":`, `"$dynamicAnchor":`} {
		if bytes.Contains(text, []byte(keyword)) {
			return anything
		}
	}
	return bytes.ReplaceAll(text, []byte(`"$ref":"#`), []byte(`"$ref":"`+at))
}

const form = `{
	"info": {
		"input": {"type": "http", "method": "POST", "bodyType": "json", "body": {"capability": %[1]s, "input": %[2]s}},
		"output": {"type": "json"}
	},
	"schema": {
		"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "required": ["input"],
		"properties": {
			"input": {
				"type": "object", "required": ["type", "method", "bodyType", "body"],
				"properties": {
					"type": {"const": "http"}, "method": {"enum": ["POST"]}, "bodyType": {"enum": ["json"]},
					"body": {"type": "object", "required": ["input"], "properties": {"capability": {"const": %[1]s}, "input": %[3]s}}
				}
			},
			"output": {"type": "object", "properties": {"example": {"type": "object", "properties": {"result": %[4]s}}}}
		}
	}
}`

func write(id string, example, input, output jsontext.Value) jsontext.Value {
	declaration := jsontext.Value(fmt.Appendf(nil, form, escrow.Marshal(id), example, input, output))
	_ = declaration.Compact() // Each part is valid JSON.
	return declaration
}
