package openapi

import (
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
)

const library = `{
  "openapi": "3.0.3", "info": {"title": "Town Library"}, "servers": [{"url": "/v2"}], "security": [{"token": []}],
  "paths": {
    "/healthz": {"get": {}},
    "/books/{id}": {
      "parameters": [{"$ref": "#/components/parameters/id"}],
      "get": {"responses": {"200": {"content": {"application/pdf": {}}}}},
      "put": {
        "parameters": [{"name": "notify", "in": "query", "schema": {"type": "boolean"}}],
        "requestBody": {"required": true, "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Book"}}}},
        "responses": {"200": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Book"}}}}}
      }
    },
    "/scans": {"post": {"requestBody": {"content": {"multipart/form-data": {}}}}},
    "/loans": {"post": {"requestBody": {"content": {"application/json": {"schema": {"$ref": "other.json#/Loan"}}}}}}
  },
  "components": {
    "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    "parameters": {"id": {"name": "id", "in": "path", "required": true, "schema": {"type": "integer", "maximum": 9007199254740993}}},
    "schemas": {"Book": {"type": "object", "properties": {
      "example": {"type": "string", "nullable": true},
      "pages": {"type": "integer", "minimum": 0, "exclusiveMinimum": true},
      "sequel": {"$ref": "#/components/schemas/Book"}
    }}}
  }
}`

func TestConvert(t *testing.T) {
	options := Options{Operator: common.Address{1}, Price: 50_000}
	draft, err := Convert([]byte(library), options)
	require.NoError(t, err)
	require.Equal(t, []string{"compute.town-library.books@1\tGET /books/{id}", "compute.town-library.books-put@1\tPUT /books/{id}"}, draft.Routes)
	require.Equal(t, []any{"/v2", "/healthz", []string{"Authorization: Bearer env:AUTHORIZATION"}}, []any{draft.Server, draft.Health, draft.Headers})
	require.Regexp(t, `/loans: it refers to "other.json.*/scans: its body is a form`, strings.Join(draft.Skipped, " "))

	m, err := manifest.Check(draft.Manifest, manifest.Options{})
	require.NoError(t, err)
	get, put := m.Capabilities[0], m.Capabilities[1]
	require.Equal(t, manifest.Files{Type: "application/pdf", Declared: true, MaxBytes: manifest.DefaultFileBytes}, get.Files)
	require.Equal(t, &manifest.Route{Method: "PUT", Path: "/books/{id}", Query: []string{"notify"}, Body: "body"}, put.Route)
	require.Equal(t, options.Price, put.Price)
	for input, fits := range map[string]bool{
		`{"id": 9007199254740993, "body": {"example": null, "sequel": {"pages": 1}}}`: true,
		`{"id": 9007199254740994, "body": {}}`:                                        false,
		`{"id": 1, "body": {"sequel": {"pages": 0}}}`:                                 false,
		`{"id": 1, "body": {"example": 1}}`:                                           false,
		`{"id": 1}`:                                                                   false,
	} {
		require.Equal(t, fits, put.Input.Validate([]byte(input)) == nil, input)
	}

	options.Paths = []string{"/scans"}
	_, err = Convert([]byte(library), options)
	require.ErrorContains(t, err, "no route that can be sold")
	_, err = Convert([]byte(`{"swagger": "2.0"}`), options)
	require.ErrorContains(t, err, "not an OpenAPI 3 document")
}
