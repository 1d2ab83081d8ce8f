package generate

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"hanse/dht/manifest"
)

// Object is a JSON object in a source schema, whose numbers are jsontext.Values.
type Object = map[string]any

// Direction says which way a value travels, and so which members it has.
type Direction int

// An Input has no readOnly member, and an Output no writeOnly one.
const (
	Input Direction = iota
	Output
)

// Definition is a schema that others refer to.
type Definition struct {
	Name   string
	Source any

	// key is its name under "$defs".
	key       string
	converted [2]*converted
	// open is true while it is being converted.
	open bool
}

// Converter reads schemas of any draft and of any version of OpenAPI. It leaves out what hanse cannot check.
type Converter struct {
	// Resolve returns what the value of a "$ref" names, the same each time, or nil.
	Resolve func(reference any) *Definition
	// Old means that a "$ref" overrules the keywords beside it, as it did before 2019.
	Old bool

	keys     map[string]bool
	patterns map[string]int
}

// Convert takes nil for a schema that accepts anything.
func (c *Converter) Convert(source any, direction Direction) *Schema {
	s := &Schema{converter: c, source: source, direction: direction}
	// A schema that only names another is easier to read, and to make a form of, written out.
	for range longestChain {
		keywords, _ := s.source.(Object)
		target := c.target(keywords)
		if target == nil || len(keywords) > 1 {
			break
		}
		s.source, s.roots = target.Source, []*converted{c.definition(target, direction)}
	}
	return s
}

func (c *Converter) target(keywords Object) *Definition {
	if keywords["$ref"] == nil {
		return nil
	}
	return c.Resolve(keywords["$ref"])
}

// These keep a converted schema within the manifest's limits.
const (
	deepest       = 20
	longestPath   = 800
	longestChain  = 12
	widestUnfold  = 1000
	longestDetail = 300
)

// converted is one schema without its definitions.
type converted struct {
	text []byte
	refs []*Definition
	cost cost
	// unfolds counts the subschemas that apply to the same value, and chain their levels.
	unfolds, chain int
}

func (c *Converter) definition(d *Definition, direction Direction) *converted {
	if d.converted[direction] == nil {
		d.open = true
		d.converted[direction] = c.convert(d.Source, direction, deepest, true)
		d.open = false
	}
	return d.converted[direction]
}

func (c *Converter) convert(source any, direction Direction, depth int, described bool) *converted {
	w := walk{Converter: c, direction: direction, described: described}
	root := w.schema(source, place{depth: depth, atRoot: true})
	if _, isObject := root.(Object); !isObject {
		root = Object{"not": Object{}}
	}
	w.text, _ = json.Marshal(root, json.Deterministic(true), jsontext.AllowInvalidUTF8(true)) // It is plain data.
	w.cost.bytes += len(w.text)
	for _, sign := range []string{"{", "true", "false"} {
		w.cost.subschemas += bytes.Count(w.text, []byte(sign))
	}
	return &w.converted
}

// walk converts one schema.
type walk struct {
	*Converter
	converted
	direction Direction
	described bool
	// loosened counts the places where the result may accept more than the source.
	loosened int
}

// place is where a subschema stands.
type place struct {
	depth, pathBytes int
	// atRoot is true of a subschema that applies to the same value as the root, chain levels down.
	atRoot bool
	chain  int
	// absent names the members that do not travel in this direction.
	absent map[string]bool
}

func (p place) inside(name string) place {
	return place{depth: p.depth - 1, pathBytes: p.pathBytes + 2*len(name) + len("/additionalProperties")}
}

func (p place) beside() place {
	p.depth, p.pathBytes, p.chain = p.depth-1, p.pathBytes+len("/dependentSchemas/000"), p.chain+1
	return p
}

func (w *walk) schema(source any, at place) any {
	if literal, ok := source.(Literal); ok {
		return Object(literal)
	}
	keywords, ok := source.(Object)
	switch {
	case source == false:
		return false
	case !ok || at.depth < 0 || at.pathBytes > longestPath || at.chain > longestChain:
		w.loosened++
		return Object{}
	}
	if at.atRoot {
		w.unfolds, w.chain = w.unfolds+1, max(w.chain, at.chain)
	}
	out := Object{}
	w.annotate(keywords, out)
	if keywords["$ref"] != nil {
		w.refer(w.target(keywords), out, at)
	}
	if keywords["$ref"] == nil || !w.Old {
		at.absent = w.absentMembers(keywords, at.absent)
		w.constrain(keywords, out)
		w.members(keywords, out, at)
		w.items(keywords, out, at)
		w.combine(keywords, out, at)
	}
	if keywords["nullable"] == true || keywords["x-nullable"] == true {
		return orNull(out)
	}
	return out
}

// Literal is a subschema that is already in the manifest's terms.
type Literal Object

var notInKey = regexp.MustCompile(`[^\w.-]+`)

// refer leaves out a reference that would loop, or unfold too far, without entering the value.
func (w *walk) refer(d *Definition, out Object, at place) {
	w.loosened++
	if d == nil || at.atRoot && d.open {
		return
	}
	if at.atRoot {
		below := w.definition(d, w.direction)
		if at.chain+1+below.chain > longestChain || w.unfolds+below.unfolds > widestUnfold {
			return
		}
		w.unfolds, w.chain = w.unfolds+below.unfolds, max(w.chain, at.chain+1+below.chain)
	}
	if d.key == "" {
		d.key = w.newKey(d.Name)
	}
	if !slices.Contains(w.refs, d) {
		w.refs, w.cost = append(w.refs, d), w.cost.plus(cost{bytes: len(d.key) + len(`"":{},`), subschemas: 1})
	}
	out["$ref"] = "#/$defs/" + d.key
}

