package tokenizer

import (
	"encoding/json/v2"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var rules = []string{"a a", "b a", "a b", "aa aa", "ba b", "aa b", "b b", "Ġ Ġ", "Ċ Ċ"}

const (
	endID = 300
	tagID = 301
)

// files make a tokenizer in which a byte's id is its value, and rule i gives the id 256+i.
func files(t *testing.T, replacements ...string) fstest.MapFS {
	vocabulary := map[string]int{}
	for b, symbol := range symbolOf {
		vocabulary[string(symbol)] = b
	}
	delete(vocabulary, string(symbolOf[4]))
	for i, rule := range rules {
		vocabulary[strings.ReplaceAll(rule, " ", "")] = 256 + i
	}
	model, err := json.Marshal(map[string]any{"type": "BPE", "vocab": vocabulary, "merges": rules, "byte_fallback": false})
	require.NoError(t, err)
	edit := func(text string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte(strings.NewReplacer(replacements...).Replace(text))}
	}
	return fstest.MapFS{
		"tokenizer.json": edit(`{"normalizer": null, "decoder": {"type": "ByteLevel"}, "model": ` + string(model) + `,
			"added_tokens": [{"id": 300, "content": "<end>", "special": true, "lstrip": false}, {"id": 301, "content": "<end> 語"}],
			"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "use_regex": true}]}}`),
		"tokenizer_config.json": edit(`{"tokenizer_class": "GPT2Tokenizer", "eos_token": {"content": "<end>"},
			"chat_template": "{{ messages[0].content }}{{ eos_token }}\n"}`),
	}
}

func load(t *testing.T) *Tokenizer {
	tokenizer, err := Load(files(t))
	require.NoError(t, err)
	return tokenizer
}

func TestEncodeChat(t *testing.T) {
	tokenizer := load(t)
	for prompt, want := range map[string][][]int{
		"":            {{endID}},
		"aaab":        {{256, 258, endID}},
		"a\x04a":      {{'a', 'a', endID}},
		"x<end>y":     {{'x', endID, 'y', endID}},
		"<end> 語":     {{tagID, endID}},
		"{{ 1 }}":     {{'{', '{', ' ', '1', ' ', '}', '}', endID}},
		"x   y":       {{'x', 263, ' ', 'y', endID}},
		"x\n\n1":      {{'x', '\n', '\n', '1', endID}, {'x', 264, '1', endID}},
		"é\U0001F642": {{0xc3, 0xa9, 0xf0, 0x9f, 0x99, 0x82, endID}},
	} {
		got, err := tokenizer.EncodeChat(prompt)
		require.NoError(t, err)
		require.Equal(t, want, got, "%q", prompt)
	}
	_, err := tokenizer.EncodeChat("\u088f's")
	require.ErrorContains(t, err, "U+088F")
}

func TestDecode(t *testing.T) {
	tokenizer := load(t)
	require.Equal(t, "aa é<end> 語", tokenizer.Decode([]int{256, ' ', 0xc3, endID, 0xa9, tagID, 999}))
	require.Equal(t, "\ufffdx\ufffd\ufffd", tokenizer.Decode([]int{0xf0, 0x9f, 0x99, 'x', 0x80, 0xff}))
}

func TestMergesAgreeWithNaiveLoop(t *testing.T) {
	tokenizer := load(t)
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringMatching(`[ab]{1,30}`).Draw(t, "word")
		want := strings.Split(word, "")
		for rule := 0; rule < len(rules); rule++ {
			for i := range len(want) - 1 {
				if want[i]+" "+want[i+1] == rules[rule] {
					want, rule = slices.Replace(want, i, i+2, want[i]+want[i+1]), -1
					break
				}
			}
		}
		var got []string
		for _, id := range tokenizer.bpe.appendWord(nil, word) {
			got = append(got, tokenizer.texts[id])
		}
		require.Equal(t, want, got)
	})
}

func TestRefusesByName(t *testing.T) {
	for why, edit := range map[string][]string{
		"normalizer NFKC":        {`"normalizer": null`, `"normalizer": {"type": "NFKC"}`},
		"decoder Metaspace":      {`"decoder": {"type": "ByteLevel"}`, `"decoder": {"type": "Metaspace"}`},
		"model WordPiece":        {`"BPE"`, `"WordPiece"`},
		"byte_fallback":          {`"byte_fallback":false`, `"byte_fallback":true`},
		"pre_tokenizer Bert":     {`"Digits"`, `"Bert"`},
		"pre_tokenizer ByteLeve": {`"use_regex"`, `"add_prefix_space"`},
		"added token <end>":      {`"lstrip": false`, `"lstrip": true`},
		"class LlamaTokenizer":   {`GPT2`, `Llama`},
		"without one chat":       {`chat_template`, `other`},
		"reads the clock":        {`eos_token }}`, `strftime_now('%Y') }}`},
		"outside the vocabulary": {`"b b"`, `"b c"`},
	} {
		_, err := Load(files(t, edit...))
		require.ErrorContains(t, err, why)
	}
}
