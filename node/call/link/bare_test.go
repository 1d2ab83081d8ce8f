package link

import (
	"compress/zlib"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
)

func TestWhatABrowserReadsAsJSON(t *testing.T) {
	for sent, want := range map[string]string{
		"\uFEFF[1]": `[1]`, "\"a\xffb\"": "\"a\uFFFDb\"", `"\ud800"`: "\"\uFFFD\"", `{"a": 1, "a": ` + longID + `}`: `{"a":` + longID + `}`,
	} {
		got, isJSON := Tidy([]byte(sent))
		require.True(t, isJSON, sent)
		require.Equal(t, want, string(got))
	}
	_, isJSON := Tidy([]byte(`{"a": NaN}`))
	require.False(t, isJSON)

	l := serve(t, Spec{}, func(w http.ResponseWriter, r *http.Request) {
		encoding, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Encoding", string(encoding))
		packed := map[string]io.WriteCloser{"br": brotli.NewWriter(w), "deflate": zlib.NewWriter(w)}[string(encoding)]
		fmt.Fprint(packed, "[1]")
		_ = packed.Close()
	})
	for _, encoding := range []string{"br", "deflate"} {
		got, err := run(t.Context(), l, "data.plain@1", encoding)
		require.NoError(t, err)
		require.Equal(t, "[1]", got)
	}
}

func TestEmptySuccessesAndRedirects(t *testing.T) {
	l := serve(t, Spec{}, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch r.URL.Path {
		case "/items/created":
			w.WriteHeader(http.StatusCreated)
		case "/items/chunked":
			_ = http.NewResponseController(w).Flush()
		case "/items/slash":
			http.Redirect(w, r, "slash/", http.StatusMovedPermanently)
		case "/items/done":
			http.Redirect(w, r, "/result", http.StatusSeeOther)
		case "/items/login":
			http.Redirect(w, r, "/login", http.StatusTemporaryRedirect)
		default:
			fmt.Fprint(w, r.Method, r.URL.Path, string(body))
		}
	})
	for id, want := range map[string]string{"created": "null", "chunked": "null", "slash": `PUT/items/slash/{"a":1}`, "done": "GET/result", "login": ""} {
		got, err := run(t.Context(), l, "data.routed@1", `{"a": 1, "id": "`+id+`"}`)
		require.Equal(t, want == "", err != nil, id)
		require.Equal(t, want, got)
	}
}

func TestAStoredIdempotencyKeyDiffersForEachCall(t *testing.T) {
	var seen []string
	spec := Spec{Headers: []Header{{Name: "Idempotency-Key", Value: "fixed"}}, Query: []Header{{Name: "key", Value: "a b"}}}
	l := serve(t, spec, func(_ http.ResponseWriter, r *http.Request) {
		seen = append(seen, r.Header.Get("Idempotency-Key"), r.URL.RawQuery)
	})
	for _, id := range []string{"req_1", "req_2"} {
		_, err := l.Run(t.Context(), Job{RequestID: id, Capability: "data.routed@1", Input: []byte(`{"id": 1, "key": "theirs"}`)})
		require.NoError(t, err)
	}
	require.NotEqual(t, seen[0], seen[2])
	require.Equal(t, "key=a+b", seen[1])
}

func TestAServiceNeverGetsAllOfAWrongFile(t *testing.T) {
	m, err := manifest.Parse([]byte(strings.Replace(string(twoCapabilities(t).Raw), `"input": {}`,
		`"input": {"contentMediaType": "*/*", "properties": {"scan": {"contentMediaType": "*/*"}}}`, 1)))
	require.NoError(t, err)
	file := func(held string) string {
		return fmt.Sprintf(`{"$file": %q, "name": "a \"b\".txt", "type": "text/plain", "size": 5, "sha256": "%x"}`, held, sha256.Sum256([]byte("right")))
	}
	env := Env{Files: func(_ context.Context, f manifest.File) (io.Reader, error) { return strings.NewReader(f.Source), nil }}
	service := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var content io.Reader = r.Body
		if part, header, err := r.FormFile("scan"); err == nil {
			content = io.MultiReader(strings.NewReader(header.Filename+r.FormValue("dpi")), part)
		}
		if text, err := io.ReadAll(content); err == nil {
			_, _ = w.Write(text)
		}
	}))
	specs := map[string]Spec{`a "b".txt300right`: {To: service}, "right": {Exec: "cat"}}
	if runtime.GOOS == "windows" {
		delete(specs, "right")
	}
	for asMember, spec := range specs {
		l, err := New(spec, m, "", env)
		require.NoError(t, err)
		for input, want := range map[string]string{file("right"): "right", `{"dpi": 300, "scan": ` + file("right") + `}`: asMember} {
			got, err := run(t.Context(), l, "data.plain@1", input)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
		for held, want := range map[string]error{"wrong": errFileWrong, "rig": errFileLost} {
			got, err := run(t.Context(), l, "data.plain@1", file(held))
			require.Equal(t, want, err)
			require.Empty(t, got)
		}
	}
}

func TestPublishingAgainKeepsKeysOnlyWhereTheyWere(t *testing.T) {
	m := twoCapabilities(t)
	key, other := Header{Name: "X-Key", Value: "old"}, Header{Name: "X-Team", Value: "a"}
	earlier := Spec{To: "https://api.example/v1", Headers: []Header{key, other}, Health: "https://api.example/up"}

	kept, dropped, err := Spec{To: "https://API.example:443/v2", Headers: []Header{{Name: "x-team", Value: "b"}}}.Keeping(earlier, m, m)
	require.NoError(t, err)
	require.Empty(t, dropped)
	require.Equal(t, Spec{To: "https://API.example:443/v2", Headers: []Header{key, {Name: "x-team", Value: "b"}}, Health: earlier.Health}, kept)

	for _, moved := range []Spec{{To: "https://new.example/v1"}, {To: "http://api.example/v1"}, {To: "https://api.example:8443/v1"}, {A2A: "https://new.example"}, {}} {
		kept, dropped, err = moved.Keeping(earlier, m, m)
		require.NoError(t, err)
		require.Equal(t, moved, kept)
		require.Equal(t, []string{"X-Key", "X-Team"}, dropped)
	}
	for _, wider := range []Spec{{To: earlier.To, Health: "https://new.example"}, {To: earlier.To, ToEach: map[string]string{"data.plain": "https://new.example"}}} {
		_, _, err = wider.Keeping(earlier, m, m)
		require.ErrorIs(t, err, ErrNewHost)
	}

	server := Spec{MCP: "tools --stdio", Env: []Header{key}}
	kept, _, _ = Spec{MCP: server.MCP}.Keeping(server, m, m)
	require.Equal(t, server, kept)
	kept, _, _ = Spec{MCP: "other-tools"}.Keeping(server, m, m)
	require.Empty(t, kept.Env)
}
