package manifest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const maxWarnings = 32

// warnOfStrays names each unknown member that is close to a known one. It is still kept and ignored.
func (r *reader) warnOfStrays(n *node, known []string) {
	for _, member := range n.children {
		if len(r.warnings) == maxWarnings || slices.Contains(known, member.name) {
			continue
		}
		if meant := closestName(member.name, known); meant != "" {
			message := fmt.Sprintf("is not a known member, and is ignored; did you mean %q?", meant)
			r.warnings = append(r.warnings, r.place(member.start, member.path(), message))
		}
	}
}

// closestName allows any case and separators, a slip for every four letters, and a word more or less.
func closestName(written string, known []string) (closest string) {
	const longest, shortestStem = 40, 5
	if len(written) > longest || strings.HasPrefix(written, "x-") {
		return ""
	}
	plain, fewest := separators.Replace(strings.ToLower(written)), longest
	for _, name := range known {
		want := separators.Replace(strings.ToLower(name))
		slips := levenshtein.ComputeDistance(plain, want)
		related := min(len(plain), len(want)) >= shortestStem && (strings.HasPrefix(plain, want) || strings.HasPrefix(want, plain))
		if slips < fewest && (slips <= len(want)/4 || related || nearMiss(written, name)) {
			closest, fewest = name, slips
		}
	}
	return closest
}

var (
	schemaHolders = []string{
		"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames", "unevaluatedItems", "unevaluatedProperties", "contentSchema",
	}
	schemaCollections = []string{"properties", "patternProperties", "dependentSchemas", "$defs", "definitions", "allOf", "anyOf", "oneOf", "prefixItems"}
	schemaKeywords    = slices.Concat(schemaHolders, schemaCollections, strings.Fields(`
		type enum const required dependentRequired dependencies pattern format multipleOf uniqueItems minimum maximum exclusiveMinimum exclusiveMaximum
		minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties contentMediaType contentEncoding
		title description default examples example deprecated readOnly writeOnly $schema $id $ref $anchor $comment`))
)

// warnOfKeywords looks through a schema, where a misspelt keyword silently checks nothing.
func (r *reader) warnOfKeywords(schema *node) {
	if schema.kind != '{' {
		return
	}
	r.warnOfStrays(schema, schemaKeywords)
	for _, member := range schema.children {
		if slices.Contains(schemaHolders, member.name) {
			r.warnOfKeywords(member)
		} else if slices.Contains(schemaCollections, member.name) {
			for _, inner := range member.children {
				r.warnOfKeywords(inner)
			}
		}
	}
}
