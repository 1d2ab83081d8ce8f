package console

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"slices"
	"strings"

	"hanse/internal/fault"
)

const (
	// A field's name is its kind, a colon, and the member's name. wholeInput is the one that holds all the input.
	wholeInput = "input"
	// requiredMark comes before the kind of a field that must be filled in. Any other that is empty leaves its member out.
	requiredMark = "required-"
	// labelMark and a member's name hold what the page calls it.
	labelMark  = "label:"
	mostFields = 60
)

// The kinds of field, by how their text becomes JSON.
const (
	plainText = "text"
	number    = "number"
	lines     = "lines"
	// choice and rawJSON hold JSON.
	choice  = "choice"
	rawJSON = "json"
)

// field is one member of an input, as a form asks for it.
type field struct {
	Member, Name, Kind, Label, Help string
	Required                        bool
	// Value is the schema's default, and Example its first example.
	Value, Example string
	Choices        []option
	// OneLine is for text that has a format, a pattern or little room.
	OneLine bool
}

type option struct{ Label, JSON string }

// schema is the part of a JSON Schema that shapes a form. The node checks an input against all of it.
type schema struct {
	Type        any              `json:"type"`
	Title       string           `json:"title"`
	Description string           `json:"description"`
	Properties  jsontext.Value   `json:"properties"`
	Required    []string         `json:"required"`
	Items       jsontext.Value   `json:"items"`
	Enum        []jsontext.Value `json:"enum"`
	AnyOf       []jsontext.Value `json:"anyOf"`
	Default     jsontext.Value   `json:"default"`
	Examples    []jsontext.Value `json:"examples"`
	Format      string           `json:"format"`
	Pattern     string           `json:"pattern"`
	MaxLength   float64          `json:"maxLength"`
}

// readSchema gives the zero schema for one that it cannot read, whose field then takes JSON.
func readSchema(raw jsontext.Value) (s schema) {
	if json.Unmarshal(raw, &s) != nil {
		return schema{}
	}
	// Generators write an optional member as "this, or null".
	if types, ok := s.Type.([]any); ok && len(types) == 2 && slices.Contains(types, any("null")) {
		s.Type = types[1-slices.Index(types, any("null"))]
	}
	var first, second struct {
		Type string `json:"type"`
	}
	if len(s.AnyOf) == 2 && json.Unmarshal(s.AnyOf[0], &first) == nil && json.Unmarshal(s.AnyOf[1], &second) == nil && second.Type == "null" {
		s.Type = first.Type
	}
	return s
}

// fieldsOf has a field for each member of an object, in its author's order. Any other input has none.
func fieldsOf(input jsontext.Value) (fields []field) {
	object := readSchema(input)
	members := jsontext.NewDecoder(bytes.NewReader(object.Properties))
	if first, err := members.ReadToken(); err != nil || first.Kind() != '{' {
		return nil
	}
	for members.PeekKind() == '"' {
		// The schema is valid JSON.
		token, _ := members.ReadToken()
		name := token.String()
		member, _ := members.ReadValue()
		if fields = append(fields, fieldOf(name, readSchema(member), slices.Contains(object.Required, name))); len(fields) > mostFields {
			return nil
		}
	}
	return fields
}

func fieldOf(name string, s schema, required bool) field {
	f := field{Member: name, Kind: rawJSON, Label: cmp.Or(s.Title, name), Help: s.Description, Required: required}
	show := func(v jsontext.Value) string { return string(v) }
	switch {
	case len(s.Enum) > 0:
		f.Kind = choice
		for _, value := range s.Enum {
			f.Choices = append(f.Choices, option{unquote(value), string(value)})
		}
	case s.Type == "boolean":
		f.Kind, f.Choices = choice, []option{{"yes", "true"}, {"no", "false"}}
	case s.Type == "number", s.Type == "integer":
		f.Kind = number
	case s.Type == "string":
		f.Kind, f.OneLine, show = plainText, s.Format != "" || s.Pattern != "" || 0 < s.MaxLength && s.MaxLength <= 200, unquote
	case s.Type == "array" && readSchema(s.Items).Type == "string":
		f.Kind, show = lines, func(v jsontext.Value) string {
			var items []string
			_ = json.Unmarshal(v, &items) // A default of another type is not shown.
			return strings.Join(items, "\n")
		}
	}
	f.Name = f.Kind + ":" + name
	if required {
		f.Name = requiredMark + f.Name
	}
	if s.Default.Kind() != 'n' {
		f.Value = show(s.Default)
	}
	if len(s.Examples) > 0 {
		f.Example = show(s.Examples[0])
	}
	return f
}

func unquote(v jsontext.Value) (text string) {
	if v.Kind() != '"' || json.Unmarshal(v, &text) != nil {
		return string(v)
	}
	return text
}

// inputOf turns the fields that fieldsOf made into JSON. Numbers keep their digits.
func inputOf(f form) (jsontext.Value, error) {
	if whole := strings.TrimSpace(f[wholeInput]); whole != "" {
		return parseJSON("the input", whole)
	}
	members := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(f)) {
		kind, name, isField := strings.Cut(key, ":")
		kind, required := strings.CutPrefix(kind, requiredMark)
		typed := f[key]
		trimmed := strings.TrimSpace(typed)
		switch {
		case !isField, kind+":" == labelMark:
		case required && trimmed == "":
			return nil, fault.New("bad_request", "fill in “%.80s”, which this agent requires; nothing was paid", cmp.Or(f[labelMark+name], name))
		case kind == plainText && typed != "":
			members[name] = typed
		case trimmed == "":
		case kind == lines:
			members[name] = strings.FieldsFunc(trimmed, func(r rune) bool { return r == '\n' || r == '\r' })
		case kind == number:
			value := jsontext.Value(strings.TrimPrefix(trimmed, "+"))
			if strings.HasPrefix(trimmed, ".") {
				value = jsontext.Value("0" + trimmed)
			}
			members[name] = value
			if !value.IsValid() || value.Kind() != '0' {
				return nil, fault.New("bad_request", "%.80s: write a number with digits and a point, such as 12.5", name)
			}
		default:
			value, err := parseJSON(name, trimmed)
			members[name] = value
			if err != nil {
				return nil, err
			}
		}
	}
	return json.Marshal(members, json.Deterministic(true))
}

func parseJSON(what, text string) (jsontext.Value, error) {
	value := jsontext.Value(text)
	if err := value.Compact(); err != nil {
		return nil, fault.New("bad_request", "%.80s is not valid JSON: %.200s", what, strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	return value, nil
}
