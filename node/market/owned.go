package market

import (
	"context"
	"slices"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/market/board"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// Owned lists the tasks that a human posted here, newest first. A posting that failed may be
// among them, and names no task.
func (m *Market) Owned(account string, limit, offset int) (ids []task.ID, err error) {
	err = m.env.Store.Scan(ownedPrefix+identity.Digest(account).String(), "", func(_ string, id []byte) error {
		offset--
		if offset < 0 {
			ids = append(ids, task.ID(id))
		}
		if len(ids) >= limit {
			return store.Stop
		}
		return nil
	})
	return ids, err
}

// OwnedFiles reads a page of a human's tasks from their hosts, and says whether there is another.
// It leaves out the postings that failed, and tasks of which nothing can be had now.
func (m *Market) OwnedFiles(ctx context.Context, account string, limit, offset int) (files []*task.File, more bool, err error) {
	ids, err := m.Owned(account, limit+1, offset)
	files, _ = work.Map(ids[:min(len(ids), limit)], func(id task.ID) (*task.File, error) { return m.Get(ctx, id) })
	return slices.DeleteFunc(files, func(f *task.File) bool { return f == nil || !m.Owns(account, &f.Task) }), len(ids) > limit, err
}

// Owns reports whether a human posted the task through this node.
func (m *Market) Owns(account string, t *task.Task) bool {
	owner, err := m.env.Store.Get(ownerPrefix + t.ID.Key())
	return err == nil && string(owner) == account && postedByHumanAt(t, m.env.Self)
}

// CertOf is this node's own word on a poster. It cannot check another node's accounts.
func (m *Market) CertOf(t *task.Task) string {
	switch {
	case m.env.Backed == nil:
	case postedByHumanAt(t, m.env.Self):
		return "certified_human"
	case !t.Poster.Human() && m.env.Backed(t.Poster.Agent):
		return "certified_agent"
	}
	return "none"
}

// postingSlot is where the task is noted that a person posts under an idempotency key.
func postingSlot(account, key string) string {
	return "market/posting-key/" + identity.Digest(account, key).String()
}

// postedEarlier returns the task in a slot, if there is one. A person who lost the reply may have
// changed the text or the wallet since, and must still not pay twice.
func (m *Market) postedEarlier(ctx context.Context, slot string) (*task.File, error) {
	id, err := store.OrZero(m.env.Store.Get(slot))
	if id == nil {
		return nil, err
	}
	return m.readIfPosted(ctx, task.ID(id))
}

// readIfPosted returns nil if the host never took the posting.
func (m *Market) readIfPosted(ctx context.Context, id task.ID) (*task.File, error) {
	file, err := m.env.Read(ctx, wire.Inquiry{ID: id})
	if fault.Is(err, task.ErrNoTask.Code) {
		return nil, nil
	}
	return file, err
}

// ReviewWindow is how long the poster of a new task will have to answer a delivery.
func (m *Market) ReviewWindow() time.Duration { return m.env.ReviewWindow }

// Records are those of a task's poster and, if it has one, of its judge.
func (m *Market) Records(t *task.Task) (poster board.Record, judge *board.Record) {
	if t.Judging != nil {
		judge = new(m.Board.Record(t.Judging.Judge))
	}
	return m.Board.PosterRecord(t), judge
}

func postedByHumanAt(t *task.Task, home identity.NodeKey) bool {
	return t.Poster.Human() && t.Poster.HomeOf(t.ID) == home
}
