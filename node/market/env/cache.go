package env

import (
	"bytes"
	"crypto/sha256"
	"math"
	"slices"
	"strconv"

	"github.com/fxamacker/cbor/v2"

	"hanse/internal/store"
	"hanse/node/market/task"
)

// A cache is a large value that can be worked out again from the chains. It is stored in parts, each in a commit of
// its own, and its hash comes last. So one that a crash left half written reads as absent.

const cachePart = 512 << 10

// Only constant options can make this fail.
var cacheDecoder, _ = cbor.DecOptions{MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DecMode()

func partKey(key string, part int) string { return key + "/" + strconv.Itoa(part) }

// SaveCache only logs a failure, which costs the next start some time.
func (e *Env) SaveCache(key string, value any) {
	raw := task.Encode(value)
	sum := sha256.Sum256(raw)
	parts := slices.Collect(slices.Chunk(raw, cachePart))
	var err error
	for i := 0; i < len(parts) && err == nil; i++ {
		err = e.Store.Update(func(tx *store.Tx) error {
			tx.Set(partKey(key, i), parts[i])
			if i == len(parts)-1 {
				tx.Delete(partKey(key, i+1))
				tx.Set(key, sum[:])
			}
			return nil
		})
	}
	if err != nil {
		e.Log.Warn("cannot store what was read of the chains, so the next start reads them again", "error", err)
	}
}

// LoadCache reports whether a whole value was stored.
func LoadCache[T any](s *store.Store, key string) (value T, ok bool) {
	var raw []byte
	for i := 0; ; i++ {
		part, err := s.Get(partKey(key, i))
		if err != nil {
			break
		}
		raw = append(raw, part...)
	}
	want, _ := s.Get(key) // Without it, nothing matches.
	sum := sha256.Sum256(raw)
	ok = bytes.Equal(want, sum[:]) && cacheDecoder.Unmarshal(raw, &value) == nil
	return value, ok
}
