// Package onetime keeps values in memory under secrets that expire.
package onetime

import (
	"crypto/rand"
	"crypto/sha256"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Box is safe for concurrent use. When it is full, the oldest value gives way.
type Box[T any] struct {
	life time.Duration
	// Secrets are hashed, so that the time of a look-up says nothing of them.
	held *lru.Cache[[sha256.Size]byte, entry[T]]
}

type entry[T any] struct {
	value T
	until time.Time
}

// New makes a box for size values, each of which lasts for life.
func New[T any](size int, life time.Duration) *Box[T] {
	held, _ := lru.New[[sha256.Size]byte, entry[T]](size) // Only a size below 1 fails.
	return &Box[T]{life, held}
}

// Issue keeps a value under a new secret.
func (b *Box[T]) Issue(value T) (secret string) {
	secret = rand.Text()
	b.Put(secret, value)
	return secret
}

// Put keeps a value under a secret that the caller made.
func (b *Box[T]) Put(secret string, value T) {
	b.held.Add(sha256.Sum256([]byte(secret)), entry[T]{value, time.Now().Add(b.life)})
}

// Peek leaves the value in the box.
func (b *Box[T]) Peek(secret string) (value T, ok bool) {
	if e, held := b.held.Peek(sha256.Sum256([]byte(secret))); held && time.Now().Before(e.until) {
		return e.value, true
	}
	return value, false
}

// Take succeeds once for each secret.
func (b *Box[T]) Take(secret string) (value T, ok bool) {
	if held, ok := b.Peek(secret); ok && b.held.Remove(sha256.Sum256([]byte(secret))) {
		return held, true
	}
	return value, false
}
