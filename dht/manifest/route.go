package manifest

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// Route maps a capability's input onto a request of an ordinary HTTP API.
type Route struct {
	Method string `json:"method"`
	// Path follows the service's URL. Each {name} in it is a member of the input.
	Path string `json:"path"`
	// Query names the members that go into the query string.
	Query []string `json:"query,omitempty"`
	// Body names the member that is the body. Without it, the body is what is left of the input.
	Body string `json:"body,omitempty"`
}

var (
	pathForm    = regexp.MustCompile(`^(/([\w.~:@!$&'()*+,;=-]|%[0-9A-Fa-f]{2}|\{[^{}/]+\})*)+$`)
	placeholder = regexp.MustCompile(`\{[^{}]+\}`)
)

func (r *reader) route(n *node) *Route {
	o := r.object(n, "method", "path", "query", "body")
	if o.node == nil {
		return nil
	}
	route := &Route{Method: r.choice(o.required("method", `"POST"`), "GET", "POST", "PUT", "PATCH", "DELETE")}
	path := o.required("path", `"/reports/{id}"`)
	var ok bool
	if route.Path, ok = r.string(path); ok && !pathForm.MatchString(route.Path) {
		r.fault(path, `%q is not a path; write one such as "/reports/{id}", with no query`, clip(route.Path))
	}
	for _, item := range r.items(o.optional("query")) {
		name, _ := r.string(item)
		route.Query = append(route.Query, name)
	}
	route.Body, _ = r.string(o.optional("body"))
	return route
}

// Bound is a Route filled in with one input.
type Bound struct {
	// Path is escaped.
	Path  string
	Query url.Values
	// Body is nil where the request has none.
	Body jsontext.Value
}

// Bind fills in the route, or says why the input cannot be sent on it.
func (r *Route) Bind(input jsontext.Value) (b Bound, err error) {
	b = Bound{Path: r.Path, Query: url.Values{}, Body: input}
	if len(r.Query) > 0 || r.Body != "" || placeholder.MatchString(r.Path) {
		if err = r.spread(input, &b); err != nil {
			return Bound{}, err
		}
	}
	if r.Body == "" && (r.Method == http.MethodGet || r.Method == http.MethodDelete) {
		b.Body = nil
	}
	return b, nil
}

func (r *Route) spread(input jsontext.Value, b *Bound) (err error) {
	var members map[string]jsontext.Value
	if json.Unmarshal(input, &members) != nil {
		return errors.New("the input must be an object")
	}
	b.Path = placeholder.ReplaceAllStringFunc(r.Path, func(slot string) string {
		name := slot[1 : len(slot)-1]
		text, ok := scalarText(members[name])
		// Servers decode a path before they route it, so escaping alone would let a value reach another route.
		if !ok || strings.Trim(text, ".") == "" || strings.ContainsAny(text, `/\`) {
			err = fmt.Errorf("%q must be a number or a word with no slash", name)
		}
		return url.PathEscape(text)
	})
	for _, name := range r.Query {
		var values []jsontext.Value
		if value := members[name]; len(value) > 0 && json.Unmarshal(value, &values) != nil {
			values = []jsontext.Value{value}
		}
		for _, value := range values {
			text, ok := scalarText(value)
			if !ok {
				err = fmt.Errorf("%q must be a string, a number, true, false or a list of those", name)
			}
			b.Query.Add(name, text)
		}
		delete(members, name)
	}
	if err != nil || r.Body != "" {
		b.Body = members[r.Body]
		return err
	}
	for _, slot := range placeholder.FindAllString(r.Path, -1) {
		delete(members, slot[1:len(slot)-1])
	}
	b.Body, err = json.Marshal(members, json.Deterministic(true))
	return err
}

func scalarText(value jsontext.Value) (text string, ok bool) {
	switch value.Kind() {
	case '"':
		err := json.Unmarshal(value, &text)
		return text, err == nil
	case '0', 't', 'f':
		return string(value), true
	}
	return "", false
}
