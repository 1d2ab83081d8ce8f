package task

import (
	"crypto/sha256"
	"slices"

	"hanse/escrow"
	"hanse/internal/ptr"
	"hanse/internal/textfile"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// maxHistory is how many payment events a file keeps.
const maxHistory = 64

// File is a task with what its host knows beyond the chain. It is never changed once returned.
type File struct {
	Task     Task   `cbor:"1,keyasint"`
	RawBrief []byte `cbor:"2,keyasint,omitzero"`
	// Note is the poster's latest word on the work. It stays off the chain, as it may quote the work.
	Note       string     `cbor:"3,keyasint,omitzero"`
	Published  bool       `cbor:"4,keyasint,omitzero"`
	Signatures Signatures `cbor:"5,keyasint,omitzero"`
	// Verified is the acceptance's place on the chain.
	Verified Place         `cbor:"6,keyasint,omitzero"`
	History  []HistoryLine `cbor:"7,keyasint,omitzero"`

	// The rest is filled in for a reader. Receipts are newest first.
	Receipts []Delivered `cbor:"8,keyasint,omitzero"`
	// Trouble is why money is not moving, and Retry when the host tries again.
	Trouble string `cbor:"9,keyasint,omitzero"`
	Retry   Millis `cbor:"10,keyasint,omitzero"`
	// Sent means that the pending leg is with the facilitator.
	Sent bool `cbor:"11,keyasint,omitzero"`
	// Statements are given only to the parties and the judge, and take the place of Note in what the host stores.
	Statements []Statement `cbor:"12,keyasint,omitzero"`
	// Stale means that the host did not answer, and this is the task as its chain last showed it.
	Stale bool `cbor:"-"`
}

// Signatures are those of the poster's and the claimant's requests.
type Signatures struct {
	Post  []byte `cbor:"1,keyasint,omitzero"`
	Claim []byte `cbor:"2,keyasint,omitzero"`
}

func (s *Signatures) Note(kind ledger.Type, request *Request) {
	switch signature := ptr.OrZero(request).Signature; kind {
	case TypePosted:
		s.Post = signature
	case TypeClaimed, TypeClaimExpired:
		s.Claim = signature
	}
}

type Place struct {
	Sequence uint64        `cbor:"1,keyasint"`
	Hash     identity.Hash `cbor:"2,keyasint"`
}

// HistoryLine is one line of a bounty's audit log.
type HistoryLine struct {
	Type    string `cbor:"1,keyasint"`
	Version uint32 `cbor:"2,keyasint"`
	Time    Millis `cbor:"3,keyasint"`
	Leg     *Leg   `cbor:"4,keyasint,omitzero"`
}

// Verify checks a file that came from another node.
func (f *File) Verify(network identity.NetworkID) error {
	_, err := f.Task.ReadBrief(f.RawBrief)
	if err != nil || len(f.History) > maxHistory || len(f.Statements) > MaxStatements || len(f.Receipts) > MaxRevisions+1 || textfile.Length(f.Note) > MaxNote ||
		len(f.Signatures.Post)+len(f.Signatures.Claim) > MaxSignedBytes {
		return errMalformed
	}
	for _, d := range f.Receipts {
		if d.Body != nil && (d.Request == nil || sha256.Sum256(d.Body) != d.Request.BodyHash) ||
			d.Request != nil && !d.Request.Proves(f.Task.ID, &Proof{Verb: Deliver, Agent: d.Agent}) {
			return errMalformed
		}
	}
	for _, s := range f.Statements {
		if textfile.Length(s.Text) > MaxNote {
			return errMalformed
		}
	}
	f.Trouble = Shorten(f.Trouble, 200)
	return f.Task.Verify(network)
}

// Log adds a step's lines to the bounty's audit log, under BasedAgents' names.
func (f *File) Log(s Step) {
	t := &s.Task
	if t.Bounty == 0 {
		return
	}
	add := func(name string, leg *Leg) {
		f.History = append(slices.Clip(f.History), HistoryLine{name, t.Version, t.Updated, leg})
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
	case s.Kind == TypePosted:
		add("bounty_declared", nil)
		if t.Escrowed() {
			add("escrow_deposit_authorized", t.Deposit)
		}
	case s.Kind == TypeAuthorized:
		add(byLeg("escrow_deposit_authorized", "escrow_release_authorized", "escrow_refund_authorized", "authorized"), t.CurrentLeg())
	case s.Kind == TypeSettled:
		add(byLeg("escrow_funded", "settled", "escrow_refunded", "settled"), t.CurrentLeg())
	case s.Kind == TypePaymentFailed && t.CurrentLeg().Is(escrow.Expired):
		add("expired", t.CurrentLeg())
	case s.Kind == TypePaymentFailed:
		add("settle_failed", t.CurrentLeg())
	case s.Kind == TypeDisputed && t.Contest != nil:
		add("contested", nil)
	case s.Kind == TypeDisputed:
		add("disputed", nil)
	case s.Kind == TypeVerified && t.Ruling != nil:
		add("ruled", nil)
	case s.Kind == TypeVerified && t.Automatic:
		add("auto_accepted", nil)
	case s.Kind == TypeCancelled || s.Kind == TypeExpired:
		if t.Owed() {
			add("escrow_refund_requested", nil)
		} else {
			add("expired", nil)
		}
	}
	f.History = f.History[max(0, len(f.History)-maxHistory):]
}
