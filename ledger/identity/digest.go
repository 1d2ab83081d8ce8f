package identity

import (
	"crypto/sha256"
	"strconv"
)

// Digest hashes parts so that no two lists of them collide. Nonces are derived with it, so it must never change.
func Digest(parts ...string) Hash {
	text := make([]byte, 0, 256)
	for _, part := range parts {
		text = strconv.AppendInt(text, int64(len(part)), 10)
		text = append(append(text, ':'), part...)
	}
	return sha256.Sum256(text)
}
