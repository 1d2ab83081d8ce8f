package task

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/textfile"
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
	// NamePayee is the word of a worker's home on its wallet, and giveUp ends a job that its seller cannot do.
	NamePayee
	GiveUp
	// These three change nothing that is public.
	ReadContent
	Publish
	Unpublish
	// A worker may Release its claim. It may Contest a poster's objection, which the judge then rules on.
	Release
	Contest
	RulePay
	RuleRefund
)

const (
	ActPurpose identity.Purpose = "task-act"

	MaxRating = 5
	// MaxComment is in UTF-16 units, as all of BasedAgents' limits are.
	MaxComment = 500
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

func (p *Proof) Is(verb Verb) bool { return p != nil && p.Verb == verb }

func (p *Proof) Human() bool { return p.Agent == identity.AgentID{} }

func (p *Proof) HomeOf(id ID) identity.NodeKey {
	if p.Home == (identity.NodeKey{}) {
		return id.Host()
	}
	return p.Home
}

// SignedBytes is what the home signs. The format is frozen.
func (p *Proof) SignedBytes(id ID, terms identity.Hash) []byte {
	at := binary.BigEndian.AppendUint64(nil, uint64(p.At))
	return slices.Concat([]byte{byte(p.Verb), p.Rating}, id[:], terms[:], p.Agent[:], at, p.Worker[:], p.Wallet[:], []byte(p.Comment))
}

func (p *Proof) Valid(network identity.NetworkID, id ID, terms identity.Hash) bool {
	if p.Rating > MaxRating || textfile.Length(p.Comment) > MaxComment {
		return false
	}
	if p.Home == (identity.NodeKey{}) {
		return true
	}
	digest := ActPurpose.Digest(network, p.SignedBytes(id, terms))
	return signature{p.Home, digest[:], p.Signature}.good()
}

// Sign makes the proof this home's word.
func (p *Proof) Sign(home ed25519.PrivateKey, network identity.NetworkID, id ID, terms identity.Hash) {
	digest := ActPurpose.Digest(network, p.SignedBytes(id, terms))
	p.Home, p.Signature = identity.NodeOf(home), ed25519.Sign(home, digest[:])
	signature{p.Home, digest[:], p.Signature}.remember()
}

// PostedBy reports whether a proof is by the task's poster. A home tells its humans apart itself.
func (t *Task) PostedBy(p *Proof) bool {
	return p.Agent == t.Poster.Agent && (!p.Human() || p.Home == t.Poster.Home)
}

func (t *Task) HeldBy(p *Proof) bool { return t.Worker != nil && t.Worker.Agent == p.Agent }

func (t *Task) assignedTo(p *Proof) bool {
	return p.Agent == t.Job.Seller && p.HomeOf(t.ID) == t.Job.Home
}

var errMalformed = errors.New("the task is malformed, or a party's home did not sign for it")

// proofs has nil for those that the task lacks.
func (t *Task) proofs() []*Proof {
	return []*Proof{&t.Poster, t.Worker, t.Review, t.Dispute, t.Contest, t.Ruling, t.Released}
}

// Verify checks all that a task's own bytes can show. Code further in relies on it.
func (t *Task) Verify(network identity.NetworkID) error {
	if !t.wellFormed() || !t.signed(network, t.TermsHash()) {
		return errMalformed
	}
	return nil
}

func (t *Task) signed(network identity.NetworkID, terms identity.Hash) bool {
	return !slices.ContainsFunc(t.proofs(), func(p *Proof) bool { return p != nil && !p.Valid(network, t.ID, terms) })
}

func (t *Task) wellFormed() bool {
	judges := func(p *Proof) bool { return t.PostedBy(p) && t.Worker != nil && p.Worker == t.Worker.Agent }
	known := func(l *Leg) bool { return l == nil || l.Failed() || l.Is(escrow.Pending) || l.Is(escrow.Settled) }
	switch {
	case !t.Valid(), !t.validJudging(), t.Status < Open, t.Status > Expired, t.Poster.Verb != Post, t.Created > t.Updated,
		t.Worker != nil && (t.Worker.Human() || t.PostedBy(t.Worker) || !slices.Contains([]Verb{Claim, Deliver, NamePayee}, t.Worker.Verb)),
		t.Worker == nil && t.Status >= Claimed && t.Status <= Verified,
		t.Worker != nil && t.Job != nil && !t.assignedTo(t.Worker),
		t.Review != nil && !t.PostedBy(t.Review),
		t.Review.Is(Accept) && !judges(t.Review),
		t.Dispute != nil && (t.Dispute.Verb != Dispute || !judges(t.Dispute)),
		t.Status == Verified && !t.Automatic && !t.Review.Is(Accept),
		t.Status == Cancelled && !t.Review.Is(Cancel) && t.Dispute == nil && t.Job == nil,
		!known(t.Deposit), !known(t.Payout),
		t.Escrowed() != (t.Deposit != nil), t.Escrowed() && t.Deposit.To != t.Vault:
		return false
	}
	return true
}

// Request is identity.Request as it is encoded here.
type Request struct {
	Method    string        `cbor:"1,keyasint"`
	Path      string        `cbor:"2,keyasint"`
	Timestamp string        `cbor:"3,keyasint"`
	BodyHash  identity.Hash `cbor:"4,keyasint"`
	Nonce     string        `cbor:"5,keyasint,omitzero"`
	Signature []byte        `cbor:"6,keyasint"`
}

const (
	TasksPath      = "/v1/tasks"
	MaxSignedBytes = 1024
)

// Routes holds the last part of each path by which an agent asks for a verb. The first is the usual one.
var Routes = map[Verb][]string{
	Fund: {"fund"}, Claim: {"claim"}, Deliver: {"deliver", "submit"}, Revise: {"revision"},
	Dispute: {"dispute"}, Accept: {"accept", "verify"}, Cancel: {"cancel"},
}

// PathOf is that of a posting for a verb with no route.
func PathOf(id ID, verb Verb) string {
	routes := Routes[verb]
	if routes == nil {
		return TasksPath
	}
	return TasksPath + "/" + id.String() + "/" + routes[0]
}

// Asks reports whether the request is for this verb on this task. It checks no signature.
func (s *Request) Asks(id ID, verb Verb) bool {
	if s.Method != http.MethodPost || len(s.Path)+len(s.Timestamp)+len(s.Nonce)+len(s.Signature) > MaxSignedBytes {
		return false
	}
	path, _, _ := strings.Cut(s.Path, "?")
	if verb == Post {
		return path == TasksPath
	}
	route, ok := strings.CutPrefix(path, TasksPath+"/"+id.String()+"/")
	return ok && slices.Contains(Routes[verb], route)
}

// Proves reports whether the agent itself asked for what its home says it did.
func (s *Request) Proves(id ID, p *Proof) bool {
	return s.Asks(id, p.Verb) && s.signature(p.Agent).good()
}

// NoteChecked records that this node has checked the request's signature, or made it.
func (s *Request) NoteChecked(agent identity.AgentID) { s.signature(agent).remember() }

func (s *Request) signature(agent identity.AgentID) signature {
	return signature{agent, (*identity.Request)(s).Text(), s.Signature}
}

// goodSignatures spares a node from checking one again. The same proofs come with each answer, notice and entry of a task.
var goodSignatures recentNames

// recentNames holds at least the last ledger.MaxQueue names. With fewer, a node whose entries wait for their blocks
// would check each one again, and so fall further behind. Its maps hold no pointers for the garbage collector to follow.
type recentNames struct {
	mu           sync.Mutex
	newer, older map[identity.Hash]struct{}
}

func (r *recentNames) add(name identity.Hash) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || len(r.newer) == ledger.MaxQueue {
		r.newer, r.older = map[identity.Hash]struct{}{}, r.newer
	}
	r.newer[name] = struct{}{}
}

func (r *recentNames) has(name identity.Hash) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, inNewer := r.newer[name]
	_, inOlder := r.older[name]
	return inNewer || inOlder
}

// signature is an Ed25519 signature with what it is said to cover.
type signature struct {
	key            [32]byte
	message, bytes []byte
}

func (s signature) name() identity.Hash {
	message := sha256.Sum256(s.message)
	return sha256.Sum256(slices.Concat(s.key[:], message[:], s.bytes))
}

func (s signature) remember() { goodSignatures.add(s.name()) }

func (s signature) good() bool {
	if goodSignatures.has(s.name()) {
		return true
	}
	good := identity.AgentID(s.key).Signed(s.message, s.bytes)
	if good {
		s.remember()
	}
	return good
}
