package tokenizer

import (
	"cmp"
	"container/heap"
	"encoding/json/v2"
	"fmt"
	"strings"
)

// A byte-level vocabulary writes each byte as a visible character.
var symbolOf, byteOf = func() (symbols [256]rune, bytes map[rune]byte) {
	bytes = map[rune]byte{}
	spare := rune(256)
	for b := range rune(256) {
		symbols[b] = b
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			symbols[b] = spare
			spare++
		}
		bytes[symbols[b]] = byte(b)
	}
	return symbols, bytes
}()

// appendBytes appends what a token stands for. One that is not all symbols stands for itself.
func appendBytes(raw []byte, token string) []byte {
	start := len(raw)
	for _, symbol := range token {
		b, ok := byteOf[symbol]
		if !ok {
			return append(raw[:start], token...)
		}
		raw = append(raw, b)
	}
	return raw
}

type bpeFile struct {
	Type       string         `json:"type"`
	Vocabulary map[string]int `json:"vocab"`
	Merges     []mergeRule    `json:"merges"`
	WholeWords bool           `json:"ignore_merges"`
	Dropout    float64        `json:"dropout"`
	Unknown    string         `json:"unk_token"`
	Prefix     string         `json:"continuing_subword_prefix"`
	Suffix     string         `json:"end_of_word_suffix"`
	Fallback   bool           `json:"byte_fallback"`
}

// mergeRule is written as "a b" or as ["a", "b"].
type mergeRule [2]string

func (r *mergeRule) UnmarshalJSON(text []byte) error {
	if text[0] == '[' {
		return json.Unmarshal(text, (*[2]string)(r))
	}
	err := json.Unmarshal(text, &r[0])
	r[0], r[1], _ = strings.Cut(r[0], " ")
	return err
}

type bpe struct {
	// ofByte is -1 for a byte that the vocabulary lacks. Such bytes are dropped, as by Hugging Face.
	ofByte [256]int
	merges map[[2]int]merge
	// wholeWords is the vocabulary, if a word found in it is to skip the merges.
	wholeWords map[string]int
}

type merge struct{ rank, result int }

func newBPE(file bpeFile) (*bpe, error) {
	switch {
	case cmp.Or(file.Type, "BPE") != "BPE":
		return nil, unsupported("model", file.Type)
	case file.Dropout != 0 || file.Fallback || file.Unknown+file.Prefix+file.Suffix != "":
		return nil, unsupported("BPE with", "dropout, byte_fallback, an unk_token or a word affix")
	}
	b := &bpe{merges: make(map[[2]int]merge, len(file.Merges))}
	id := func(token string) int {
		if id, ok := file.Vocabulary[token]; ok {
			return id
		}
		return -1
	}
	for i, symbol := range symbolOf {
		b.ofByte[i] = id(string(symbol))
	}
	for rank, rule := range file.Merges {
		left, right, result := id(rule[0]), id(rule[1]), id(rule[0]+rule[1])
		if min(left, right, result) < 0 {
			return nil, fmt.Errorf("tokenizer: merge %q is outside the vocabulary", rule)
		}
		b.merges[[2]int{left, right}] = merge{rank, result}
	}
	if file.WholeWords {
		b.wholeWords = file.Vocabulary
	}
	return b, nil
}

// appendWord applies the merges, lowest rank first and then leftmost, in n log n time.
func (b *bpe) appendWord(ids []int, word string) []int {
	if b.wholeWords != nil {
		var symbols []rune
		for i := range len(word) {
			symbols = append(symbols, symbolOf[word[i]])
		}
		if id, ok := b.wholeWords[string(symbols)]; ok {
			return append(ids, id)
		}
	}
	// The parts form a linked list between two sentinels. A part merged away has the id -1 too.
	type part struct{ id, previous, next int }
	parts := []part{{-1, 0, 1}}
	for i := range len(word) {
		if id := b.ofByte[word[i]]; id >= 0 {
			parts = append(parts, part{id, len(parts) - 1, len(parts) + 1})
		}
	}
	parts = append(parts, part{-1, len(parts) - 1, len(parts)})

	var queue candidates
	pairAt := func(i int) [2]int { return [2]int{parts[i].id, parts[parts[i].next].id} }
	consider := func(i int) {
		if m, ok := b.merges[pairAt(i)]; ok {
			heap.Push(&queue, candidate{m, i, pairAt(i)})
		}
	}
	for i := range len(parts) - 1 {
		consider(i)
	}
	for queue.Len() > 0 {
		c := heap.Pop(&queue).(candidate)
		if pairAt(c.at) != c.pair {
			continue
		}
		left := &parts[c.at]
		right := &parts[left.next]
		left.id, left.next, right.id = c.result, right.next, -1
		parts[left.next].previous = c.at
		consider(left.previous)
		consider(c.at)
	}
	for _, p := range parts {
		if p.id >= 0 {
			ids = append(ids, p.id)
		}
	}
	return ids
}

// candidate is a merge that is possible while its pair still stands at that place.
type candidate struct {
	merge
	at   int
	pair [2]int
}

type candidates []candidate

func (q candidates) Len() int           { return len(q) }
func (q candidates) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q candidates) Less(i, j int) bool { return cmp.Or(q[i].rank-q[j].rank, q[i].at-q[j].at) < 0 }
func (q *candidates) Push(c any)        { *q = append(*q, c.(candidate)) }
func (q *candidates) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
