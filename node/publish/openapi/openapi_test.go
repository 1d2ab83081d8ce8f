package openapi

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
)

// sold is a converted document, with each capability under its method and path.
type sold struct {
	Draft
	by map[string]*manifest.Capability
}

func convert(t *testing.T, text string, options Options) sold {
	t.Helper()
	options.Operator = common.Address{1}
	draft, err := Convert([]byte(text), options)
	require.NoError(t, err)
	m, err := manifest.Check(draft.Manifest, manifest.Options{})
	require.NoError(t, err)
	require.Empty(t, m.Warnings)
	s := sold{draft, map[string]*manifest.Capability{}}
	for i, route := range draft.Routes {
		s.by[route.Request] = &m.Capabilities[i]
	}
	return s
}

// sends is the request that an input becomes, on one line.
func (s sold) sends(t *testing.T, route, input string) string {
	t.Helper()
	c := s.by[route]
	require.NotNil(t, c, "%s: %q", route, s.Skipped)
	require.NoError(t, c.Input.Validate([]byte(input)))
	_, err := c.Uploads([]byte(input))
	require.NoError(t, err)
	b, err := c.Route.Bind([]byte(input))
	require.NoError(t, err)
	words := []string{b.Path, manifest.JoinFields(b.Query, "&"), manifest.JoinFields(b.Cookies, "; ")}
	for name := range b.Header {
		words = append(words, name+":"+b.Header.Get(name))
	}
	if b.Body != nil {
		words = append(words, b.Body.Type, string(b.Body.Bytes))
		for _, part := range b.Body.Parts {
			words = append(words, fmt.Sprintf("[%s %s %s]", part.Name, part.Type, part.Bytes))
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func fits(t *testing.T, schema *manifest.Schema, values map[string]bool) {
	t.Helper()
	for value, want := range values {
		require.Equal(t, want, schema.Validate([]byte(value)) == nil, value)
	}
}

var aFile = `{"$file": "n/k", "type": "image/png", "size": 1, "sha256": "` + strings.Repeat("a", 64) + `"}`

const library = `
openapi: 3.0.3
info: {title: Town Library}
servers: [{url: "https://{town}.example.com/v2", variables: {town: {default: kiel}}}]
security: [{token: []}]
paths:
  /healthz: {get: {}}
  /shelves/live: {get: {}}
  /books/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get: {responses: {200: {content: {application/pdf: {}}}}}
    put:
      parameters: [{name: id, in: query, schema: {type: boolean}}]
      requestBody: {required: true, content: {application/merge-patch+json: {schema: {$ref: "#/components/schemas/Book"}}}}
      responses: {200: {content: {application/vnd.api+json: {schema: {$ref: "#/components/schemas/Book"}}}}, 204: {}}
    delete: {}
  /books/{id}/purge: {post: {}}
  /loans:
    servers: [{url: "https://kiel.example.com/v3"}]
    post:
      security: [{tls: []}, {key: [], session: []}]
      parameters:
        - {name: Idempotency-Key, in: header, required: true, schema: {type: string}}
        - {name: Library-Version, in: header, required: true, schema: {enum: [2027-01-01]}}
        - {name: branch, in: cookie, schema: {type: string}}
      requestBody: {content: {application/json: {schema: {type: object, properties: {days: {type: integer}}, additionalProperties: false}}}}
      responses: {201: {description: Lent}}
  /vault: {get: {security: [{tls: []}]}}
  /scans:
    post:
      requestBody:
        content:
          multipart/form-data:
            schema: {required: [page], properties: {page: {type: string, format: binary}, tags: {type: array}, meta: {type: object}}}
            encoding: {page: {contentType: "image/png, image/tiff"}}
  /covers: {post: {requestBody: {content: {image/*: {schema: {type: string, format: binary}}}}}}
  /notes: {post: {requestBody: {content: {text/plain: {schema: {type: string}}}}}}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
    key: {type: apiKey, in: query, name: api_key}
    session: {type: apiKey, in: cookie, name: sid}
    tls: {type: mutualTLS}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: integer, readOnly: true, maximum: 9007199254740993}}
  schemas:
    Book:
      allOf: [{$ref: "#/components/schemas/Item"}, {required: [serial, pin]}]
      properties:
        kind: {type: string, enum: [novel, 1], nullable: true}
        pages: {type: integer, minimum: 0, exclusiveMinimum: true}
        isbn: {type: string, pattern: '(a)\1'}
        sequel: {$ref: "#/components/schemas/Book"}
    Item:
      oneOf: [{$ref: "#/components/schemas/Book"}, {type: object}]
      properties: {serial: {type: integer, readOnly: true}, pin: {type: string, writeOnly: true}}
`

func TestByDefaultNothingThatWritesIsSold(t *testing.T) {
	s := convert(t, library, Options{})
	require.Len(t, s.Routes, 6)
	require.Regexp(t, `(?s)GET /healthz: it is a health check.*PUT /books/{id}: it deletes or overwrites; --include 'PUT /books/{id}'.*DELETE /books.*POST /books/{id}/purge: it deletes.*/vault: it needs mutualtls`,
		strings.Join(s.Skipped, "\n"))
	require.True(t, s.by["GET /shelves/live"].Safe)
	require.False(t, s.by["POST /loans"].Safe)

	s = convert(t, library, Options{Paths: []string{"/notes"}, Include: []string{"DELETE /books/{id}"}, IDs: map[string]string{"POST /notes": "content.note"}})
	require.Equal(t, []Route{{ID: "compute.town-library.books@1", Request: "DELETE /books/{id}"}, {ID: "content.note@1", Request: "POST /notes"}}, s.Routes)
	_, err := Convert([]byte(library), Options{Include: []string{"PUT /typo"}})
	require.ErrorContains(t, err, "no route")
}

func TestOpenAPI30(t *testing.T) {
	s := convert(t, library, Options{Writes: true})
	require.Equal(t, []string{"https://kiel.example.com/v2", "https://kiel.example.com/v2/healthz"}, []string{s.Server, s.Health})
	require.Contains(t, s.Routes, Route{"compute.town-library.loans@1", "POST /loans", "https://kiel.example.com/v3"})
	require.Equal(t, []Key{{In: "header", Name: "Authorization", Prefix: "Bearer "}, {In: "query", Name: "api_key"}, {In: "cookie", Name: "sid"}}, s.Keys)

	require.Equal(t, `/books/7 id=true application/merge-patch+json {"pin":"p"}`, s.sends(t, "PUT /books/{id}", `{"id": 7, "id_query": true, "body": {"pin":"p"}}`))
	require.Equal(t, `/loans branch=north Library-Version:2027-01-01 application/json {"days":3}`, s.sends(t, "POST /loans", `{"days": 3, "branch": "north"}`))
	require.Equal(t, `/books/7/purge`, s.sends(t, "POST /books/{id}/purge", `{"id": 7}`))
	require.Equal(t, `/scans multipart/form-data [meta application/json {}] [tags a] [tags 2] [page image/png ]`,
		s.sends(t, "POST /scans", `{"page": `+aFile+`, "tags": ["a", 2], "meta": {}}`))
	require.Equal(t, `/covers image/png`, s.sends(t, "POST /covers", aFile))
	require.Equal(t, `/notes text/plain a "note"`, s.sends(t, "POST /notes", `"a \"note\""`))
	require.Contains(t, s.by["POST /loans"].Route.Parameters, manifest.Parameter{Name: "Idempotency-Key", In: "header", Unique: true})

	put := s.by["PUT /books/{id}"]
	fits(t, put.Input, map[string]bool{
		`{"id": 9007199254740993, "body": {"pin": "p", "kind": null, "sequel": {"pin": "p", "kind": "1", "pages": 1}}}`: true,
		`{"id": 9007199254740994, "body": {"pin": "p"}}`:                                                                false,
		`{"id": 1, "body": {"pin": "p", "pages": 0}}`:                                                                   false,
		`{"id": 1, "body": {}}`: false, `{"id": 1}`: false,
	})
	fits(t, put.Output, map[string]bool{`{"serial": 1}`: true, `null`: true, `{"pin": "p"}`: false})
	require.Equal(t, "application/vnd.api+json", put.Route.Accept)
	require.Equal(t, manifest.Files{Type: "application/pdf", Declared: true, MaxBytes: manifest.DefaultFileBytes}, s.by["GET /books/{id}"].Files)
}

func TestSwagger(t *testing.T) {
	s := convert(t, `{"swagger": "2.0", "info": {"title": "pets"}, "host": "example.com", "basePath": "/v1", "schemes": ["http", "https"],
		"securityDefinitions": {"login": {"type": "basic"}}, "security": [{"login": []}],
		"parameters": {"tags": {"name": "tags", "in": "query", "type": "array", "items": {"type": "number", "minimum": 0.5}}},
		"paths": {
			"/pets": {
				"get": {"parameters": [{"$ref": "#/parameters/tags"}, {"name": "ids", "in": "query", "type": "array", "collectionFormat": "multi"}],
					"responses": {"200": {"schema": {"$ref": "#/definitions/Pet"}}}},
				"post": {"parameters": [{"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}]}},
			"/photos": {"post": {"parameters": [{"name": "photo", "in": "formData", "type": "file", "required": true}]}},
			"/login": {"post": {"parameters": [{"name": "roles", "in": "formData", "type": "array", "collectionFormat": "pipes"}]}}},
		"definitions": {"Pet": {"type": "object", "required": ["name"]}}}`, Options{})
	require.Equal(t, "https://example.com/v1", s.Server)
	require.Equal(t, "Basic ", s.Keys[0].Prefix)
	require.Equal(t, `/pets ids=1&ids=2 tags=1,2`, strings.Replace(s.sends(t, "GET /pets", `{"tags": [1, 2], "ids": [1, 2]}`), "&tags", " tags", 1))
	require.Equal(t, `/pets application/json {"name":1}`, s.sends(t, "POST /pets", `{"name":1}`))
	require.Equal(t, `/photos multipart/form-data [photo image/png ]`, s.sends(t, "POST /photos", `{"photo": `+aFile+`}`))
	require.Equal(t, `/login application/x-www-form-urlencoded roles=a%7Cb`, s.sends(t, "POST /login", `{"roles": ["a", "b"]}`))
	fits(t, s.by["GET /pets"].Input, map[string]bool{`{"tags": [0.4]}`: false})
	fits(t, s.by["GET /pets"].Output, map[string]bool{`{}`: false, `{"name": 1}`: true})
}

func TestOpenAPI32AndReferencesToOtherFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "api.yaml")
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(file), "parts.yaml"), []byte(`
Search: {type: object, properties: {limit: {$ref: "#/Count"}}}
Count: {type: [integer, "null"], exclusiveMinimum: 0}`), 0o600))
	s := convert(t, `
openapi: 3.2.0
info: {title: tides}
paths:
  /tides:
    query: {requestBody: {content: {application/json: {schema: {$ref: "parts.yaml#/Search"}}}}}
    get: {parameters: [{name: all, in: querystring, content: {application/x-www-form-urlencoded: {schema: {type: object}}}}]}
    additionalOperations: {COPY: {}}
  /events: {get: {responses: {200: {content: {text/event-stream: {itemSchema: {type: object}}}}}}}
  /loose: {get: {responses: {200: {content: {application/json: {schema: {$ref: "http://127.0.0.1:1/gone.json"}}}}}}}
  /broken: {get: {parameters: [{$ref: "#/components/parameters/gone"}]}}
  /gone: {$ref: gone.yaml}
`, Options{File: file})
	require.Equal(t, `/tides application/json {"limit":null}`, s.sends(t, "QUERY /tides", `{"limit":null}`))
	fits(t, s.by["QUERY /tides"].Input, map[string]bool{`{"limit": 0}`: false})
	require.Equal(t, `/tides a=1&b=x%20y`, s.sends(t, "GET /tides", `{"all": {"a": 1, "b": "x y"}}`))
	require.Equal(t, "text/event-stream", s.by["GET /events"].Files.Type)
	require.NotNil(t, s.by["GET /loose"])
	require.Regexp(t, `(?s)/gone: it refers to "gone.yaml".*COPY /tides: it deletes or overwrites.*GET /broken: it refers to`, strings.Join(s.Skipped, "\n"))

	_, err := Convert([]byte(`{"name": "other"}`), Options{})
	require.ErrorContains(t, err, "not an OpenAPI or Swagger document")
}

