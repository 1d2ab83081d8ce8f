package env

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/fxamacker/cbor/v2"

	"hanse/internal/store"
)

// A cache is a long run of values that can be worked out again from the chains. It is stored in parts, each in a commit
// of its own. Their count is deleted first and written last, so one that a crash left half written reads as empty.

const cachePart = 512 << 10

// Only constant options can make this fail.
var cacheDecoder, _ = cbor.DecOptions{MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DecMode()

type cache struct {
	store *store.Store
	key   string
	// next is the part to read or write, and parts their count, for a reader.
	next, parts int
	unread      bytes.Reader
}

func (c *cache) nextKey() string {
	c.next++
	return c.key + "/" + strconv.Itoa(c.next)
}

func (c *cache) Write(p []byte) (int, error) {
	for part := range slices.Chunk(bytes.Clone(p), cachePart) {
		err := c.store.Update(func(tx *store.Tx) error {
			tx.Delete(c.key)
			tx.Set(c.nextKey(), part)
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (c *cache) Read(p []byte) (int, error) {
	if c.unread.Len() == 0 {
		if c.next == c.parts {
			return 0, io.EOF
		}
		part, err := c.store.Get(c.nextKey())
		if err != nil {
			return 0, err
		}
		c.unread.Reset(part)
	}
	return c.unread.Read(p)
}

// SaveCache only logs a failure, which costs the next start some time.
func (e *Env) SaveCache(key string, write func(*cbor.Encoder) error) {
	c := &cache{store: e.Store, key: key}
	buffer := bufio.NewWriterSize(c, cachePart)
	err := cmp.Or(write(cbor.NewEncoder(buffer)), buffer.Flush())
	if err == nil {
		err = e.Store.Save(key, c.next)
	}
	if err != nil {
		e.Log.Warn("cannot store what was read of the chains, so the next start reads them again", "error", err)
	}
}

// OpenCache gives the values that SaveCache wrote, and then io.EOF.
func (e *Env) OpenCache(key string) *cbor.Decoder {
	parts, _ := store.Load[int](e.Store, key) // Without a count, it is empty.
	return cacheDecoder.NewDecoder(&cache{store: e.Store, key: key, parts: parts})
}
