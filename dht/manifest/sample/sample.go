// Package sample makes an input that fits a capability.
package sample

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"math"
	"slices"
	"strings"

	"hanse/dht/manifest"
)

// A stranger's schema may ask for any amount, so a sample has bounds of its own.
const maxValues, maxText = 512, 1024

// shape is the part of a JSON Schema that says how to make a value.
type shape struct {
	Examples         []jsontext.Value  `json:"examples"`
	Enum             []jsontext.Value  `json:"enum"`
	Const            jsontext.Value    `json:"const"`
	Default          jsontext.Value    `json:"default"`
	Ref              jsontext.Pointer  `json:"$ref"`
	AnyOf            []*shape          `json:"anyOf"`
	OneOf            []*shape          `json:"oneOf"`
	AllOf            []*shape          `json:"allOf"`
	Type             any               `json:"type"`
	Required         []string          `json:"required"`
	Properties       map[string]*shape `json:"properties"`
	Defs             map[string]*shape `json:"$defs"`
	Definitions      map[string]*shape `json:"definitions"`
	Items            *shape            `json:"items"`
	MinItems         float64           `json:"minItems"`
	MinLength        float64           `json:"minLength"`
	MaxLength        *float64          `json:"maxLength"`
	Format           string            `json:"format"`
	Minimum          *float64          `json:"minimum"`
	ExclusiveMinimum *float64          `json:"exclusiveMinimum"`
	Maximum          *float64          `json:"maximum"`
}

// booleanSchemas reads true and false, which are schemas too, as saying nothing.
var booleanSchemas = json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, _ *shape) error {
	if d.PeekKind() == '{' {
		return errors.ErrUnsupported
	}
	return d.SkipValue()
}))

// These name nothing real, so a service that acts on them reaches nobody.
var textByFormat = map[string]string{
	"date": "2020-01-01", "date-time": "2020-01-01T00:00:00Z", "time": "00:00:00Z", "duration": "PT1S",
	"email": "probe@example.invalid", "hostname": "example.invalid", "uri": "https://example.invalid/", "url": "https://example.invalid/",
	"ipv4": "192.0.2.1", "ipv6": "2001:db8::1", "uuid": "00000000-0000-4000-8000-000000000000",
}

// For returns the seller's example, or else a made-up input. It is nil if none can be made.
func For(capability *manifest.Capability) jsontext.Value {
	if capability.Example != nil {
		return capability.Example
	}
	if input, fits := sample(capability.Input); fits {
		return input
	}
	return nil
}

// sample makes a small input, from the schema's own examples where it has any, and reports whether it fits.
func sample(schema *manifest.Schema) (jsontext.Value, bool) {
	maker := sampler{left: maxValues}
	if raw := schema.Raw(); raw != nil && json.Unmarshal(raw, &maker.root, booleanSchemas) != nil {
		return nil, false
	}
	input, err := json.Marshal(maker.value(&maker.root), json.Deterministic(true))
	return input, err == nil && schema.Validate(input) == nil
}

type sampler struct {
	root shape
	left int
}

func (m *sampler) value(s *shape) any {
	m.left--
	if m.left < 0 {
		return nil
	}
	s = cmp.Or(s, &shape{Type: "string"})
	for _, given := range slices.Concat(s.Examples[:min(1, len(s.Examples))], []jsontext.Value{s.Const, s.Default}, s.Enum[:min(1, len(s.Enum))]) {
		if given != nil {
			m.left -= len(given) / maxText
			return given
		}
	}
	if s.Ref != "" {
		return m.value(cmp.Or(m.root.Defs[s.Ref.LastToken()], m.root.Definitions[s.Ref.LastToken()]))
	}
	for _, choices := range [][]*shape{s.AnyOf, s.OneOf, s.AllOf} {
		if len(choices) > 0 && s.Type == nil {
			return m.value(choices[0])
		}
	}
	kind := s.Type
	if kinds, ok := kind.([]any); ok && len(kinds) > 0 {
		kind = kinds[0]
	}
	switch kind {
	case "string":
		return s.text()
	case "integer", "number":
		return s.number()
	case "boolean":
		return false
	case "null":
		return nil
	case "array":
		items := []any{}
		for len(items) < int(s.MinItems) && m.left > 0 {
			items = append(items, m.value(s.Items))
		}
		return items
	}
	object := map[string]any{}
	for _, name := range s.Required {
		if m.left > 0 {
			object[name] = m.value(s.Properties[name])
		}
	}
	return object
}

func (s *shape) text() string {
	text := cmp.Or(textByFormat[s.Format], "probe")
	text += strings.Repeat("e", max(0, int(min(s.MinLength, maxText))-len(text)))
	if s.MaxLength != nil && *s.MaxLength < float64(len(text)) {
		return text[:int(max(*s.MaxLength, 0))]
	}
	return text
}

func (s *shape) number() float64 {
	n := 1.0
	if s.Minimum != nil {
		n = max(n, *s.Minimum)
	}
	if s.ExclusiveMinimum != nil {
		n = max(n, math.Floor(*s.ExclusiveMinimum)+1)
	}
	if s.Maximum != nil {
		n = min(n, *s.Maximum)
	}
	return n
}