// hugeDocument has routes that each lead to every one of its schemas.
func hugeDocument(routes, schemas int) string {
	var text strings.Builder
	text.WriteString("openapi: 3.1.0\ninfo: {title: huge}\npaths:\n")
	for i := range routes {
		fmt.Fprintf(&text, "  /r%d: {post: {requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/S%d'}}}}}}\n", i, i%schemas)
	}
	text.WriteString("components:\n  schemas:\n")
	for i := range schemas {
		fmt.Fprintf(&text, "    S%d: {required: [a], description: %s, properties: {a: {type: integer}, next: {$ref: '#/components/schemas/S%d'}}}\n", i, strings.Repeat("x", 200), (i+1)%schemas)
	}
	return text.String()
}

func TestSchemasThatAreTooLargeTogetherAreLoosenedFarFromTheRoot(t *testing.T) {
	draft, err := Convert([]byte(hugeDocument(manifest.MaxCapabilities+1, 100)), Options{Operator: common.Address{1}})
	require.NoError(t, err)
	require.Len(t, draft.Skipped, 1)
	m, err := manifest.Parse(draft.Manifest)
	require.NoError(t, err)
	nested := func(depth int) string {
		return strings.Repeat(`{"a": 1, "next": `, depth) + `{}` + strings.Repeat("}", depth)
	}
	fits(t, m.Capabilities[999].Input, map[string]bool{nested(3): false, nested(60): true})
}
