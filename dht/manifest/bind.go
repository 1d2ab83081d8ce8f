package manifest

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// The media types of bodies that are made of fields.
const (
	URLEncoded = "application/x-www-form-urlencoded"
	Multipart  = "multipart/form-data"
)

// Bound is a Route filled in with one input. Path, Query and Cookies are escaped.
type Bound struct {
	Path           string
	Query, Cookies []Field
	Header         http.Header
	// Body is nil where the request has none.
	Body *Content
}

// Field is one name and its value, in a query, a cookie or a form.
type Field struct{ Name, Value string }

// Content is a body, or one part of it. It holds Bytes, a File, or for a multipart type Parts.
type Content struct {
	// Name is a part's.
	Name, Type string
	Bytes      []byte
	File       *File
	Parts      []Content
}

type members = map[string]jsontext.Value

// Bind fills in the route, or says why the input cannot be sent on it.
func (r *Route) Bind(input jsontext.Value) (b Bound, err error) {
	b = Bound{Path: r.Path, Header: http.Header{}}
	body := input
	if parameters := r.outsideBody(); len(parameters) > 0 || r.Body != "" {
		var given members
		if json.Unmarshal(input, &given) != nil {
			return Bound{}, errors.New("the input must be an object")
		}
		for _, name := range r.Query {
			// Its members would become parameters of the buyer's choice.
			if given[name].Kind() == '{' {
				return Bound{}, fmt.Errorf("%q must be a string, a number, true, false or a list of those", name)
			}
		}
		for _, p := range parameters {
			if err := b.place(p, given[p.member()]); err != nil {
				return Bound{}, fmt.Errorf("%q %w", p.member(), err)
			}
		}
		if body, err = r.bodyOf(given, parameters); err != nil {
			return Bound{}, err
		}
	}
	bodiless := r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodDelete
	if body != nil && (r.Body != "" || !bodiless) {
		b.Body, err = r.encode(body)
	}
	return b, cmp.Or(err, checkNames(b.Query))
}

func (p Parameter) member() string { return cmp.Or(p.Member, p.Name) }

// outsideBody lists the parameters, with those that Path and Query only name.
func (r *Route) outsideBody() (all []Parameter) {
	for _, slot := range placeholder.FindAllString(r.Path, -1) {
		name := slot[1 : len(slot)-1]
		if !slices.ContainsFunc(r.Parameters, func(p Parameter) bool { return p.In == InPath && p.Name == name }) {
			all = append(all, Parameter{Name: name, In: InPath})
		}
	}
	for _, name := range r.Query {
		all = append(all, Parameter{Name: name, In: InQuery})
	}
	for _, p := range r.Parameters {
		if p.In != InForm && !p.Unique {
			all = append(all, p)
		}
	}
	return all
}

func (r *Route) bodyOf(given members, parameters []Parameter) (jsontext.Value, error) {
	if r.Body != "" {
		return given[r.Body], nil
	}
	for _, p := range parameters {
		delete(given, p.member())
	}
	return json.Marshal(given, json.Deterministic(true))
}

func absent(value jsontext.Value) bool { return len(value) == 0 || value.Kind() == 'n' }

func (b *Bound) place(p Parameter, value jsontext.Value) error {
	if absent(value) {
		value = p.Default
	}
	if absent(value) && p.In != InPath {
		return nil
	}
	if p.In == InQueryString {
		return b.placeQueryString(p, value)
	}
	fields, err := p.fields(value)
	switch {
	case err != nil:
		return err
	case p.In == InPath:
		return b.placeInPath(p, p.joined(fields), value)
	case p.In == InQuery:
		b.Query = append(b.Query, fields...)
	case p.In == InCookie:
		b.Cookies = append(b.Cookies, fields...)
	case !httpguts.ValidHeaderFieldValue(p.joined(fields)):
		return errors.New("must have no line break or other control character")
	default:
		b.Header.Set(p.Name, p.joined(fields))
	}
	return nil
}

