package generate

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

var (
	typeNames = []string{"null", "boolean", "integer", "number", "string", "array", "object"}
	counts    = []string{"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
)

// Types lists the types that a schema names itself.
func Types(keywords Object) []string {
	if one, ok := keywords["type"].(string); ok {
		return []string{one}
	}
	return distinctTexts(keywords["type"])
}

// annotate keeps what helps a buyer to fill in an input, or to read an output.
func (w *walk) annotate(keywords, out Object) {
	if format, ok := keywords["format"].(string); ok {
		out["format"] = format
	}
	if !w.described {
		return
	}
	if text, _ := keywords["description"].(string); strings.TrimSpace(text) != "" {
		out["description"] = OneLine(longestDetail, text)
	}
	if w.direction == Output {
		return
	}
	if isScalar(keywords["default"]) {
		out["default"] = keywords["default"]
	}
	examples, _ := keywords["examples"].([]any)
	if example := append(slices.Clip(examples), keywords["example"])[0]; isScalar(example) {
		out["examples"] = []any{example}
	}
}

func isScalar(value any) bool {
	switch value := value.(type) {
	case string:
		return len(value) <= longestDetail
	case bool:
		return true
	}
	_, isNumber := numberOf(value)
	return isNumber
}

// numberOf is false of a number too long for a manifest.
func numberOf(value any) (float64, bool) {
	const longest = 80
	text, _ := value.(jsontext.Value)
	number, err := strconv.ParseFloat(string(text), 64)
	return number, err == nil && len(text) <= longest && (number == 0 && !strings.ContainsAny(string(text), "eE") || math.Abs(number) > 1e-300)
}

// constrain copies the keywords that hold no subschema, where their values are valid.
func (w *walk) constrain(keywords, out Object) {
	types := Types(keywords)
	known := !slices.ContainsFunc(types, func(name string) bool { return !slices.Contains(typeNames, name) })
	if len(types) == 1 && known {
		out["type"] = types[0]
	} else if len(types) > 1 && known {
		out["type"] = types
	}
	w.choices(keywords, out, types)
	for _, keyword := range counts {
		if n, ok := numberOf(keywords[keyword]); ok && n >= 0 && n < 1<<53 && n == math.Trunc(n) {
			out[keyword] = int64(n)
		}
	}
	for exclusive, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if _, ok := numberOf(keywords[exclusive]); ok {
			out[exclusive] = keywords[exclusive]
		}
		if _, ok := numberOf(keywords[bound]); ok && keywords[exclusive] == true {
			out[exclusive] = keywords[bound]
		} else if ok {
			out[bound] = keywords[bound]
		}
	}
	// A service's floats are rarely exact multiples.
	if step, ok := numberOf(keywords["multipleOf"]); ok && step > 0 && w.direction == Input {
		out["multipleOf"] = keywords["multipleOf"]
	} else if ok {
		w.loosened++
	}
	if pattern, ok := keywords["pattern"].(string); ok && w.takesPattern(withoutSlashes(pattern)) {
		out["pattern"] = withoutSlashes(pattern)
	}
	if keywords["uniqueItems"] == true {
		out["uniqueItems"] = true
	}
}

// withoutSlashes reads /^…$/ as the JavaScript literal that it was meant to be. As a pattern it matches nothing.
func withoutSlashes(pattern string) string {
	if strings.HasPrefix(pattern, "/^") && strings.HasSuffix(pattern, "/") {
		return pattern[1 : len(pattern)-1]
	}
	return pattern
}

// choices reads a bare 1 or true in a list of strings as the string that its YAML author meant.
func (w *walk) choices(keywords, out Object, types []string) {
	const most = 2000
	values, _ := keywords["enum"].([]any)
	if only, has := keywords["const"]; has {
		values = []any{only}
	}
	if len(values) == 0 {
		return
	}
	scalars := !slices.ContainsFunc(values, func(value any) bool { return value != nil && !isScalar(value) })
	if !scalars || len(values) > most || slices.Contains(types, "array") || slices.Contains(types, "object") {
		w.loosened++
		return
	}
	values = slices.Clone(values)
	for i, value := range values {
		if _, isText := value.(string); !isText && value != nil && slices.Equal(types, []string{"string"}) {
			text, _ := json.Marshal(value) // It is a scalar.
			values[i] = string(text)
		}
	}
	out["enum"] = values
}

