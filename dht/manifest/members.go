package manifest

import (
	"encoding/json/jsontext"
	"math/big"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/Masterminds/semver/v3"
)

// The readers in this file take nil for a member that is absent or already at fault, and then
// return a zero value and say nothing. So one mistake gives one fault.

var kindNames = map[jsontext.Kind]string{
	'{': "an object", '[': "an array", '"': "a string", '0': "a number", 't': "true", 'f': "false", 'n': "null",
}

// is reports whether n is there and of the kind.
func (r *reader) is(n *node, kind jsontext.Kind) bool {
	switch {
	case n == nil:
		return false
	case n.kind == kind:
	case kind == '"' && n.kind == '0':
		r.fault(n, "must be a string, not a number; put it in double quotes")
	case kind == '0' && n.kind == '"':
		r.fault(n, "must be a number, not a string; write digits without quotes")
	default:
		r.fault(n, "must be %s, not %s", kindNames[kind], kindNames[n.kind])
	}
	return n.kind == kind
}

// object is a JSON object with the names that its dialect knows.
type object struct {
	r     *reader
	node  *node
	known []string
}

func (r *reader) object(n *node, known ...string) object {
	if !r.is(n, '{') {
		return object{}
	}
	if r.thorough {
		r.warnOfStrays(n, known)
	}
	return object{r, n, known}
}

// required returns the member, or reports that it is missing; example shows what to add.
func (o object) required(name, example string) *node {
	if o.node == nil {
		return nil
	}
	member := o.node.child(name)
	if member == nil && !o.misspelt(name) {
		o.r.fault(&node{parent: o.node, name: name, start: o.node.start}, "is missing; add it, such as %q: %s", name, example)
	}
	return member
}

// optional returns the member, taking null for absent.
func (o object) optional(name string) *node {
	if o.node == nil {
		return nil
	}
	member := o.node.child(name)
	if member == nil && o.r.thorough {
		o.misspelt(name)
	}
	if member == nil || member.kind == 'n' {
		return nil
	}
	return member
}

// added returns an optional member that older nodes ignore. Their listings may hold anything under its
// name, so only an author is told of one of another kind. A kind of 0 is any.
func (o object) added(name string, kind jsontext.Kind) *node {
	if o.node == nil {
		return nil
	}
	member := o.node.child(name)
	if member == nil || member.kind == 'n' || kind != 0 && member.kind != kind && !o.r.thorough {
		return nil
	}
	return member
}

// rawOf is nil for an absent member.
func rawOf(n *node) jsontext.Value {
	if n == nil {
		return nil
	}
	return n.raw
}

// misspelt reports an unknown member that was probably meant to be the absent name.
func (o object) misspelt(name string) bool {
	for _, member := range o.node.children {
		if !slices.Contains(o.known, member.name) && nearMiss(member.name, name) {
			o.r.fault(member, "is not a known member; rename it to %q", name)
			return true
		}
	}
	return false
}

