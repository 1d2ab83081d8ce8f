package task

import (
	"crypto/sha256"
	"maps"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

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

var TypeNames = map[ledger.Type]string{
	TypePosted: "task_posted", TypeClaimed: "task_claimed", TypeDelivered: "task_delivered", TypeVerified: "task_verified",
	TypeRevised: "task_revision_requested", TypeDisputed: "task_disputed", TypeCancelled: "task_cancelled",
	TypeExpired: "task_expired", TypeClaimExpired: "task_claim_expired", TypeRated: "task_rated",
	TypePayeeChanged: "task_payee_changed", TypeAuthorized: "task_payment_authorized",
	TypeSettled: "task_payment_settled", TypePaymentFailed: "task_payment_failed",
}

var AllTypes = slices.Sorted(maps.Keys(TypeNames))

func init() {
	for kind, name := range TypeNames {
		ledger.Define(kind, name, CheckEntry)
	}
}

// Entry is the task as it stands after a step.
type Entry struct {
	Task Task `cbor:"1,keyasint"`
	// Brief is in the first entry only.
	Brief []byte `cbor:"2,keyasint,omitzero"`
	// Request is the agent's own signature on the act, where it made one.
	Request *Request `cbor:"3,keyasint,omitzero"`
}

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

// checkedAtDoor holds the requests in this node's entries that await a block. It spares the host a second
// check of each signature, which is a seventh of a task's CPU time.
var checkedAtDoor, _ = lru.New[identity.Hash, struct{}](4096) // Only a size below 1 fails.

// cacheKey covers all that proves reads.
func (s *Request) cacheKey(id ID, p *Proof) identity.Hash {
	return sha256.Sum256(slices.Concat(id[:], p.Agent[:], []byte{byte(p.Verb)}, Encode(s)))
}

func CheckEntry(rules ledger.Rules, node identity.NodeKey, e ledger.Entry) error {
	body, err := Decode[Entry](e.Body)
	if err != nil {
		return err
	}
	s := Step{Kind: e.Type, Task: body.Task}
	t, cause := &s.Task, s.Cause()
	switch {
	case t.ID.Host() != node, e.Agent != s.Agent(),
		e.Type == TypeRevised && !cause.Is(Revise),
		body.Request != nil && (cause == nil || !checkedAtDoor.Remove(body.Request.cacheKey(t.ID, cause)) && !body.Request.Proves(t.ID, cause)):
		return errMalformed
	case e.Type == TypePosted:
		if _, err := t.ReadBrief(body.Brief); err != nil {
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

// NoteChecked records that this node has checked the request's signature.
func (s *Request) NoteChecked(id ID, p *Proof) { checkedAtDoor.Add(s.cacheKey(id, p), struct{}{}) }
