package inbox

import (
	"encoding/json/v2"
	"errors"
	"time"

	"github.com/fxamacker/cbor/v2"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// A busy node raises thousands of events a second, and a key for each would slow its store down. So an agent's
// inbox is pages of marks, and the small events of all agents share batches.
const (
	lastPrefix  = "inbox/last/"
	pagePrefix  = "inbox/page/"
	batchPrefix = "inbox/batch/"
	// eventPrefix holds the events that are in no batch.
	eventPrefix  = "inbox/event/"
	openBatchKey = "inbox/open-batch"

	// maxEvents is how many of an agent's events are kept.
	maxEvents, pageMarks = 10_000, 32
	// An event over smallEvent must free its space when newer ones push it out, so it joins no batch.
	smallEvent, batchBytes = 1 << 10, 8 << 10
	// A batch lasts as long as its last event, so it takes them for a short time only.
	batchOpenFor = time.Hour
)

// mark is what a listing filters by, so that it reads no other event, and where the event is.
type mark struct {
	_        struct{} `cbor:",toarray"`
	Sequence uint64
	Type     string
	// Tail is the end of the event's id.
	Tail string
	// Expires is in Unix seconds. Read is in Unix milliseconds, or zero.
	Expires, Read int64
	// Batch is zero for an event that has a key of its own.
	Batch       uint64
	Start, Size int
}

type openBatch struct {
	Number uint64 `json:"number"`
	// Opened is in Unix seconds, and zero once the batch is full.
	Opened int64 `json:"opened"`
}

func tailOf(id string) string { return id[max(0, len(id)-4):] }

func lastKey(agent identity.AgentID) string { return lastPrefix + string(agent[:]) }

func pageKey(agent identity.AgentID, sequence uint64) string {
	return pagePrefix + slot(agent, sequence/pageMarks)
}

// appendEvent returns the event's number in its agent's inbox.
func appendEvent(tx *store.Tx, agent identity.AgentID, event Stored) (sequence uint64, err error) {
	last, err := store.OrZero(store.Recall[uint64](tx, lastKey(agent)))
	value, unfit := json.Marshal(event)
	if err = errors.Join(err, unfit); err != nil {
		return 0, err
	}
	m := mark{Sequence: last + 1, Type: event.Type, Tail: tailOf(event.ID), Expires: time.Now().Add(EventsKept).Unix()}
	if len(value) > smallEvent {
		tx.SetFor(eventPrefix+slot(agent, m.Sequence), value, EventsKept)
	} else if err := m.joinBatch(tx, value); err != nil {
		return 0, err
	}
	return m.Sequence, errors.Join(m.append(tx, agent), dropOldPage(tx, agent, m.Sequence), tx.Remember(lastKey(agent), m.Sequence))
}

func (m *mark) joinBatch(tx *store.Tx, event []byte) error {
	stored, err := store.OrZero(store.Recall[openBatch](tx, openBatchKey))
	if err != nil {
		return err
	}
	open := stored
	if time.Since(time.Unix(open.Opened, 0)).Abs() > batchOpenFor {
		open = openBatch{Number: open.Number + 1, Opened: time.Now().Unix()}
	}
	key := batchPrefix + ordered(open.Number)
	batch, err := tx.Append(key, event, EventsKept)
	if err != nil {
		return err
	}
	m.Batch, m.Start, m.Size = open.Number, len(batch)-len(event), len(event)
	if len(batch) >= batchBytes {
		tx.Archive(key, batch, EventsKept)
		open.Opened = 0
	}
	if open == stored {
		return nil
	}
	return tx.Remember(openBatchKey, open)
}

func (m mark) append(tx *store.Tx, agent identity.AgentID) error {
	encoded, err := cbor.Marshal(m)
	if err == nil {
		_, err = tx.Append(pageKey(agent, m.Sequence), encoded, EventsKept)
	}
	return err
}

// dropOldPage deletes a page once the newest event has pushed its last mark out.
func dropOldPage(tx *store.Tx, agent identity.AgentID, newest uint64) error {
	if newest <= maxEvents || (newest-maxEvents+1)%pageMarks != 0 {
		return nil
	}
	marks, err := loadPage(tx, agent, newest-maxEvents)
	for _, m := range marks {
		if m.Batch == 0 {
			tx.Delete(eventPrefix + slot(agent, m.Sequence))
		}
	}
	tx.Delete(pageKey(agent, newest-maxEvents))
	return err
}

func decodePage(page []byte) (marks []mark, err error) {
	for len(page) > 0 && err == nil {
		marks = append(marks, mark{})
		page, err = cbor.UnmarshalFirst(page, &marks[len(marks)-1])
	}
	return marks, err
}

// loadPage returns the marks that share a page with that sequence number.
func loadPage(r store.Reader, agent identity.AgentID, sequence uint64) ([]mark, error) {
	page, err := store.OrZero(r.Get(pageKey(agent, sequence)))
	if err != nil {
		return nil, err
	}
	return decodePage(page)
}

// changePage stores a page again, after change has seen each of its marks.
func changePage(tx *store.Tx, agent identity.AgentID, sequence uint64, change func(*mark)) error {
	marks, err := loadPage(tx, agent, sequence)
	tx.Delete(pageKey(agent, sequence))
	for _, m := range marks {
		change(&m)
		err = errors.Join(err, m.append(tx, agent))
	}
	return err
}

// eachMark visits the marks of an agent's inbox, oldest first.
func eachMark(r store.Reader, agent identity.AgentID, visit func(mark) error) error {
	last, err := store.OrZero(store.Load[uint64](r, lastKey(agent)))
	if err != nil {
		return err
	}
	pushedOut, now := last-min(last, maxEvents), time.Now().Unix()
	return r.Scan(pagePrefix+string(agent[:]), pageKey(agent, pushedOut), func(_ string, page []byte) error {
		marks, err := decodePage(page)
		for _, m := range marks {
			if err == nil && m.Sequence > pushedOut && m.Expires > now {
				err = visit(m)
			}
		}
		return err
	})
}

// event gives store.ErrNotFound for one that has just expired.
func (m mark) event(r store.Reader, agent identity.AgentID) (event Stored, err error) {
	if m.Batch == 0 {
		event, err = store.Load[Stored](r, eventPrefix+slot(agent, m.Sequence))
	} else {
		event, err = m.fromBatch(r)
	}
	event.Sequence = m.Sequence
	if m.Read != 0 {
		event.Read = time.UnixMilli(m.Read)
	}
	return event, err
}

func (m mark) fromBatch(r store.Reader) (event Stored, err error) {
	batch, err := r.Get(batchPrefix + ordered(m.Batch))
	if err != nil {
		return event, err
	}
	// After a wrong clock, a batch can expire and begin again, with other agents' events.
	if m.Start+m.Size > len(batch) || json.Unmarshal(batch[m.Start:][:m.Size], &event) != nil || tailOf(event.ID) != m.Tail {
		return Stored{}, store.ErrNotFound
	}
	return event, nil
}

func loadEvent(r store.Reader, agent identity.AgentID, sequence uint64) (Stored, error) {
	marks, err := loadPage(r, agent, sequence)
	if err != nil {
		return Stored{}, err
	}
	for _, m := range marks {
		if m.Sequence == sequence {
			return m.event(r, agent)
		}
	}
	return Stored{}, store.ErrNotFound
}
