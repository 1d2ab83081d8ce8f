package host

import (
	"errors"
	"slices"

	"hanse/escrow"
	"hanse/internal/ptr"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// change is everything that one commit does to a task.
type change struct {
	steps []task.Step
	// act is nil where a timer or the chain made the steps.
	act       *wire.Act
	delivered *task.Delivered
	// text is the summary of a delivery.
	text      string
	published *bool
	// payment is claimed in the same commit, and is not sent until the settler says so.
	payment *escrow.Payment
}

// commit is the one place where a host changes a task. The task, its entries, its notices and its
// payment reach the disk together or not at all. The caller holds the task's lock.
func (h *Host) commit(rec *record, c change) error {
	if c.steps == nil && c.published == nil {
		return nil
	}
	next := *rec
	if c.published != nil {
		if err := next.unpublishIfRestored(h.env.Store); err != nil {
			return err
		}
		next.Published = *c.published
	}
	if c.act != nil {
		next.Done = append(slices.Clone(rec.Done[max(0, len(rec.Done)+1-maxRemembered):]), c.act.Name)
		next.note(c.act, h.env.Now())
	}
	entries := make([]ledger.Entry, len(c.steps))
	for i, s := range c.steps {
		entries[i] = c.entry(s, &next.File, h.env.ShortEntries.Load())
		next.Log(s)
		next.Task = s.Task
	}
	write := func(tx *store.Tx) error {
		before := &rec.Task
		for i, s := range c.steps {
			if err := h.stage(tx, &next, &c, s, entries[i]); err != nil {
				return err
			}
			if err := h.tell(tx, before, &s, &next.File, &c); err != nil {
				return err
			}
			before = &c.steps[i].Task
		}
		h.save(tx, &next)
		return nil
	}
	var err error
	if c.payment == nil {
		err = h.env.Store.Update(write)
	} else if err = h.env.Book.Record(*c.payment, write); errors.Is(err, escrow.ErrClaimed) {
		err = wire.ErrReused("")
	}
	if err != nil {
		return err
	}
	*rec = next
	h.env.Board.Put(&rec.Task, rec.RawBrief, rec.Signatures)
	h.saved(rec)
	return nil
}

// schedule starts whatever a hosted task needs next.
func (h *Host) schedule(rec *record) {
	h.timers.set(rec.Task.ID, h.timers.due(&rec.Task))
	if rec.Task.MoneyMoves() || len(rec.Orphans) > 0 {
		h.settling.Wake(rec.Task.ID)
	}
}

func (c *change) entry(s task.Step, file *task.File, short bool) ledger.Entry {
	t := &s.Task
	body := task.Entry{Kind: s.Kind, Task: *t}
	if cause := s.Cause(); c.act != nil && c.act.Request != nil && cause != nil && cause.Verb == c.act.Proof.Verb {
		body.Request = c.act.Request
	}
	file.Signatures.Note(s.Kind, body.Request)
	e := ledger.Entry{Type: s.Kind, Agent: s.Agent(), Time: t.Updated.Time()}
	switch s.Kind {
	case task.TypePosted:
		body.Brief = file.RawBrief
	case task.TypeDelivered:
		e.Subject = ptr.OrZero(c.delivered).Subject
	case task.TypeVerified:
		var by *identity.AgentID
		kind := "auto"
		if !t.Automatic {
			kind = t.CreatorKind()
			if !t.Poster.Human() {
				by = &t.Poster.Agent
			}
		}
		e.Subject = task.CanonicalHash(map[string]any{
			"task_id": t.ID.String(), "verified_at": ledger.Timestamp(t.Ended.Time()), "accepted_by": t.AcceptedBy(),
			"verified_by_kind": kind, "verified_by_id": by,
		})
	}
	if short {
		e.Type, body = body.Shorten()
	}
	e.Body = task.Encode(&body)
	return e
}

// stage writes one step's entry and what hangs on its place.
func (h *Host) stage(tx *store.Tx, next *record, c *change, s task.Step, e ledger.Entry) error {
	id := s.Task.ID
	var before, after ledger.Tip
	var err error
	if s.Kind == task.TypeDelivered {
		before, err = h.env.Ledger.Stage(tx)
	}
	if err == nil && id.Host() == h.env.Self {
		after, err = h.env.Ledger.Stage(tx, e)
	}
	// A house whose chain is closed takes on nothing new, but sees what it holds to its end.
	if errors.Is(err, ledger.ErrOwnFork) && s.Task.Bounty > 0 && s.Kind != task.TypePosted && s.Kind != task.TypeClaimed && !s.Task.Deposit.Is(escrow.Pending) {
		err = nil
	}
	switch s.Kind {
	case task.TypePosted:
		next.saveLongBrief(tx, id)
	case task.TypeVerified:
		next.Verified = task.Place(after)
	case task.TypeDelivered:
		if c.delivered == nil {
			break // A ruling put the last delivery back.
		}
		d, round := *c.delivered, id.Key()+string(c.delivered.Round)
		d.Previous, d.Sequence = before.Hash, after.Sequence
		// What the poster published was an earlier delivery.
		next.Published = false
		switch body := c.act.Body; {
		case s.Task.Job != nil:
			tx.SetFor(contentPrefix+round, body, h.env.KeepResults)
		case len(body) > shortText:
			tx.Archive(contentPrefix+round, body, 0)
		default:
			d.Body = body
		}
		tx.Archive(deliveredPrefix+round, task.Encode(d), 0)
	}
	return err
}
