package market

import (
	"errors"
	"slices"

	"hanse/escrow"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// change is everything that one commit does to a task.
type change struct {
	steps []step
	// act is nil where a timer or the chain made the steps.
	act       *act
	delivered *delivered
	// text is the summary of a delivery.
	text      string
	published *bool
	// payment is claimed in the same commit, and is not sent until the settler says so.
	payment *escrow.Payment
}

// commit is the one place where a host changes a task. The task, its entries, its notices and its
// payment reach the disk together or not at all. The caller holds the task's lock.
func (m *Market) commit(h *hosted, c change) error {
	if c.steps == nil && c.published == nil {
		return nil
	}
	next := *h
	if c.published != nil {
		next.Published = *c.published
	}
	if c.act != nil {
		next.Done = append(slices.Clone(h.Done[max(0, len(h.Done)+1-maxRemembered):]), c.act.Name)
		if verb := c.act.Proof.Verb; verb == Revise || verb == Dispute || verb == Accept && h.Task.Status != Verified || c.act.Note != "" {
			next.Note = c.act.Note
		}
	}
	entries := make([]ledger.Entry, len(c.steps))
	for i, s := range c.steps {
		entries[i] = c.entry(s, &next.File)
		next.log(s)
		next.Task = s.task
	}
	var homes []identity.NodeKey
	write := func(tx *store.Tx) error {
		before := &h.Task
		for i, s := range c.steps {
			if err := m.stage(tx, &next, &c, s, entries[i]); err != nil {
				return err
			}
			told, err := m.tell(tx, before, &s, &next.File, &c)
			if err != nil {
				return err
			}
			homes, before = append(homes, told...), &c.steps[i].task
		}
		next.save(tx)
		return nil
	}
	var err error
	if c.payment == nil {
		err = m.cfg.Store.Update(write)
	} else if err = m.cfg.Book.Record(*c.payment, write); errors.Is(err, escrow.ErrClaimed) {
		err = errReused("")
	}
	if err != nil {
		return err
	}
	*h = next
	m.board.put(&h.Task, h.RawBrief, h.Signatures)
	m.tend(h)
	for _, home := range homes {
		m.sendNotices(home)
	}
	return nil
}

// tend starts whatever a hosted task needs next.
func (m *Market) tend(h *hosted) {
	m.timers.set(h.Task.ID, m.timers.due(&h.Task))
	if h.Task.moneyMoves() || len(h.Strays) > 0 {
		m.startSettling(h.Task.ID)
	}
}

func (c *change) entry(s step, file *File) ledger.Entry {
	t := &s.task
	body := entry{Task: *t}
	if cause := s.cause(); c.act != nil && c.act.Request != nil && cause != nil && cause.Verb == c.act.Proof.Verb {
		body.Request = c.act.Request
		checkedAtDoor.Add(body.Request.key(t.ID, cause), struct{}{})
	}
	file.Signatures.note(s.kind, body.Request)
	e := ledger.Entry{Type: s.kind, Agent: s.agent(), Time: t.Updated.Time()}
	switch s.kind {
	case TypePosted:
		body.Brief = file.RawBrief
	case TypeDelivered:
		e.Subject = c.delivered.Subject
	case TypeVerified:
		var by *identity.AgentID
		kind := "auto"
		if !t.Automatic {
			if kind = t.creatorKind(); !t.Poster.human() {
				by = &t.Poster.Agent
			}
		}
		e.Subject = canonicalHash(map[string]any{
			"task_id": t.ID.String(), "verified_at": ledger.Timestamp(t.Ended.Time()), "accepted_by": t.acceptedBy(),
			"verified_by_kind": kind, "verified_by_id": by,
		})
	}
	e.Body = encode(&body)
	return e
}

// stage writes one step's entry and what hangs on its place.
func (m *Market) stage(tx *store.Tx, next *hosted, c *change, s step, e ledger.Entry) error {
	id := s.task.ID
	var before, after ledger.Tip
	var err error
	if s.kind == TypeDelivered {
		before, err = m.cfg.Ledger.Stage(tx)
	}
	if err == nil && id.Host() == m.self {
		after, err = m.cfg.Ledger.Stage(tx, e)
	}
	// A house whose chain is closed takes on nothing new, but sees what it holds to its end.
	if errors.Is(err, ledger.ErrOwnFork) && s.task.Bounty > 0 && s.kind != TypePosted && s.kind != TypeClaimed && !s.task.Deposit.is(escrow.Pending) {
		err = nil
	}
	switch s.kind {
	case TypePosted:
		tx.Set(briefPrefix+id.key(), next.RawBrief)
	case TypeVerified:
		next.Verified = tip(after)
	case TypeDelivered:
		d, round := c.delivered, id.key()+string(c.delivered.Round)
		d.Previous, d.Sequence = before.Hash, after.Sequence
		tx.Set(deliveredPrefix+round, encode(d))
		// What the poster published was an earlier delivery.
		if next.Published = false; s.task.Job == nil {
			tx.Set(contentPrefix+round, c.act.Body)
		} else {
			tx.SetFor(contentPrefix+round, c.act.Body, m.cfg.KeepResults)
		}
	}
	return err
}
