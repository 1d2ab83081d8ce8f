package store

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// deleted is the expiry of a deleted key, which is long past.
const deleted = 1

// write is a key's new value.
type write struct {
	value []byte
	// expiresAt is in Unix seconds; zero means never.
	expiresAt uint64
}

func (w write) isGone() bool { return w.expiresAt != 0 && w.expiresAt <= uint64(time.Now().Unix()) }

// recent holds the writes that Badger has not been given yet. Only the writer adds to it. A key keeps its
// earlier values, for the readers of earlier commits.
type recent struct {
	mu sync.RWMutex
	// keys is in order.
	keys []*versions
}

// versions is what one key has held.
type versions struct {
	key    string
	newest *version
}

type version struct {
	write
	commit uint64
	older  *version
}

func (r *recent) find(key string) (index int, found bool) {
	return slices.BinarySearchFunc(r.keys, key, func(h *versions, key string) int { return strings.Compare(h.key, key) })
}

// add returns the key's versions, of which the newest is now the write.
func (r *recent) add(key string, w write, commit uint64) *versions {
	index, found := r.find(key)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !found {
		r.keys = slices.Insert(r.keys, index, &versions{key: key})
	}
	h := r.keys[index]
	h.newest = &version{write: w, commit: commit, older: h.newest}
	return h
}

// get returns the key's last write up to a commit.
func (r *recent) get(key string, commit uint64) (write, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	index, found := r.find(key)
	if !found {
		return write{}, false
	}
	return r.keys[index].asOf(commit)
}

// first is get for the first key under prefix that is not before from. The key is empty if there is none.
func (r *recent) first(prefix, from string, commit uint64) (string, write) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	index, _ := r.find(from)
	for _, h := range r.keys[index:] {
		if !strings.HasPrefix(h.key, prefix) {
			break
		}
		if w, ok := h.asOf(commit); ok {
			return h.key, w
		}
	}
	return "", write{}
}

func (h *versions) asOf(commit uint64) (write, bool) {
	for v := h.newest; v != nil; v = v.older {
		if v.commit <= commit {
			return v.write, true
		}
	}
	return write{}, false
}
