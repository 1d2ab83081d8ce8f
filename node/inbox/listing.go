package inbox

import (
	"errors"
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
	var places []string
	err = in.store.View(func(r store.Reader) error {
		for _, id := range ids {
			place, err := placeOf(r, agent, id)
			if err == nil {
				places = append(places, place)
			} else if !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		return r.Scan(markPrefix+string(agent[:]), "", func(key string, value []byte) error {
			if sequenceOf(key) > upTo {
				return store.Stop
			}
			if readMark(value).read == 0 {
				places = append(places, key[len(markPrefix):])
			}
			return nil
		})
	})
	if err != nil {
		return 0, err
	}
	err = work.InBatches(in.store.Update, 1000, places, func(tx *store.Tx, place string) error {
		value, err := store.OrZero(tx.Get(markPrefix + place))
		if value != nil && readMark(value).read == 0 {
			tx.SetFor(markPrefix+place, mark{in.now().UnixMilli(), readMark(value).kind}.bytes(), EventsKept)
			marked++
		}
		return err
	})
	return marked, err
}

// placeOf fails with store.ErrNotFound for another agent's event too.
func placeOf(r store.Reader, agent identity.AgentID, id string) (string, error) {
	sequence, err := r.Get(raisedPrefix + id[:min(len(id), 64)])
	if err != nil {
		return "", err
	}
	place := slot(agent, sequenceOf(string(sequence)))
	event, err := store.Load[Stored](r, eventPrefix+place)
	if err == nil && event.ID != id {
		err = store.ErrNotFound
	}
	return place, err
}
