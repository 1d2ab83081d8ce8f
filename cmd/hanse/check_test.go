package main

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"hanse/dht/manifest"
)

const checkedText = `{
  "name": "Echo", "description": "Says it back.", "version": "1.0.0", "service_type": "api",
  "capabilities": ["echo"],
  "endpoint": "https://agent.example",
  "pricing": {"model": "per_call", "max_price_usd": 0.25}
}`

func runCheck(t *testing.T, text string, flags ...string) (status int, stdout, stderr string) {
	t.Helper()
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("m.json", []byte(text), 0o600))
	var out, errs strings.Builder
	status = execute(t.Context(), append([]string{"check", "m.json"}, flags...), nil, &out, &errs)
	return status, out.String(), errs.String()
}

func TestCheckSummarises(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(checkedText)
	require.NoError(t, err)
	for _, text := range []string{checkedText, "\uFEFF" + strings.ReplaceAll(checkedText, "\n", "\r\n"), utf16} {
		status, stdout, stderr := runCheck(t, text)
		require.Zero(t, status, stderr)
		require.Equal(t, "m.json is valid: Echo 1.0.0 offers echo for 0.25 USDC a call\n", stdout)
	}
	_, stdout, _ := runCheck(t, checkedText, "--json")
	require.Contains(t, stdout, `"price_atomic": "250000"`)
}

func TestCheckListsEveryFault(t *testing.T) {
	broken := strings.NewReplacer(`["echo"]`, `["Echo\u001b"]`, "0.25", "25").Replace(checkedText)
	status, stdout, stderr := runCheck(t, broken)
	require.Equal(t, 1, status)
	require.Empty(t, stdout)
	require.Regexp(t, `^hanse: m.json has 2 faults:\nm.json:3:20: /capabilities/0: .*\nm.json:5:36: /pricing/max_price_usd: .*\n$`, stderr)
	require.NotContains(t, stderr, "\x1b")

	status, stdout, _ = runCheck(t, broken, "--json")
	require.Equal(t, 1, status)
	var reply struct {
		Error struct {
			Code    string          `json:"code"`
			Details manifest.Faults `json:"details"`
		} `json:"error"`
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &reply))
	require.Equal(t, "invalid_manifest", reply.Error.Code)
	require.Len(t, reply.Error.Details, 2)
	require.Equal(t, 5, reply.Error.Details[1].Line)
}

func TestCheckLocalEndpoints(t *testing.T) {
	local := strings.Replace(checkedText, "https://agent.example", "http://127.0.0.1:8080", 1)
	status, _, _ := runCheck(t, local)
	require.Equal(t, 1, status)
	status, _, _ = runCheck(t, local, "--allow-local-endpoints")
	require.Zero(t, status)
	t.Setenv("HANSE_ALLOW_LOCAL_ENDPOINTS", "true")
	status, _, _ = runCheck(t, local)
	require.Zero(t, status)
}

func TestCheckUnreadableFiles(t *testing.T) {
	_, err := readManifest(filepath.Join(t.TempDir(), "agent.json"), manifest.Options{})
	require.ErrorContains(t, err, "hanse init")
	status, _, stderr := runCheck(t, checkedText+strings.Repeat(" ", manifest.MaxBytes))
	require.Equal(t, 1, status)
	require.Contains(t, stderr, "over the limit of 16777216 bytes")
}
