package openapi

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"hanse/dht/manifest"
	"hanse/node/call/link"
	"hanse/node/publish/generate"
)

var (
	notInName   = regexp.MustCompile(`[^a-z0-9]+`)
	placeholder = regexp.MustCompile(`\{[^{}/]+\}`)
	notInPath   = regexp.MustCompile(`\{[^{}/]+\}|%[0-9A-Fa-f]{2}|[^/\w.~:@!$&'()*+,;=-]`)
)

// names come from the path's fixed parts, because generated operation ids are long and change.
func (o *operation) names() []string {
	name := notInName.ReplaceAllString(strings.ToLower(placeholder.ReplaceAllString(o.path, "")), "-")
	name = cmp.Or(strings.Trim(fmt.Sprintf("%.60s", strings.Trim(name, "-")), "-"), "root")
	return []string{name, name + "-" + fmt.Sprintf("%.8s", strings.ToLower(o.method))}
}

// writes is true of a route that deletes or overwrites, by its method or by what it is called.
func (o *operation) writes() bool {
	segments := strings.Split(strings.Trim(placeholder.ReplaceAllString(o.path, ""), "/"), "/")
	last, verb := link.Segment(segments[len(segments)-1]), firstWord(o.summary)
	switch {
	case o.method == http.MethodPost:
		return generate.Destructive(last) || generate.Destructive(link.Segment(o.id)) || generate.Destructive(verb) || generate.Destructive(firstWord(o.description))
	case manifest.Reads(o.method):
		// A route that reads may well be about updates, so only its verb counts.
		return generate.Destructive(verb) || generate.Destructive(firstWord(o.id)) || !strings.Contains(last, "-") && generate.Destructive(last) && o.summary+o.id == ""
	}
	return true
}

var markup = regexp.MustCompile(`<[^>]*>`)

// firstWord reads "Deletes" as "delete".
func firstWord(text string) string {
	word, _, _ := strings.Cut(link.Segment(markup.ReplaceAllString(fmt.Sprintf("%.60s", text), "")), "-")
	return strings.TrimSuffix(word, "s")
}

// request is an operation's route and input, as they are put together.
type request struct {
	*document
	route    manifest.Route
	keys     []Key
	members  generate.Object
	required []any
	// named is true once a member of the input goes into the path or the query.
	named bool
}

// capability also returns the keys that the seller has to supply, given those of the routes before it.
func (d *document) capability(o *operation, have []Key) (c generate.Capability, keys []Key, err error) {
	r := request{document: d, route: manifest.Route{Method: o.method}, members: generate.Object{}}
	if r.keys, err = o.keysFor(have); err != nil {
		return c, nil, err
	}
	if err := r.setPath(o.path); err != nil {
		return c, nil, err
	}
	for _, p := range o.allParameters() {
		if err := r.add(p); err != nil {
			return c, nil, err
		}
	}
	input := r.input(o)
	output, accept := d.output(o)
	r.route.Accept = accept
	return generate.Capability{
		Description: o.describe(), Route: &r.route, Safe: manifest.Reads(o.method) && !o.writes(),
		Input: d.Convert(input, generate.Input), Output: d.Convert(output, generate.Output),
	}, r.keys, r.route.Check()
}

func (o *operation) describe() string {
	summary, description := generate.OneLine(200, o.summary), generate.OneLine(1000, o.description)
	if summary != "" && description != "" && !strings.Contains(strings.ToLower(description), strings.ToLower(strings.TrimSuffix(summary, "."))) {
		return strings.TrimSuffix(summary, ".") + ". " + description
	}
	return generate.OneLine(1000, description, summary, o.String())
}

// setPath takes a query in a path for parameters that never change, and a fragment for a label.
func (r *request) setPath(path string) error {
	path, _, _ = strings.Cut(path, "#")
	path, query, _ := strings.Cut(path, "?")
	r.route.Path = notInPath.ReplaceAllStringFunc("/"+strings.TrimPrefix(path, "/"), func(text string) string {
		if len(text) >= 3 && (text[0] == '{' || text[0] == '%') {
			return text
		}
		return url.PathEscape(text)
	})
	fixed, err := url.ParseQuery(query)
	if err != nil || strings.Contains(query, "{") {
		return errors.New("its path has a query, which OpenAPI does not allow")
	}
	for _, name := range slices.Sorted(maps.Keys(fixed)) {
		value, _ := json.Marshal(fixed.Get(name)) // A value that is not text is left out.
		r.route.Parameters = append(r.route.Parameters, manifest.Parameter{Name: name, In: manifest.InQuery, Member: "?" + name, Default: value})
	}
	return nil
}

// allParameters puts the path's first, so that they keep their names, and adds those that the document forgot.
func (o *operation) allParameters() (all []parameter) {
	path, _, _ := strings.Cut(o.path, "#")
	for _, slot := range placeholder.FindAllString(path, -1) {
		p := parameter{Parameter: manifest.Parameter{Name: slot[1 : len(slot)-1], In: manifest.InPath}}
		same := func(other parameter) bool { return other.In == p.In && other.Name == p.Name }
		if i := slices.IndexFunc(o.parameters, same); i >= 0 {
			p = o.parameters[i]
		}
		p.required = true
		if !slices.ContainsFunc(all, same) {
			all = append(all, p)
		}
	}
	for _, p := range o.parameters {
		if p.In != manifest.InPath {
			all = append(all, p)
		}
	}
	return all
}

