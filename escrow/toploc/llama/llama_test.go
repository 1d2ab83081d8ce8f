package llama

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	tiny "hanse/escrow/toploc/toploctest"
)

// naive is the textbook pass in float64. It returns the last hidden layer, and the last logits.
func naive(m *tiny.Model, tokens []int) (hidden, logits []float64) {
	weights := func(name string) []float32 { return m.Tensors[name+".weight"].Values }
	linear := func(name string, x []float64) (y []float64) {
		for row := range slices.Chunk(weights(name), len(x)) {
			sum := 0.0
			for i, w := range row {
				sum += float64(w) * x[i]
			}
			y = append(y, sum)
		}
		return y
	}
	dot := func(a, b []float64) (sum float64) {
		for i := range a {
			sum += a[i] * b[i]
		}
		return sum
	}
	norm := func(name string, x []float64) (y []float64) {
		for i, w := range weights(name) {
			y = append(y, float64(w)*x[i]/math.Sqrt(dot(x, x)/tiny.Width+1e-5))
		}
		return y
	}
	addTo := func(x, y []float64, factor float64) {
		for i := range x {
			x[i] += y[i] * factor
		}
	}
	const size, half = tiny.HeadSize, tiny.HeadSize / 2
	var keys, values [tiny.Layers][][]float64
	for position, token := range tokens {
		turned := func(x []float64) []float64 {
			for head := range slices.Chunk(x, size) {
				for i := range half {
					sin, cos := math.Sincos(float64(position) * math.Pow(10000, -float64(i)/half))
					head[i], head[i+half] = head[i]*cos-head[i+half]*sin, head[i+half]*cos+head[i]*sin
				}
			}
			return x
		}
		var x []float64
		for _, v := range weights("model.embed_tokens")[token*tiny.Width:][:tiny.Width] {
			x = append(x, float64(v))
		}
		for l := range tiny.Layers {
			layer := fmt.Sprintf("model.layers.%d.", l)
			in := norm(layer+"input_layernorm", x)
			query, attended := turned(linear(layer+"self_attn.q_proj", in)), make([]float64, tiny.Width)
			keys[l] = append(keys[l], turned(linear(layer+"self_attn.k_proj", in)))
			values[l] = append(values[l], linear(layer+"self_attn.v_proj", in))
			for head := range tiny.Heads {
				at, total, mixed := head/(tiny.Heads/tiny.KVHeads)*size, 0.0, make([]float64, size)
				for p, key := range keys[l] {
					weight := math.Exp(dot(query[head*size:][:size], key[at:]) / math.Sqrt(size))
					addTo(mixed, values[l][p][at:], weight)
					total += weight
				}
				addTo(attended[head*size:][:size], mixed, 1/total)
			}
			addTo(x, linear(layer+"self_attn.o_proj", attended), 1)
			in = norm(layer+"post_attention_layernorm", x)
			up := linear(layer+"mlp.up_proj", in)
			for i, g := range linear(layer+"mlp.gate_proj", in) {
				up[i] *= g / (1 + math.Exp(-g))
			}
			addTo(x, linear(layer+"mlp.down_proj", up), 1)
		}
		hidden = append(hidden, norm("model.norm", x)...)
	}
	return hidden, linear("lm_head", hidden[len(hidden)-tiny.Width:])
}

func someTokens(n int) (tokens []int) {
	for i := range n {
		tokens = append(tokens, (i*i+7*i)%tiny.Vocabulary)
	}
	return tokens
}

func run(t *testing.T, source *tiny.Model, tokens []int) *Sequence {
	m, err := Load(t.Context(), source.Files(t))
	require.NoError(t, err)
	s := m.Start(len(tokens))
	require.NoError(t, s.Feed(t.Context(), tokens...))
	return s
}

func TestAgreesWithNaivePass(t *testing.T) {
	for _, variant := range []string{"BF16", "F32", "tied"} {
		source, tokens := tiny.New(1), someTokens(45)
		if variant == "tied" {
			source.Tensors["lm_head.weight"] = source.Tensors["model.embed_tokens.weight"]
		}
		hidden, logits := naive(source, tokens)
		if variant == "tied" {
			source.Config["tie_word_embeddings"] = true
			delete(source.Tensors, "lm_head.weight")
		} else {
			source.Type = variant
		}
		s := run(t, source, tokens)
		require.InDeltaSlice(t, hidden, s.Hidden(), 5e-5, variant)
		top, err := s.Choose(t.Context())
		require.NoError(t, err)
		require.Equal(t, slices.Index(logits, slices.Max(logits)), top)
		shortfalls, err := s.Shortfalls(t.Context(), []int{tiny.Vocabulary - 1})
		require.NoError(t, err)
		require.InDelta(t, logits[top]-logits[tiny.Vocabulary-1], shortfalls[0], 5e-5)
	}
}

