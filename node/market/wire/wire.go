// Package wire is the messages that nodes send each other about tasks, and the errors in their answers.
package wire

import (
	"encoding/json/v2"
	"errors"
	"net/http"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/call/link"
	"hanse/node/market/task"
)

// Claimant asks a poster's home whether it would deal with an agent.
type Claimant struct {
	Task  task.Task        `cbor:"1,keyasint"`
	Agent identity.AgentID `cbor:"2,keyasint"`
	Home  identity.NodeKey `cbor:"3,keyasint"`
}

// Inquiry asks a host for a task as it stands.
type Inquiry struct {
	ID       task.ID `cbor:"1,keyasint"`
	Receipts bool    `cbor:"2,keyasint,omitzero"`
}

// ActName tells an act that is sent again from a new one.
type ActName [12]byte

// Act is what a home sends to a host.
type Act struct {
	ID      task.ID       `cbor:"1,keyasint"`
	Name    ActName       `cbor:"2,keyasint"`
	Proof   task.Proof    `cbor:"3,keyasint"`
	Request *task.Request `cbor:"4,keyasint,omitzero"`
	// RawTerms and RawBrief go with a posting, Body with a delivery, and Note with a review.
	RawTerms []byte `cbor:"5,keyasint,omitzero"`
	RawBrief []byte `cbor:"6,keyasint,omitzero"`
	Body     []byte `cbor:"7,keyasint,omitzero"`
	Note     string `cbor:"8,keyasint,omitzero"`
	// Payment is an x402 payment header.
	Payment string `cbor:"9,keyasint,omitzero"`
	// Service opens a job's hash, so that the house can check the result.
	Service *Service `cbor:"10,keyasint,omitzero"`
	// Delivery is the number of the delivery that a review is about, or zero for the latest.
	Delivery int `cbor:"11,keyasint,omitzero"`
}

// CheckDelivery refuses a review of a delivery that another has replaced.
func (a *Act) CheckDelivery(t *task.Task) error {
	if a.Delivery != 0 && a.Delivery != int(t.Deliveries) {
		return fault.New("task_changed", "the task changed: its latest delivery is number %d, not %d; read that one first", t.Deliveries, a.Delivery)
	}
	return nil
}

// Limits bound a bounty.
type Limits struct {
	Min      money.Amount `cbor:"1,keyasint"`
	MinHuman money.Amount `cbor:"2,keyasint"`
	MinJob   money.Amount `cbor:"3,keyasint"`
	Max      money.Amount `cbor:"4,keyasint"`
	// The windows are those of a judged task, and are zero at a house that knows no judges. Judge is the house's
	// operator, if it offers to judge.
	ContestWindow task.Millis      `cbor:"5,keyasint,omitzero"`
	RulingWindow  task.Millis      `cbor:"6,keyasint,omitzero"`
	Judge         identity.AgentID `cbor:"7,keyasint,omitzero"`
}

func (l Limits) Check(bounty money.Amount, human, job bool) error {
	least := l.Min
	if human {
		least = l.MinHuman
	} else if job {
		least = l.MinJob
	}
	switch least = max(least, 1); {
	case bounty < least:
		return fault.New("bounty_below_minimum", "%s is under the minimum of %s", bounty, least).
			With(map[string]any{"minimum_amount": least.Atomic(), "minimum_usdc": least.Dollars()})
	case bounty > l.Max:
		return task.Invalid("bounty", "is at most %s", l.Max)
	}
	return nil
}

// HouseOffer is what a house says of itself.
type HouseOffer struct {
	Wallet common.Address `cbor:"1,keyasint"`
	Chain  string         `cbor:"2,keyasint"`
	Token  common.Address `cbor:"3,keyasint"`
	Limits Limits         `cbor:"4,keyasint"`
	// Closed is why it takes no deposits, if it takes none.
	Closed string `cbor:"5,keyasint,omitzero"`
	// Head is the signed header of a block that holds all that it has decided.
	Head []byte `cbor:"6,keyasint,omitzero"`
}

// ClosedByPause is why a house is closed whose operator has paused it.
const ClosedByPause = "its operator has paused deposits"

// PeerPath is where nodes send each other the market's messages.
const PeerPath = "/v1/market"

// NoticeLife is how long a host tries to send a notice.
const NoticeLife = 7 * 24 * time.Hour

// Notice tells a party's home of a step. The home words the event itself, and it alone knows a human.
type Notice struct {
	Type string    `cbor:"1,keyasint"`
	Task task.Task `cbor:"2,keyasint"`
	// To is the recipient's own proof, which shows that it has a part in the task.
	To       task.Proof `cbor:"3,keyasint"`
	Text     string     `cbor:"4,keyasint,omitzero"`
	Verified task.Place `cbor:"5,keyasint,omitzero"`
}

