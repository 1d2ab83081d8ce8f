package main

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow/toploc"
	"hanse/escrow/toploc/toploctest"
)

func TestToplocCommands(t *testing.T) {
	ref, model, files := toploctest.Ref, t.TempDir(), t.TempDir()
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	expect := func(status int, text string, args ...string) string {
		t.Helper()
		var stdout, stderr strings.Builder
		require.Equal(t, status, execute(t.Context(), args, nil, &stdout, &stderr), "%v: %s%s", args, &stdout, &stderr)
		require.Contains(t, stdout.String()+stderr.String(), text)
		return stdout.String()
	}
	write := func(name, text string) string {
		require.NoError(t, os.WriteFile(filepath.Join(files, name), []byte(text), 0o600))
		return filepath.Join(files, name)
	}
	jobFile := func(prompt string) string {
		text, err := json.Marshal(toploc.Job{Model: ref.Model, Revision: ref.Revision, Prompt: prompt, MaxNewTokens: 10})
		require.NoError(t, err)
		return write(prompt, "\ufeff"+string(text)+"\r\n")
	}
	job := jobFile("hello")

	require.NoError(t, os.CopyFS(model, toploctest.New(1).Files(t)))
	expect(1, "hanse model add", "toploc", "prove", job, "--model-dir", model)
	expect(0, ref.Revision, "model", "add", ref.Model, ref.Revision, model)
	expect(0, `"folder"`, "model", "pull", ref.Model, "--revision", ref.Revision, "--model-dir", model, "--json")
	expect(1, "HF_HUB_OFFLINE", "model", "pull")
	proved := expect(0, `"output_ids"`, "toploc", "prove", job, "--model-dir", model)
	payload := write("payload", proved)
	expect(2, "hanse model pull", "toploc", "verify", job, payload)

	t.Setenv("HANSE_MODEL_DIR", model)
	expect(0, `"decision": "match"`, "toploc", "verify", job, payload, "--json")
	expect(1, "bad_proofs: toploc fingerprint mismatch", "toploc", "verify", jobFile("other"), payload)
	expect(1, `"decision": "bad_proofs"`, "toploc", "verify", job, write("bare", `{"output": "hi"}`), "--json")

	expect(2, `"code": "bad_payload"`, "toploc", "verify", job, write("cut", proved[:50]), "--json")
	expect(2, `"code": "bad_job"`, "toploc", "verify", payload, job, "--json")
	expect(2, "absent", "toploc", "verify", job, filepath.Join(files, "absent"))
	expect(2, "threshold", "toploc", "verify", job, payload, "--max-mean", "-1")
	expect(2, "verfy", "toploc", "verfy", job, payload)
	require.NoError(t, os.Truncate(filepath.Join(model, "model.safetensors"), 1000))
	expect(2, `"code": "model_damaged"`, "toploc", "verify", job, payload, "--json")
}
