package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"unicode"

	"github.com/dlclark/regexp2"
	"golang.org/x/text/unicode/rangetable"
)

const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

var settledUnicode = rangetable.Assigned("15.0.0")

// checkSettled refuses the newest letters and digits. Whether a tokenizer takes them for such
// depends on its Unicode tables, so two honest programs could split the text differently.
func checkSettled(text string) error {
	for _, r := range text {
		if (unicode.IsLetter(r) || unicode.IsNumber(r)) && !unicode.Is(settledUnicode, r) {
			return fmt.Errorf("the prompt has %U, a letter or digit newer than Unicode 15, about which tokenizers disagree", r)
		}
	}
	return nil
}

// component is a stage of tokenizer.json.
type component struct {
	Type        string      `json:"type"`
	Steps       []component `json:"pretokenizers"`
	Individual  bool        `json:"individual_digits"`
	PrefixSpace bool        `json:"add_prefix_space"`
	UseRegex    *bool       `json:"use_regex"`
	Behavior    string      `json:"behavior"`
	Invert      bool        `json:"invert"`
	Pattern     struct {
		Regex string `json:"Regex"`
	} `json:"pattern"`
}

// splitter cuts text before and after each match of its first pattern, then of the next, and so on.
type splitter []*regexp2.Regexp

func newSplitters(class string, pre component) ([]splitter, error) {
	steps := pre.Steps
	if pre.Type != "Sequence" {
		steps = []component{pre}
	}
	declared, err := newSplitter(steps)
	if err != nil {
		return nil, err
	}
	switch class {
	case "GPT2Tokenizer", "GPT2TokenizerFast":
		// For this class, transformers 5 ignores the steps that the file declares; 4 follows them.
		return []splitter{{regexp2.MustCompile(gpt2Pattern, regexp2.None)}, declared}, nil
	case "PreTrainedTokenizerFast", "PreTrainedTokenizer", "TokenizersBackend":
		return []splitter{declared}, nil
	}
	return nil, unsupported("tokenizer_class", cmp.Or(class, "null"))
}

func newSplitter(steps []component) (s splitter, err error) {
	if at := slices.IndexFunc(steps, func(c component) bool { return c.Type == "ByteLevel" }); at < 0 || at != len(steps)-1 {
		return nil, unsupported("a pre_tokenizer", "that does not end in ByteLevel")
	}
	for _, step := range steps {
		var pattern string
		switch {
		case step.Type == "Digits" && step.Individual:
			pattern = `\p{N}`
		case step.Type == "Digits":
			pattern = `\p{N}+`
		case step.Type == "Split" && step.Behavior == "Isolated" && !step.Invert && step.Pattern.Regex != "":
			pattern = step.Pattern.Regex
		case step.Type != "ByteLevel" || step.PrefixSpace:
			return nil, unsupported("this form of pre_tokenizer", step.Type)
		case step.UseRegex == nil || *step.UseRegex:
			pattern = gpt2Pattern
		default:
			continue
		}
		compiled, err := regexp2.Compile(pattern, regexp2.None)
		if err != nil {
			return nil, unsupported("pattern", pattern)
		}
		s = append(s, compiled)
	}
	return s, nil
}

func (s splitter) words(text string) (words []string) {
	s.cut([]rune(text), func(word []rune) { words = append(words, string(word)) })
	return words
}

func (s splitter) cut(text []rune, emit func([]rune)) {
	if len(text) == 0 {
		return
	}
	if len(s) == 0 {
		emit(text)
		return
	}
	done := 0
	// A search fails only by its timeout, and none is set.
	for match, _ := s[0].FindRunesMatch(text); match != nil; match, _ = s[0].FindNextMatch(match) {
		s[1:].cut(text[done:match.Index], emit)
		done = match.Index + match.Length
		s[1:].cut(text[match.Index:done], emit)
	}
	s[1:].cut(text[done:], emit)
}
