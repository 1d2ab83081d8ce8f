package manifest

import (
	"encoding/json/v2"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The values and the answers are those of the table of styles in OpenAPI 3.1.
func TestEveryStyleInEveryPlace(t *testing.T) {
	values := []string{`"blue"`, `["blue","black"]`, `{"R":100,"G":200}`}
	for parameter, want := range map[string][]string{
		`"in":"path"`:                                      {"/blue", "/blue,black", "/R,100,G,200"},
		`"in":"path","explode":true`:                       {"/blue", "/blue,black", "/R=100,G=200"},
		`"in":"path","style":"label"`:                      {"/.blue", "/.blue,black", "/.R,100,G,200"},
		`"in":"path","style":"label","explode":true`:       {"/.blue", "/.blue.black", "/.R=100.G=200"},
		`"in":"path","style":"matrix"`:                     {"/;color=blue", "/;color=blue,black", "/;color=R,100,G,200"},
		`"in":"path","style":"matrix","explode":true`:      {"/;color=blue", "/;color=blue;color=black", "/;R=100;G=200"},
		`"in":"query"`:                                     {"color=blue", "color=blue&color=black", "R=100&G=200"},
		`"in":"query","explode":false`:                     {"color=blue", "color=blue,black", "color=R,100,G,200"},
		`"in":"query","style":"spaceDelimited"`:            {"color=blue", "color=blue%20black", "color=R%20100%20G%20200"},
		`"in":"query","style":"pipeDelimited"`:             {"color=blue", "color=blue%7Cblack", "color=R%7C100%7CG%7C200"},
		`"in":"query","style":"deepObject","explode":true`: {"color=blue", "color%5B0%5D=blue&color%5B1%5D=black", "color%5BR%5D=100&color%5BG%5D=200"},
		`"in":"query","contentType":"application/json"`:    {"color=%22blue%22", "color=%5B%22blue%22%2C%22black%22%5D", "color=%7B%22R%22%3A100%2C%22G%22%3A200%7D"},
		`"in":"header"`:                                    {"blue", "blue,black", "R,100,G,200"},
		`"in":"header","explode":true`:                     {"blue", "blue,black", "R=100,G=200"},
		`"in":"cookie","explode":false`:                    {"color=blue", "color=blue,black", "color=R,100,G,200"},
		`"in":"cookie","style":"cookie"`:                   {"color=blue", "color=blue; color=black", "R=100; G=200"},
	} {
		route := &Route{Method: "GET", Parameters: make([]Parameter, 1)}
		require.NoError(t, json.Unmarshal([]byte(`{"name":"color",`+parameter+`}`), &route.Parameters[0]))
		if route.Parameters[0].In == InPath {
			route.Path = "/{color}"
		}
		for i, value := range values {
			b, err := route.Bind([]byte(`{"color":` + value + `}`))
			require.NoError(t, err)
			require.Equal(t, want[i], b.Path+JoinFields(b.Query, "&")+b.Header.Get("color")+JoinFields(b.Cookies, "; "), parameter)
		}
	}
}

func TestAValueCannotPassForAnother(t *testing.T) {
	route := &Route{Method: "POST", Path: "/a/{id}", Query: []string{"n"}, ContentType: URLEncoded, Parameters: []Parameter{
		{Name: "ports", In: InQuery, Explode: new(false)}, {Name: "X-Tag", In: InHeader}, {Name: "path", In: InQuery, AllowReserved: true},
		{Name: "filter", In: InQuery}, {Name: "meta", In: InForm, Style: "deepObject"},
	}}
	b, err := route.Bind([]byte(`{"id": 812345678901234567, "n": 812345678901234567, "path": "a/b&c=d#", "meta": {"k": "v w"}, "plain": {"a": 1}, "tags": [1, 2], "no": null}`))
	require.NoError(t, err)
	require.Equal(t, "/a/812345678901234567?n=812345678901234567&path=a/b%26c%3Dd%23", b.Path+"?"+JoinFields(b.Query, "&"))
	require.Equal(t, "meta%5Bk%5D=v%20w&plain=%7B%22a%22%3A1%7D&tags=1&tags=2", string(b.Body.Bytes))
	for _, members := range []string{
		`"id": ["a/b"]`, `"id": ".."`, `"id": null`, `"id": 1, "ports": ["a,b"]`, `"id": 1, "X-Tag": "a\r\nb: c"`, `"id": 1, "n": {"admin": true}`,
		`"id": 1, "filter": {"_method": "DELETE"}`, `"id": 1, "_method": "DELETE"`,
	} {
		_, err := route.Bind([]byte("{" + members + "}"))
		require.Error(t, err, members)
	}
	_, err = Check(withCapability(`"http": {"method": "GET", "path": "/", "parameters": [{"name": "X-HTTP-Method-Override", "in": "header"}]},`), Options{})
	require.ErrorContains(t, err, "not a header that a buyer may set")
}

func TestFilesGoOnlyWhereTheSchemaTakesThem(t *testing.T) {
	m, err := Check(withCapability(`"input": {"properties": {"scan": {"$ref": "#/$defs/image"}, "more": {"items": {"$ref": "#/$defs/image"}},
		"note": {"type": "string", "contentMediaType": "text/csv"}}, "$defs": {"image": {"contentMediaType": "image/*"}}},`), Options{})
	require.NoError(t, err)
	file := func(mediaType string, size int) string {
		return fmt.Sprintf(`{"$file": "node/key", "type": %q, "size": %d, "sha256": %q}`, mediaType, size, strings.Repeat("a", 64))
	}
	c, half := &m.Capabilities[0], file("image/png", MaxUploadBytes/2)
	require.True(t, c.TakesFiles())
	files, err := c.Uploads([]byte(`{"scan": ` + half + `, "more": [` + half + `]}`))
	require.NoError(t, err)
	require.Len(t, files, 2)
	for input, says := range map[string]string{
		half: "no file", `{"note": ` + file("text/csv", 1) + `}`: "no file", `{"scan": ` + file("text/csv", 1) + `}`: "of the type image/*",
		`{"scan": ` + file("image/png", 1) + `, "more": [` + half + `,` + half + `]}`: "bytes together", `{"scan": ` + file("image/png", -1) + `}`: "bytes together",
	} {
		_, err := c.Uploads([]byte(input))
		require.ErrorContains(t, err, says)
	}
}

func TestCheckWarnsOfMembersCloseToKnownOnes(t *testing.T) {
	m, err := Check(withCapability(`"prob": true, "x-probe": 1, "owner": 1, "input": {"properties": {"tipe": {"maxLenght": 3}}, "requierd": []},`), Options{})
	require.NoError(t, err)
	require.Len(t, m.Warnings, 3)
	require.Regexp(t, `(?s)/prob: .*"probe".*/requierd: .*"required".*/maxLenght: .*"maxLength"`, m.Warnings.Error())
}
