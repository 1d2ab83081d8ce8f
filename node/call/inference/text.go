package inference

import "unicode/utf8"

// Text estimates how many tokens some text has, with no model's vocabulary. It may be fed in pieces.
type Text struct {
	bytes int64
	// words counts runs of lower-case letters, letters what is in them, and others every other byte but a lone space.
	words, letters, others int64
	// wide counts the characters outside ASCII.
	wide int64
	// media counts pictures, sounds and files.
	media int64
	last  byte
}

// mediaTokens is about the most that any model makes of one picture, and usualMediaTokens what most do.
const mediaTokens, usualMediaTokens = 16_384, 256

// Add counts more text.
func (t *Text) Add(text []byte) {
	t.bytes += int64(len(text))
	for _, b := range text {
		switch {
		case isLower(b) && isLower(t.last):
			t.letters++
		case isLower(b):
			t.letters++
			t.words++
		case b == ' ' && t.last != ' ':
		default:
			t.others++
		}
		if b >= utf8.RuneSelf && utf8.RuneStart(b) {
			t.wide++
		}
		t.last = b
	}
}

func isLower(b byte) bool { return 'a' <= b && b <= 'z' }

// Possible is what no tokenizer exceeds: a token for each byte.
func (t Text) Possible() int64 { return t.bytes + t.media*mediaTokens }

// Most is what real text hardly exceeds: a token for each word, each third letter and each other byte.
// That is about twice the true count of English.
func (t Text) Most() int64 { return t.words + t.letters/3 + t.others + t.media*mediaTokens }

// Likely is for a call whose server did not count: a token for four bytes of ASCII, and for each other character.
func (t Text) Likely() int64 {
	return (max(0, t.bytes-3*t.wide)+3)/4 + t.wide + t.media*usualMediaTokens
}
