// Package toploctest makes a tiny Llama model with random weights, so that tests need no download.
package toploctest

import (
	"encoding/binary"
	"encoding/json/v2"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"hanse/escrow/toploc/hub"
)

// The model's shape. No size is a multiple of the kernels' width, so their edges get used.
const (
	Width      = 136
	MLPWidth   = 200
	Layers     = 2
	Heads      = 4
	KVHeads    = 2
	HeadSize   = Width / Heads
	Vocabulary = 100
	Positions  = 1024
	EOS        = 2
)

// Ref is the name under which Folder records its model.
var Ref = hub.Ref{Model: "hanse/tiny", Revision: "0123456789abcdef0123456789abcdef01234567"}

// Tensor is a weight matrix or vector.
type Tensor struct {
	Shape  []int
	Values []float32
}

// Model may be altered before its files are made.
type Model struct {
	Config  map[string]any
	Tensors map[string]Tensor
	// Type is BF16 or F32. The random weights are exact in both.
	Type string
}

// New makes the model that a seed determines. Its tokenizer knows only ASCII.
func New(seed uint64) *Model {
	m := &Model{Type: "BF16", Tensors: map[string]Tensor{}, Config: map[string]any{
		"model_type": "llama", "hidden_size": Width, "intermediate_size": MLPWidth, "num_hidden_layers": Layers,
		"num_attention_heads": Heads, "num_key_value_heads": KVHeads, "vocab_size": Vocabulary,
		"max_position_embeddings": Positions, "rms_norm_eps": 1e-5, "rope_theta": 10000, "eos_token_id": EOS,
	}}
	rng := rand.New(rand.NewPCG(seed, 0))
	add := func(name string, mean float64, shape ...int) {
		values := make([]float32, shape[0]*append(shape, 1)[1])
		for i := range values {
			values[i] = math.Float32frombits(math.Float32bits(float32(mean+rng.NormFloat64()/10)) &^ 0xffff)
		}
		m.Tensors[name+".weight"] = Tensor{shape, values}
	}
	add("model.embed_tokens", 0, Vocabulary, Width)
	add("lm_head", 0, Vocabulary, Width)
	add("model.norm", 1, Width)
	for i := range Layers {
		layer := fmt.Sprintf("model.layers.%d.", i)
		add(layer+"input_layernorm", 1, Width)
		add(layer+"post_attention_layernorm", 1, Width)
		add(layer+"self_attn.q_proj", 0, Width, Width)
		add(layer+"self_attn.k_proj", 0, KVHeads*HeadSize, Width)
		add(layer+"self_attn.v_proj", 0, KVHeads*HeadSize, Width)
		add(layer+"self_attn.o_proj", 0, Width, Width)
		add(layer+"mlp.gate_proj", 0, MLPWidth, Width)
		add(layer+"mlp.up_proj", 0, MLPWidth, Width)
		add(layer+"mlp.down_proj", 0, Width, MLPWidth)
	}
	return m
}

// Files is the model as a hub would hold it.
func (m *Model) Files(t testing.TB) fstest.MapFS {
	encode := func(value any) []byte {
		text, err := json.Marshal(value, json.Deterministic(true))
		require.NoError(t, err)
		return text
	}
	var data []byte
	entries := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(m.Tensors)) {
		start := len(data)
		for _, v := range m.Tensors[name].Values {
			if m.Type == "F32" {
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(v))
			} else {
				data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(v)>>16))
			}
		}
		entries[name] = map[string]any{"dtype": m.Type, "shape": m.Tensors[name].Shape, "data_offsets": []int{start, len(data)}}
	}
	header := encode(entries)
	return fstest.MapFS{
		"config.json":           {Data: encode(m.Config)},
		"model.safetensors":     {Data: slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data)},
		"tokenizer.json":        {Data: encode(tokenizer())},
		"tokenizer_config.json": {Data: encode(map[string]string{"tokenizer_class": "GPT2Tokenizer", "chat_template": template})},
	}
}

// Folder writes the model to a temporary folder, which toploc.Open and --model-dir take as Ref.
func (m *Model) Folder(t testing.TB) string {
	folder := t.TempDir()
	require.NoError(t, os.CopyFS(folder, m.Files(t)))
	_, err := hub.Add(t.Context(), Ref, folder)
	require.NoError(t, err)
	return folder
}

const template = "<|im_start|>user\n{{ messages[0]['content'] }}<|im_end|>\n{% if add_generation_prompt %}<|im_start|>bot\n{% endif %}"

func tokenizer() map[string]any {
	vocabulary := map[string]int{"<|endoftext|>": 0, "<|im_start|>": 1, "<|im_end|>": EOS, "Ġ": 3, "Ċ": 4, "ĠĠ": 5}
	for symbol := '!'; symbol <= '~'; symbol++ {
		vocabulary[string(symbol)] = len(vocabulary)
	}
	var added []any
	for _, token := range []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>"} {
		added = append(added, map[string]any{"id": vocabulary[token], "content": token, "special": true})
	}
	byteLevel := map[string]any{"type": "ByteLevel"}
	return map[string]any{
		"added_tokens":  added,
		"pre_tokenizer": map[string]any{"type": "Sequence", "pretokenizers": []any{map[string]any{"type": "Digits", "individual_digits": true}, byteLevel}},
		"decoder":       byteLevel,
		"model":         map[string]any{"type": "BPE", "vocab": vocabulary, "merges": []string{"Ġ Ġ"}},
	}
}
