// Package layout holds the shape of the source tree that docs/internals/architecture.md describes.
package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var domain = []string{"dht/", "escrow/", "gossip/", "reputation/"}

// layers go from the top down, and a package imports only from its own layer and those below. A name that ends
// in a slash covers a tree, and the longest name wins.
var layers = [][]string{
	{"cmd/"},
	{"internal/dev/", "examples/"},
	{"node/"},
	{"node/api/", "node/console/"},
	{"node/api/native"},
	{"node/upkeep/"},
	{"node/role/", "node/people", "node/statement", "node/tokens", "node/trust"},
	{"node/api", "node/api/taskview"},
	{"node/market/"},
	{"node/publish/"},
	{"node/call/"},
	{"node/blocklist", "node/catalog", "node/config", "node/inbox", "node/registry/"},
	domain,
	{"ledger/"},
	{"internal/"},
}

// placeOf returns a package's layer, and the name there that covers it.
func placeOf(pkg string) (layer int, name string) {
	for i, names := range layers {
		for _, candidate := range names {
			if candidate == pkg {
				return i, candidate
			}
			if strings.HasSuffix(candidate, "/") && strings.HasPrefix(pkg+"/", candidate) && len(candidate) > len(name) {
				layer, name = i, candidate
			}
		}
	}
	return layer, name
}

var root = os.DirFS("../../..")

// eachSource visits the files that are neither tests nor fixtures of tests.
func eachSource(t *testing.T, visit func(file string, text []byte)) {
	require.NoError(t, fs.WalkDir(root, ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "node_modules" || strings.HasSuffix(file, "test") || strings.HasPrefix(file, ".") && file != "."):
			return fs.SkipDir
		case !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go"):
			return nil
		}
		text, err := fs.ReadFile(root, file)
		visit(file, text)
		return err
	}))
}

func TestImportsPointDown(t *testing.T) {
	checked := 0
	eachSource(t, func(file string, text []byte) {
		parsed, err := parser.ParseFile(token.NewFileSet(), file, text, parser.ImportsOnly)
		require.NoError(t, err)
		layer, name := placeOf(path.Dir(file))
		for _, spec := range parsed.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "hanse/")
			if !ours {
				continue
			}
			checked++
			theirLayer, theirName := placeOf(imported)
			assert.NotEmpty(t, name, "%s is in no layer", file)
			assert.GreaterOrEqual(t, theirLayer, layer, "%s imports %s, which is above it", file, imported)
			if slices.Contains(domain, name) && slices.Contains(domain, theirName) {
				assert.Equal(t, name, theirName, "%s imports %s, another domain package", file, imported)
			}
		}
	})
	require.Greater(t, checked, 1000)
}

func TestCallsAndTasksImportNoScheme(t *testing.T) {
	scheme := regexp.MustCompile(`"hanse/escrow/(x402|exact|channel|ethrpc)"`)
	// A stranger's URL is paid in x402's own words, of either version.
	const speaksX402 = "node/call/outside"
	eachSource(t, func(file string, text []byte) {
		inside := strings.HasPrefix(file, "node/call/") || strings.HasPrefix(file, "node/market/") || strings.HasPrefix(file, "escrow/house/")
		if inside && path.Dir(file) != speaksX402 {
			assert.Empty(t, scheme.FindString(string(text)), "%s imports a scheme; package escrow has the interfaces", file)
		}
	})
}

func TestOnlyTheNativeEdgeAddsOperatorRoutes(t *testing.T) {
	route := regexp.MustCompile(`"(GET|POST|PUT|PATCH|DELETE) /v1/node/`)
	eachSource(t, func(file string, text []byte) {
		assert.False(t, path.Dir(file) != "node/api/native" && route.Match(text), "%s adds a /v1/node route", file)
	})
}

// The gas key signs elsewhere: transactions in the rail, and vouchers in channels. It holds no USDC.
func TestOnlyTheWalletSignsWithAKeyThatHoldsMoney(t *testing.T) {
	signs := regexp.MustCompile(`"crypto/ecdsa"|\b(crypto|(?i:rail|token))\.Sign\(|identity\.SignText\(|ledger\.OwnWallet\(`)
	// These define or read keys, or sign with the one that they are handed.
	handed := []string{"escrow/token.go", "escrow/x402/", "escrow/channel/", "ledger/", "node/config/", "internal/dev/"}
	eachSource(t, func(file string, text []byte) {
		if !slices.ContainsFunc(append(handed, "escrow/wallet/"), func(start string) bool { return strings.HasPrefix(file, start) }) {
			assert.Empty(t, signs.FindString(string(text)), "%s signs; ask escrow/wallet to", file)
		}
	})
}
