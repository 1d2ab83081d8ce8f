package task

import (
	"crypto/sha256"
	"errors"
	"maps"
	"slices"

	"hanse/escrow"
	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// The entry types of tasks. Each is on the host's chain, and its body is an entry.
const (
	TypePosted ledger.Type = 32 + iota
	TypeClaimed
	TypeDelivered
	TypeVerified
	TypeRevised
	TypeDisputed
	TypeCancelled
	TypeExpired
	TypeClaimExpired
	TypeRated
	TypePayeeChanged
	TypeAuthorized
	TypeSettled
	TypePaymentFailed
)

var kindNames = map[ledger.Type]string{
	TypePosted: "task_posted", TypeClaimed: "task_claimed", TypeDelivered: "task_delivered", TypeVerified: "task_verified",
	TypeRevised: "task_revision_requested", TypeDisputed: "task_disputed", TypeCancelled: "task_cancelled",
	TypeExpired: "task_expired", TypeClaimExpired: "task_claim_expired", TypeRated: "task_rated",
	TypePayeeChanged: "task_payee_changed", TypeAuthorized: "task_payment_authorized",
	TypeSettled: "task_payment_settled", TypePaymentFailed: "task_payment_failed",
}

// kinds gives the kind of step for each entry type, whole or short.
var kinds = func() map[ledger.Type]ledger.Type {
	all := map[ledger.Type]ledger.Type{}
	for kind := range kindNames {
		all[kind] = kind
	}
	for kind, short := range shortTypes {
		all[short] = kind
	}
	return all
}()

// AllTypes has the short ones too.
var AllTypes = slices.Sorted(maps.Keys(kinds))

func init() {
	for entryType, kind := range kinds {
		ledger.Define(entryType, kindNames[kind], CheckEntry)
		ledger.DescribeWith(entryType, describeEntry)
	}
}

// Entry is the task as it stands after a step.
type Entry struct {
	// Kind is the type that the entry has when it is whole.
	Kind ledger.Type `cbor:"-"`
	Task Task        `cbor:"1,keyasint"`
	// Brief is in the first entry only.
	Brief []byte `cbor:"2,keyasint,omitzero"`
	// Request is the agent's own signature on the act, where it made one.
	Request *Request `cbor:"3,keyasint,omitzero"`
	// TermsHash is in a short entry only.
	TermsHash identity.Hash `cbor:"4,keyasint,omitzero"`
}

// ReadEntry decodes an entry of one of AllTypes, and verifies nothing.
func ReadEntry(raw ledger.Entry) (Entry, error) {
	e, err := Decode[Entry](raw.Body)
	e.Kind = kinds[raw.Type]
	switch {
	case err != nil:
		return e, err
	case e.Kind == raw.Type:
		e.TermsHash = identity.Hash{}
	case !e.Short(), e.Task.RawTerms != nil, e.Task.Poster.Verb != 0:
		return e, errMalformed
	case e.Request != nil && e.Request.Path == "":
		e.Request.Path = PathOf(e.Task.ID, ptr.OrZero(e.Step().Cause()).Verb)
	}
	return e, nil
}

// IDOf is the task of an entry that has passed its check. It costs less than ReadEntry.
func IDOf(body []byte) ID {
	entry, _ := Decode[struct {
		Task struct {
			ID ID `cbor:"1,keyasint"`
		} `cbor:"1,keyasint"`
	}](body)
	return entry.Task.ID
}

// Step is the transition that the entry records.
func (e *Entry) Step() *Step { return &Step{Kind: e.Kind, Task: e.Task} }

// Cause is the act that made the step, or nil where no party did.
func (s *Step) Cause() *Proof {
	switch t := &s.Task; s.Kind {
	case TypePosted:
		return &t.Poster
	case TypeClaimed, TypeDelivered, TypePayeeChanged:
		return t.Worker
	case TypeDisputed:
		return t.Dispute
	case TypeRevised, TypeRated:
		return t.Review
	case TypeVerified, TypeCancelled:
		if !t.Automatic {
			return t.Review
		}
	}
	return nil
}

// Agent is whom the entry is attributed to. BasedAgents credits an acceptance to the deliverer.
func (s *Step) Agent() identity.AgentID {
	if s.Kind == TypeVerified && s.Task.Worker != nil {
		return s.Task.Worker.Agent
	}
	if cause := s.Cause(); cause != nil {
		return cause.Agent
	}
	return identity.AgentID{}
}

// CheckEntry implements ledger.Check. Of a short entry it checks the signatures, and Complete the rest.
func CheckEntry(rules ledger.Rules, node identity.NodeKey, raw ledger.Entry) error {
	e, err := ReadEntry(raw)
	if err != nil {
		return err
	}
	s := e.Step()
	t, cause := &s.Task, s.Cause()
	switch {
	case t.ID.Host() != node, raw.Agent != s.Agent(),
		e.Kind == TypeRevised && !cause.Is(Revise),
		e.Request != nil && (cause == nil || !e.Request.Proves(t.ID, cause)),
		e.Short() && (t.Status < Open || t.Status > Expired || !t.signed(rules.Network, e.TermsHash)):
		return errMalformed
	case e.Short():
		return nil
	case e.Kind == TypePosted:
		if _, err := t.ReadBrief(e.Brief); err != nil {
			return err
		}
	}
	return t.Verify(rules.Network)
}

// ReadBrief decodes the text that the task's terms name.
func (t *Task) ReadBrief(raw []byte) (brief Brief, err error) {
	if t.Job != nil {
		return Brief{Title: "Escrowed call", OutputFormat: "json"}, nil
	}
	if len(raw) > maxBriefBytes || sha256.Sum256(raw) != t.Brief {
		return brief, errMalformed
	}
	if brief, err = Decode[Brief](raw); err == nil {
		err = brief.checkSizes()
	}
	return brief, err
}

// A short entry leaves out what no longer changes: the task's terms, its poster and its first deposit, once that has
// arrived. So any version of the task completes it, in whatever order a chain's epochs come. An entry that begins or
// ends a task is never short, and scores need no other.

// TypeShortSettled is TypeSettled in the short form.
const TypeShortSettled ledger.Type = 49

// shortTypes are the entry types of short entries, by the kind of their step. The first release reads none of them.
var shortTypes = map[ledger.Type]ledger.Type{TypeClaimed: 46, TypeDelivered: 47, TypeAuthorized: 48, TypeSettled: TypeShortSettled}

// ErrNoBase means that a short entry leans on a version of the task that the reader lacks.
var ErrNoBase = errors.New("the entry leaves out what no entry read so far holds")

// Short reports whether the entry has yet to be completed.
func (e *Entry) Short() bool { return e.TermsHash != identity.Hash{} }

// Shorten returns the entry's type and its short form. A kind of step that has none stays as it is.
func (e Entry) Shorten() (ledger.Type, Entry) {
	short, exists := shortTypes[e.Kind]
	t := &e.Task
	// A poster may pay its own bounty long after a Reader has let the task go.
	paidByPoster := t.Payout != nil && !t.Escrowed()
	if !exists || paidByPoster {
		return e.Kind, e
	}
	if e.Request != nil && e.Request.Path == PathOf(t.ID, e.Step().Cause().Verb) {
		request := *e.Request
		request.Path = ""
		e.Request = &request
	}
	arrivesNow := e.Kind == TypeSettled && t.Payout == nil
	if t.holdsFirstDeposit() && !arrivesNow {
		t.Deposit = nil
	}
	e.TermsHash = t.TermsHash()
	t.Terms, t.RawTerms, t.Poster = Terms{}, nil, Proof{}
	return short, e
}

// HasFirstDeposit reports whether the task's deposit is the one that gave it its id.
func (t *Task) HasFirstDeposit() bool {
	return t.Deposit != nil && t.ID == DepositID(t.ID.Host(), t.Transfer(t.Deposit))
}

func (t *Task) holdsFirstDeposit() bool { return t.Deposit.Is(escrow.Settled) && t.HasFirstDeposit() }

// Complete fills in a short entry from any verified version of its task, or from none if that is nil. A whole entry
// needs nothing. After any error but ErrNoBase, the entry breaks the rules.
func (e *Entry) Complete(base *Task) error {
	if !e.Short() {
		return nil
	}
	if base == nil {
		return ErrNoBase
	}
	if base.TermsHash() != e.TermsHash {
		return errMalformed
	}
	t := e.Task
	t.Terms, t.RawTerms, t.Poster = base.Terms, base.RawTerms, base.Poster
	if t.Escrowed() && t.Deposit == nil {
		if !base.holdsFirstDeposit() {
			return ErrNoBase
		}
		t.Deposit = base.Deposit
	}
	if !t.wellFormed() {
		return errMalformed
	}
	e.Task, e.TermsHash = t, identity.Hash{}
	return nil
}

// Reader completes entries for one who keeps no tasks of its own. It holds those that may still have a short entry.
type Reader map[ID]*Task

// Read returns a whole entry, or false. The entry must have passed its check.
func (r Reader) Read(raw ledger.Entry) (Entry, bool) {
	e, err := ReadEntry(raw)
	if err != nil || e.Complete(r[e.Task.ID]) != nil {
		return e, false
	}
	t := e.Task
	if t.Status.Final() && !t.MoneyMoves() {
		delete(r, t.ID)
	} else {
		r[t.ID] = &t
	}
	return e, true
}
