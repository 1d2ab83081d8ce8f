package market

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"hanse/escrow"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// A hosted task and its text are kept for good. It is live while a timer runs or money moves.
	hostedPrefix    = "market/task/"
	briefPrefix     = "market/brief/"
	livePrefix      = "market/live/"
	deliveredPrefix = "market/receipt/"
	contentPrefix   = "market/content/"

	// A file keeps this many payment events, and a host this many acts to know again.
	maxHistory    = 64
	maxRemembered = 16
)

// File is a task with what its host knows beyond the chain. It is never changed once returned.
type File struct {
	Task     Task   `cbor:"1,keyasint"`
	RawBrief []byte `cbor:"2,keyasint,omitzero"`
	// Note is the poster's latest word on the work. It stays off the chain, as it may quote the work.
	Note       string     `cbor:"3,keyasint,omitzero"`
	Published  bool       `cbor:"4,keyasint,omitzero"`
	Signatures signatures `cbor:"5,keyasint,omitzero"`
	// Verified is the acceptance's place on the chain.
	Verified tip        `cbor:"6,keyasint,omitzero"`
	History  []happened `cbor:"7,keyasint,omitzero"`

	// The rest is filled in for a reader. Receipts are newest first.
	Receipts []delivered `cbor:"8,keyasint,omitzero"`
	// Trouble is why money is not moving, and Retry when the host tries again.
	Trouble string `cbor:"9,keyasint,omitzero"`
	Retry   Millis `cbor:"10,keyasint,omitzero"`
	// Sent means that the pending leg is with the facilitator.
	Sent bool `cbor:"11,keyasint,omitzero"`
	// Stale means that the host did not answer, and this is the task as its chain last showed it.
	Stale bool `cbor:"-"`
}

// signatures are those of the poster's and the claimant's requests.
type signatures struct {
	Post  []byte `cbor:"1,keyasint,omitzero"`
	Claim []byte `cbor:"2,keyasint,omitzero"`
}

func (s *signatures) note(kind ledger.Type, request *signed) {
	switch signature := orZero(request).Signature; kind {
	case TypePosted:
		s.Post = signature
	case TypeClaimed, TypeClaimExpired:
		s.Claim = signature
	}
}

type tip struct {
	Sequence uint64        `cbor:"1,keyasint"`
	Hash     identity.Hash `cbor:"2,keyasint"`
}

// happened is one line of a bounty's audit log.
type happened struct {
	Type    string `cbor:"1,keyasint"`
	Version uint32 `cbor:"2,keyasint"`
	Time    Millis `cbor:"3,keyasint"`
	Leg     *Leg   `cbor:"4,keyasint,omitzero"`
}

// hosted is the host's record of a task.
type hosted struct {
	File `cbor:"1,keyasint"`
	// Done names the latest acts, so that one that is sent again gets its answer and does nothing.
	Done []actName `cbor:"2,keyasint,omitzero"`
	// Strays are deposits that a restore parted from their task. They are refunded.
	Strays []Leg `cbor:"3,keyasint,omitzero"`
}

func (h *hosted) live() bool {
	return h.Task.Due() != 0 || h.Task.moneyMoves() || h.Task.exitLost() || len(h.Strays) > 0
}

func (h *hosted) save(tx *store.Tx) {
	record := *h
	record.RawBrief = nil
	key := h.Task.ID.key()
	tx.Set(hostedPrefix+key, encode(&record))
	if h.live() {
		tx.Set(livePrefix+key, nil)
	} else {
		tx.Delete(livePrefix + key)
	}
}

