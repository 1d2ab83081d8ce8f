package identity

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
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

// NewSealer encrypts under a key that is derived for one purpose. It chooses each nonce itself, so pass it none.
func NewSealer(secret []byte, purpose string) cipher.AEAD {
	// These fail only for a key of another size.
	key, _ := hkdf.Key(sha256.New, secret, nil, purpose, 32)
	block, _ := aes.NewCipher(key)
	sealer, _ := cipher.NewGCMWithRandomNonce(block)
	return sealer
}
