package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/internal/fault"
)

var (
	ref      = Ref{"org/model", strings.Repeat("ab", 20)}
	weights  = bytes.Repeat([]byte("0123456789"), 100_000)
	contents = map[string][]byte{
		"config.json": []byte("{}"), "tokenizer.json": []byte("{ }"), "tokenizer_config.json": []byte("{  }"),
		"model.safetensors": weights, "README.md": []byte("unwanted"), "../config.json": []byte("outside"),
	}
)

func serve(w http.ResponseWriter, r *http.Request, content []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

// mockHub points the environment at a hub on loopback and an empty cache. The handler serves the
// weights; ranges returns the Range header of each request for them.
func mockHub(t *testing.T, handler func(w http.ResponseWriter, r *http.Request, nth int)) (c *Client, ranges func() []string) {
	var mu sync.Mutex
	var seen []string
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/org/model/revision/main", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"sha": %q}`, ref.Revision)
	})
	mux.HandleFunc("/api/models/org/model/tree/"+ref.Revision, func(w http.ResponseWriter, _ *http.Request) {
		var entries []any
		for name, content := range contents {
			entry := map[string]any{"path": name, "size": len(content), "oid": fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))}
			if name == "model.safetensors" {
				entry["lfs"] = map[string]string{"oid": fmt.Sprintf("%x", sha256.Sum256(content))}
			}
			entries = append(entries, entry)
		}
		_ = json.MarshalWrite(w, entries)
	})
	mux.HandleFunc("/{org}/{model}/resolve/{revision}/{file}", func(w http.ResponseWriter, r *http.Request) {
		if name := path.Base(r.URL.Path); name != "model.safetensors" {
			serve(w, r, contents[name])
			return
		}
		mu.Lock()
		seen = append(seen, r.Header.Get("Range"))
		nth := len(seen)
		mu.Unlock()
		handler(w, r, nth)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	for _, variable := range []string{"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"} {
		t.Setenv(variable, "")
	}
	t.Setenv("HF_ENDPOINT", server.URL+"/")
	t.Setenv("HF_HOME", t.TempDir())
	c = NewClient()
	c.pause = 0
	return c, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return seen
	}
}

func healthy(w http.ResponseWriter, r *http.Request, _ int) { serve(w, r, weights) }

func requireUsable(t *testing.T, folder string) {
	s, err := Find(ref, folder)
	require.NoError(t, err)
	require.NoError(t, s.Verify(t.Context()))
	require.Len(t, s.Files, 4)
	got, err := fs.ReadFile(s, "model.safetensors")
	require.NoError(t, err)
	require.True(t, bytes.Equal(weights, got))
}

func TestPullFillsTheStandardCacheOnce(t *testing.T) {
	c, ranges := mockHub(t, healthy)
	_, err := Find(ref, "")
	require.ErrorContains(t, err, "hanse model pull org/model --revision "+ref.Revision)
	pinned, err := c.Resolve(t.Context(), ref.Model, "")
	require.NoError(t, err)
	require.Equal(t, ref, pinned)

	var arrived atomic.Int64
	c.Progress = func(file File, done int64) {
		if file.Name == "model.safetensors" {
			arrived.Store(done)
		}
	}
	var group errgroup.Group
	for range 3 {
		group.Go(func() error { _, err := c.Pull(t.Context(), ref, ""); return err })
	}
	require.NoError(t, group.Wait())
	requireUsable(t, "")
	require.Len(t, ranges(), 1)
	require.EqualValues(t, len(weights), arrived.Load())

	blob := filepath.Join(os.Getenv("HF_HOME"), "hub", "models--org--model", "blobs", fmt.Sprintf("%x", sha256.Sum256(weights)))
	require.FileExists(t, blob)
	t.Setenv("HF_HUB_OFFLINE", "1")
	s, err := NewClient().Pull(t.Context(), ref, "")
	require.NoError(t, err)

	require.NoError(t, os.WriteFile(blob, []byte("damaged"), 0o600))
	require.True(t, fault.Is(s.Verify(t.Context()), "model_damaged"))
	_, err = NewClient().Pull(t.Context(), ref, "")
	require.ErrorContains(t, err, "HF_HUB_OFFLINE")
	_, err = c.Pull(t.Context(), ref, "")
	require.NoError(t, err)
	requireUsable(t, "")
}

