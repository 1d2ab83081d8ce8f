package openapi

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// object is a JSON object. A member that is absent or of another kind reads as empty.
type object map[string]any

func asObject(value any) object {
	o, _ := value.(map[string]any)
	return o
}

func (o object) object(name string) object { return asObject(o[name]) }

func (o object) text(name string) string {
	text, _ := o[name].(string)
	return text
}

func (o object) objects(name string) (all []object) {
	items, _ := o[name].([]any)
	for _, item := range items {
		all = append(all, asObject(item))
	}
	return all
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

type document struct{ root object }

// resolve follows references within the document.
func (d *document) resolve(o object) object {
	const longestChain = 16
	for range longestChain {
		pointer, local := strings.CutPrefix(o.text("$ref"), "#")
		if !local {
			return o
		}
		o = d.root
		for name := range jsontext.Pointer(pointer).Tokens() {
			o = o.object(name)
		}
	}
	return nil
}

const sharedSchemas = "#/components/schemas/"

// standalone rewrites a schema as JSON Schema 2020-12, with copies of the shared ones that it names.
func (d *document) standalone(schema any) (any, error) {
	c := copier{document: d, defs: object{}}
	root := asObject(c.copy(schema))
	for len(c.wanted) > 0 && c.err == nil {
		name := c.wanted[0]
		c.wanted = c.wanted[1:]
		c.defs[name] = c.copy(d.root.object("components").object("schemas")[name])
	}
	if root == nil || c.err != nil {
		return schema, c.err
	}
	// A schema that only names another is easier to read, and to make a form of, written out.
	if name, ok := strings.CutPrefix(root.text("$ref"), "#/$defs/"); ok && len(root) == 1 && c.uses[name] == 1 && c.defs.object(name) != nil {
		root = c.defs.object(name)
		delete(c.defs, name)
	}
	if len(c.defs) > 0 {
		root["$defs"] = c.defs
	}
	return root, nil
}

type copier struct {
	*document
	defs   object
	uses   map[string]int
	wanted []string
	err    error
}

var (
	holdsSchemas      = []string{"items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contains", "propertyNames"}
	holdsNamedSchemas = []string{"properties", "patternProperties", "dependentSchemas"}
	openAPIOnly       = []string{"nullable", "discriminator", "xml", "externalDocs", "example"}
)

func (c *copier) copy(value any) any {
	if list, ok := value.([]any); ok {
		copies := make([]any, len(list))
		for i, item := range list {
			copies[i] = c.copy(item)
		}
		return copies
	}
	original := asObject(value)
	if original == nil {
		return value
	}
	schema := map[string]any{}
	for name, member := range original {
		switch {
		case name == "$ref":
			schema[name] = c.reference(original.text(name))
		case slices.Contains(holdsSchemas, name):
			schema[name] = c.copy(member)
		case slices.Contains(holdsNamedSchemas, name):
			named := maps.Clone(asObject(member))
			for key, child := range named {
				named[key] = c.copy(child)
			}
			schema[name] = named
		case !slices.Contains(openAPIOnly, name):
			schema[name] = member
		}
	}
	// OpenAPI 3.0 has its own ways to say these two things.
	for exclusive, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if on, isFlag := schema[exclusive].(bool); isFlag {
			if delete(schema, exclusive); on && schema[bound] != nil {
				schema[exclusive] = schema[bound]
				delete(schema, bound)
			}
		}
	}
	if original["nullable"] == true {
		return map[string]any{"anyOf": []any{schema, object{"type": "null"}}}
	}
	return schema
}

func (c *copier) reference(target string) string {
	pointer, shared := strings.CutPrefix(target, sharedSchemas)
	name, _, _ := strings.Cut(pointer, "/")
	if !shared || c.root.object("components").object("schemas")[name] == nil {
		c.err = fmt.Errorf("it refers to %.100q, which is not one of the document's schemas", target)
	}
	if c.uses == nil {
		c.uses = map[string]int{}
	}
	if c.uses[name]++; c.uses[name] == 1 {
		c.wanted = append(c.wanted, name)
	}
	return "#/$defs/" + pointer
}
