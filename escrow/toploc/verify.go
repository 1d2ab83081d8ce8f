package toploc

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Decision is a verdict in the desk's words.
type Decision string

const (
	Match     Decision = "match"
	BadProofs Decision = "bad_proofs"
)

// Verdict is a finding about a payload. Nothing that goes wrong with the verifier produces one.
type Verdict struct {
	Decision Decision `json:"decision"`
	Why      string   `json:"why"`
	// Distance is absent when the payload's form settled the matter.
	Distance *Distance `json:"distance,omitzero"`
}

// Verify checks a payload in one pass of the model, allowing it to differ by up to limit, which
// should be Strict. An error means that nothing was decided, and nobody should lose money by it.
func (m *Model) Verify(ctx context.Context, job Job, payload Payload, limit Distance) (Verdict, error) {
	// Written this way round, the test also catches a NaN.
	if !(min(float64(limit.Mismatches), limit.Mean, limit.Median, limit.Shortfall) >= 0) {
		return Verdict{}, errors.New("a threshold must be zero or more")
	}
	prompts, err := m.prompts(job)
	if err != nil {
		return Verdict{}, err
	}
	proofs, flaw := m.checkForm(job, payload)
	if flaw != nil {
		return Verdict{Decision: BadProofs, Why: flaw.Error()}, nil
	}
	var verdicts []Verdict
	for _, prompt := range prompts {
		verdict, err := m.replay(ctx, prompt, payload.Evidence.OutputIDs, proofs, limit)
		if err != nil || verdict.Decision == Match {
			return verdict, err
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts[0], nil
}

// checkForm applies the rules that need no pass of the model. Every error is the payload's fault.
func (m *Model) checkForm(job Job, payload Payload) ([]proof, error) {
	evidence := payload.Evidence
	output, eos := evidence.OutputIDs, slices.IndexFunc(evidence.OutputIDs, m.isEOS)
	switch {
	case len(output) == 0:
		return nil, errors.New("there are no output ids")
	case evidence.TopK != TopK || evidence.BatchSize != BatchSize:
		return nil, fmt.Errorf("topk must be %d and dbs must be %d", TopK, BatchSize)
	case len(output) > job.MaxNewTokens:
		return nil, fmt.Errorf("the output has %d tokens, but the job allows %d", len(output), job.MaxNewTokens)
	case slices.Min(output) < 0 || slices.Max(output) >= m.network.Vocabulary:
		return nil, errors.New("an output id is outside the model's vocabulary")
	case eos >= 0 && eos < len(output)-1:
		return nil, errors.New("the output goes on after its end token")
	case eos < 0 && len(output) < job.MaxNewTokens:
		return nil, fmt.Errorf("the output is cut short: %d of %d tokens, and no end token", len(output), job.MaxNewTokens)
	case payload.Output != m.tokenizer.Decode(output):
		return nil, errors.New("the output text is not the text of its ids")
	}
	return parseProofs(evidence.Proofs, len(output)-1)
}

func parseProofs(texts []string, decodeRows int) ([]proof, error) {
	if need := 1 + (decodeRows+BatchSize-1)/BatchSize; len(texts) != need {
		return nil, fmt.Errorf("there are %d proofs, but the output needs %d", len(texts), need)
	}
	proofs := make([]proof, len(texts))
	for i, text := range texts {
		var err error
		if proofs[i], err = parseProof(text, TopK); err != nil {
			return nil, fmt.Errorf("proof %d %w", i, err)
		}
	}
	return proofs, nil
}

func (m *Model) replay(ctx context.Context, prompt, output []int, proofs []proof, limit Distance) (Verdict, error) {
	tokens := slices.Concat(prompt, output[:len(output)-1])
	run, err := m.head.Branch(ctx, tokens, len(tokens))
	if err != nil {
		return Verdict{}, err
	}
	shortfalls, err := run.Shortfalls(ctx, output)
	if err != nil {
		return Verdict{}, err
	}
	var distances []Distance
	for i, chunk := range m.chunks(run, len(prompt)) {
		distances = append(distances, proofs[i].distance(chunk))
	}
	return judge(distances, shortfalls, limit), nil
}

// judge takes a distance for each proof and a shortfall for each output token.
func judge(distances []Distance, shortfalls []float32, limit Distance) Verdict {
	worst := Distance{Shortfall: float64(slices.Max(shortfalls))}
	for _, d := range distances {
		worst = worst.worse(d)
	}
	if i := slices.IndexFunc(distances, func(d Distance) bool { return limit.worse(d) != limit }); i >= 0 {
		return Verdict{BadProofs, fmt.Sprintf("toploc fingerprint mismatch in proof %d", i), &worst}
	}
	if i := slices.IndexFunc(shortfalls, func(s float32) bool { return float64(s) > limit.Shortfall }); i >= 0 {
		return Verdict{BadProofs, fmt.Sprintf("output token %d is not the model's top choice", i), &worst}
	}
	return Verdict{Match, "the proofs fit the model's activations, and every token is its top choice", &worst}
}
