package llama

import (
	"math"

	"hanse/escrow/toploc/kernel"
)

const (
	// batchRows is the most tokens in one pass. It bounds the workspace, and a cancelled call's wait.
	batchRows = 384
	// blockRows of input stay in a core's cache while the weights stream past them.
	blockRows = 96
	// groupRows make a task of the cheaper steps.
	groupRows = 12
	// logitRows is the most positions whose logits are held at once.
	logitRows = 72
)

// workspace is the memory and the workers of a pass.
type workspace struct {
	*team
	Config
	residual, normed, turns, queries, keys, values, attended, gated, logits kernel.Rows
	// spare[w] is worker w's own.
	spare [][]float32
}

func newRows(rows, stride int) kernel.Rows {
	return kernel.Rows{Data: make([]float32, rows*stride), Stride: stride}
}

// spread is a stride that keeps the rows of a tile in different cache sets.
func spread(columns int) int { return kernel.Padded(columns) + 16 }

func newWorkspace(c Config) *workspace {
	batch := func(columns int) kernel.Rows { return newRows(batchRows, spread(columns)) }
	w := &workspace{
		team: newTeam(), Config: c,
		residual: batch(c.Width), normed: batch(c.Width), turns: batch(c.HeadSize),
		queries: batch(c.Heads * c.HeadSize), attended: batch(c.Heads * c.HeadSize),
		keys: batch(c.KVHeads * c.HeadSize), values: batch(c.KVHeads * c.HeadSize),
		gated: batch(c.MLPWidth), logits: newRows(logitRows, spread(c.Vocabulary)),
	}
	w.spare = make([][]float32, len(w.alive))
	return w
}

// scratch lends a worker n values, until it asks again.
func (w *workspace) scratch(worker, n int) []float32 {
	if len(w.spare[worker]) < n {
		w.spare[worker] = make([]float32, 2*n)
	}
	return w.spare[worker]
}

// grid runs a task for each part of each block of rows.
func (w *workspace) grid(rows, block, parts int, do func(worker, first, count, part int)) {
	w.run((rows+block-1)/block*parts, func(worker, task int) {
		first := task / parts * block
		do(worker, first, min(block, rows-first), task%parts)
	})
}

func (w *workspace) eachRow(rows int, do func(row int)) {
	w.grid(rows, groupRows, 1, func(_, first, count, _ int) {
		for row := range count {
			do(first + row)
		}
	})
}

// forward runs the tokens that follow s, fills in their part of its cache and writes their last
// hidden layer.
func (w *workspace) forward(s *Sequence, tokens []int, hidden kernel.Rows) {
	m, rows, start := s.model, len(tokens), len(s.tokens)
	w.eachRow(rows, func(row int) {
		m.embedding.CopyWeights(w.residual.Row(row, w.Width), tokens[row])
		setRotation(w.turns.Row(row, w.HeadSize), m.frequencies, start+row)
	})
	for i, l := range m.layers {
		cache := s.heads[i*w.KVHeads:][:w.KVHeads]
		w.normalize(w.normed, rows, l.attentionNorm)
		w.project(w.normed, rows, false, target{l.query, w.queries}, target{l.key, w.keys}, target{l.value, w.values})
		w.remember(cache, start, rows)
		w.attend(cache, start, rows)
		w.project(w.attended, rows, true, target{l.output, w.residual})

		w.normalize(w.normed, rows, l.mlpNorm)
		w.gate(l, rows)
		w.project(w.gated, rows, true, target{l.down, w.residual})
	}
	w.normalize(hidden, rows, m.norm)
}

// normalize writes the RMS norm of the residual stream.
func (w *workspace) normalize(out kernel.Rows, rows int, weights []float32) {
	w.eachRow(rows, func(row int) {
		// The padding of the residual's rows stays zero.
		x := w.residual.Row(row, kernel.Padded(w.Width))
		var a, b, c, d float32
		for rest := x; len(rest) >= 4; rest = rest[4:] {
			a, b, c, d = a+rest[0]*rest[0], b+rest[1]*rest[1], c+rest[2]*rest[2], d+rest[3]*rest[3]
		}
		scale := 1 / float32(math.Sqrt(float64(((a+b)+(c+d))/float32(w.Width)+w.Epsilon)))
		x, normed := x[:len(weights)], out.Row(row, len(weights))
		for i, weight := range weights {
			normed[i] = weight * (x[i] * scale)
		}
	})
}

// target is a linear layer and the place for its result.
type target struct {
	weights *kernel.Matrix
	out     kernel.Rows
}

func (w *workspace) project(x kernel.Rows, rows int, add bool, targets ...target) {
	panels := 0
	for _, t := range targets {
		panels += t.weights.Panels()
	}
	w.grid(rows, blockRows, panels, func(_, first, count, panel int) {
		t := targets
		for ; panel >= t[0].weights.Panels(); t = t[1:] {
			panel -= t[0].weights.Panels()
		}
		kernel.Multiply(t[0].out.From(first, panel*kernel.Width), x.From(first, 0), count, t[0].weights.Panel(panel), add)
	})
}

// gate is the first half of the MLP.
func (w *workspace) gate(l layer, rows int) {
	const size = blockRows * kernel.Width
	w.grid(rows, blockRows, l.gate.Panels(), func(worker, first, count, panel int) {
		x, spare := w.normed.From(first, 0), w.scratch(worker, 2*size)
		gate, up := kernel.Rows{Data: spare, Stride: kernel.Width}, kernel.Rows{Data: spare[size:], Stride: kernel.Width}
		kernel.Multiply(gate, x, count, l.gate.Panel(panel), false)
		kernel.Multiply(up, x, count, l.up.Panel(panel), false)
		kernel.SwiGLU(gate.Data[:count*kernel.Width], up.Data)
		copyRows(w.gated.From(first, panel*kernel.Width), gate, count, kernel.Width)
	})
}

func copyRows(to, from kernel.Rows, rows, columns int) {
	for row := range rows {
		copy(to.Row(row, columns), from.Row(row, columns))
	}
}