// add gives a parameter to the seller if it is a key, to the node if it names the request, and else to the buyer.
func (r *request) add(p parameter) error {
	header := p.In == manifest.InHeader
	switch {
	case manifest.Styles[p.In] == nil || p.Name == "":
		return fmt.Errorf("its parameter %.80q has no name or no place", p.Name)
	case slices.ContainsFunc(r.keys, func(k Key) bool { return k.fills(p.In, p.Name) }):
	case header && link.UniqueHeader(p.Name):
		r.route.Parameters = append(r.route.Parameters, manifest.Parameter{Name: p.Name, In: p.In, Unique: true})
	case p.isKey():
		r.keys = append(r.keys, Key{In: p.In, Name: p.Name, Optional: !p.required})
	case header && (strings.EqualFold(p.Name, "Accept") || strings.HasPrefix(strings.ToLower(p.Name), "content-") && !manifest.BuyerMaySet(p.Name)):
		// The route's media types say these.
	case header && !manifest.BuyerMaySet(p.Name):
		if p.required {
			r.keys = append(r.keys, Key{In: p.In, Name: p.Name})
		}
	default:
		r.addMember(p)
	}
	return nil
}

func (r *request) addMember(p parameter) {
	member := p.Name
	for _, taken := r.members[member]; taken; _, taken = r.members[member] {
		member += "_" + p.In
	}
	if member != p.Name {
		p.Member = member
	}
	schema := asMember(p.schema)
	if p.description != "" {
		schema["description"] = p.description
	}
	if p.required && p.In == manifest.InHeader {
		p.Default = r.onlyValue(schema)
	}
	r.members[member] = schema
	if p.required && p.Default == nil {
		r.required = append(r.required, member)
	}
	r.named = r.named || p.In != manifest.InHeader && p.In != manifest.InCookie
	usual := usualStyle(&p.Parameter)
	switch plain := usual && p.Member == "" && !p.AllowReserved && p.ContentType == ""; {
	case plain && p.In == manifest.InPath:
	case plain && p.In == manifest.InQuery && !r.mayBe("object", schema):
		r.route.Query = append(r.route.Query, p.Name)
	default:
		r.route.Parameters = append(r.route.Parameters, p.Parameter)
	}
}

// asMember copies the schema of a parameter or a body. That is sent even if its schema is shared with a readOnly member.
func asMember(schema any) generate.Object {
	member := generate.Object{}
	written, _ := schema.(generate.Object)
	maps.Copy(member, written)
	member["readOnly"] = false
	return member
}

// usualStyle drops a style that the place does not allow, and reports whether what is left is the default.
func usualStyle(p *manifest.Parameter) bool {
	styles := manifest.Styles[p.In]
	if !slices.Contains(styles, p.Style) {
		p.Style = ""
	}
	return cmp.Or(p.Style, styles[0]) == styles[0] && (p.Explode == nil || *p.Explode == (styles[0] == "form"))
}

// onlyValue is what a header such as a version has to be, or is by default. Without one it is nil.
func (d *document) onlyValue(schema any) []byte {
	for _, layer := range d.Layers(schema, "allOf") {
		values, _ := layer["enum"].([]any)
		if len(values) != 1 {
			values = nil
		}
		for _, value := range append([]any{layer["const"], layer["default"]}, values...) {
			if text, err := json.Marshal(value); value != nil && err == nil {
				return text
			}
		}
	}
	return nil
}

var combiners = []string{"allOf", "anyOf", "oneOf"}

func (d *document) mayBe(kind string, schema any) bool {
	return slices.ContainsFunc(d.Layers(schema, combiners...), func(layer generate.Object) bool {
		return slices.Contains(generate.Types(layer), kind) || kind == "object" && layer["properties"] != nil
	})
}

// input is the body alone where the path and the query take nothing. Otherwise the body is one member.
func (r *request) input(o *operation) any {
	body, hasBody := r.body(o)
	// On these methods a route sends a body only if it names the member.
	implied := o.method != http.MethodGet && o.method != http.MethodHead && o.method != http.MethodDelete
	if hasBody && implied && !r.named && !slices.ContainsFunc(r.route.Parameters, func(p manifest.Parameter) bool { return p.In == manifest.InQuery }) {
		if whole, ok := r.beside(body); ok {
			return whole
		}
	}
	if hasBody || implied {
		for r.route.Body = "body"; r.members[r.route.Body] != nil; {
			r.route.Body += "_"
		}
	}
	if hasBody {
		if _, written := body.(generate.Object); written {
			body = asMember(body)
		}
		r.members[r.route.Body] = body
	}
	if hasBody && o.bodyRequired {
		r.required = append(r.required, r.route.Body)
	}
	return generate.Object{"type": "object", "properties": r.members, "required": r.required, "additionalProperties": false}
}

// beside puts the headers and cookies among a body's own members, if it is a plain object that lacks their names.
func (r *request) beside(body any) (any, bool) {
	if len(r.members) == 0 {
		return body, true
	}
	layers := r.Layers(body, combiners...)
	if len(layers) == 0 || slices.ContainsFunc(layers[:len(layers)-1], func(layer generate.Object) bool { return len(layer) > 1 || layer["$ref"] == nil }) {
		return nil, false
	}
	whole := maps.Clone(layers[len(layers)-1])
	own, _ := whole["properties"].(generate.Object)
	required, _ := whole["required"].([]any)
	members := maps.Clone(r.members)
	maps.Copy(members, own)
	if len(members) < len(own)+len(r.members) || !r.mayBe("object", whole) {
		return nil, false
	}
	whole["properties"], whole["required"] = members, slices.Concat(required, r.required)
	return whole, true
}
