package generate

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"

	"hanse/dht/manifest"
)

// Schema is a JSON Schema 2020-12 with the definitions that it leads to. Written in little room, it
// accepts more than its source, and never less.
type Schema struct {
	converter *Converter
	source    any
	direction Direction
	// roots holds the root as converted so far, each to less depth than the one before.
	roots []*converted
}

// Verbatim is a schema that needs no converting.
func Verbatim(text string) *Schema {
	value := jsontext.Value(text)
	_ = value.Compact() // It is the program's own.
	return &Schema{roots: []*converted{{text: value}}}
}

// depths are tried in turn for a root that is too large alone. Each but the first drops descriptions.
var depths = []int{deepest, deepest, 6, 3, 2, 1, 0}

// plan is what is written of a schema. A definition with no room is written as one that accepts anything.
type plan struct {
	root  *converted
	named []*Definition
	kept  map[*Definition]*converted
	cost
}

// cost is what a schema counts against the manifest's limits.
type cost struct{ bytes, subschemas, patterns int }

func (c cost) plus(more cost) cost {
	return cost{c.bytes + more.bytes, c.subschemas + more.subschemas, c.patterns + more.patterns}
}

func (c cost) within(room int) bool {
	return c.bytes <= room && c.subschemas <= manifest.MaxSubschemas/2 && c.patterns <= manifest.MaxPatternSize
}

func (s *Schema) root(room int) *converted {
	for i := 0; ; i++ {
		if i == len(s.roots) {
			s.roots = append(s.roots, s.converter.convert(s.source, s.direction, depths[i], i == 0))
		}
		if s.converter == nil || s.roots[i].cost.within(room) || i == len(depths)-1 {
			return s.roots[i]
		}
	}
}

// plan keeps the definitions nearest the root.
func (s *Schema) plan(room int) plan {
	root := s.root(room)
	p := plan{root: root, cost: root.cost, kept: map[*Definition]*converted{}}
	p.name(root.refs)
	for i := 0; i < len(p.named); i++ {
		next := s.converter.definition(p.named[i], s.direction)
		if grown := p.plus(next.cost); grown.within(room) {
			p.cost, p.kept[p.named[i]] = grown, next
			p.name(next.refs)
		}
	}
	return p
}

func (p *plan) name(definitions []*Definition) {
	for _, d := range definitions {
		if _, named := p.kept[d]; !named {
			p.named, p.kept[d] = append(p.named, d), nil
		}
	}
}

// Write returns the schema in about room bytes at most.
func (s *Schema) Write(room int) []byte {
	p := s.plan(room)
	if len(p.named) == 0 {
		return p.root.text
	}
	out := bytes.NewBuffer(make([]byte, 0, p.bytes))
	out.Write(bytes.TrimSuffix(p.root.text, []byte("}")))
	separator := `,"$defs":{`
	for _, d := range p.named {
		text := []byte("{}")
		if kept := p.kept[d]; kept != nil {
			text = kept.text
		}
		fmt.Fprintf(out, `%s"%s":%s`, separator, d.key, text)
		separator = ","
	}
	out.WriteString("}}")
	return out.Bytes()
}