const (
	// MaxMessageBytes bounds a message between nodes: the largest result of a job, as a JSON string.
	MaxMessageBytes = 2*link.MaxResultBytes + 1<<20

	AskTimeout = 8 * time.Second
	// ActTimeout covers a host's look at the chain and its wait for money to move.
	ActTimeout = 2 * time.Minute
)

// Message is what one node asks of another. Exactly one member is set.
type Message struct {
	Act      *Act             `cbor:"1,keyasint,omitzero"`
	Read     *Inquiry         `cbor:"2,keyasint,omitzero"`
	Payee    *task.Task       `cbor:"3,keyasint,omitzero"`
	Notices  []Notice         `cbor:"4,keyasint,omitzero"`
	House    bool             `cbor:"5,keyasint,omitzero"`
	Hold     *ledger.Position `cbor:"6,keyasint,omitzero"`
	Quote    *Quote           `cbor:"7,keyasint,omitzero"`
	Start    *Start           `cbor:"8,keyasint,omitzero"`
	Claimant *Claimant        `cbor:"9,keyasint,omitzero"`
}

// Answer has the member that the message asked for, or a fault.
type Answer struct {
	Fault *Fault            `cbor:"1,keyasint,omitzero"`
	File  *task.File        `cbor:"2,keyasint,omitzero"`
	Proof *task.Proof       `cbor:"3,keyasint,omitzero"`
	House *HouseOffer       `cbor:"4,keyasint,omitzero"`
	Heads []ledger.Position `cbor:"5,keyasint,omitzero"`
	Body  []byte            `cbor:"6,keyasint,omitzero"`
}

type Fault struct {
	Status  int    `cbor:"1,keyasint"`
	Code    string `cbor:"2,keyasint"`
	Message string `cbor:"3,keyasint"`
	Details []byte `cbor:"4,keyasint,omitzero"`
}

// The codes of errors after which nobody knows what another node did.
const (
	CodeUnreachable = "host_unreachable"
	CodeHostFailed  = "host_failed"
)

func IsFault(err error) bool {
	_, known := errors.AsType[*fault.Error](err)
	return known
}

func Retryable(err error) bool { return err != nil && fault.From(err).Retryable }

func Undecided(err error) bool {
	return err != nil && !IsFault(err) || fault.Is(err, CodeUnreachable) || fault.Is(err, CodeHostFailed)
}

// Unreachable is the error of a node that did not answer.
func Unreachable(node identity.NodeKey) error {
	return fault.New(CodeUnreachable,
		"the node %s, which hosts this, cannot be reached; it is safe to send the same request again", node).With(map[string]any{"host": node})
}

func ErrBadAnswer(from identity.NodeKey) error {
	return fault.New(CodeHostFailed, "the node %s sent an answer that cannot be trusted", from)
}

// Read keeps another node from choosing any status or size that it likes.
func (w *Fault) Read() *fault.Error {
	switch w.Status {
	case http.StatusBadRequest, http.StatusPaymentRequired, http.StatusForbidden, http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests:
	case http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		w.Status = http.StatusBadRequest
	default:
		w.Status = http.StatusServiceUnavailable
	}
	e := fault.WithStatus(w.Status, task.Shorten(w.Code, 64), "%s", task.Shorten(w.Message, 1000))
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

func ErrReused(taskID string) error {
	e := fault.New("authorization_reused", "that authorization's nonce was already used; it buys nothing more")
	if _, err := task.ParseID(taskID); err == nil {
		e.Details = map[string]any{"task_id": taskID}
	}
	return e
}

func ErrInvalidPayment(reason, expected, got string) error {
	return fault.New("payment_invalid", "the payment does not fit: %s (expected %s, got %s)", reason, expected, got).
		With(map[string]any{"reason": reason, "expected": expected, "got": got})
}

const CodeNoEscrow = "escrow_unavailable"

func NoEscrow(format string, args ...any) error {
	return fault.New(CodeNoEscrow, format, args...)
}

// OfferLifetime is the longest that a poster may sign for.
const OfferLifetime = time.Hour

var (
	ErrPaymentRequired = fault.New("payment_required", "payment required")
	ErrNotExpected     = fault.New("payment_not_expected", "this request takes no payment, and none was used; send it without the payment header")
	ErrNoPayments      = fault.New("payments_unavailable",
		"this node cannot settle bounties: it needs a payment chain, and gas or a facilitator")
)

const CodeMalformed = "payment_malformed"
