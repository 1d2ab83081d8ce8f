// Package llama runs Llama-family models from safetensors files, with all arithmetic in float32.
package llama

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"hanse/escrow/toploc/kernel"
)

// Model is safe for concurrent use. Callers take turns, a batch at a time, on all cores.
type Model struct {
	Config
	embedding, head *kernel.Matrix
	layers          []layer
	norm            []float32
	frequencies     []float32

	// idle holds the one workspace while nobody is using it.
	idle chan *workspace
}

type layer struct {
	attentionNorm, mlpNorm                    []float32
	query, key, value, output, gate, up, down *kernel.Matrix
}

// Load reads a model into memory. It refuses, by name, anything that it could not run exactly.
func Load(ctx context.Context, files fs.FS) (*Model, error) {
	c, err := ReadConfig(files)
	if err != nil {
		return nil, err
	}
	weights, err := openCheckpoint(files)
	if err != nil {
		return nil, err
	}
	defer weights.close()

	l := &loader{weights: weights}
	m := &Model{Config: c, idle: make(chan *workspace, 1)}
	m.embedding = l.matrix("model.embed_tokens", c.Vocabulary, c.Width)
	m.head = m.embedding
	if _, separate := weights.tensors["lm_head.weight"]; separate || !c.Tied {
		m.head = l.matrix("lm_head", c.Vocabulary, c.Width)
	}
	m.norm = l.vector("model.norm", c.Width)
	for i := 0; i < c.Layers && l.err == nil; i++ {
		prefix := fmt.Sprintf("model.layers.%d.", i)
		m.layers = append(m.layers, layer{
			attentionNorm: l.vector(prefix+"input_layernorm", c.Width),
			mlpNorm:       l.vector(prefix+"post_attention_layernorm", c.Width),
			query:         l.matrix(prefix+"self_attn.q_proj", c.Heads*c.HeadSize, c.Width),
			key:           l.matrix(prefix+"self_attn.k_proj", c.KVHeads*c.HeadSize, c.Width),
			value:         l.matrix(prefix+"self_attn.v_proj", c.KVHeads*c.HeadSize, c.Width),
			output:        l.matrix(prefix+"self_attn.o_proj", c.Width, c.Heads*c.HeadSize),
			gate:          l.matrix(prefix+"mlp.gate_proj", c.MLPWidth, c.Width),
			up:            l.matrix(prefix+"mlp.up_proj", c.MLPWidth, c.Width),
			down:          l.matrix(prefix+"mlp.down_proj", c.Width, c.MLPWidth),
		})
	}
	if err := l.finish(ctx); err != nil {
		return nil, err
	}
	m.frequencies = c.rope.frequencies(c.HeadSize)
	m.idle <- newWorkspace(c)
	return m, nil
}

// loader checks every tensor before it reads any, and keeps the first error.
type loader struct {
	weights *checkpoint
	reads   []func() error
	buffers sync.Pool
	err     error
}

func (l *loader) take(name string, shape ...int) (tensor, bool) {
	t, err := l.weights.take(name+".weight", shape...)
	l.err = cmp.Or(l.err, err)
	return t, l.err == nil
}

func (l *loader) vector(name string, n int) []float32 {
	t, ok := l.take(name, n)
	if !ok {
		return nil
	}
	values := make([]float32, n)
	l.reads = append(l.reads, func() error {
		raw := make([]byte, t.data.Size())
		_, err := io.ReadFull(t.data, raw)
		for i := range values {
			values[i] = t.float32At(raw, i)
		}
		return err
	})
	return values
}

func (l *loader) matrix(name string, outputs, inputs int) *kernel.Matrix {
	t, ok := l.take(name, outputs, inputs)
	if !ok {
		return nil
	}
	m := kernel.NewMatrix(outputs, inputs, t.Type == "BF16")
	l.reads = append(l.reads, func() error {
		buffer, _ := l.buffers.Get().(*[]byte)
		if buffer == nil || len(*buffer) < 4*kernel.Width*inputs {
			buffer = new(make([]byte, 4*kernel.Width*inputs))
		}
		defer l.buffers.Put(buffer)
		raw := *buffer
		for i := range m.Panels() {
			count := min(kernel.Width, outputs-i*kernel.Width) * inputs
			if _, err := io.ReadFull(t.data, raw[:count*elementSizes[t.Type]]); err != nil {
				return fmt.Errorf("tensor %s: %w", name, err)
			}
			// Widening from the end lets it happen in place.
			for j := count - 1; j >= 0 && t.Type == "F16"; j-- {
				binary.LittleEndian.PutUint32(raw[4*j:], math.Float32bits(t.float32At(raw, j)))
			}
			if count < kernel.Width*inputs {
				clear(raw[count*m.WeightSize():])
			}
			m.SetPanel(i, raw)
		}
		return nil
	})
	return m
}

func (l *loader) finish(ctx context.Context) error {
	if l.err != nil {
		return l.err
	}
	for _, name := range slices.Sorted(maps.Keys(l.weights.tensors)) {
		// Old checkpoints store the rotary frequencies, which transformers ignores too.
		if !strings.HasSuffix(name, ".rotary_emb.inv_freq") {
			return fmt.Errorf("tensor %s is not supported", name)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, read := range l.reads {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return read()
		})
	}
	return group.Wait()
}
