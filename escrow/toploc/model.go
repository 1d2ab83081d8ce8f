package toploc

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"hanse/escrow/toploc/hub"
	"hanse/escrow/toploc/llama"
	"hanse/escrow/toploc/tokenizer"
	"hanse/internal/fault"
)

// Model proves and verifies the jobs that name it. It is safe for concurrent use.
type Model struct {
	ref       hub.Ref
	network   *llama.Model
	tokenizer *tokenizer.Tokenizer
	// head has run over the tokens with which the chat template starts every prompt.
	head *llama.Sequence
}

// Open loads a model from the folder or, if that is "", from the Hugging Face cache. It downloads
// nothing. It checks every file's hash, since damaged weights would condemn honest proofs.
func Open(ctx context.Context, ref hub.Ref, folder string) (*Model, error) {
	files, err := hub.Find(ref, folder)
	if err != nil {
		return nil, err
	}
	m := &Model{ref: ref}
	intact := make(chan error, 1)
	go func() { intact <- files.Verify(ctx) }()
	var group errgroup.Group
	group.Go(func() (err error) {
		m.tokenizer, err = tokenizer.Load(files)
		return err
	})
	group.Go(func() (err error) {
		m.network, err = llama.Load(ctx, files)
		return err
	})
	err = group.Wait()
	if damage := <-intact; damage != nil {
		return nil, damage
	}
	if err == nil {
		err = m.prepare(ctx)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, fault.New("unsupported_model", "cannot run %s: %v", ref.Model, err)
	}
	return m, nil
}

func (m *Model) prepare(ctx context.Context) error {
	if m.network.Width < TopK {
		return fmt.Errorf("a hidden_size under %d is too small for a proof", TopK)
	}
	one, err := m.tokenizer.EncodeChat("a")
	if err != nil {
		return err
	}
	other, err := m.tokenizer.EncodeChat("b")
	if err != nil {
		return err
	}
	head := one[0][:llama.CommonPrefix(one[0], other[0])]
	m.head = m.network.Start(len(head))
	return m.head.Feed(ctx, head...)
}

// Check says why the model cannot run a job, if it cannot. It does not run the model.
func (m *Model) Check(job Job) error {
	_, err := m.prompts(job)
	return err
}

// prompts gives the ways to tokenize a job's prompt, starting with the one to prove by.
func (m *Model) prompts(job Job) ([][]int, error) {
	if err := job.check(); err != nil {
		return nil, err
	}
	if job.Ref() != m.ref {
		return nil, badJob("the job names %s, but the loaded model is %s", job.Ref(), m.ref)
	}
	prompts, err := m.tokenizer.EncodeChat(job.Prompt)
	if err != nil {
		return nil, badJob("%v", err)
	}
	if length := len(prompts[0]); job.MaxNewTokens > m.network.Positions-length {
		return nil, badJob("%d prompt tokens and %d new ones exceed the model's %d positions", length, job.MaxNewTokens, m.network.Positions)
	}
	return prompts, nil
}

func (m *Model) isEOS(token int) bool { return slices.Contains(m.network.EOS, token) }

// chunks are the parts of a run's activations that each get a proof.
func (m *Model) chunks(run *llama.Sequence, promptRows int) [][]bfloat16 {
	values := make([]bfloat16, len(run.Hidden()))
	for i, v := range run.Hidden() {
		values[i] = toBfloat16(v)
	}
	return split(values, m.network.Width, promptRows, BatchSize)
}

// Prove runs the job with greedy decoding.
func (m *Model) Prove(ctx context.Context, job Job) (Payload, error) {
	prompts, err := m.prompts(job)
	if err != nil {
		return Payload{}, err
	}
	prompt := prompts[0]
	run, err := m.head.Branch(ctx, prompt, len(prompt)+job.MaxNewTokens-1)
	var output []int
	for err == nil {
		var token int
		if token, err = run.Choose(ctx); err != nil {
			break
		}
		// The last token is not fed back, so no proof covers it.
		if output = append(output, token); m.isEOS(token) || len(output) == job.MaxNewTokens {
			return m.payload(run, len(prompt), output), nil
		}
		err = run.Feed(ctx, token)
	}
	return Payload{}, err
}

func (m *Model) payload(run *llama.Sequence, promptRows int, output []int) Payload {
	evidence := Evidence{OutputIDs: output, TopK: TopK, BatchSize: BatchSize}
	for _, chunk := range m.chunks(run, promptRows) {
		evidence.Proofs = append(evidence.Proofs, newProof(chunk, TopK, spareCollisions).String())
	}
	return Payload{m.tokenizer.Decode(output), evidence}
}
