package store

import (
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
)

// latest is the snapshot after the last commit, which all readers share. A transaction of a reader's own
// would first wait for the commit under way, and so for the disk. A read-only one changes nothing as it reads.
type latest struct {
	mu  sync.RWMutex
	now *shared
}

type shared struct {
	txn *badger.Txn
	// users counts the readers, and latest itself.
	users atomic.Int64
}

func (s *shared) release() {
	if s != nil && s.users.Add(-1) == 0 {
		s.txn.Discard()
	}
}

func (l *latest) hold() *shared {
	l.mu.RLock()
	defer l.mu.RUnlock()
	l.now.users.Add(1)
	return l.now
}

// renew must come between a commit and its answers. It returns the number of that commit.
func (l *latest) renew(db *badger.DB) uint64 {
	next := &shared{txn: db.NewTransaction(false)}
	next.users.Store(1)
	l.mu.Lock()
	old := l.now
	l.now = next
	l.mu.Unlock()
	old.release()
	return next.txn.ReadTs()
}