func TestPullSurvivesFaults(t *testing.T) {
	const part = 300_000
	firstPart := func(w http.ResponseWriter, content []byte) {
		w.Header().Set("Content-Length", fmt.Sprint(len(weights)))
		_, _ = w.Write(content[:part])
		_ = http.NewResponseController(w).Flush()
	}
	for name, test := range map[string]struct {
		first, later http.HandlerFunc
		ranges       []string
	}{
		"a broken connection": {first: func(w http.ResponseWriter, _ *http.Request) { firstPart(w, weights) }, ranges: []string{"", "bytes=300000-"}},
		"a busy hub":          {first: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }, ranges: []string{"", ""}},
		"a spoiled first part": {
			first:  func(w http.ResponseWriter, _ *http.Request) { firstPart(w, make([]byte, part)) },
			ranges: []string{"", "bytes=300000-", ""},
		},
		"no support for ranges": {
			first:  func(w http.ResponseWriter, _ *http.Request) { firstPart(w, weights) },
			later:  func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(weights) },
			ranges: []string{"", "bytes=300000-"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, ranges := mockHub(t, func(w http.ResponseWriter, r *http.Request, nth int) {
				switch {
				case nth == 1:
					test.first(w, r)
				case test.later != nil:
					test.later(w, r)
				default:
					serve(w, r, weights)
				}
			})
			folder := t.TempDir()
			_, err := c.Pull(t.Context(), ref, folder)
			require.NoError(t, err)
			requireUsable(t, folder)
			require.Equal(t, test.ranges, ranges())
		})
	}

	t.Run("a later run resumes", func(t *testing.T) {
		c, ranges := mockHub(t, func(w http.ResponseWriter, r *http.Request, nth int) {
			switch {
			case nth == 1:
				firstPart(w, weights)
			case nth <= maxAttempts:
				w.WriteHeader(http.StatusBadGateway)
			default:
				serve(w, r, weights)
			}
		})
		_, err := c.Pull(t.Context(), ref, "")
		require.True(t, fault.Is(err, "hub_unavailable"), err)
		_, err = Find(ref, "")
		require.True(t, fault.Is(err, "model_missing"))
		_, err = c.Pull(t.Context(), ref, "")
		require.NoError(t, err)
		requireUsable(t, "")
		require.Equal(t, []string{"bytes=300000-"}, ranges()[maxAttempts:])
	})
}

func TestPullGivesUpOnSilence(t *testing.T) {
	c, _ := mockHub(t, func(_ http.ResponseWriter, r *http.Request, _ int) { <-r.Context().Done() })
	c.silence = 20 * time.Millisecond
	_, err := c.Pull(t.Context(), ref, "")
	require.ErrorContains(t, err, "nothing arrived")
}

func TestPullKeepsNothingWithAWrongHash(t *testing.T) {
	c, _ := mockHub(t, func(w http.ResponseWriter, r *http.Request, _ int) { serve(w, r, make([]byte, 2*len(weights))) })
	folder := t.TempDir()
	_, err := c.Pull(t.Context(), ref, folder)
	require.True(t, fault.Is(err, "bad_download"), err)
	require.NoFileExists(t, filepath.Join(folder, "model.safetensors"))
	_, err = c.Pull(t.Context(), Ref{"org/absent", ref.Revision}, "")
	require.ErrorContains(t, err, "404")
}

func TestTokenGoesOnlyToTheHub(t *testing.T) {
	tokens := make(chan string, 2)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tokens <- r.Header.Get("Authorization")
		serve(w, r, weights)
	}))
	defer storage.Close()
	mockHub(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		tokens <- r.Header.Get("Authorization")
		http.Redirect(w, r, storage.URL, http.StatusFound)
	})
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("hf_test\r\n"), 0o600))
	_, err := NewClient().Pull(t.Context(), ref, "")
	require.NoError(t, err)
	require.Equal(t, []string{"Bearer hf_test", ""}, []string{<-tokens, <-tokens})
}

func TestFoldersAreNeverMistakenOrOverwritten(t *testing.T) {
	c, _ := mockHub(t, healthy)
	folder, own := t.TempDir(), Ref{"me/tuned", ref.Revision}
	for _, name := range []string{"config.json", "tokenizer.json", "tokenizer_config.json"} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), contents[name], 0o600))
	}
	_, err := Add(t.Context(), own, folder)
	require.ErrorContains(t, err, "no model.safetensors")
	require.NoError(t, os.WriteFile(filepath.Join(folder, "model.safetensors"), []byte("my own"), 0o600))

	_, err = c.Pull(t.Context(), ref, folder)
	require.True(t, fault.Is(err, "folder_in_use"), err)
	_, err = Find(own, folder)
	require.ErrorContains(t, err, "hanse model add")
	_, err = Add(t.Context(), Default, folder)
	require.True(t, fault.Is(err, "model_damaged"), err)

	s, err := Add(t.Context(), own, folder)
	require.NoError(t, err)
	_, err = Find(ref, folder)
	require.ErrorContains(t, err, "holds me/tuned")
	_, err = c.Pull(t.Context(), ref, folder)
	require.ErrorContains(t, err, "holds me/tuned")
	kept, err := fs.ReadFile(s, "model.safetensors")
	require.NoError(t, err)
	require.Equal(t, "my own", string(kept))
}

func TestCacheSettings(t *testing.T) {
	mockHub(t, healthy)
	home, err := os.UserHomeDir()
	require.NoError(t, err)
	t.Setenv("HF_HOME", "")
	for _, setting := range [][3]string{
		{"XDG_CACHE_HOME", "", filepath.Join(home, ".cache", "huggingface", "hub")},
		{"XDG_CACHE_HOME", "x", filepath.Join("x", "huggingface", "hub")},
		{"HF_HOME", "~/hf", filepath.Join(home, "hf", "hub")},
		{"HF_HUB_CACHE", "models", "models"},
	} {
		t.Setenv(setting[0], setting[1])
		require.Equal(t, setting[2], cacheFolder())
	}
}
