// Package tokenizer reads Hugging Face's byte-level BPE tokenizers and their chat templates.
package tokenizer

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
)

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	bpe *bpe
	// added tokens are found whole, before any other splitting.
	added        map[string]int
	addedPattern *regexp.Regexp
	// texts has the bytes of each token; a special token has none.
	texts map[int]string
	// splitters are the ways in which releases of transformers cut text into words, newest first.
	splitters []splitter
	chat      *chatTemplate
}

type tokenizerFile struct {
	Added []struct {
		ID         int    `json:"id"`
		Content    string `json:"content"`
		Special    bool   `json:"special"`
		SingleWord bool   `json:"single_word"`
		StripLeft  bool   `json:"lstrip"`
		StripRight bool   `json:"rstrip"`
	} `json:"added_tokens"`
	Normalizer   component `json:"normalizer"`
	PreTokenizer component `json:"pre_tokenizer"`
	Decoder      component `json:"decoder"`
	Model        bpeFile   `json:"model"`
}

type configFile struct {
	Class       string         `json:"tokenizer_class"`
	PrefixSpace bool           `json:"add_prefix_space"`
	SplitAdded  bool           `json:"split_special_tokens"`
	Template    jsontext.Value `json:"chat_template"`
	Others      map[string]any `json:",embed"`
}

func readJSON(files fs.FS, name string, value any, options ...json.Options) error {
	text, err := fs.ReadFile(files, name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, value, options...); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func unsupported(what string, value any) error {
	return fmt.Errorf("tokenizer: %s %v is not supported", what, value)
}

// Load reads a tokenizer. It refuses, by name, anything that it could not follow exactly.
func Load(files fs.FS) (*Tokenizer, error) {
	var file tokenizerFile
	var config configFile
	// Looking for repeated names would double the time that a vocabulary takes to read.
	err := cmp.Or(readJSON(files, "tokenizer.json", &file, jsontext.AllowDuplicateNames(true)), readJSON(files, "tokenizer_config.json", &config))
	switch {
	case err != nil:
		return nil, err
	case file.Normalizer.Type != "":
		return nil, unsupported("normalizer", file.Normalizer.Type)
	case file.Decoder.Type != "ByteLevel":
		return nil, unsupported("decoder", cmp.Or(file.Decoder.Type, "null"))
	case config.PrefixSpace || config.SplitAdded:
		return nil, unsupported("add_prefix_space or split_special_tokens", true)
	}
	t := &Tokenizer{added: map[string]int{}, texts: make(map[int]string, len(file.Model.Vocabulary))}
	if t.bpe, err = newBPE(file.Model); err != nil {
		return nil, err
	}
	if t.splitters, err = newSplitters(config.Class, file.PreTokenizer); err != nil {
		return nil, err
	}
	if t.chat, err = newChatTemplate(files, config); err != nil {
		return nil, err
	}
	for token, id := range file.Model.Vocabulary {
		t.texts[id] = token
	}
	// The first choice matches nothing, for a tokenizer with no added tokens.
	choices := []string{`\z.`}
	for _, token := range file.Added {
		if token.SingleWord || token.StripLeft || token.StripRight || token.Content == "" {
			return nil, unsupported("the matching rule of added token", token.Content)
		}
		t.added[token.Content], t.texts[token.ID] = token.ID, token.Content
		if token.Special {
			delete(t.texts, token.ID)
		}
		choices = append(choices, regexp.QuoteMeta(token.Content))
	}
	if t.addedPattern, err = regexp.Compile(strings.Join(choices, "|")); err != nil {
		return nil, err
	}
	t.addedPattern.Longest()
	return t, nil
}

// EncodeChat gives the ids of one user message in the chat template, ready for the reply. Releases
// of transformers disagree about a few texts: the newest one's ids come first, then any others.
func (t *Tokenizer) EncodeChat(prompt string) ([][]int, error) {
	text, err := t.chat.render(prompt)
	if err = cmp.Or(err, checkSettled(prompt)); err != nil {
		return nil, err
	}
	var encodings [][]int
	for _, split := range t.splitters {
		ids := t.encode(text, split)
		if len(ids) == 0 {
			return nil, errors.New("the chat template gives no tokens")
		}
		encodings = append(encodings, ids)
	}
	return slices.CompactFunc(encodings, slices.Equal), nil
}

func (t *Tokenizer) encode(text string, split splitter) (ids []int) {
	done := 0
	encodeUpTo := func(end int) {
		for _, word := range split.words(text[done:end]) {
			ids = t.bpe.appendWord(ids, word)
		}
	}
	for _, match := range t.addedPattern.FindAllStringIndex(text, -1) {
		encodeUpTo(match[0])
		ids, done = append(ids, t.added[text[match[0]:match[1]]]), match[1]
	}
	encodeUpTo(len(text))
	return ids
}

// Decode gives the text of the ids, without special tokens. A broken character becomes U+FFFD.
func (t *Tokenizer) Decode(ids []int) string {
	var raw []byte
	for _, id := range ids {
		raw = appendBytes(raw, t.texts[id])
	}
	// This decoder replaces each maximal invalid sequence, as Rust does, and never fails.
	text, _ := unicode.UTF8.NewDecoder().Bytes(raw)
	return string(text)
}
