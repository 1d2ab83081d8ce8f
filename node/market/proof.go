package market

import (
	"encoding/binary"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// Verb is what a party does to a task.
type Verb uint8

const (
	Post Verb = iota + 1
	Fund
	Claim
	Deliver
	Revise
	Dispute
	Accept
	Cancel
	// namePayee is the word of a worker's home on its wallet, and giveUp ends a job that its seller cannot do.
	namePayee
	giveUp
	// These three change nothing that is public.
	readContent
	publish
	unpublish
)

const (
	actPurpose identity.Purpose = "task-act"

	maxRating = 5
	// maxComment is in UTF-16 units, as all of BasedAgents' limits are.
	maxComment = 500
)

// Proof is a home's word that its agent did something to a task. A host cannot make one up for an
// agent that lives elsewhere.
type Proof struct {
	Verb Verb `cbor:"1,keyasint"`
	// Agent is zero for a human, whom only the home knows.
	Agent identity.AgentID `cbor:"2,keyasint,omitzero"`
	// At is where the home's chain stood.
	At ledger.Position `cbor:"3,keyasint,omitzero"`
	// Worker is whom a poster judges, and Wallet where a worker is paid.
	Worker  identity.AgentID `cbor:"4,keyasint,omitzero"`
	Wallet  common.Address   `cbor:"5,keyasint,omitzero"`
	Rating  uint8            `cbor:"6,keyasint,omitzero"`
	Comment string           `cbor:"7,keyasint,omitzero"`
	// Home and Signature are left out where the home is the host, whose block is signed anyway.
	Home      identity.NodeKey `cbor:"8,keyasint,omitzero"`
	Signature []byte           `cbor:"9,keyasint,omitzero"`
}

func (p *Proof) is(verb Verb) bool { return p != nil && p.Verb == verb }

func (p *Proof) human() bool { return p.Agent == identity.AgentID{} }

func (p *Proof) home(id ID) identity.NodeKey {
	if p.Home == (identity.NodeKey{}) {
		return id.Host()
	}
	return p.Home
}

// content is what the home signs. The format is frozen.
func (p *Proof) content(id ID, terms identity.Hash) []byte {
	at := binary.BigEndian.AppendUint64(nil, uint64(p.At))
	return slices.Concat([]byte{byte(p.Verb), p.Rating}, id[:], terms[:], p.Agent[:], at, p.Worker[:], p.Wallet[:], []byte(p.Comment))
}

func (p *Proof) valid(network identity.NetworkID, id ID, terms identity.Hash) bool {
	return p.Rating <= maxRating && length(p.Comment) <= maxComment &&
		(p.Home == identity.NodeKey{} || actPurpose.Verify(p.Home, network, p.content(id, terms), p.Signature))
}

// standings says where agents live. (*ledger.Ledger).Standing is one.
type standings func(identity.AgentID) (ledger.Standing, error)

// stands reports whether the node that made a valid proof could speak for its agent.
func (p *Proof) stands(id ID, of standings) bool {
	if p.human() {
		return true
	}
	standing, err := of(p.Agent)
	return err == nil && standing.Counts(ledger.Place{Node: p.home(id), Position: p.At})
}

// postedBy reports whether a proof is by the task's poster. A home tells its humans apart itself.
func (t *Task) postedBy(p *Proof) bool {
	return p.Agent == t.Poster.Agent && (!p.human() || p.Home == t.Poster.Home)
}

func (t *Task) heldBy(p *Proof) bool { return t.Worker != nil && t.Worker.Agent == p.Agent }

func (t *Task) assignedTo(p *Proof) bool {
	return p.Agent == t.Job.Seller && p.home(t.ID) == t.Job.Home
}

var errMalformed = errors.New("the task is malformed, or a party's home did not sign for it")

// verify checks all that a task's own bytes can show. Code further in relies on it.
func (t *Task) verify(network identity.NetworkID) error {
	terms := t.termsHash()
	for _, p := range []*Proof{&t.Poster, t.Worker, t.Review, t.Dispute} {
		if p != nil && !p.valid(network, t.ID, terms) {
			return errMalformed
		}
	}
	judges := func(p *Proof) bool { return t.postedBy(p) && t.Worker != nil && p.Worker == t.Worker.Agent }
	known := func(l *Leg) bool { return l == nil || l.failed() || l.is(escrow.Pending) || l.is(escrow.Settled) }
	switch {
	case !t.valid(), t.Status < Open, t.Status > Expired, t.Poster.Verb != Post, t.Created > t.Updated,
		t.Worker != nil && (t.Worker.human() || t.postedBy(t.Worker) || !slices.Contains([]Verb{Claim, Deliver, namePayee}, t.Worker.Verb)),
		t.Worker == nil && t.Status >= Claimed && t.Status <= Verified,
		t.Worker != nil && t.Job != nil && !t.assignedTo(t.Worker),
		t.Review != nil && !t.postedBy(t.Review),
		t.Review.is(Accept) && !judges(t.Review),
		t.Dispute != nil && (t.Dispute.Verb != Dispute || !judges(t.Dispute)),
		t.Status == Verified && !t.Automatic && !t.Review.is(Accept),
		t.Status == Cancelled && !t.Review.is(Cancel) && t.Dispute == nil && t.Job == nil,
		!known(t.Deposit), !known(t.Payout),
		t.Escrowed() != (t.Deposit != nil), t.Escrowed() && t.Deposit.To != t.Vault:
		return errMalformed
	}
	return nil
}

// signed is identity.Request as it is encoded here.
type signed struct {
	Method    string        `cbor:"1,keyasint"`
	Path      string        `cbor:"2,keyasint"`
	Timestamp string        `cbor:"3,keyasint"`
	BodyHash  identity.Hash `cbor:"4,keyasint"`
	Nonce     string        `cbor:"5,keyasint,omitzero"`
	Signature []byte        `cbor:"6,keyasint"`
}

const (
	tasksPath      = "/v1/tasks"
	maxSignedBytes = 1024
)

// routes holds the last part of each path by which an agent asks for a verb. The first is the usual one.
var routes = map[Verb][]string{
	Fund: {"fund"}, Claim: {"claim"}, Deliver: {"deliver", "submit"}, Revise: {"revision"},
	Dispute: {"dispute"}, Accept: {"accept", "verify"}, Cancel: {"cancel"},
}

func pathOf(id ID, verb Verb) string {
	if verb == Post {
		return tasksPath
	}
	return tasksPath + "/" + id.String() + "/" + routes[verb][0]
}

// asks reports whether the request is for this verb on this task. It checks no signature.
func (s *signed) asks(id ID, verb Verb) bool {
	if s.Method != http.MethodPost || len(s.Path)+len(s.Timestamp)+len(s.Nonce)+len(s.Signature) > maxSignedBytes {
		return false
	}
	path, _, _ := strings.Cut(s.Path, "?")
	if verb == Post {
		return path == tasksPath
	}
	route, ok := strings.CutPrefix(path, tasksPath+"/"+id.String()+"/")
	return ok && slices.Contains(routes[verb], route)
}

// proves reports whether the agent itself asked for what its home says it did.
func (s *signed) proves(id ID, p *Proof) bool {
	return s.asks(id, p.Verb) && (*identity.Request)(s).SignedBy(p.Agent)
}
