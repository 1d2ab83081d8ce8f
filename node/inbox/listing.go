package inbox

import (
	"slices"

	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

// EventQuery selects among an agent's events.
type EventQuery struct {
	// After is a Sequence. With it the events come oldest first, and without it newest first.
	After  *uint64
	Type   string
	Unread bool
	Limit  int
}

// EventPage is some of an agent's events.
type EventPage struct {
	Events []Stored
	// Next is the After that gives what is newer than these.
	Next uint64
	More bool
	// Unread counts the whole inbox.
	Unread int
}

// Events reads an agent's inbox.
func (in *Inbox) Events(agent identity.AgentID, q EventQuery) (page EventPage, err error) {
	if q.After != nil {
		page.Next = *q.After
	}
	err = in.store.View(func(r store.Reader) error {
		var found []mark
		err := eachMark(r, agent, func(m mark) error {
			if m.Read == 0 {
				page.Unread++
			}
			if m.Sequence > page.Next && (q.Type == "" || q.Type == m.Type) && (!q.Unread || m.Read == 0) {
				found = append(found, m)
			}
			return nil
		})
		if q.After == nil {
			slices.Reverse(found)
		}
		page.More = len(found) > q.Limit
		for i := 0; err == nil && i < min(len(found), q.Limit); i++ {
			var event Stored
			if event, err = store.OrZero(found[i].event(r, agent)); event.ID != "" {
				page.Events, page.Next = append(page.Events, event), max(page.Next, event.Sequence)
			}
		}
		return err
	})
	return page, err
}

// MarkRead marks an agent's events up to a Sequence, and those with the ids. It returns how many were unread.
func (in *Inbox) MarkRead(agent identity.AgentID, upTo uint64, ids []string) (marked int, err error) {
	named, tails := map[string]bool{}, map[string]bool{}
	for _, id := range ids {
		named[id], tails[tailOf(id)] = true, true
	}
	chosen := map[uint64]bool{}
	// onPages has one of the chosen for each page.
	var onPages []uint64
	err = in.store.View(func(r store.Reader) error {
		return eachMark(r, agent, func(m mark) (err error) {
			if m.Sequence > upTo && len(ids) == 0 {
				return store.Stop
			}
			var event Stored
			if m.Read == 0 && m.Sequence > upTo && tails[m.Tail] {
				event, err = store.OrZero(m.event(r, agent))
			}
			if m.Read == 0 && (m.Sequence <= upTo || event.ID != "" && named[event.ID]) {
				chosen[m.Sequence], onPages = true, append(onPages, m.Sequence)
			}
			return err
		})
	})
	if err != nil {
		return 0, err
	}
	onPages = slices.CompactFunc(onPages, func(a, b uint64) bool { return a/pageMarks == b/pageMarks })
	err = work.InBatches(in.store.Update, 32, onPages, func(tx *store.Tx, sequence uint64) error {
		return changePage(tx, agent, sequence, func(m *mark) {
			if chosen[m.Sequence] && m.Read == 0 {
				m.Read = in.now().UnixMilli()
				marked++
			}
		})
	})
	return marked, err
}
