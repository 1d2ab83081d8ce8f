package manifest

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	schemaURL = "hanse://manifest/schema"
	draftURL  = "https://json-schema.org/draft/2020-12/schema"

	// The library's compile time grows with the square of the first, and with each of the others.
	MaxSubschemas = 10_000
	maxPathBytes  = 1024
	maxIDBytes    = 2048
	// These bound the subschemas that apply to one value through $ref, allOf and the like.
	maxExpansion = 10_000
	maxChain     = 32

	outsideAdvice = `hanse loads no schema from a file or the web; copy it under "$defs" and refer to "#/$defs/name"`
	draftAdvice   = `only JSON Schema 2020-12 is read; remove "$schema" or write "` + draftURL + `"`
)

var countKeyword = regexp.MustCompile(`^(min|max)(Length|Items|Properties|Contains)$`)

// compilation turns one schema's text into a validator.
type compilation struct {
	problems []problem
	// references are the places of each $ref, to put the library's errors at.
	references []reference
	subschemas int
	idBytes    int
	expansions map[*jsonschema.Schema]*expansion
}

type reference struct {
	at     jsontext.Pointer
	target string
}

func compile(raw []byte) (*validator, []problem) {
	document, p := decode(raw)
	if p != nil {
		return nil, []problem{*p}
	}
	c := compilation{expansions: map[*jsonschema.Schema]*expansion{}}
	c.survey(document, "")
	if c.subschemas > MaxSubschemas {
		return nil, []problem{{"", fmt.Sprintf("the schema has over %d subschemas; simplify it", MaxSubschemas)}}
	}
	if c.idBytes > maxIDBytes {
		c.report("", fmt.Sprintf(`the "$id" values are over %d bytes together; shorten or remove them`, maxIDBytes))
	}
	if object, ok := document.(map[string]any); ok {
		if draft, ok := object["$schema"].(string); ok && strings.TrimSuffix(draft, "#") != draftURL {
			c.report("/$schema", draftAdvice)
		}
	}
	if c.problems != nil {
		return nil, c.problems
	}
	v := new(validator)
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // With no schemes, it loads nothing.
	compiler.UseRegexpEngine(patternEngine(&v.meter))
	err := compiler.AddResource(schemaURL, document)
	if err == nil {
		v.root, err = compiler.Compile(schemaURL)
	}
	if err != nil {
		return nil, c.explain(err)
	}
	all := c.reachable(v.root)
	for _, s := range all {
		if c.problems == nil {
			c.expand(s)
		}
	}
	if c.problems != nil {
		return nil, c.problems
	}
	v.reach = reachOf(v.root, map[*jsonschema.Schema]int{})
	v.instrument(all)
	return v, nil
}

func (c *compilation) report(at jsontext.Pointer, message string) {
	c.problems = append(c.problems, problem{at, message})
}

// survey measures the document before the library spends time on it.
func (c *compilation) survey(value any, at jsontext.Pointer) {
	if len(at) > maxPathBytes {
		if c.problems == nil {
			c.report(at, fmt.Sprintf("the path to this member is over %d bytes; use shorter names", maxPathBytes))
		}
		return
	}
	switch value := value.(type) {
	case bool:
		c.subschemas++
	case jsonv1.Number:
		// The library would let such a count wrap around.
		if countKeyword.MatchString(at.LastToken()) && exact(string(value)).Num().BitLen() > 63 {
			c.report(at, "this count is too large; remove it, since no value can reach it")
		}
	case []any:
		for i, item := range value {
			c.survey(item, at.AppendToken(strconv.Itoa(i)))
		}
	case map[string]any:
		c.subschemas++
		id, _ := value["$id"].(string)
		c.idBytes += len(id)
		if target, ok := value["$ref"].(string); ok {
			c.references = append(c.references, reference{at + "/$ref", target})
		}
		for _, name := range slices.Sorted(maps.Keys(value)) {
			c.survey(value[name], at.AppendToken(name))
		}
	}
}

// explain places an error of the library in the schema.
func (c *compilation) explain(err error) []problem {
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if tree, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			problems := problemsOf(tree)
			for i, p := range problems {
				if p.at.LastToken() == "required" && strings.Contains(p.message, "boolean") {
					p.message = `list the required names on the parent object, as in "required": ["text"]`
				}
				problems[i] = problem{placeOf(invalid.URL) + p.at, "not valid in JSON Schema 2020-12: " + p.message}
			}
			return problems
		}
	}
	const danglingAdvice = `this refers to nothing in the schema; define it under "$defs" or correct the name`
	if outside, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return c.atReference(outside.URL, outsideAdvice)
	}
	if missing, ok := errors.AsType[*jsonschema.JSONPointerNotFoundError](err); ok {
		return c.atReference(missing.URL, danglingAdvice)
	}
	if missing, ok := errors.AsType[*jsonschema.AnchorNotFoundError](err); ok {
		return c.atReference(missing.Reference, danglingAdvice)
	}
	return []problem{{"", "not valid in JSON Schema 2020-12: " + clip(strings.ReplaceAll(err.Error(), schemaURL, ""))}}
}

