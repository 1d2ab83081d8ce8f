package market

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

var typeNames = map[ledger.Type]string{
	TypePosted: "task_posted", TypeClaimed: "task_claimed", TypeDelivered: "task_delivered", TypeVerified: "task_verified",
	TypeRevised: "task_revision_requested", TypeDisputed: "task_disputed", TypeCancelled: "task_cancelled",
	TypeExpired: "task_expired", TypeClaimExpired: "task_claim_expired", TypeRated: "task_rated",
	TypePayeeChanged: "task_payee_changed", TypeAuthorized: "task_payment_authorized",
	TypeSettled: "task_payment_settled", TypePaymentFailed: "task_payment_failed",
}

var allTypes = slices.Sorted(maps.Keys(typeNames))

func init() {
	for kind, name := range typeNames {
		ledger.Define(kind, name, checkEntry)
	}
}

// entry is the task as it stands after a step.
type entry struct {
	Task Task `cbor:"1,keyasint"`
	// Brief is in the first entry only.
	Brief []byte `cbor:"2,keyasint,omitzero"`
	// Request is the agent's own signature on the act, where it made one.
	Request *signed `cbor:"3,keyasint,omitzero"`
}

// cause is the act that made the step, or nil where no party did.
func (s *step) cause() *Proof {
	switch t := &s.task; s.kind {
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

// agent is whom the entry is attributed to. BasedAgents credits an acceptance to the deliverer.
func (s *step) agent() identity.AgentID {
	if s.kind == TypeVerified && s.task.Worker != nil {
		return s.task.Worker.Agent
	}
	if cause := s.cause(); cause != nil {
		return cause.Agent
	}
	return identity.AgentID{}
}

// checkedAtDoor holds the requests in this node's entries that await a block. It spares the host a second
// check of each signature, which is a seventh of a task's CPU time.
var checkedAtDoor, _ = lru.New[identity.Hash, struct{}](4096) // Only a size below 1 fails.

// key covers all that proves reads.
func (s *signed) key(id ID, p *Proof) identity.Hash {
	return sha256.Sum256(slices.Concat(id[:], p.Agent[:], []byte{byte(p.Verb)}, encode(s)))
}

func checkEntry(rules ledger.Rules, node identity.NodeKey, e ledger.Entry) error {
	body, err := decode[entry](e.Body)
	if err != nil {
		return err
	}
	s := step{e.Type, body.Task}
	t, cause := &s.task, s.cause()
	switch {
	case t.ID.Host() != node, e.Agent != s.agent(),
		e.Type == TypeRevised && !cause.is(Revise),
		body.Request != nil && (cause == nil || !checkedAtDoor.Remove(body.Request.key(t.ID, cause)) && !body.Request.proves(t.ID, cause)):
		return errMalformed
	case e.Type == TypePosted:
		if _, err := t.readBrief(body.Brief); err != nil {
			return err
		}
	}
	return t.verify(rules.Network)
}

// readBrief decodes the text that the task's terms name.
func (t *Task) readBrief(raw []byte) (brief Brief, err error) {
	if t.Job != nil {
		return Brief{Title: "Escrowed call", OutputFormat: "json"}, nil
	}
	if len(raw) > maxBriefBytes || sha256.Sum256(raw) != t.Brief {
		return brief, errMalformed
	}
	if brief, err = decode[Brief](raw); err == nil {
		err = brief.checkSizes()
	}
	return brief, err
}
