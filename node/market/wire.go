package market

import (
	"context"
	"encoding/json/v2"
	"errors"
	"net/http"
	"time"

	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/call/link"
)

const (
	// MaxMessageBytes bounds a message between nodes: the largest result of a job, as a JSON string.
	MaxMessageBytes = 2*link.MaxResultBytes + 1<<20

	askTimeout = 8 * time.Second
	// actTimeout covers a host's look at the chain and its wait for money to move.
	actTimeout = 2 * time.Minute
)

// message is what one node asks of another. Exactly one member is set.
type message struct {
	Act      *act             `cbor:"1,keyasint,omitzero"`
	Read     *inquiry         `cbor:"2,keyasint,omitzero"`
	Payee    *Task            `cbor:"3,keyasint,omitzero"`
	Notices  []notice         `cbor:"4,keyasint,omitzero"`
	House    bool             `cbor:"5,keyasint,omitzero"`
	Hold     *ledger.Position `cbor:"6,keyasint,omitzero"`
	Quote    *quote           `cbor:"7,keyasint,omitzero"`
	Start    *start           `cbor:"8,keyasint,omitzero"`
	Claimant *claimant        `cbor:"9,keyasint,omitzero"`
}

// answer has the member that the message asked for, or a fault.
type answer struct {
	Fault *wireFault        `cbor:"1,keyasint,omitzero"`
	File  *File             `cbor:"2,keyasint,omitzero"`
	Proof *Proof            `cbor:"3,keyasint,omitzero"`
	House *houseOffer       `cbor:"4,keyasint,omitzero"`
	Heads []ledger.Position `cbor:"5,keyasint,omitzero"`
	Body  []byte            `cbor:"6,keyasint,omitzero"`
}

type wireFault struct {
	Status  int    `cbor:"1,keyasint"`
	Code    string `cbor:"2,keyasint"`
	Message string `cbor:"3,keyasint"`
	Details []byte `cbor:"4,keyasint,omitzero"`
}

// The codes of errors after which nobody knows what another node did.
const (
	codeUnreachable = "host_unreachable"
	codeHostFailed  = "host_failed"
)

func isFault(err error) bool {
	_, known := errors.AsType[*fault.Error](err)
	return known
}

func undecided(err error) bool {
	return err != nil && !isFault(err) || fault.Is(err, codeUnreachable) || fault.Is(err, codeHostFailed)
}

// Unreachable is the error of a node that did not answer.
func Unreachable(node identity.NodeKey) error {
	return with(fault.New(codeUnreachable,
		"the node %s, which hosts this, cannot be reached; it is safe to send the same request again", node), map[string]any{"host": node})
}

func errBadAnswer(from identity.NodeKey) error {
	return fault.New(codeHostFailed, "the node %s sent an answer that cannot be trusted", from)
}

// Serve answers a message that an authenticated node sent.
func (m *Market) Serve(ctx context.Context, from identity.NodeKey, raw []byte) []byte {
	var a answer
	msg, err := decode[message](raw)
	if err != nil {
		err = badRequest("the message is malformed")
	} else {
		a, err = m.handle(ctx, from, &msg)
	}
	if err == nil {
		return encode(a)
	}
	refusal, known := errors.AsType[*fault.Error](err)
	if !known {
		if ctx.Err() == nil {
			m.cfg.Log.Error("a peer's request about a task failed", "peer", from, "error", err)
		}
		refusal = fault.New(codeHostFailed, "the node %s failed; it is safe to send the same request again", m.self)
	}
	a.Fault = &wireFault{Status: refusal.Status, Code: refusal.Code, Message: shorten(refusal.Message, 1000)}
	if refusal.Details != nil {
		a.Fault.Details = canonical(refusal.Details)
	}
	return encode(a)
}

func (m *Market) handle(ctx context.Context, from identity.NodeKey, msg *message) (a answer, err error) {
	switch {
	case msg.Act != nil:
		a.File, err = m.host(ctx, from, msg.Act)
	case msg.Read != nil:
		a.File, err = m.show(ctx, *msg.Read)
	case msg.Payee != nil:
		a.Proof, err = m.vouchForPayee(from, msg.Payee)
	case msg.Claimant != nil:
		err = m.admitClaimant(from, msg.Claimant)
	case msg.Notices != nil:
		err = m.hear(from, msg.Notices)
	case msg.House:
		a.House, err = m.houseOffer(ctx)
	case msg.Hold != nil:
		a.Heads = m.hold(ctx, from, *msg.Hold)
	case msg.Quote != nil:
		err = m.answerQuote(from, *msg.Quote)
	case msg.Start != nil:
		a.Body, err = m.startLabour(ctx, from, *msg.Start)
	default:
		err = badRequest("this node does not know that message; it may need a newer hanse")
	}
	return a, err
}

// ask has any node, this one too, handle a message. A refusal may come with the task as it stands.
func (m *Market) ask(ctx context.Context, to identity.NodeKey, timeout time.Duration, msg message) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if to == m.self {
		return m.handle(ctx, m.self, &msg)
	}
	raw, err := m.cfg.Peers.Send(ctx, to, encode(msg))
	if err != nil {
		m.cfg.Log.Debug("cannot reach a node about a task", "node", to, "error", err)
		return answer{}, Unreachable(to)
	}
	a, err := decode[answer](raw)
	switch {
	case err != nil:
		return answer{}, errBadAnswer(to)
	case a.Fault != nil:
		return a, a.Fault.read()
	}
	return a, nil
}

// read keeps another node from choosing any status or size that it likes.
func (w *wireFault) read() *fault.Error {
	switch w.Status {
	case http.StatusBadRequest, http.StatusPaymentRequired, http.StatusForbidden, http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests:
	case http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		w.Status = http.StatusBadRequest
	default:
		w.Status = http.StatusServiceUnavailable
	}
	e := fault.WithStatus(w.Status, shorten(w.Code, 64), "%s", shorten(w.Message, 1000))
	var details map[string]any
	if len(w.Details) < 4<<10 && json.Unmarshal(w.Details, &details) == nil {
		// With the last two, an x402 client would take the body for an offer, and pay it.
		for _, ours := range []string{"error", "message", "x402Version", "accepts"} {
			delete(details, ours)
		}
		e.Details = details
	}
	return e
}

// askHost is ask for a message that is answered with a task's file, which it checks.
func (m *Market) askHost(ctx context.Context, id ID, timeout time.Duration, msg message) (*File, error) {
	a, err := m.ask(ctx, id.Host(), timeout, msg)
	if id.Host() == m.self || a.File == nil && err != nil {
		return a.File, err
	}
	if a.File == nil || a.File.Task.ID != id || a.File.verify(m.network) != nil {
		return nil, errBadAnswer(id.Host())
	}
	m.board.put(&a.File.Task, a.File.RawBrief, a.File.Signatures)
	return a.File, err
}
