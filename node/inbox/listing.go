package inbox

import (
	"slices"
	"time"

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
		var found []Stored
		err := r.Scan(markPrefix+string(agent[:]), "", func(key string, value []byte) error {
			m := readMark(value)
			if m.read == 0 {
				page.Unread++
			}
			if sequence := sequenceOf(key); sequence > page.Next && (q.Type == "" || q.Type == m.kind) && (!q.Unread || m.read == 0) {
				found = append(found, Stored{Sequence: sequence})
				if m.read != 0 {
					found[len(found)-1].Read = time.UnixMilli(m.read)
				}
			}
			return nil
		})
		if q.After == nil {
			slices.Reverse(found)
		}
		page.More = len(found) > q.Limit
		for i := 0; err == nil && i < min(len(found), q.Limit); i++ {
			var event Stored
			if event, err = store.OrZero(store.Load[Stored](r, eventPrefix+slot(agent, found[i].Sequence))); event.ID != "" {
				event.Sequence, event.Read = found[i].Sequence, found[i].Read
				page.Events, page.Next = append(page.Events, event), max(page.Next, event.Sequence)
			}
		}
		return err
	})
	return page, err
}

// MarkRead marks an agent's events up to a Sequence, and those with the ids. It returns how many were unread.
func (in *Inbox) MarkRead(agent identity.AgentID, upTo uint64, ids []string) (marked int, err error) {
	// A mark with no tail may be any event's.
	named, tails := map[string]bool{}, map[string]bool{"": len(ids) > 0}
	for _, id := range ids {
		named[id], tails[tailOf(id)] = true, true
	}
	var places []string
	err = in.store.View(func(r store.Reader) error {
		return r.Scan(markPrefix+string(agent[:]), "", func(key string, value []byte) (err error) {
			m, place, chosen := readMark(value), key[len(markPrefix):], sequenceOf(key) <= upTo
			if !chosen && len(ids) == 0 {
				return store.Stop
			}
			if !chosen && m.read == 0 && tails[m.tail] {
				var event Stored
				event, err = store.OrZero(store.Load[Stored](r, eventPrefix+place))
				chosen = named[event.ID]
			}
			if chosen && m.read == 0 {
				places = append(places, place)
			}
			return err
		})
	})
	if err != nil {
		return 0, err
	}
	err = work.InBatches(in.store.Update, 1000, places, func(tx *store.Tx, place string) error {
		value, err := store.OrZero(tx.Get(markPrefix + place))
		if value != nil && readMark(value).read == 0 {
			tx.SetFor(markPrefix+place, mark{read: in.now().UnixMilli(), kind: readMark(value).kind}.bytes(), EventsKept)
			marked++
		}
		return err
	})
	return marked, err
}
