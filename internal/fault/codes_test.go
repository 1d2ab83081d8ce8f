package fault

import (
	"io/fs"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACodeGivesItsStatusAndWhetherToRetry(t *testing.T) {
	assert.Equal(t, &Error{Status: http.StatusTooManyRequests, Code: "busy", Message: "8 calls", Retryable: true}, New("busy", "%d calls", 8))
	assert.Equal(t, &Error{Status: http.StatusNotFound, Code: "not_found", Message: "gone"}, New("not_found", "gone"))
}

func TestEachCodeThatTheSourceRaisesIsInTheTableOnce(t *testing.T) {
	listed := map[string]bool{}
	for _, k := range kinds {
		assert.False(t, listed[k.code], "%s is listed twice", k.code)
		listed[k.code] = true
	}
	raised := regexp.MustCompile(`fault\.New\(\s*"(\w+)",`)
	module := os.DirFS("../..")
	found := 0
	err := fs.WalkDir(module, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.Name() == ".git" && entry.IsDir() || entry.Name() == "node_modules" && entry.IsDir() {
			return fs.SkipDir
		}
		if !strings.HasSuffix(path, ".go") {
			return nil
		}
		source, err := fs.ReadFile(module, path)
		for _, match := range raised.FindAllSubmatch(source, -1) {
			found++
			assert.True(t, listed[string(match[1])], "%s raises %q, which codes.go lacks", path, match[1])
		}
		return err
	})
	require.NoError(t, err)
	assert.Greater(t, found, 100)
}