func orNull(schema Object) Object {
	if schema["$ref"] != nil || schema["allOf"] != nil || schema["anyOf"] != nil || schema["not"] != nil || schema["if"] != nil {
		return Object{"anyOf": []any{schema, Object{"type": "null"}}}
	}
	switch types := schema["type"].(type) {
	case string:
		if types != "null" {
			schema["type"] = []string{types, "null"}
		}
	case []string:
		if !slices.Contains(types, "null") {
			schema["type"] = append(types, "null")
		}
	}
	if values, ok := schema["enum"].([]any); ok && !slices.ContainsFunc(values, func(value any) bool { return value == nil }) {
		schema["enum"] = append(values, nil)
	}
	return schema
}

// Layers lists a schema with those that it includes by "$ref" and by the named keywords, such as allOf.
func (c *Converter) Layers(source any, through ...string) (layers []Object) {
	const most = 64
	seen := map[*Definition]bool{}
	for queue := []any{source}; len(queue) > 0 && len(layers) < most; queue = queue[1:] {
		keywords, ok := queue[0].(Object)
		if !ok {
			continue
		}
		layers = append(layers, keywords)
		if target := c.target(keywords); target != nil && !seen[target] {
			queue, seen[target] = append(queue, target.Source), true
		}
		for _, keyword := range through {
			branches, _ := keywords[keyword].([]any)
			queue = append(queue, branches...)
		}
	}
	return layers
}

// Travels is false of a member that is readOnly in an input, or writeOnly in an output.
func (c *Converter) Travels(member any, direction Direction) bool {
	mark := [...]string{Input: "readOnly", Output: "writeOnly"}[direction]
	keywords, _ := member.(Object)
	if keywords[mark] != nil || keywords["$ref"] == nil && keywords["allOf"] == nil {
		return keywords[mark] != true
	}
	return !slices.ContainsFunc(c.Layers(member, "allOf"), func(layer Object) bool { return layer[mark] == true })
}

// absentMembers adds those of this schema's members that do not travel. One branch of an allOf may require
// a member that another describes.
func (w *walk) absentMembers(keywords Object, outer map[string]bool) map[string]bool {
	if keywords["properties"] == nil && keywords["allOf"] == nil && keywords["required"] == nil {
		return outer
	}
	absent := map[string]bool{}
	maps.Copy(absent, outer)
	for _, layer := range w.Layers(keywords, "allOf") {
		properties, _ := layer["properties"].(Object)
		for name, member := range properties {
			if !w.Travels(member, w.direction) {
				absent[name] = true
				w.loosened++
			}
		}
	}
	return absent
}

// exactNumbers keeps a schema's bounds as they were written.
var exactNumbers = json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, value *any) error {
	if d.PeekKind() != '0' {
		return errors.ErrUnsupported
	}
	number, err := d.ReadValue()
	*value = number.Clone()
	return err
}))

// FromJSON converts a schema that refers only to parts of itself.
func FromJSON(text []byte, direction Direction) *Schema {
	var root Object
	_ = json.Unmarshal(text, &root, exactNumbers) // What is no object accepts anything.
	known := map[string]*Definition{}
	draft, _ := root["$schema"].(string)
	c := &Converter{Old: strings.Contains(draft, "draft-0"), Resolve: func(reference any) *Definition {
		target, _ := reference.(string)
		if _, seen := known[target]; !seen {
			known[target] = lookUp(root, target)
		}
		return known[target]
	}}
	return c.Convert(root, direction)
}

func lookUp(root Object, target string) *Definition {
	fragment, local := strings.CutPrefix(target, "#")
	fragment, _ = url.PathUnescape(fragment) // A bad escape leaves the root, which is refused next.
	pointer := jsontext.Pointer(fragment)
	if !local || !pointer.IsValid() || fragment == "" && target != "#" {
		return nil
	}
	var found any = root
	for token := range pointer.Tokens() {
		members, _ := found.(Object)
		items, _ := found.([]any)
		found = members[token]
		if i, err := strconv.Atoi(token); err == nil && i >= 0 && i < len(items) {
			found = items[i]
		}
	}
	if found == nil {
		return nil
	}
	return &Definition{Name: pointer.LastToken(), Source: found}
}
