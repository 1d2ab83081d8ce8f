package toploc

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow/toploc/toploctest"
	"hanse/internal/fault"
)

func openTiny(t *testing.T, tiny *toploctest.Model) *Model {
	m, err := Open(t.Context(), toploctest.Ref, tiny.Folder(t))
	require.NoError(t, err)
	return m
}

func tinyJob(prompt string, limit int) Job {
	return Job{toploctest.Ref.Model, toploctest.Ref.Revision, prompt, limit}
}

func mustProve(t testing.TB, m *Model, job Job) Payload {
	payload, err := m.Prove(t.Context(), job)
	require.NoError(t, err)
	return payload
}

func mustVerify(t testing.TB, m *Model, job Job, payload Payload) Verdict {
	verdict, err := m.Verify(t.Context(), job, payload, Strict)
	require.NoError(t, err)
	return verdict
}

// forge makes the payload of any output, with the model's true activations for it.
func forge(t testing.TB, m *Model, prompt, output []int) Payload {
	tokens := slices.Concat(prompt, output[:len(output)-1])
	run, err := m.head.Branch(t.Context(), tokens, len(tokens))
	require.NoError(t, err)
	return m.payload(run, len(prompt), output)
}

func TestHonestJobsMatchExactly(t *testing.T) {
	m := openTiny(t, toploctest.New(1))
	ended := 0
	for i, limit := range []int{1, 2, 8, 9, 10, 17, 300, 300, 300} {
		job := tinyJob(strings.Repeat("word ", i*i*2), limit)
		payload := mustProve(t, m, job)
		verdict := mustVerify(t, m, job, payload)
		require.Equal(t, Match, verdict.Decision, verdict.Why)
		require.Zero(t, verdict.Distance.Median+verdict.Distance.Shortfall)
		if len(payload.Evidence.OutputIDs) < limit {
			ended++
		}
	}
	require.NotZero(t, ended, "no job reached its end token")
}

func TestCheatsAreCaught(t *testing.T) {
	m, job := openTiny(t, toploctest.New(1)), tinyJob("What is an escrow?", 12)
	prompts, err := m.prompts(job)
	require.NoError(t, err)
	prompt, output := prompts[0], mustProve(t, m, job).Evidence.OutputIDs
	require.Len(t, output, 12)
	altered := func(change func(*Payload)) Payload {
		payload := forge(t, m, prompt, slices.Clone(output))
		change(&payload)
		return payload
	}
	withProof := func(text string) Payload { return altered(func(p *Payload) { p.Evidence.Proofs[1] = text }) }
	constant := func(modulus int, value uint32) string {
		return proof{modulus, append([]uint32{value}, make([]uint32, TopK-1)...)}.String()
	}
	coarse := toploctest.New(1)
	for _, tensor := range coarse.Tensors {
		for i, v := range tensor.Values {
			tensor.Values[i] = float32(math.Round(float64(v)*256) / 256)
		}
	}
	other, good := openTiny(t, toploctest.New(2)), forge(t, m, prompt, output).Evidence.Proofs[1]

	for name, cheat := range map[string]struct {
		payload Payload
		why     string
	}{
		"another model":        {forge(t, other, prompt, output), "fingerprint mismatch in proof 0"},
		"8-bit weights":        {forge(t, openTiny(t, coarse), prompt, output), "fingerprint mismatch"},
		"a hidden prompt":      {forge(t, m, slices.Concat([]int{1, 50, 51, 2}, prompt), output), "fingerprint mismatch"},
		"another model's text": {forge(t, m, prompt, mustProve(t, other, job).Evidence.OutputIDs), "token 0 is not the model's top choice"},
		"a cut output":         {forge(t, m, prompt, output[:9]), "cut short"},
		"an early end":         {forge(t, m, prompt, append(output[:5:5], toploctest.EOS)), "token 5 is not"},
		"a changed last token": {forge(t, m, prompt, append(output[:11:11], output[11]^1)), "token 11 is not"},
		"text after the end":   {forge(t, m, prompt, append(output[:5:5], toploctest.EOS, 9)), "after its end token"},
		"too many tokens":      {forge(t, m, prompt, append(output[:12:12], 9)), "job allows 12"},
		"nothing":              {Payload{}, "no output ids"},
		"no proofs":            {altered(func(p *Payload) { p.Evidence.Proofs = nil }), "0 proofs, but the output needs 3"},
		"other text":           {altered(func(p *Payload) { p.Output += " " }), "not the text of its ids"},
		"a negative id":        {altered(func(p *Payload) { p.Evidence.OutputIDs[3] = -1 }), "vocabulary"},
		"too large an id":      {altered(func(p *Payload) { p.Evidence.OutputIDs[11] = toploctest.Vocabulary }), "vocabulary"},
		"another topk":         {altered(func(p *Payload) { p.Evidence.TopK = 64 }), "topk must be"},
		"another batch size":   {altered(func(p *Payload) { p.Evidence.BatchSize = 32 }), "dbs must be"},
		"a constant":           {withProof(constant(field, 0x4008)), "fingerprint mismatch in proof 1"},
		"a small modulus":      {withProof(constant(1, 0x4008)), "modulus 1"},
		"a large coefficient":  {withProof(constant(field, field)), "outside the field"},
		"a line break":         {withProof(good[:76] + "\n" + good[76:]), "base64"},
	} {
		verdict := mustVerify(t, m, job, cheat.payload)
		require.Equal(t, BadProofs, verdict.Decision, name)
		require.Contains(t, verdict.Why, cheat.why, name)
	}
}

