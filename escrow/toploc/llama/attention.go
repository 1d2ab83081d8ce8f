package llama

import (
	"math"

	"hanse/escrow/toploc/kernel"
)

// keyPanel holds the keys of the kernel.Width positions among which the given one lies.
func (h headCache) keyPanel(position, headSize int) kernel.Panel {
	data := h.keys[(position-position%kernel.Width)*headSize:]
	return kernel.Panel{Rows: kernel.Rows{Data: data, Stride: kernel.Width}, Depth: headSize}
}

// remember puts the keys and values of the positions from start into the cache.
func (w *workspace) remember(cache []headCache, start, rows int) {
	size := w.HeadSize
	w.grid(rows, blockRows/2, len(cache), func(_, first, count, head int) {
		copyRows(cache[head].values.From(start+first, 0), w.values.From(first, head*size), count, size)
		for row := first; row < first+count; row++ {
			key := w.keys.From(row, head*size).Data[:size]
			rotate(key, w.turns.Row(row, size), 1)
			column := cache[head].keyPanel(start+row, size).Data[(start+row)%kernel.Width:]
			for channel, v := range key {
				column[channel*kernel.Width] = v
			}
		}
	})
}

// attend is causal attention, for the positions from start.
func (w *workspace) attend(cache []headCache, start, rows int) {
	size, scale := w.HeadSize, float32(1/math.Sqrt(float64(w.HeadSize)))
	w.grid(rows, groupRows, w.Heads, func(worker, first, count, head int) {
		h, queries := cache[head/(w.Heads/w.KVHeads)], w.queries.From(first, head*size)
		seen := start + first + count
		spare := w.scratch(worker, count*(spread(size)+spread(seen)))
		mixed := kernel.Rows{Data: spare, Stride: spread(size)}
		scores := kernel.Rows{Data: spare[count*mixed.Stride:], Stride: spread(seen)}

		for row := range count {
			rotate(queries.Row(row, size), w.turns.Row(first+row, size), scale)
		}
		for position := 0; position < seen; position += kernel.Width {
			kernel.Multiply(scores.From(0, position), queries, count, h.keyPanel(position, size), false)
		}
		var totals [groupRows]float32
		for row := range count {
			weights := scores.Row(row, kernel.Padded(seen))
			mask(weights[start+first+row+1:])
			totals[row] = kernel.Exp(weights, kernel.Max(weights))
		}
		for channel := 0; channel < size; channel += kernel.Width {
			kernel.Multiply(mixed.From(0, channel), scores, count, kernel.Panel{Rows: h.values.From(0, channel), Depth: seen}, false)
		}
		for row := range count {
			out, share := w.attended.From(first+row, head*size).Data[:size], 1/totals[row]
			for i, v := range mixed.Row(row, size) {
				out[i] = v * share
			}
		}
	})
}

// mask takes scores out of the running.
func mask(scores []float32) {
	for i := range scores {
		scores[i] = float32(math.Inf(-1))
	}
}
