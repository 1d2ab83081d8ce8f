package identity

import "sync/atomic"

// spellings remembers how some keys are written, since base58 is slow and one call writes the same few keys
// many times. A key has one place, which the latest takes.
type spellings [256]atomic.Pointer[spelling]

type spelling struct {
	key  [32]byte
	text string
}

var agentSpellings, nodeSpellings spellings

func (s *spellings) of(key [32]byte, spell func() string) string {
	place := &s[key[0]]
	known := place.Load()
	if known == nil || known.key != key {
		known = &spelling{key, spell()}
		place.Store(known)
	}
	return known.text
}