// placeInPath refuses a slash: servers decode a path before they route it, so escaping alone would let
// a value reach another route.
func (b *Bound) placeInPath(p Parameter, segment string, value jsontext.Value) error {
	plain, _ := url.PathUnescape(segment) // It was escaped here.
	if absent(value) || strings.Trim(plain, ".") == "" || strings.HasPrefix(plain, "..;") || strings.ContainsAny(plain, `/\`) {
		return errors.New("must be a number or a word with no slash")
	}
	b.Path = strings.ReplaceAll(b.Path, "{"+p.Name+"}", segment)
	return nil
}

// placeQueryString makes the whole query of one value. A Field with no name is its value alone.
func (b *Bound) placeQueryString(p Parameter, value jsontext.Value) error {
	if p.ContentType != "" && BaseType(p.ContentType) != URLEncoded {
		b.Query = append(b.Query, Field{Value: escape(p.text(value))})
		return nil
	}
	fields, err := new(Route).formFields(value)
	b.Query = append(b.Query, fields...)
	return err
}

// checkNames refuses the field by which many frameworks turn a request into a DELETE.
func checkNames(fields []Field) error {
	if slices.ContainsFunc(fields, func(f Field) bool { return f.Name == "_method" }) {
		return errors.New(`"_method" cannot be sent`)
	}
	return nil
}

func (r *Route) encode(body jsontext.Value) (*Content, error) {
	content := &Content{Type: cmp.Or(r.ContentType, "application/json"), File: FileOf(body)}
	switch kind := BaseType(content.Type); {
	case content.File != nil:
		if r.ContentType == "" || strings.Contains(kind, "*") {
			content.Type = content.File.Type
		}
	case IsJSON(kind):
		content.Bytes = body
	case kind == URLEncoded && body.Kind() != '"':
		fields, err := r.formFields(body)
		content.Bytes = []byte(JoinFields(fields, "&"))
		return content, cmp.Or(err, checkNames(fields))
	case strings.HasPrefix(kind, "multipart/"):
		var err error
		content.Parts, err = r.formParts(body)
		return content, err
	case body.Kind() == '"':
		content.Bytes = []byte(textOf(body))
		if strings.Contains(kind, "*") {
			content.Type = "text/plain; charset=utf-8"
		}
	default:
		return nil, fmt.Errorf("the body must be a string or a file, to be sent as %s", kind)
	}
	return content, nil
}

// JoinFields writes a query, a form or a Cookie header.
func JoinFields(fields []Field, separator string) string {
	pairs := make([]string, len(fields))
	for i, f := range fields {
		pairs[i] = f.Value
		if f.Name != "" {
			pairs[i] = f.Name + "=" + f.Value
		}
	}
	return strings.Join(pairs, separator)
}

// eachField visits a form's members in order of name, with how each is sent.
func (r *Route) eachField(form jsontext.Value, visit func(Parameter, jsontext.Value) error) error {
	var given members
	if json.Unmarshal(form, &given) != nil {
		return errors.New("a form must be an object")
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		p := Parameter{Name: name, In: InForm}
		if i := slices.IndexFunc(r.Parameters, func(p Parameter) bool { return p.In == InForm && p.Name == name }); i >= 0 {
			p = r.Parameters[i]
		}
		if absent(given[name]) {
			continue
		}
		if err := visit(p, given[name]); err != nil {
			return fmt.Errorf("%.80q %w", name, err)
		}
	}
	return nil
}

func (p Parameter) styled() bool { return p.Style != "" || p.Explode != nil }

// formFields sends an object as JSON unless it has a style, as OpenAPI does.
func (r *Route) formFields(form jsontext.Value) (all []Field, err error) {
	err = r.eachField(form, func(p Parameter, value jsontext.Value) error {
		if !p.styled() && value.Kind() == '{' {
			p.ContentType = "application/json"
		}
		fields, err := p.fields(value)
		all = append(all, fields...)
		return err
	})
	return all, err
}

// formParts makes a part of each member, or of each item of a list. Files go last, where servers that stream want them.
func (r *Route) formParts(form jsontext.Value) ([]Content, error) {
	parts, files := []Content{}, []Content{}
	err := r.eachField(form, func(p Parameter, value jsontext.Value) error {
		items := []jsontext.Value{value}
		if value.Kind() == '[' && !IsJSON(p.ContentType) {
			items = itemsOf(value)
		}
		if p.styled() && !slices.ContainsFunc(items, func(item jsontext.Value) bool { return FileOf(item) != nil }) {
			fields, err := p.fields(value)
			for _, f := range fields {
				name, _ := url.PathUnescape(f.Name) // Both were escaped here.
				text, _ := url.PathUnescape(f.Value)
				parts = append(parts, Content{Name: name, Bytes: []byte(text)})
			}
			return err
		}
		for _, item := range items {
			switch file := FileOf(item); {
			case file != nil:
				files = append(files, Content{Name: p.Name, Type: file.Type, File: file})
			case item.Kind() == '{' || item.Kind() == '[':
				parts = append(parts, Content{Name: p.Name, Type: cmp.Or(p.ContentType, "application/json"), Bytes: item})
			default:
				parts = append(parts, Content{Name: p.Name, Type: p.ContentType, Bytes: []byte(p.text(item))})
			}
		}
		return nil
	})
	parts = append(parts, files...)
	for _, part := range parts {
		if err == nil && (part.Name == "_method" || !httpguts.ValidHeaderFieldValue(part.Name)) {
			err = fmt.Errorf("%.80q cannot be sent", part.Name)
		}
	}
	return parts, err
}
