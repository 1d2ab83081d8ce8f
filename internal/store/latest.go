package store

import (
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
)

// latest is the snapshot after the last commit, which all readers share.
type latest struct {
	mu  sync.RWMutex
	now snapshot
}

// base is what Badger held after a flush. A transaction of a reader's own would first wait for the flush under
// way, and so for the disk. A read-only one changes nothing as it reads.
type base struct {
	txn *badger.Txn
	// users counts the readers, and latest itself.
	users atomic.Int64
}

func newBase(db *badger.DB) *base { return &base{txn: db.NewTransaction(false)} }

func (b *base) release() {
	if b != nil && b.users.Add(-1) == 0 {
		b.txn.Discard()
	}
}

// hold returns a snapshot whose base the caller must release.
func (l *latest) hold() snapshot {
	l.mu.RLock()
	defer l.mu.RUnlock()
	l.now.base.users.Add(1)
	return l.now
}

// renew must come between a commit and its answers.
func (l *latest) renew(next snapshot) {
	next.base.users.Add(1)
	l.mu.Lock()
	old := l.now
	l.now = next
	l.mu.Unlock()
	old.base.release()
}
