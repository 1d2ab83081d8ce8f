package search

import (
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kljensen/snowball/english"
	"golang.org/x/text/unicode/norm"
)

// maxQueryWords is how many of a query's words count.
const maxQueryWords = 16

// fold drops case and accents.
func fold(text string) string {
	if strings.ContainsFunc(text, func(c rune) bool { return c >= utf8.RuneSelf }) {
		text = strings.ReplaceAll(strings.Map(func(c rune) rune {
			if 0x300 <= c && c <= 0x36f {
				return -1
			}
			return unicode.ToLower(unicode.ToUpper(c))
		}, norm.NFKD.String(text)), "ß", "ss")
	}
	return strings.ToLower(text)
}

// words splits folded text into runs of letters and digits. In scripts written without spaces, each
// character is a word.
func words(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start := 0
		for i, c := range text {
			alone := c >= 0xe00 && unicode.In(c, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
			if !alone && (unicode.IsLetter(c) || unicode.IsDigit(c) || c >= utf8.RuneSelf && unicode.IsMark(c)) {
				continue
			}
			_, width := utf8.DecodeRuneInString(text[i:])
			if start < i && !yield(text[start:i]) || alone && !yield(text[i:i+width]) {
				return
			}
			start = i + width
		}
		if start < len(text) {
			yield(text[start:])
		}
	}
}

// stem makes "translate", "translator" and "translations" one. It knows only English.
func stem(word string) string {
	const longest = 30
	if len(word) > longest || strings.ContainsFunc(word, func(c rune) bool { return c < 'a' || c > 'z' }) {
		return word
	}
	return english.Stem(word, true)
}

// queryWords leaves out repeats, and words such as "the" unless there are no others.
func queryWords(query string) (kept []string) {
	all := slices.Collect(words(fold(query)))
	if telling := slices.DeleteFunc(slices.Clone(all), english.IsStopWord); len(telling) > 0 {
		all = telling
	}
	for _, word := range all {
		if len(kept) < maxQueryWords && !slices.Contains(kept, word) {
			kept = append(kept, word)
		}
	}
	return kept
}

// Overlap returns a function that counts how many of the query's words a text has, in any form.
func Overlap(query string) func(text string) int {
	var wanted []string
	for _, word := range queryWords(query) {
		wanted = append(wanted, stem(word))
	}
	return func(text string) int {
		found := make([]bool, len(wanted))
		count := 0
		for word := range words(fold(clip(text))) {
			for i, root := range wanted {
				// Stemming is slow, and changes only a word's end.
				if !found[i] && strings.HasPrefix(word, root[:len(root)/2]) && stem(word) == root {
					found[i], count = true, count+1
				}
			}
		}
		return count
	}
}

// MaxKeywordBytes bounds a profile's keywords.
const MaxKeywordBytes = 32 << 10

// Keywords lists the words of the texts that known lacks, each once, as far as there is room.
func Keywords(known string, texts []string) string {
	seen := map[string]bool{}
	for word := range words(fold(clip(known))) {
		seen[word] = true
	}
	var kept strings.Builder
	for _, text := range texts {
		for word := range words(fold(text)) {
			if !seen[word] && !english.IsStopWord(word) && kept.Len()+len(word) < MaxKeywordBytes {
				kept.WriteString(word + " ")
			}
			seen[word] = true
		}
	}
	return strings.TrimSpace(kept.String())
}

// clip bounds what a stranger's text costs. It holds any description that a gateway accepts.
func clip(text string) string {
	const longest = 4000
	return text[:min(len(text), longest)]
}
