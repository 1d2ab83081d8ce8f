package openapi

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"path"
	"strconv"

	yaml "github.com/pb33f/go-yaml"
	"github.com/pb33f/libopenapi/datamodel/high/base"
	"github.com/pb33f/libopenapi/datamodel/low"
	"github.com/pb33f/libopenapi/index"

	"hanse/node/publish/generate"
)

// schemas hands a document's schemas to the converter as they were written. The library's own model of
// one would round its numbers.
type schemas struct {
	generate.Converter
	definitions map[*yaml.Node]*generate.Definition
	// dangling lists the references that lead nowhere.
	dangling map[string]bool
}

func newSchemas() *schemas {
	s := &schemas{definitions: map[*yaml.Node]*generate.Definition{}, dangling: map[string]bool{}}
	s.Resolve = s.resolve
	return s
}

// scope is the file in which a schema stands.
type scope struct {
	ctx   context.Context
	index *index.SpecIndex
}

// reference is the value of a "$ref".
type reference struct {
	scope
	holder *yaml.Node
	target string

	resolved bool
	found    *generate.Definition
}

func (s *schemas) resolve(value any) *generate.Definition {
	ref, ok := value.(*reference)
	if !ok {
		return nil
	}
	if ref.resolved {
		return ref.found
	}
	ref.resolved = true
	node, in, err, ctx := low.LocateRefNodeWithContext(ref.ctx, ref.holder, ref.index)
	if node != nil {
		ref.found = s.define(node, path.Base(ref.target), scope{ctx, in})
	} else if err != nil {
		s.dangling[ref.target] = true
	}
	return ref.found
}

func (s *schemas) define(node *yaml.Node, name string, in scope) *generate.Definition {
	if s.definitions[node] == nil {
		s.definitions[node] = &generate.Definition{Name: name, Source: in.value(node, 0)}
	}
	return s.definitions[node]
}

// source is nil where there is no schema.
func (s *schemas) source(proxy *base.SchemaProxy) any {
	if proxy == nil || proxy.GoLow() == nil || proxy.GoLow().GetValueNode() == nil {
		return nil
	}
	node, in := proxy.GoLow().GetValueNode(), scope{proxy.GoLow().GetContext(), proxy.GoLow().GetIndex()}
	source := in.value(node, 0)
	if keywords, _ := source.(generate.Object); !proxy.IsReference() || keywords["$ref"] != nil {
		return source
	}
	return generate.Object{"$ref": &reference{resolved: true, found: s.define(node, path.Base(proxy.GetReference()), in)}}
}

// value is a node as the converter takes it.
func (in scope) value(node *yaml.Node, depth int) any {
	const deepest = 64
	switch {
	case node == nil || depth > deepest:
		return nil
	case node.Kind == yaml.AliasNode:
		return in.value(node.Alias, depth+1)
	case node.Kind == yaml.MappingNode:
		return in.object(node, depth)
	case node.Kind == yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			items[i] = in.value(item, depth+1)
		}
		return items
	}
	return scalar(node)
}

func (in scope) object(node *yaml.Node, depth int) generate.Object {
	members := make(generate.Object, len(node.Content)/2)
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		switch {
		case key.Value == "$ref" && value.Kind == yaml.ScalarNode:
			members[key.Value] = &reference{scope: in, holder: node, target: value.Value}
		case key.ShortTag() == "!!merge":
			merge(members, in.value(value, depth+1))
		default:
			members[key.Value] = in.value(value, depth+1)
		}
	}
	return members
}

// merge adds what YAML's "<<" names, under the members that are there.
func merge(into generate.Object, from any) {
	several, _ := from.([]any)
	for _, one := range append(several, from) {
		members, _ := one.(generate.Object)
		for name, value := range members {
			if _, has := into[name]; !has {
				into[name] = value
			}
		}
	}
}

func scalar(node *yaml.Node) any {
	switch node.ShortTag() {
	case "!!null":
		return nil
	case "!!bool":
		truth, _ := strconv.ParseBool(node.Value) // The tag says that it is one.
		return truth
	case "!!int", "!!float":
		if number := jsontext.Value(node.Value); number.Kind() == '0' && number.IsValid() {
			return number
		}
		// YAML has more ways to write a number, such as .5 and +1. One such as 007 is meant as text.
		number, err := strconv.ParseFloat(node.Value, 64)
		if text, unwritable := json.Marshal(number); err == nil && unwritable == nil && node.Value[0] != '0' {
			return jsontext.Value(text)
		}
	}
	return node.Value
}
