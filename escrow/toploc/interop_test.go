//go:build interop

package toploc

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/escrow/toploc/hub"
)

// record is a line of the files that the scripts in reference/ read and write.
type record struct {
	Job     Job                `json:"job"`
	Payload Payload            `json:"payload,omitzero"`
	Cheats  map[string]Payload `json:"cheats,omitzero"`
	Verdict string             `json:"verdict,omitzero"`
}

func python(t testing.TB, script string, args ...string) *exec.Cmd {
	interpreter := os.Getenv("TOPLOC_PYTHON")
	if interpreter == "" {
		t.Skip("set TOPLOC_PYTHON to a Python with reference/requirements.txt, as .ci/toploc does")
	}
	return exec.CommandContext(t.Context(), interpreter, append([]string{filepath.Join("reference", script)}, args...)...)
}

func runPython(t *testing.T, script string, args ...string) {
	output, err := python(t, script, args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func readLines[T any](t *testing.T, path string) (records []T) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range bytes.Lines(text) {
		records = append(records, *new(T))
		require.NoError(t, json.Unmarshal(line, &records[len(records)-1]))
	}
	return records
}

func openReal(t testing.TB) *Model {
	_, err := hub.NewClient().Pull(t.Context(), hub.Default, "")
	require.NoError(t, err)
	m, err := Open(t.Context(), hub.Default, "")
	require.NoError(t, err)
	return m
}

// tally gathers the verdicts on one kind of payload, in one group of prompts.
type tally struct {
	jobs, rejected int
	// least and most are taken for each figure on its own.
	least, most *Distance
}

func (y tally) add(v Verdict) tally {
	if y.jobs++; v.Decision == BadProofs {
		y.rejected++
	}
	if d := v.Distance; d != nil {
		l := cmp.Or(y.least, d)
		y.least = &Distance{min(l.Mismatches, d.Mismatches), min(l.Mean, d.Mean), min(l.Median, d.Median), min(l.Shortfall, d.Shortfall)}
		y.most = new(d.worse(*cmp.Or(y.most, d)))
	}
	return y
}

// TestAgainstPython runs the first TOPLOC_JOBS of the 200 jobs both ways, and every cheat on the
// first TOPLOC_CHEATS, which takes a second model. Python's results are kept in TOPLOC_WORK, if set.
func TestAgainstPython(t *testing.T) {
	jobs, err := strconv.Atoi(cmp.Or(os.Getenv("TOPLOC_JOBS"), "5"))
	require.NoError(t, err)
	cheatedJobs, err := strconv.Atoi(cmp.Or(os.Getenv("TOPLOC_CHEATS"), "0"))
	require.NoError(t, err)
	folder := cmp.Or(os.Getenv("TOPLOC_WORK"), t.TempDir())
	step := func(t *testing.T, name string, count int) []record {
		runPython(t, "run.py", name, folder, strconv.Itoa(count))
		records := readLines[record](t, filepath.Join(folder, name+".jsonl"))
		require.GreaterOrEqual(t, len(records), count)
		return records[:count]
	}
	theirs, m, tallies := step(t, "prove", jobs), openReal(t), map[string]tally{}
	expect := func(t *testing.T, want Decision, kind string, i int, payload Payload) {
		verdict := mustVerify(t, m, theirs[i].Job, payload)
		assert.Equal(t, want, verdict.Decision, "job %d, %s: %s %v", i, kind, verdict.Why, verdict.Distance)
		key := fmt.Sprintf("%-12s %s", []string{"calibration", "held out"}[i%2], kind)
		tallies[key] = tallies[key].add(verdict)
	}

	t.Run("honest", func(t *testing.T) {
		var ours []byte
		counts := map[string]int{}
		for i, their := range theirs {
			expect(t, Match, "honest", i, their.Payload)
			payload := mustProve(t, m, their.Job)
			line, err := json.Marshal(record{Job: their.Job, Payload: payload})
			require.NoError(t, err)
			ours = append(append(ours, line...), '\n')

			assert.Equal(t, their.Payload.Evidence.OutputIDs, payload.Evidence.OutputIDs, "job %d", i)
			prompts, err := m.prompts(their.Job)
			require.NoError(t, err)
			if len(prompts[0]) > 256 {
				counts["prompts over 256 tokens"]++
			}
			for _, text := range their.Payload.Evidence.Proofs {
				counts["proofs"]++
				if slices.Contains(payload.Evidence.Proofs, text) {
					counts["proofs equal to the byte"]++
				}
				if p, _ := parseProof(text, TopK); p.modulus != field {
					counts["proofs with a lowered modulus"]++
				}
			}
		}
		t.Log(counts)
		// Python's verdicts stand only for the payloads that it saw.
		path := filepath.Join(folder, "hanse.jsonl")
		if seen, _ := os.ReadFile(path); !bytes.HasPrefix(ours, seen) {
			require.NoError(t, os.RemoveAll(filepath.Join(folder, "verify.jsonl")))
		}
		require.NoError(t, os.WriteFile(path, ours, 0o600))
		for i, answer := range step(t, "verify", jobs) {
			assert.Equal(t, "match", answer.Verdict, "Python on job %d", i)
		}
	})
	t.Run("cheats", func(t *testing.T) {
		if cheatedJobs == 0 {
			t.Skip("set TOPLOC_CHEATS, as `.ci/toploc full` does")
		}
		for i, cheated := range step(t, "cheat", cheatedJobs) {
			require.NotEmpty(t, cheated.Cheats)
			for kind, payload := range cheated.Cheats {
				expect(t, BadProofs, kind, i, payload)
			}
		}
	})
	for _, key := range slices.Sorted(maps.Keys(tallies)) {
		y := tallies[key]
		t.Logf("%-55s rejected %3d of %3d, from %.3v to %.3v", key, y.rejected, y.jobs, y.least, y.most)
	}
}

// TestAgainstTransformers covers tokenizing, and checkpoints unlike SmolLM2's.
func TestAgainstTransformers(t *testing.T) {
	type sample struct {
		record
		Folder    string `json:"folder"`
		Encodings []struct {
			Prompt string  `json:"prompt"`
			IDs    [][]int `json:"ids"`
		} `json:"encodings"`
		Decodings []struct {
			IDs  []int  `json:"ids"`
			Text string `json:"text"`
		} `json:"decodings"`
	}
	out := t.TempDir()
	runPython(t, "samples.py", out)
	samples := readLines[sample](t, filepath.Join(out, "samples.jsonl"))
	require.Len(t, samples, 4)
	for _, s := range samples {
		t.Run(cmp.Or(s.Folder, "SmolLM2"), func(t *testing.T) {
			var m *Model
			if folder := filepath.Join(out, s.Folder); s.Folder == "" {
				m = openReal(t)
			} else {
				_, err := hub.Add(t.Context(), s.Job.Ref(), folder)
				require.NoError(t, err)
				m, err = Open(t.Context(), s.Job.Ref(), folder)
				require.NoError(t, err)
				verdict := mustVerify(t, m, s.Job, s.Payload)
				assert.Equal(t, Match, verdict.Decision, "%s %v", verdict.Why, verdict.Distance)
			}
			for _, want := range s.Encodings {
				got, err := m.tokenizer.EncodeChat(want.Prompt)
				require.NoError(t, err)
				require.True(t, slices.EqualFunc(want.IDs, got, slices.Equal), "%+q\n%v\n%v", want.Prompt, want.IDs, got)
			}
			for _, want := range s.Decodings {
				require.Equal(t, want.Text, m.tokenizer.Decode(want.IDs), "%v", want.IDs)
			}
			t.Logf("%d texts and %d decodings", len(s.Encodings), len(s.Decodings))
		})
	}
}
