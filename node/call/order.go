package call

import (
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"regexp"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

// Order asks for one call.
type Order struct {
	// ID names the call. An order with the same ID gets the first one's answer, and pays nothing.
	ID string `json:"id,omitempty"`
	// Target is a capability, an agent id or an agent's name.
	Target string `json:"target"`
	// Capability chooses among an agent's capabilities.
	Capability string         `json:"capability,omitempty"`
	Input      jsontext.Value `json:"input"`
	MaxPrice   *money.Amount  `json:"max_price_atomic,omitzero"`
	// MinScore, above zero, leaves out unrated sellers too.
	MinScore float64 `json:"min_score,omitzero"`
}

var orderID = regexp.MustCompile(`^[[:graph:]]{0,200}$`)

func (o Order) check() error {
	switch {
	case !orderID.MatchString(o.ID) || o.ID != "" && strings.Trim(o.ID, ".") == "":
		return fault.New("bad_request", "a call's id is 1 to 200 ASCII characters without spaces, and not only dots")
	case strings.HasPrefix(o.ID, accountMark):
		return fault.New("bad_request", "a call's id cannot start with %s, which marks a buying token's calls", accountMark)
	case !o.Input.IsValid():
		return fault.New("invalid_input", "the input is missing or is not valid JSON")
	case o.MinScore < 0 || o.MinScore > 1:
		return fault.New("bad_request", "a score is from 0 to 1")
	}
	return nil
}

// NewID makes an id for a caller that gave none.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }

func (o Order) hash() string {
	return digest(o.Target, o.Capability, contentHash("", o.Input)).String()
}

// Result is an answer as the buyer's node checked it.
type Result struct {
	ID    string           `json:"id"`
	Agent identity.AgentID `json:"agent_id,omitzero"`
	Answer
	// Refund is what this node has itself seen of a failed call's money. The receipt has the seller's word.
	Refund RefundStatus `json:"refund,omitempty"`
	// Rejoined says that an order without an id took up an earlier call, whose result may be a day old.
	Rejoined bool `json:"rejoined,omitzero"`
	// Progress is set while the call is pending.
	Progress *Progress `json:"progress,omitzero"`
}

// BoughtPath starts the address of a file that this node bought. The call's id follows.
const BoughtPath = "/v1/node/files/"

// File describes the result, if that is a file.
func (r *Result) File() (file File, ok bool) {
	if r.FileURL == "" {
		return file, false
	}
	file, err := parseFile(r.Result)
	return file, err == nil
}

// Signed reads the receipt, which the buyer's node has verified. It is zero if there is none.
func (r *Result) Signed() (receipt Receipt) {
	_ = json.Unmarshal(r.Receipt, &receipt)
	return receipt
}

// Bought reports whether the call was paid for and completed.
func (r *Result) Bought() bool { return r.Status == Completed && r.Signed().Amount > 0 }

// Progress is how far a call has come.
type Progress struct {
	// Stage is finding, paying, running or receiving.
	Stage    string `json:"stage"`
	Received int64  `json:"received_bytes,omitzero"`
	// Total is zero for an event stream.
	Total int64 `json:"total_bytes,omitzero"`
}

// Outcome is how a call that reached a seller ended.
type Outcome struct {
	ID         string
	Agent      identity.AgentID
	Capability string
	// Public is false for an agent whose capabilities are not published.
	Public bool
	// Amount is zero for a free call.
	Amount money.Amount
	// Failure is the error's code, or empty for a result.
	Failure string
	Took    time.Duration
}

// Unrefunded is the Failure of a second Outcome, for a failed call whose money did not come back in time.
const Unrefunded = "unrefunded"
