package main

import (
	"bytes"
	"encoding/json/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
)

// actAsHanse makes the test binary the real program, so that tests run node processes with no second build.
const actAsHanse = "TEST_ACT_AS_HANSE"

func TestMain(m *testing.M) {
	if os.Getenv(actAsHanse) != "" {
		main()
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HANSE_") && !strings.HasPrefix(name, "HANSE_TEST_") {
			_ = os.Unsetenv(name)
		}
	}
	_ = os.Setenv(actAsHanse, "1")
	m.Run()
}

// outcome is how a command ended.
type outcome struct {
	status         int
	stdout, stderr string
}

// hanseIn runs a command for the node in dir.
func hanseIn(t testing.TB, dir string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	status := execute(t.Context(), append(args, "--dir", dir), strings.NewReader(""), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

// mustJSON runs a command that has to succeed, and decodes its result.
func mustJSON[T any](t testing.TB, dir string, args ...string) (result T) {
	t.Helper()
	got := hanseIn(t, dir, append(args, "--json")...)
	require.Zero(t, got.status, "hanse %s: %s", strings.Join(args, " "), got.stderr)
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &result))
	return result
}

func program(t testing.TB) string {
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

// startDevnet runs node processes until the test ends. A node that reports a data race fails it.
func startDevnet(t testing.TB, options devnet.Options) *devnet.Devnet {
	t.Helper()
	nodetest.AvoidMidnight()
	options.Dir, options.Program = t.TempDir(), program(t)
	d, err := devnet.Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, d.Stop())
		for _, n := range d.Nodes {
			log, _ := os.ReadFile(n.LogPath())
			if bytes.Contains(log, []byte("DATA RACE")) || bytes.Contains(log, []byte("panic")) {
				t.Fail()
			}
			if t.Failed() {
				t.Logf("%s:\n%s", n.LogPath(), log[max(0, len(log)-8000):])
			}
		}
	})
	return d
}