func (m *Market) loadHosted(id ID) (*hosted, error) {
	var h hosted
	err := m.cfg.Store.View(func(r store.Reader) (err error) {
		if h, err = load[hosted](r, hostedPrefix+id.key()); err == nil {
			h.RawBrief, err = r.Get(briefPrefix + id.key())
		}
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, errNoTask
	}
	return &h, err
}

// verify checks a file that came from another node.
func (f *File) verify(network identity.NetworkID) error {
	_, err := f.Task.readBrief(f.RawBrief)
	if err != nil || len(f.History) > maxHistory || len(f.Receipts) > MaxRevisions+1 || length(f.Note) > maxNote ||
		len(f.Signatures.Post)+len(f.Signatures.Claim) > maxSignedBytes {
		return errMalformed
	}
	for _, d := range f.Receipts {
		if d.Body != nil && (d.Request == nil || sha256.Sum256(d.Body) != d.Request.BodyHash) ||
			d.Request != nil && !d.Request.proves(f.Task.ID, &Proof{Verb: Deliver, Agent: d.Agent}) {
			return errMalformed
		}
	}
	f.Trouble = shorten(f.Trouble, 200)
	return f.Task.verify(network)
}

// inquiry asks a host for a task as it stands.
type inquiry struct {
	ID       ID   `cbor:"1,keyasint"`
	Receipts bool `cbor:"2,keyasint,omitzero"`
}

// show waits for an act that is under way, so that "no such task" is true of one that was just sent.
func (m *Market) show(ctx context.Context, q inquiry) (*File, error) {
	h, unlock, err := m.lockHosted(ctx, q.ID)
	if err != nil {
		return nil, err
	}
	unlock()
	file := m.fileOf(h)
	if q.Receipts {
		err = m.addReceipts(file, func(*delivered) bool { return file.Published })
	}
	return file, err
}

func (m *Market) fileOf(h *hosted) *File {
	file := h.File
	if t := &file.Task; t.moneyMoves() {
		if shift := m.settlers.standing(t.ID); shift.trouble != nil {
			file.Trouble, file.Retry = troubleCode(shift.trouble), millisOf(shift.retry)
		}
		file.Sent = m.cfg.Book.Moving(t.paymentRef())
	}
	return &file
}

// addReceipts signs each receipt as it is read, since most never are.
func (m *Market) addReceipts(f *File, mayRead func(*delivered) bool) error {
	id := f.Task.ID
	for round := f.Task.Deliveries; round > 0; round-- {
		d, err := load[delivered](m.cfg.Store, deliveredPrefix+id.key()+string(round))
		if err != nil {
			return err
		}
		receipt := d.receipt(m.network, id)
		if d.Signature = receiptPurpose.Sign(m.cfg.Key, m.network, receipt.statement()); mayRead(&d) {
			// A job's result expires, and a restore can lose any content.
			if d.Body, err = m.cfg.Store.Get(contentPrefix + id.key() + string(round)); err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		f.Receipts = append(f.Receipts, d)
	}
	return nil
}

// log adds a step's lines to the bounty's audit log, under BasedAgents' names.
func (f *File) log(s step) {
	t := &s.task
	if t.Bounty == 0 {
		return
	}
	add := func(name string, leg *Leg) {
		f.History = append(slices.Clip(f.History), happened{name, t.Version, t.Updated, leg})
	}
	byLeg := func(deposit, release, refund, direct string) string {
		switch {
		case !t.Escrowed():
			return direct
		case t.Payout == nil:
			return deposit
		case t.Payout.Refund:
			return refund
		}
		return release
	}
	switch {
	case s.kind == TypePosted:
		if add("bounty_declared", nil); t.Escrowed() {
			add("escrow_deposit_authorized", t.Deposit)
		}
	case s.kind == TypeAuthorized:
		add(byLeg("escrow_deposit_authorized", "escrow_release_authorized", "escrow_refund_authorized", "authorized"), t.leg())
	case s.kind == TypeSettled:
		add(byLeg("escrow_funded", "settled", "escrow_refunded", "settled"), t.leg())
	case s.kind == TypePaymentFailed && t.leg().is(escrow.Expired):
		add("expired", t.leg())
	case s.kind == TypePaymentFailed:
		add("settle_failed", t.leg())
	case s.kind == TypeDisputed:
		add("disputed", nil)
	case s.kind == TypeVerified && t.Automatic:
		add("auto_accepted", nil)
	case s.kind == TypeCancelled || s.kind == TypeExpired:
		if t.owed() {
			add("escrow_refund_requested", nil)
		} else {
			add("expired", nil)
		}
	}
	f.History = f.History[max(0, len(f.History)-maxHistory):]
}
