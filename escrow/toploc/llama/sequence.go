package llama

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"hanse/escrow/toploc/kernel"
)

var errNotFinite = errors.New("the model's arithmetic gave a number that is not finite")

// Sequence is the tokens fed so far, with the key/value cache that lets it go on from there.
type Sequence struct {
	model    *Model
	tokens   []int
	hidden   []float32
	capacity int
	// heads holds the cache of each layer's key/value heads, layer after layer.
	heads []headCache
}

// headCache keeps keys and values as panels, so that attention is two plain products.
type headCache struct {
	// keys has a panel for every kernel.Width positions, with a row for each channel.
	keys []float32
	// values has a row for each position.
	values kernel.Rows
}

// Start makes an empty sequence with room for so many tokens.
func (m *Model) Start(capacity int) *Sequence {
	s := &Sequence{model: m, capacity: capacity, hidden: make([]float32, 0, capacity*m.Width)}
	for range m.Layers * m.KVHeads {
		s.heads = append(s.heads, headCache{
			keys:   make([]float32, kernel.Padded(capacity)*m.HeadSize),
			values: newRows(capacity, kernel.Padded(m.HeadSize)),
		})
	}
	return s
}

// Branch makes a new sequence of the given tokens, computing only those that s does not start
// with. It leaves s as it is, and may be called on one s by many goroutines.
func (s *Sequence) Branch(ctx context.Context, tokens []int, capacity int) (*Sequence, error) {
	m, shared := s.model, CommonPrefix(tokens, s.tokens)
	branch := m.Start(capacity)
	branch.tokens = slices.Clone(tokens[:shared])
	branch.hidden = append(branch.hidden, s.hidden[:shared*m.Width]...)
	for i, head := range s.heads {
		copy(branch.heads[i].keys, head.keys[:kernel.Padded(shared)*m.HeadSize])
		copy(branch.heads[i].values.Data, head.values.Data[:shared*head.values.Stride])
	}
	return branch, branch.Feed(ctx, tokens[shared:]...)
}

// CommonPrefix is the number of tokens with which both lists start.
func CommonPrefix(a, b []int) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// Hidden is the last hidden layer, after its norm: Width values for each token.
func (s *Sequence) Hidden() []float32 { return s.hidden }

// Feed runs the model over more tokens.
func (s *Sequence) Feed(ctx context.Context, tokens ...int) error {
	m := s.model
	if len(s.tokens)+len(tokens) > s.capacity {
		return fmt.Errorf("the sequence has room for only %d tokens", s.capacity)
	}
	if slices.ContainsFunc(tokens, func(id int) bool { return id < 0 || id >= m.Vocabulary }) {
		return errors.New("a token is outside the model's vocabulary")
	}
	for batch := range slices.Chunk(tokens, batchRows) {
		start := len(s.hidden)
		hidden := s.hidden[start : start+len(batch)*m.Width]
		err := m.inTurn(ctx, func(w *workspace) { w.forward(s, batch, kernel.Rows{Data: hidden, Stride: m.Width}) })
		if err != nil {
			return err
		}
		if slices.ContainsFunc(hidden, notFinite) {
			return errNotFinite
		}
		s.tokens, s.hidden = append(s.tokens, batch...), s.hidden[:start+len(hidden)]
	}
	return nil
}

// Choose returns the model's top choice for the next token; of equals, the lowest id.
func (s *Sequence) Choose(ctx context.Context) (token int, err error) {
	last := len(s.tokens) - 1
	err = s.eachLogits(ctx, last, 1, func(_ int, logits []float32, top float32) { token = slices.Index(logits, top) })
	return token, err
}

// Shortfalls takes one token for each of the sequence's last positions, and says by how much its
// logit there falls short of the top one.
func (s *Sequence) Shortfalls(ctx context.Context, next []int) ([]float32, error) {
	shortfalls := make([]float32, len(next))
	return shortfalls, s.eachLogits(ctx, len(s.tokens)-len(next), len(next), func(i int, logits []float32, top float32) {
		shortfalls[i] = top - logits[next[i]]
	})
}

// eachLogits calls use, on several goroutines, with the logits of count positions from first.
func (s *Sequence) eachLogits(ctx context.Context, first, count int, use func(i int, logits []float32, top float32)) error {
	m, tops := s.model, make([]float32, count)
	hidden := kernel.Rows{Data: s.hidden, Stride: m.Width}
	for done := 0; done < count; done += logitRows {
		rows := min(logitRows, count-done)
		err := m.inTurn(ctx, func(w *workspace) {
			w.project(hidden.From(first+done, 0), rows, false, target{m.head, w.logits})
			w.run(rows, func(_, row int) {
				logits := w.logits.Row(row, kernel.Padded(m.Vocabulary))
				mask(logits[m.Vocabulary:])
				tops[done+row] = kernel.Max(logits)
				use(done+row, logits, tops[done+row])
			})
		})
		if err != nil {
			return err
		}
	}
	if slices.ContainsFunc(tops, notFinite) {
		return errNotFinite
	}
	return nil
}

func (m *Model) inTurn(ctx context.Context, work func(*workspace)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case w := <-m.idle:
		work(w)
		m.idle <- w
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func notFinite(v float32) bool { return math.Float32bits(v)&0x7f800000 == 0x7f800000 }
