package llama

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
)

// Config is the shape of a model.
type Config struct {
	Width      int     `json:"hidden_size"`
	MLPWidth   int     `json:"intermediate_size"`
	Layers     int     `json:"num_hidden_layers"`
	Heads      int     `json:"num_attention_heads"`
	KVHeads    int     `json:"num_key_value_heads"`
	HeadSize   int     `json:"head_dim"`
	Vocabulary int     `json:"vocab_size"`
	Positions  int     `json:"max_position_embeddings"`
	Epsilon    float32 `json:"rms_norm_eps"`
	Tied       bool    `json:"tie_word_embeddings"`
	// EOS lists the tokens that end an output.
	EOS tokenList `json:"eos_token_id"`

	rope ropeConfig
}

// tokenList is written as one id or a list of them.
type tokenList []int

func (l *tokenList) UnmarshalJSON(text []byte) error {
	if text[0] == '[' || text[0] == 'n' {
		return json.Unmarshal(text, (*[]int)(l))
	}
	*l = make(tokenList, 1)
	return json.Unmarshal(text, &(*l)[0])
}

// Settings that change the result, each with the one value (besides null) that is implemented.
var (
	fixedArchitecture = map[string]any{
		"model_type": "llama", "hidden_act": "silu", "attention_bias": false, "mlp_bias": false,
		"partial_rotary_factor": 1.0, "rope_interleaved": false, "quantization_config": nil,
	}
	fixedGeneration = map[string]any{
		"repetition_penalty": 1.0, "no_repeat_ngram_size": 0.0, "num_beams": 1.0, "min_length": 0.0,
		"min_new_tokens": 0.0, "bad_words_ids": nil, "suppress_tokens": nil, "begin_suppress_tokens": nil,
		"forced_bos_token_id": nil, "forced_eos_token_id": nil, "sequence_bias": nil, "stop_strings": nil,
	}
)

// readSettings reads a JSON file into value, and refuses any fixed setting that has another value.
func readSettings(files fs.FS, name string, fixed map[string]any, value any) error {
	text, err := fs.ReadFile(files, name)
	if err != nil {
		return err
	}
	var settings map[string]any
	if err := json.Unmarshal(text, &settings); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, key := range slices.Sorted(maps.Keys(fixed)) {
		if found := settings[key]; found != nil && found != fixed[key] {
			return fmt.Errorf("%s: %s = %v is not supported", name, key, found)
		}
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// ReadConfig reads config.json and generation_config.json, with the defaults of transformers.
func ReadConfig(files fs.FS) (Config, error) {
	file := struct {
		Config
		Theta      float64     `json:"rope_theta"`
		Scaling    *ropeConfig `json:"rope_scaling"`
		Parameters *ropeConfig `json:"rope_parameters"`
	}{Config: Config{Positions: 2048, Epsilon: 1e-6, EOS: tokenList{2}}}
	if err := readSettings(files, "config.json", fixedArchitecture, &file); err != nil {
		return Config{}, err
	}
	c := file.Config
	var generation struct {
		EOS tokenList `json:"eos_token_id"`
	}
	if err := readSettings(files, "generation_config.json", fixedGeneration, &generation); err == nil {
		c.EOS = generation.EOS
	} else if !errors.Is(err, fs.ErrNotExist) {
		return Config{}, err
	}
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadSize = cmp.Or(c.HeadSize, c.Width/max(c.Heads, 1))
	c.rope = *cmp.Or(file.Scaling, file.Parameters, &ropeConfig{})
	c.rope.Theta = cmp.Or(c.rope.Theta, file.Theta, 10000)
	c.rope.Type = cmp.Or(c.rope.Type, c.rope.OldType, "default")
	if err := cmp.Or(c.check(), c.rope.check()); err != nil {
		return Config{}, fmt.Errorf("config.json: %w", err)
	}
	return c, nil
}

const maxDimension = 1 << 24

func (c Config) check() error {
	sizes := []int{c.Width, c.MLPWidth, c.Layers, c.Heads, c.KVHeads, c.HeadSize, c.Vocabulary, c.Positions}
	switch {
	case slices.Min(sizes) < 1 || slices.Max(sizes) > maxDimension:
		return fmt.Errorf("every size must be given, from 1 to %d", maxDimension)
	case c.Heads%c.KVHeads != 0:
		return errors.New("num_attention_heads must be a multiple of num_key_value_heads")
	case (c.Width|c.MLPWidth|c.HeadSize)&1 != 0:
		return errors.New("an odd hidden_size, intermediate_size or head_dim is not supported")
	}
	return nil
}