func TestEitherReleaseOfTransformersPasses(t *testing.T) {
	m, job := openTiny(t, toploctest.New(1)), tinyJob("a  1", 1)
	prompts, err := m.prompts(job)
	require.NoError(t, err)
	require.Len(t, prompts, 2)
	for _, prompt := range prompts {
		run, err := m.head.Branch(t.Context(), prompt, len(prompt))
		require.NoError(t, err)
		token, err := run.Choose(t.Context())
		require.NoError(t, err)
		require.Equal(t, Match, mustVerify(t, m, job, forge(t, m, prompt, []int{token})).Decision)
	}
}

func TestFailuresAreNotVerdicts(t *testing.T) {
	m, job := openTiny(t, toploctest.New(1)), tinyJob("hello", 4)
	payload := mustProve(t, m, job)
	broken := toploctest.New(1)
	broken.Tensors["lm_head.weight"].Values[5*toploctest.Width] = float32(math.Inf(1))
	broken.Tensors["lm_head.weight"].Values[6*toploctest.Width] = float32(math.Inf(-1))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	undecided := func(why string, verdict Verdict, err error) {
		require.ErrorContains(t, err, why)
		require.Zero(t, verdict)
	}
	verdict, err := m.Verify(cancelled, job, payload, Strict)
	undecided("canceled", verdict, err)
	verdict, err = m.Verify(t.Context(), job, payload, Distance{Mean: math.NaN()})
	undecided("threshold", verdict, err)
	verdict, err = openTiny(t, broken).Verify(t.Context(), job, payload, Strict)
	undecided("not finite", verdict, err)
	for why, job := range map[string]Job{
		"positions":       tinyJob("hello", math.MaxInt),
		"over the limit":  tinyJob(strings.Repeat("a", MaxPromptBytes+1), 4),
		"at least 1":      tinyJob("hello", 0),
		"UTF-8":           tinyJob("\xff", 4),
		"the loaded mode": {"other/model", job.Revision, "hello", 4},
	} {
		verdict, err = m.Verify(t.Context(), job, payload, Strict)
		undecided(why, verdict, err)
		require.True(t, fault.Is(m.Check(job), "bad_job"))
	}
}

func TestOpenRefuses(t *testing.T) {
	folder := toploctest.New(1).Folder(t)
	path := filepath.Join(folder, "model.safetensors")
	weights, err := os.ReadFile(path)
	require.NoError(t, err)
	weights[len(weights)/2] ^= 1
	require.NoError(t, os.WriteFile(path, weights, 0o600))
	_, err = Open(t.Context(), toploctest.Ref, folder)
	require.True(t, fault.Is(err, "model_damaged"), err)

	tiny := toploctest.New(1)
	tiny.Config["model_type"] = "mamba"
	_, err = Open(t.Context(), toploctest.Ref, tiny.Folder(t))
	require.EqualError(t, err, "cannot run hanse/tiny: config.json: model_type = mamba is not supported")

	tiny = toploctest.New(1)
	tiny.Config["hidden_size"], tiny.Config["head_dim"] = 64, toploctest.HeadSize
	for name, tensor := range tiny.Tensors {
		axis := len(tensor.Shape) - 1
		if strings.Contains(name, "o_proj") || strings.Contains(name, "down_proj") {
			axis = 0
		}
		tensor.Shape[axis], tensor.Values = 64, tensor.Values[:len(tensor.Values)/toploctest.Width*64]
		tiny.Tensors[name] = tensor
	}
	_, err = Open(t.Context(), toploctest.Ref, tiny.Folder(t))
	require.ErrorContains(t, err, "too small for a proof")
}

func TestConcurrentJobsDoNotMix(t *testing.T) {
	m := openTiny(t, toploctest.New(1))
	var group errgroup.Group
	for i := range 6 {
		job := tinyJob(strings.Repeat(fmt.Sprint(i), 10*i), 20)
		alone := mustProve(t, m, job)
		group.Go(func() error {
			together, err := m.Prove(t.Context(), job)
			if err == nil && !slices.Equal(alone.Evidence.Proofs, together.Evidence.Proofs) {
				err = fmt.Errorf("job %d came out differently", i)
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
}

func TestParseJob(t *testing.T) {
	start := `{"model":"hanse/tiny","revision":"` + toploctest.Ref.Revision + `"`
	job, err := ParseJob([]byte(start + `,"prompt":"","max_new_tokens":3}`))
	require.NoError(t, err)
	require.Equal(t, tinyJob("", 3), job)
	for text, why := range map[string]string{
		start + `,"max_new_tokens":3}`:                                     "no prompt",
		start + `,"prompt":"a"}`:                                           "max_new_tokens",
		start + `,"prompt":"a","max_new_tokens":"3"}`:                      "max_new_tokens",
		start + `,"prompt":"a","prompt":"b","max_new_tokens":3}`:           "duplicate",
		start + `,"prompt":"a","max_new_tokens":3,"temperature":1}`:        "temperature",
		`{"model":"a/b","revision":"main","prompt":"","max_new_tokens":3}`: "commit id",
		`{"model":"../b","prompt":"","max_new_tokens":3}`:                  "not a name",
	} {
		_, err := ParseJob([]byte(text))
		require.ErrorContains(t, err, why)
	}
}
