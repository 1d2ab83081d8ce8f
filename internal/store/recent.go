package store

import (
	"slices"
	"strings"
	"sync"
	"time"

	"hanse/internal/merge"
)

// deleted is the expiry of a deleted key, which is long past.
const deleted = 1

// write is a key's new value.
type write struct {
	value []byte
	// expiresAt is in Unix seconds; zero means never.
	expiresAt uint64
	// archived asks the flush to put the value in a pack.
	archived bool
}

func (w write) isGone() bool { return w.expiresAt != 0 && w.expiresAt <= uint64(time.Now().Unix()) }

// recent holds the writes that Badger has not been given yet. Only the writer adds to it. A key keeps its
// earlier values, for the readers of earlier commits.
type recent struct {
	mu   sync.Mutex
	keys map[string]*versions
	// New keys wait in unsorted until a scan needs them in sorted.
	sorted, unsorted []*versions
}

func newRecent() *recent { return &recent{keys: map[string]*versions{}} }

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

// add returns the key's versions, of which the newest is now the write, and the one that was the newest before.
func (r *recent) add(key string, w write, commit uint64) (h *versions, replaced *version) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h = r.keys[key]
	if h == nil {
		h = &versions{key: key}
		r.keys[key], r.unsorted = h, append(r.unsorted, h)
	}
	replaced = h.newest
	h.newest = &version{write: w, commit: commit, older: replaced}
	// No reader sees the middle of a commit.
	if replaced != nil && replaced.commit == commit {
		h.newest.older = replaced.older
	}
	return h, replaced
}

// get returns the key's last write up to a commit.
func (r *recent) get(key string, commit uint64) (write, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.keys[key]
	if h == nil {
		return write{}, false
	}
	return h.asOf(commit)
}

// first is get for the first key under prefix that is not before from. The key is empty if there is none.
func (r *recent) first(prefix, from string, commit uint64) (string, write) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sort()
	for _, h := range r.sorted[indexOf(r.sorted, from):] {
		if !strings.HasPrefix(h.key, prefix) {
			break
		}
		if w, ok := h.asOf(commit); ok {
			return h.key, w
		}
	}
	return "", write{}
}

func (r *recent) sort() {
	slices.SortFunc(r.unsorted, compareKeys)
	r.sorted = merge.Sorted(r.sorted, r.unsorted, compareKeys)
	r.unsorted = r.unsorted[:0]
}

func compareKeys(a, b *versions) int { return strings.Compare(a.key, b.key) }

func indexOf(sorted []*versions, key string) int {
	index, _ := slices.BinarySearchFunc(sorted, key, func(h *versions, key string) int { return strings.Compare(h.key, key) })
	return index
}

func (h *versions) asOf(commit uint64) (write, bool) {
	for v := h.newest; v != nil; v = v.older {
		if v.commit <= commit {
			return v.write, true
		}
	}
	return write{}, false
}
