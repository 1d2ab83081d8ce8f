package basedagents

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"net/http"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/casing"
)

const (
	opKey        = "op"
	schemaPrefix = "#/components/schemas/"
)

func newDocument(version string) *huma.OpenAPI {
	schemas := huma.NewMapRegistry(schemaPrefix, schemaName)
	schemas.RegisterTypeAlias(reflect.TypeFor[jsontext.Value](), reflect.TypeFor[any]())
	schemas.RegisterTypeAlias(reflect.TypeFor[huma.ErrorModel](), reflect.TypeFor[Refusal]())
	return &huma.OpenAPI{
		Info: &huma.Info{Title: "The API of a hanse node", Version: version},
		Components: &huma.Components{Schemas: schemas, SecuritySchemes: map[string]*huma.SecurityScheme{
			"AgentSig": {Type: "apiKey", In: "header", Name: "Authorization", Description: "AgentSig <base58 key>:<base64 signature>, with X-Timestamp " +
				"and X-Nonce. The Ed25519 signature covers METHOD:path:timestamp:hex(SHA-256(body)):nonce."},
			"Operator": {Type: "http", Scheme: "bearer", Description: "The text of the node's keys/api.token."},
		}},
	}
}

// schemaName puts another package's name in front of its types, so that no two collide.
func schemaName(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name := huma.DefaultSchemaNamer(t, hint)
	if t.Name() == "" || t.PkgPath() == reflect.TypeFor[Server]().PkgPath() {
		return name
	}
	return casing.Camel(path.Base(t.PkgPath())) + name
}

func (s *Server) operation(op Op) huma.Operation {
	method, route, _ := strings.Cut(op.Pattern, " ")
	refusals := append([]int{
		http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable,
	}, op.Errors...)
	if strings.Contains(route, "{") {
		refusals = append(refusals, http.StatusNotFound)
	}
	if method != http.MethodGet {
		refusals = append(refusals, http.StatusConflict, http.StatusInsufficientStorage)
	}
	var security []map[string][]string
	switch op.Access {
	case Signed:
		security, refusals = []map[string][]string{{"AgentSig": {}}}, append(refusals, http.StatusUnauthorized, http.StatusMisdirectedRequest)
	case Operator:
		security, refusals = []map[string][]string{{"Operator": {}}}, append(refusals, http.StatusUnauthorized)
	}
	// Given no refusals, huma would list its own, under another media type.
	responses := map[string]*huma.Response{}
	refusal := s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Refusal](), true, "")
	for _, status := range refusals {
		responses[strconv.Itoa(status)] = &huma.Response{Description: http.StatusText(status), Content: map[string]*huma.MediaType{"application/json": {Schema: refusal}}}
	}
	if op.Media != "" {
		responses["200"] = &huma.Response{Content: map[string]*huma.MediaType{op.Media: {}}}
	}
	return huma.Operation{
		OperationID: casing.Kebab(method + " " + strings.NewReplacer("/v1/", "", "{", "by-", "}", "").Replace(route)),
		Method:      method, Path: route, Summary: op.Summary, DefaultStatus: cmp.Or(op.Status, http.StatusOK), Security: security,
		Responses: responses, Deprecated: op.Deprecated, Hidden: op.Hidden, MaxBodyBytes: -1, BodyReadTimeout: -1,
		Metadata: map[string]any{opKey: op},
	}
}

// allowNulls says in the document what huma does not: that a nil pointer to a struct, or to one of an enum, is sent as null.
func (s *Server) allowNulls() {
	schemas := s.api.OpenAPI().Components.Schemas
	for name, schema := range schemas.Map() {
		for _, field := range reflect.VisibleFields(schemas.TypeFromRef(schemaPrefix + name)) {
			member, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			property := schema.Properties[member]
			switch {
			case property == nil || field.Type.Kind() != reflect.Pointer || strings.Contains(options, "omit"):
			case property.Ref != "":
				schema.Properties[member] = &huma.Schema{AnyOf: []*huma.Schema{property, {Type: "null"}}}
			case property.Enum != nil && !slices.Contains(property.Enum, nil):
				property.Enum = append(property.Enum, nil)
			}
		}
	}
}

func (s *Server) routeDocument() {
	Route(s, Op{Pattern: "GET /.well-known/agent.json", Summary: "Learn how to join this node and what it serves"}, s.discovery)
	document := sync.OnceValues(func() ([]byte, error) { return s.api.OpenAPI().MarshalJSON() })
	for _, pattern := range []string{"GET /openapi.json", "GET /v1/openapi.json"} {
		Route(s, Op{Pattern: pattern, Hidden: true}, func(context.Context, *struct{}) (jsontext.Value, error) { return document() })
	}
}
