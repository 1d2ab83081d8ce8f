package market

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
)

// OwnedFiles reads a page of a human's tasks from their hosts, and says whether there is another.
// It leaves out the postings that failed, and tasks of which nothing can be had now.
func (m *Market) OwnedFiles(ctx context.Context, account string, limit, offset int) (files []*File, more bool, err error) {
	ids, err := m.Owned(account, limit+1, offset)
	files = make([]*File, min(len(ids), limit))
	var reading sync.WaitGroup
	for i := range files {
		reading.Go(func() { files[i], _ = m.Get(ctx, ids[i]) })
	}
	reading.Wait()
	return slices.DeleteFunc(files, func(f *File) bool { return f == nil || !m.Owns(account, &f.Task) }), len(ids) > limit, err
}

// Owns reports whether a human posted the task through this node.
func (m *Market) Owns(account string, t *Task) bool {
	owner, err := m.cfg.Store.Get(ownerPrefix + t.ID.key())
	return err == nil && string(owner) == account && m.postedByOwnHuman(t)
}

func (m *Market) postedByOwnHuman(t *Task) bool {
	return t.Poster.human() && t.Poster.home(t.ID) == m.self
}

// certOf is this node's own word on a poster. It cannot check another node's accounts.
func (m *Market) certOf(t *Task) string {
	switch {
	case m.cfg.Backed == nil:
	case m.postedByOwnHuman(t):
		return "certified_human"
	case !t.Poster.human() && m.cfg.Backed(t.Poster.Agent):
		return "certified_agent"
	}
	return "none"
}

// postingSlot is where the task is noted that a person posts under an idempotency key.
func postingSlot(account, key string) string {
	return "market/posting-key/" + digest(account, key).String()
}

// postedEarlier returns the task in a slot, if there is one. A person who lost the reply may have
// changed the text or the wallet since, and must still not pay twice.
func (m *Market) postedEarlier(ctx context.Context, slot string) (*File, error) {
	id, err := m.cfg.Store.Get(slot)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	file, err := m.read(ctx, inquiry{ID: ID(id)})
	if fault.Is(err, errNoTask.Code) {
		return nil, nil
	}
	return file, err
}

// ReviewWindow is how long the poster of a new task will have to answer a delivery.
func (m *Market) ReviewWindow() time.Duration { return m.cfg.ReviewWindow }