// foreign reports members that mean something elsewhere, and would silently do nothing here.
func (o object) foreign(names []string, advice string) {
	if o.node == nil || !o.r.thorough {
		return
	}
	for _, member := range o.node.children {
		if slices.Contains(names, member.name) && !slices.Contains(o.known, member.name) {
			o.r.fault(member, "has no effect here; %s", advice)
		}
	}
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// nearMiss allows any case and separators and, in a name of four letters or more, one slip.
func nearMiss(written, name string) bool {
	a, b := separators.Replace(strings.ToLower(written)), separators.Replace(strings.ToLower(name))
	if len(b) < 4 {
		return a == b
	}
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return swapped || len(a) <= 1 && len(b) <= 1
}

func (r *reader) string(n *node) (string, bool) {
	if !r.is(n, '"') {
		return "", false
	}
	text, _ := jsontext.AppendUnquote(nil, n.raw) // The decoder has checked it.
	return string(text), true
}

func (r *reader) boolean(n *node) bool {
	if n != nil && n.kind != 't' && n.kind != 'f' {
		r.fault(n, "must be true or false, not %s", kindNames[n.kind])
	}
	return n != nil && n.kind == 't'
}

// prose reads text of least to most characters.
func (r *reader) prose(n *node, least, most int) string {
	text, ok := r.string(n)
	switch length := utf8.RuneCountInString(text); {
	case !ok:
	case strings.TrimSpace(text) == "":
		r.fault(n, "is blank; write %d to %d characters", least, most)
	case length < least || length > most:
		r.fault(n, "has %d characters; write %d to %d", length, least, most)
	}
	return text
}

// choice reads one of the options, or gives "".
func (r *reader) choice(n *node, options ...string) string {
	text, ok := r.string(n)
	if ok && !slices.Contains(options, text) {
		r.fault(n, `%q is not allowed; write "%s"`, clip(text), strings.Join(options, `" or "`))
		return ""
	}
	return text
}

func (r *reader) version(n *node) string {
	const longest = 128
	text, ok := r.string(n)
	if !ok {
		return ""
	}
	if _, err := semver.StrictNewVersion(text); err != nil || len(text) > longest {
		r.fault(n, `%q is not a semantic version; write three numbers, such as "1.0.0"`, clip(text))
	}
	return text
}

// number reads a JSON number exactly, from its text.
func (r *reader) number(n *node) *big.Rat {
	if !r.is(n, '0') {
		return nil
	}
	if numberSize(string(n.raw)) > maxNumberSize {
		r.fault(n, "%v; write a shorter one", errLongNumber)
		return nil
	}
	return exact(string(n.raw))
}

// integer reads a whole number from least to most, or gives fallback.
func (r *reader) integer(n *node, least, most, fallback int64) int64 {
	number := r.number(n)
	if number == nil {
		return fallback
	}
	if whole := number.Num(); number.IsInt() && whole.IsInt64() && whole.Int64() >= least && whole.Int64() <= most {
		return whole.Int64()
	}
	r.fault(n, "%s is not allowed; write a whole number from %d to %d", clip(string(n.raw)), least, most)
	return fallback
}

// items reads an array of at most MaxCapabilities entries, the longest list that a manifest has.
func (r *reader) items(n *node) []*node {
	if !r.is(n, '[') {
		return nil
	}
	return r.atMost(n, MaxCapabilities)
}

func (r *reader) atMost(list *node, most int) []*node {
	if len(list.children) > most {
		r.fault(list, "has %d entries; keep at most %d", len(list.children), most)
		return list.children[:most]
	}
	return list.children
}

func (r *reader) capabilityList(n *node) []*node {
	if n != nil && n.kind == '[' && len(n.children) == 0 {
		r.fault(n, "is empty; list at least one capability")
	}
	if n != nil && n.kind == '[' && r.Listed {
		return r.atMost(n, maxListedCapabilities)
	}
	return r.items(n)
}

// claim applies the rules that capability ids have in both dialects.
func (r *reader) claim(n *node, id string, m *Manifest) {
	switch {
	case slices.ContainsFunc(m.Capabilities, func(c Capability) bool { return c.ID == id }):
		r.fault(n, "%q is listed twice; remove or rename one", id)
	case strings.HasPrefix(id, "audit.") && !r.AllowAudit:
		r.fault(n, "audit.* is reserved for the network's anchors; choose another namespace")
	}
}

func (r *reader) schema(n *node) *Schema {
	if n == nil {
		return nil
	}
	if n.kind != '{' && n.kind != 't' && n.kind != 'f' {
		r.fault(n, `must be a JSON Schema, not %s; write one such as {"type": "object"}`, kindNames[n.kind])
		return nil
	}
	s := &Schema{raw: n.raw}
	if r.thorough {
		r.warnOfKeywords(n)
		for _, p := range s.prepare() {
			r.fault(n.nearest(p.at), "%s", p.message)
		}
	}
	return s
}
