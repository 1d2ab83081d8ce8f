package host

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"hanse/internal/store"
	"hanse/node/market/env"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

const (
	// A hosted task and its text are kept for good. It is live while a timer runs or money moves.
	hostedPrefix    = "market/task/"
	briefPrefix     = "market/brief/"
	livePrefix      = "market/live/"
	deliveredPrefix = "market/receipt/"
	contentPrefix   = "market/content/"
	// restoreKey holds a random mark of the latest restore, if there was one.
	restoreKey = "market/restore"

	// A text of up to shortText bytes is stored inside its task's record, or its receipt, and has no key of its own.
	shortText = 1 << 10
	// maxRemembered is how many acts of a task a host knows again.
	maxRemembered = 16
)

// record is the host's record of a task.
type record struct {
	task.File `cbor:"1,keyasint"`
	// Done names the latest acts, so that one that is sent again gets its answer and does nothing.
	Done []wire.ActName `cbor:"2,keyasint,omitzero"`
	// Orphans are deposits that a restore parted from their task. They are refunded.
	Orphans []task.Leg `cbor:"3,keyasint,omitzero"`
	// Statements are those of the present claim on a judged task.
	Statements []task.Statement `cbor:"4,keyasint,omitzero"`
	// Restore is the mark under which the work was published. Published holds only until the next.
	Restore string `cbor:"5,keyasint,omitzero"`
}

// UnpublishAll makes all delivered work private. It is for a store that is older than what the node has
// done, since any poster may have unpublished meanwhile. The host may be running.
func UnpublishAll(s *store.Store) error {
	return s.Set(restoreKey, []byte(rand.Text()))
}

func (rec *record) unpublishIfRestored(r store.Reader) error {
	mark, err := r.Get(restoreKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if rec.Restore != string(mark) {
		rec.Restore, rec.Published = string(mark), false
	}
	return err
}

// note keeps what an act says in words: in public, or for a judged task among its statements.
func (rec *record) note(a *wire.Act, now task.Millis) {
	verb := a.Proof.Verb
	switch {
	case verb == task.Claim:
		rec.Statements = nil
	case rec.Task.Judging != nil && a.Note != "" && len(rec.Statements) < task.MaxStatements:
		rec.Statements = append(slices.Clip(rec.Statements), task.Statement{Verb: verb, Text: a.Note, Time: now})
	case rec.Task.Judging != nil, verb == task.Release:
	case verb == task.Revise, verb == task.Dispute, verb == task.Accept && rec.Task.Status != task.Verified, a.Note != "":
		rec.Note = a.Note
	}
}

// addStatements is for a party or the judge.
func (rec *record) addStatements(file *task.File) {
	file.Statements = rec.Statements
	for _, s := range rec.Statements {
		if s.Verb == task.Revise || s.Verb == task.Dispute || s.Verb == task.Accept {
			file.Note = s.Text
		}
	}
}

func (rec *record) live() bool {
	return rec.Task.Due() != 0 || rec.Task.MoneyMoves() || rec.Task.ExitLost() || len(rec.Orphans) > 0
}

func (h *Host) save(tx *store.Tx, rec *record) {
	record := *rec
	if len(rec.RawBrief) > shortText {
		record.RawBrief = nil
	}
	key := rec.Task.ID.Key()
	// A recent record is listed as live.
	listed := h.recent.Contains(rec.Task.ID)
	if listed && !rec.live() {
		tx.Archive(hostedPrefix+key, task.Encode(&record), 0)
	} else {
		tx.Set(hostedPrefix+key, task.Encode(&record))
	}
	switch {
	case !rec.live():
		tx.Delete(livePrefix + key)
	case !listed:
		tx.Set(livePrefix+key, nil)
	}
}

func (rec *record) saveLongBrief(tx *store.Tx, id task.ID) {
	if len(rec.RawBrief) > shortText {
		tx.Archive(briefPrefix+id.Key(), rec.RawBrief, 0)
	}
}

// rewrite stores a record that has changed by no new step. The caller holds the task's lock.
func (h *Host) rewrite(rec *record) error {
	err := h.env.Store.Update(func(tx *store.Tx) error {
		rec.saveLongBrief(tx, rec.Task.ID)
		h.save(tx, rec)
		return nil
	})
	if err == nil {
		h.saved(rec)
	}
	return err
}

// saved follows each save of a record, and starts whatever its task needs next. The caller holds the task's lock.
func (h *Host) saved(rec *record) {
	if rec.live() {
		h.recent.Add(rec.Task.ID, *rec)
	} else {
		h.recent.Remove(rec.Task.ID)
	}
	h.schedule(rec)
}

func (h *Host) load(id task.ID) (*record, error) {
	rec, cached := h.recent.Get(id)
	if cached && !rec.Published {
		return &rec, nil
	}
	err := h.env.Store.View(func(r store.Reader) (err error) {
		if !cached {
			rec, err = readRecord(r, id)
		}
		if err != nil || !rec.Published {
			return err
		}
		return rec.unpublishIfRestored(r)
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, task.ErrNoTask
	}
	return &rec, err
}

func readRecord(r store.Reader, id task.ID) (rec record, err error) {
	if rec, err = env.Load[record](r, hostedPrefix+id.Key()); err != nil || len(rec.RawBrief) > 0 {
		return rec, err
	}
	rec.RawBrief, err = store.OrZero(r.Get(briefPrefix + id.Key()))
	return rec, err
}

// Show waits for an act that is under way, so that "no such task" is true of one that was just sent.
func (h *Host) Show(ctx context.Context, q wire.Inquiry) (*task.File, error) {
	rec, unlock, err := h.lock(ctx, q.ID)
	if err != nil {
		return nil, err
	}
	unlock()
	file := h.fileOf(rec)
	if q.Receipts {
		err = h.addReceipts(file, func(*task.Delivered) bool { return file.Published })
	}
	return file, err
}

func (h *Host) fileOf(rec *record) *task.File {
	file := rec.File
	if t := &file.Task; t.MoneyMoves() {
		if status := h.settling.Status(t.ID); status.Err != nil {
			file.Trouble, file.Retry = troubleCode(status.Err), task.MillisOf(status.Retry)
		}
		file.Sent = h.env.Book.Moving(paymentRef(t))
	}
	return &file
}

// addReceipts leaves them unsigned, since most are never shown.
func (h *Host) addReceipts(f *task.File, mayRead func(*task.Delivered) bool) error {
	id := f.Task.ID
	for round := f.Task.Deliveries; round > 0; round-- {
		d, err := env.Load[task.Delivered](h.env.Store, deliveredPrefix+id.Key()+string(round))
		if errors.Is(err, store.ErrNotFound) {
			continue // The task came back from a checkpoint, which keeps no old delivery.
		}
		if err != nil {
			return err
		}
		if !mayRead(&d) {
			d.Body = nil
		} else if d.Body == nil {
			// A job's result expires, and a restore can lose any content.
			if d.Body, err = store.OrZero(h.env.Store.Get(contentPrefix + id.Key() + string(round))); err != nil {
				return err
			}
		}
		f.Receipts = append(f.Receipts, d)
	}
	return nil
}