func (c *Converter) newKey(name string) string {
	if c.keys == nil {
		c.keys = map[string]bool{"": true}
	}
	stem := fmt.Sprintf("%.80s", notInKey.ReplaceAllString(name, "_"))
	key := stem
	if c.keys[key] {
		key = fmt.Sprintf("%s-%d", stem, len(c.keys))
	}
	c.keys[key] = true
	return key
}

func (w *walk) members(keywords, out Object, at place) {
	properties, _ := keywords["properties"].(Object)
	kept := Object{}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if !at.absent[name] && len(name) < longestPath/8 {
			kept[name] = w.schema(properties[name], at.inside(name))
		}
	}
	required := slices.DeleteFunc(distinctTexts(keywords["required"]), func(name string) bool { return at.absent[name] })
	setAny(out, "properties", kept, len(kept))
	setAny(out, "required", required, len(required))

	patterned, _ := keywords["patternProperties"].(Object)
	byPattern := Object{}
	for _, pattern := range slices.Sorted(maps.Keys(patterned)) {
		if len(pattern) < longestPath/8 && w.takesPattern(pattern) {
			byPattern[pattern] = w.schema(patterned[pattern], at.inside(pattern))
		}
	}
	setAny(out, "patternProperties", byPattern, len(byPattern))

	// A service that adds a member to its reply has not failed.
	rest := keywords["additionalProperties"]
	whole := len(byPattern) == len(patterned) && (rest == false || len(kept) == len(properties))
	if rest != nil && rest != true && whole && (rest != false || w.direction == Input) {
		out["additionalProperties"] = w.schema(rest, at.inside(""))
	} else if rest != nil || keywords["unevaluatedProperties"] != nil {
		w.loosened++
	}
	if names := keywords["propertyNames"]; names != nil {
		out["propertyNames"] = w.schema(names, at.inside(""))
	}
	needs := Object{}
	for _, keyword := range []string{"dependencies", "dependentRequired", "dependentSchemas"} {
		dependencies, _ := keywords[keyword].(Object)
		for name, others := range dependencies {
			names := distinctTexts(others)
			setAny(needs, name, names, len(names))
			w.loosened++
		}
	}
	setAny(out, "dependentRequired", needs, len(needs))
}

func (w *walk) items(keywords, out Object, at place) {
	first, _ := keywords["prefixItems"].([]any)
	rest := keywords["items"]
	if tuple, older := rest.([]any); older {
		first, rest = tuple, keywords["additionalItems"]
	}
	setAny(out, "prefixItems", w.each(first, at.inside("")), len(first))
	if rest != nil {
		out["items"] = w.schema(rest, at.inside(""))
	}
	if keywords["contains"] != nil || keywords["unevaluatedItems"] != nil {
		w.loosened++
	}
}

func (w *walk) each(sources []any, at place) (all []any) {
	for _, source := range sources {
		all = append(all, w.schema(source, at))
	}
	return all
}

// combine writes oneOf as anyOf: its branches often differ only by a discriminator, or in what is left out here.
func (w *walk) combine(keywords, out Object, at place) {
	sources, _ := keywords["allOf"].([]any)
	all := w.each(sources, at.beside())
	for _, keyword := range []string{"anyOf", "oneOf"} {
		sources, _ := keywords[keyword].([]any)
		if len(sources) == 0 {
			continue
		}
		w.loosened++
		if branches := w.each(sources, at.beside()); out["anyOf"] == nil {
			out["anyOf"] = branches
		} else {
			all = append(all, Object{"anyOf": branches})
		}
	}
	setAny(out, "allOf", all, len(all))
	// Some generators call every choice an object, even one between strings, which nothing could then fit.
	if branches, _ := out["anyOf"].([]any); out["type"] == "object" && len(branches) > 0 && !slices.ContainsFunc(branches, mayBeObject) {
		delete(out, "type")
	}
	if negated, ok := w.exactly(keywords["not"], at); ok {
		out["not"] = negated
	}
	if condition, ok := w.exactly(keywords["if"], at); ok {
		out["if"], out["then"], out["else"] = condition, w.schema(keywords["then"], at.beside()), w.schema(keywords["else"], at.beside())
	}
}

func mayBeObject(schema any) bool {
	keywords, _ := schema.(Object)
	kind, named := keywords["type"].(string)
	return !named || kind == "object"
}

// exactly is for a place where a looser subschema would make a stricter schema.
func (w *walk) exactly(source any, at place) (any, bool) {
	if source == nil {
		return nil, false
	}
	trial := walk{Converter: w.Converter, direction: w.direction}
	at.atRoot, at.absent = false, nil
	schema := trial.schema(source, at.beside())
	keywords, _ := schema.(Object)
	if trial.loosened > 0 || len(keywords) == 0 {
		w.loosened++
		return nil, false
	}
	w.cost.patterns += trial.cost.patterns
	return schema, true
}

// takesPattern is false of a pattern that hanse cannot run, or has no room for.
func (w *walk) takesPattern(pattern string) bool {
	if w.patterns == nil {
		w.patterns = map[string]int{}
	}
	size, known := w.patterns[pattern]
	if !known {
		var err error
		if size, err = manifest.PatternSize(pattern); err != nil {
			size = manifest.MaxPatternSize
		}
		w.patterns[pattern] = size
	}
	if w.cost.patterns+size > manifest.MaxPatternSize/2 {
		w.loosened++
		return false
	}
	w.cost.patterns += size
	return true
}

func setAny(out Object, keyword string, value any, length int) {
	if length > 0 {
		out[keyword] = value
	}
}

func distinctTexts(value any) (texts []string) {
	items, _ := value.([]any)
	for _, item := range items {
		if text, ok := item.(string); ok && !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	return texts
}