// atReference puts the message at each $ref that names the target, or else on the whole schema.
func (c *compilation) atReference(target, message string) (problems []problem) {
	for _, reference := range c.references {
		written := strings.TrimLeft(reference.target, "./")
		file, _, _ := strings.Cut(written, "#")
		if written != "" && strings.HasSuffix(target, written) || file != "" && strings.HasSuffix(target, file) {
			problems = append(problems, problem{reference.at, message})
		}
	}
	if problems == nil {
		return []problem{{"", fmt.Sprintf("%q: %s", clip(strings.TrimPrefix(target, schemaURL)), message)}}
	}
	return problems
}

func placeOf(location string) jsontext.Pointer {
	_, fragment, _ := strings.Cut(location, "#")
	pointer, _ := url.PathUnescape(fragment)
	return jsontext.Pointer(pointer)
}

// reachable lists every subschema that validation can visit, and reports those it cannot bound.
func (c *compilation) reachable(root *jsonschema.Schema) []*jsonschema.Schema {
	all, seen := []*jsonschema.Schema{root}, map[*jsonschema.Schema]bool{root: true}
	for i := 0; i < len(all); i++ {
		s := all[i]
		switch at := placeOf(s.Location); {
		case s.Ref != nil && !strings.HasPrefix(s.Ref.Location, schemaURL+"#"):
			c.report(at+"/$ref", outsideAdvice) // The library carries its own copy of the meta-schemas.
		case s.DraftVersion != 2020:
			c.report(at+"/$schema", draftAdvice)
		case s.DynamicRef != nil || s.RecursiveRef != nil:
			c.report(at, `$dynamicRef and $recursiveRef are not supported; use "$ref"`)
		default:
			for _, child := range slices.Concat(inPlace(s), inward(s)) {
				if !seen[child] {
					all, seen[child] = append(all, child), true
				}
			}
		}
	}
	return all
}

// inPlace lists the subschemas that apply to the same value as s.
func inPlace(s *jsonschema.Schema) []*jsonschema.Schema {
	children := slices.Concat([]*jsonschema.Schema{s.Ref, s.Not, s.If, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf)
	children = slices.AppendSeq(children, maps.Values(s.DependentSchemas))
	for _, dependency := range s.Dependencies {
		child, _ := dependency.(*jsonschema.Schema)
		children = append(children, child)
	}
	return present(children)
}

// inward lists the subschemas that apply to the members or items of the value.
func inward(s *jsonschema.Schema) []*jsonschema.Schema {
	additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
	children := []*jsonschema.Schema{additional, s.PropertyNames, s.UnevaluatedProperties, s.Items2020, s.Contains, s.UnevaluatedItems}
	children = slices.AppendSeq(append(children, s.PrefixItems...), maps.Values(s.Properties))
	return present(slices.AppendSeq(children, maps.Values(s.PatternProperties)))
}

// reachOf is how many levels down in a value a subschema can look.
func reachOf(s *jsonschema.Schema, known map[*jsonschema.Schema]int) (reach int) {
	if reach, ok := known[s]; ok {
		return reach
	}
	// This stands for a subschema that leads back to itself, and for one that compares whole values.
	known[s] = maxDepth
	if s.Const != nil || s.Enum != nil || s.UniqueItems {
		return maxDepth
	}
	for _, child := range inPlace(s) {
		reach = max(reach, reachOf(child, known))
	}
	for _, child := range inward(s) {
		reach = max(reach, 1+reachOf(child, known))
	}
	known[s] = reach
	return reach
}

func present(schemas []*jsonschema.Schema) []*jsonschema.Schema {
	return slices.DeleteFunc(schemas, func(s *jsonschema.Schema) bool { return s == nil })
}

// expansion counts what a subschema unfolds into for one value.
type expansion struct {
	done         bool
	total, chain int
}

func (c *compilation) expand(s *jsonschema.Schema) *expansion {
	if e := c.expansions[s]; e != nil {
		if !e.done {
			c.report(placeOf(s.Location), `a $ref leads back here without entering a member or an item, so it never ends; move it under "properties" or "items"`)
		}
		return e
	}
	e := &expansion{total: 1}
	c.expansions[s] = e
	for _, child := range inPlace(s) {
		below := c.expand(child)
		if c.problems != nil {
			return e
		}
		e.total, e.chain = e.total+below.total, max(e.chain, below.chain+1)
	}
	e.done = true
	if e.total > maxExpansion || e.chain > maxChain {
		c.report(placeOf(s.Location), fmt.Sprintf(
			"through $ref, allOf and the like, this unfolds into over %d subschemas or %d levels; simplify it", maxExpansion, maxChain))
	}
	return e
}
