package buy

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/node/call"
)

const (
	// unreadPrefix holds the id that an order was given, until a caller has been told how its call ended.
	unreadPrefix = "purchase-unread/"
	// unreadDelay is how long changes gather before they get a commit of their own.
	unreadDelay = 100 * time.Millisecond
	// marksPerCommit is well within what one commit holds.
	marksPerCommit = 500
)

// unread names the orders that ask to rejoin. While an equal order's outcome has reached no caller, it gives
// that one's id again, so that a caller who lost the reply, and the id with it, does not pay twice.
//
// No caller waits for its writes. A paid call's id is in the commit that holds its payment, so a crash can
// only repeat a free call, or give an outcome a second time.
type unread struct {
	db     *store.Store
	writes *work.Queue[string]

	mu sync.Mutex
	// unsaved is what the disk may not have yet, by key.
	unsaved map[string]mark
}

// mark is the latest call of an order.
type mark struct {
	id   string
	told bool
}

func newUnread(cfg Config) *unread {
	u := &unread{db: cfg.Store, unsaved: map[string]mark{}}
	u.writes = work.New(work.Options{Kind: "record", Log: cfg.Log, Monitor: cfg.Monitor}, func(ctx context.Context, _ string) error {
		if err := work.Sleep(ctx, unreadDelay); err != nil {
			return err
		}
		return u.flush()
	})
	return u
}

// unreadKey takes a call's whole id, in which the order's hash stands before the first dot.
func unreadKey(id string) string {
	stem, _, _ := strings.Cut(id, ".")
	return unreadPrefix + stem
}

// name returns an id, as the account sees it, for the order with this hash.
func (u *unread) name(account call.Account, orderHash string) (id string, rejoined bool, err error) {
	stem := orderHash[:12]
	key := unreadKey(account.Scope(stem))
	u.mu.Lock()
	defer u.mu.Unlock()
	id, err = u.waiting(key)
	if id != "" || err != nil {
		return id, true, err
	}
	id = stem + "." + call.NewID()[:10]
	u.set(key, mark{id: id})
	return id, false, nil
}

// waiting returns the id whose outcome no caller has, if there is one. It needs the lock.
func (u *unread) waiting(key string) (string, error) {
	if latest, ok := u.unsaved[key]; ok {
		if latest.told {
			return "", nil
		}
		return latest.id, nil
	}
	id, err := store.OrZero(u.db.Get(key))
	return string(id), err
}

// set needs the lock.
func (u *unread) set(key string, latest mark) {
	u.unsaved[key] = latest
	u.writes.Start("of unread calls")
}

// Tell is Result for a caller that lasts as long as ctx. An outcome that finds it still there counts as told.
func (h Handle) Tell(ctx, waiting context.Context) (*call.Result, error) {
	result, err := h.Result(waiting)
	over := err == nil && result.Status != call.Pending || err != nil && !fault.From(err).Charged
	if over && ctx.Err() == nil {
		h.Told()
	}
	return result, err
}

// Told records that the call's own account has its outcome, so that an equal order starts anew.
func (h Handle) Told() {
	if !strings.Contains(h.ID, ".") || call.OwnerOf(h.ID) != h.viewer {
		return
	}
	u, key, id := h.buyer.unread, unreadKey(h.ID), h.viewer.Short(h.ID)
	u.mu.Lock()
	defer u.mu.Unlock()
	if waiting, _ := u.waiting(key); waiting == id { // Unreadable is absent.
		u.set(key, mark{id: id, told: true})
	}
}

// save adds a mark, if the disk may lack it, to a commit.
func (u *unread) save(tx *store.Tx, key string) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch latest, unsaved := u.unsaved[key]; {
	case latest.told:
		tx.Delete(key)
	case unsaved:
		tx.SetFor(key, []byte(latest.id), call.KeepFree)
	}
	return nil
}

// flush writes all that is unsaved. A mark never goes back to an earlier value, so one that has not changed meanwhile is on disk.
func (u *unread) flush() error {
	u.mu.Lock()
	before := maps.Clone(u.unsaved)
	u.mu.Unlock()
	if err := work.InBatches(u.db.Update, marksPerCommit, slices.Collect(maps.Keys(before)), u.save); err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.unsaved, func(key string, latest mark) bool { return before[key] == latest })
	return nil
}
