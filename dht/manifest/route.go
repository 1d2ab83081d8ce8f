package manifest

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"hanse/internal/lazy"
)

// Route maps a capability's input onto a request of an ordinary HTTP API.
type Route struct {
	Method string `json:"method"`
	// Path follows the service's URL. Each {name} in it is a member of the input.
	Path string `json:"path"`
	// Query names the members that go into the query string in the usual way.
	Query []string `json:"query,omitempty"`
	// Parameters place the members that go elsewhere, or in another way.
	Parameters []Parameter `json:"parameters,omitempty"`
	// Body names the member that is the body. Without it, the body is what is left of the input.
	Body string `json:"body,omitempty"`
	// ContentType is the body's media type, or empty for JSON.
	ContentType string `json:"contentType,omitempty"`
	Accept      string `json:"accept,omitempty"`
}

// The places of a Parameter. InForm is a field of a body that is a form.
const (
	InPath, InQuery, InHeader, InCookie = "path", "query", "header", "cookie"
	InQueryString, InForm               = "querystring", "form"
)

// Parameter says how one member of the input is sent, in OpenAPI's terms.
type Parameter struct {
	Name string `json:"name"`
	In   string `json:"in"`
	// Member is the input's name for it, where that is not Name.
	Member        string `json:"member,omitempty"`
	Style         string `json:"style,omitempty"`
	Explode       *bool  `json:"explode,omitzero"`
	AllowReserved bool   `json:"allowReserved,omitzero"`
	// ContentType takes the place of a style. A JSON type sends the value as JSON text.
	ContentType string `json:"contentType,omitempty"`
	// Default is sent where the input lacks the member.
	Default jsontext.Value `json:"default,omitzero"`
	// Unique marks a header that the node fills with a new value for each call.
	Unique bool `json:"unique,omitzero"`
}

// Styles lists the styles that each place allows, its default first.
var Styles = map[string][]string{
	InPath:        {"simple", "label", "matrix", "spaceDelimited", "pipeDelimited", "tabDelimited"},
	InQuery:       {"form", "deepObject", "spaceDelimited", "pipeDelimited", "tabDelimited"},
	InForm:        {"form", "deepObject", "spaceDelimited", "pipeDelimited", "tabDelimited"},
	InQueryString: {"form"},
	InHeader:      {"simple", "spaceDelimited", "pipeDelimited", "tabDelimited"},
	InCookie:      {"form", "cookie"},
}

var (
	pathForm    = regexp.MustCompile(`^(/([\w.~:@!$&'()*+,;=-]|%[0-9A-Fa-f]{2}|\{[^{}/]+\})*)+$`)
	methodForm  = lazy.Regexp(`^[A-Z][A-Z-]{1,23}$`)
	placeholder = regexp.MustCompile(`\{[^{}]+\}`)
	// reservedHeader would let a buyer pose as the node or a proxy, or reach a route that is not for sale.
	reservedHeader = lazy.Regexp(`(?i)^(host|connection|upgrade|te|trailer|expect|cookie|authorization|forwarded|accept-encoding|transfer-encoding|` +
		`content-(length|type|encoding)|(hanse|proxy|x-forwarded)-.*|x-(http-method|method)(-override)?|x-(original|rewrite)-url|x-real-ip)$`)
)

// BuyerMaySet reports whether a header can be a Parameter.
func BuyerMaySet(header string) bool {
	return httpguts.ValidHeaderFieldName(header) && !reservedHeader.MatchString(strings.ReplaceAll(header, "_", "-"))
}

// Reads reports whether HTTP defines the method as one that changes nothing.
func Reads(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == "QUERY"
}

// Check says why a manifest could not have this route.
func (r *Route) Check() error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	check := reader{raw: text}
	check.route(check.document())
	if check.faults != nil {
		return errors.New(check.faults[0].Message)
	}
	return nil
}

func (r *reader) route(n *node) *Route {
	o := r.object(n, "method", "path", "query", "body", "parameters", "contentType", "accept")
	if o.node == nil {
		return nil
	}
	route := new(Route)
	method, path := o.required("method", `"POST"`), o.required("path", `"/reports/{id}"`)
	var ok bool
	if route.Method, ok = r.string(method); ok && (!methodForm.MatchString(route.Method) || route.Method == http.MethodConnect || route.Method == http.MethodTrace) {
		r.fault(method, `%q is not allowed; write a method in capitals, such as "GET" or "POST"`, clip(route.Method))
	}
	if route.Path, ok = r.string(path); ok && !pathForm.MatchString(route.Path) {
		r.fault(path, `%q is not a path; write one such as "/reports/{id}", with no query`, clip(route.Path))
	}
	for _, item := range r.items(o.optional("query")) {
		name, _ := r.string(item)
		route.Query = append(route.Query, name)
	}
	for _, item := range r.items(o.added("parameters", '[')) {
		route.Parameters = append(route.Parameters, r.parameter(item))
	}
	route.Body, _ = r.string(o.optional("body"))
	route.ContentType = r.mediaType(o.added("contentType", '"'))
	accept := o.added("accept", '"')
	if route.Accept, _ = r.string(accept); !httpguts.ValidHeaderFieldValue(route.Accept) {
		r.fault(accept, "has a line break or another control character; remove it")
	}
	return route
}

func (r *reader) parameter(n *node) (p Parameter) {
	o := r.object(n, "name", "in", "member", "style", "explode", "allowReserved", "contentType", "default", "unique")
	name := o.required("name", `"lang"`)
	p.Name, _ = r.string(name)
	p.In = r.choice(o.required("in", `"query"`), InPath, InQuery, InHeader, InCookie, InQueryString, InForm)
	p.Member, _ = r.string(o.optional("member"))
	if p.In != "" {
		p.Style = r.choice(o.optional("style"), Styles[p.In]...)
	}
	if explode := o.optional("explode"); explode != nil {
		p.Explode = new(r.boolean(explode))
	}
	p.AllowReserved, p.Unique = r.boolean(o.optional("allowReserved")), r.boolean(o.optional("unique"))
	p.ContentType = r.mediaType(o.optional("contentType"))
	if fallback := o.optional("default"); fallback != nil {
		p.Default = fallback.raw
	}
	if name != nil && p.In == InHeader && !BuyerMaySet(p.Name) {
		r.fault(name, "%q is not a header that a buyer may set; give it to publish as --header", clip(p.Name))
	}
	return p
}

func (r *reader) mediaType(n *node) string {
	text, ok := r.string(n)
	if ok && !strings.Contains(BaseType(text), "/") {
		r.fault(n, `%q is not a media type; write one such as "text/plain"`, clip(text))
	}
	return text
}

// BaseType is a media type in lower case without its parameters, or empty if it is malformed.
func BaseType(mediaType string) string {
	base, _, err := mime.ParseMediaType(mediaType)
	if err != nil {
		return ""
	}
	return base
}

// IsJSON reports whether a media type is JSON, under its own name or a vendor's.
func IsJSON(mediaType string) bool {
	base := BaseType(mediaType)
	return strings.HasSuffix(base, "/json") || strings.HasSuffix(base, "+json") || strings.HasPrefix(base, "application/x-amz-json")
}

// readByAllNodes is false of a route that nodes of the first release refuse in a listing.
func (r *Route) readByAllNodes() bool {
	return r == nil || len(r.Query) <= maxListedCapabilities && slices.Contains([]string{"GET", "POST", "PUT", "PATCH", "DELETE"}, r.Method)
}