func TestBatchingChangesNoBit(t *testing.T) {
	tokens := someTokens(batchRows + 40)
	whole := run(t, tiny.New(1), tokens)

	stepwise := whole.model.Start(len(tokens))
	var choices []int
	for _, token := range tokens {
		require.NoError(t, stepwise.Feed(t.Context(), token))
		choice, err := stepwise.Choose(t.Context())
		require.NoError(t, err)
		choices = append(choices, choice)
	}
	require.True(t, slices.Equal(whole.Hidden(), stepwise.Hidden()))
	shortfalls, err := whole.Shortfalls(t.Context(), choices)
	require.NoError(t, err)
	require.Zero(t, slices.Max(shortfalls))

	for _, shared := range []int{0, 5, 32, 50} {
		other := append(slices.Clone(tokens[:shared]), 99, 98)
		branch, err := whole.Branch(t.Context(), other, len(other))
		require.NoError(t, err)
		require.True(t, slices.Equal(run(t, tiny.New(1), other).Hidden(), branch.Hidden()), shared)
	}
	require.ErrorContains(t, whole.Feed(t.Context(), 1), "room")
	require.ErrorContains(t, whole.model.Start(1).Feed(t.Context(), tiny.Vocabulary), "vocabulary")
}

func TestRefusesByName(t *testing.T) {
	set := func(key string, value any) func(*tiny.Model) { return func(m *tiny.Model) { m.Config[key] = value } }
	for why, change := range map[string]func(*tiny.Model){
		"model_type = gemma":        set("model_type", "gemma"),
		"hidden_act = gelu":         set("hidden_act", "gelu"),
		"attention_bias = true":     set("attention_bias", true),
		"quantization_config":       set("quantization_config", map[string]any{"bits": 4}),
		"rope_type = yarn":          set("rope_scaling", map[string]any{"type": "yarn"}),
		"rope_type = dynamic":       set("rope_parameters", map[string]any{"rope_type": "dynamic"}),
		"llama3 are incomplete":     set("rope_scaling", map[string]any{"rope_type": "llama3"}),
		"multiple of":               set("num_key_value_heads", 3),
		"every size":                set("num_attention_heads", 0),
		"calls for [202 136]":       set("intermediate_size", 202),
		"layers.2.input_layernorm":  set("num_hidden_layers", 3),
		"layers.1.input_layernorm":  set("num_hidden_layers", 1),
		"type I16 is not supported": func(m *tiny.Model) { m.Type = "I16" },
		"lm_head.weight is missing": func(m *tiny.Model) { delete(m.Tensors, "lm_head.weight") },
		"tensor lm_head.bias":       func(m *tiny.Model) { m.Tensors["lm_head.bias"] = m.Tensors["model.norm.weight"] },
	} {
		source := tiny.New(1)
		change(source)
		_, err := Load(t.Context(), source.Files(t))
		require.ErrorContains(t, err, why)
	}
	weights := tiny.New(1).Files(t)["model.safetensors"].Data
	for why, file := range map[string][2]string{
		"repetition_penalty = 1.1": {"generation_config.json", `{"repetition_penalty": 1.1}`},
		"cut short":                {"model.safetensors", string(weights[:len(weights)-1])},
		"not a safetensors file":   {"model.safetensors", "version https://git-lfs.github.com/spec/v1"},
	} {
		files := tiny.New(1).Files(t)
		files[file[0]] = &fstest.MapFile{Data: []byte(file[1])}
		_, err := Load(t.Context(), files)
		require.ErrorContains(t, err, why)
	}
}

func TestGenerationConfigNamesTheEndTokens(t *testing.T) {
	files := tiny.New(1).Files(t)
	files["generation_config.json"] = &fstest.MapFile{Data: []byte(`{"eos_token_id": [7, 9]}`)}
	c, err := ReadConfig(files)
	require.NoError(t, err)
	require.Equal(t, tokenList{7, 9}, c.EOS)
}

func TestFloat16IsWidenedExactly(t *testing.T) {
	for bits, want := range map[uint16]float64{0: 0, 1: 0x1p-24, 0x3c00: 1, 0xc500: -5, 0x7bff: 65504, 0xfc00: math.Inf(-1)} {
		require.Equal(t, float32(want), tensor{Type: "F16"}.float32At(binary.LittleEndian.AppendUint16(nil, bits), 0))
	}
}

// The bubble also shows that every helper ends by itself.
func TestTeamRunsEachTaskOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		team := newTeam()
		team.alive = make([]atomic.Bool, 5)
		for tasks := 1; tasks < 200; tasks++ {
			runs, byWorker := make([]int, tasks), make([]int, len(team.alive))
			team.run(tasks, func(worker, task int) { runs[task]++; byWorker[worker]++ })
			require.Equal(t, slices.Repeat([]int{1}, tasks), runs)
		}
	})
}
