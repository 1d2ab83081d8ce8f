package call

import (
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/lazy"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

// Order asks for one call.
type Order struct {
	// ID names the call. An order with the same ID gets the first one's answer, and pays nothing.
	ID string `json:"id,omitempty"`
	// Rejoin, without an ID, takes up an equal call whose outcome has reached no caller.
	Rejoin bool `json:"rejoin,omitzero"`
	// Target is a capability, an agent id, an agent's name, or the URL of an x402 seller outside the network.
	Target string `json:"target"`
	// Capability chooses among an agent's capabilities.
	Capability string         `json:"capability,omitempty"`
	Input      jsontext.Value `json:"input,omitzero"`
	MaxPrice   *money.Amount  `json:"max_price_atomic,omitzero"`
	// Each of these three, above zero, leaves out untried sellers too.
	MinScore         float64 `json:"min_score,omitzero"`
	MinSuccess       float64 `json:"min_success,omitzero"`
	MaxLatencyMillis uint32  `json:"max_latency_ms,omitzero"`
	// Method, Headers and Body are for a URL. Body takes the place of Input where that is not JSON.
	Method  string            `json:"method,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Body    []byte            `json:"body,omitzero"`
	// Failover lets a call that failed at one seller run again at the next, though it may have had an effect.
	// Without MaxTotal, which implies it, that holds only while the failures have cost nothing.
	Failover bool          `json:"failover,omitzero"`
	MaxTotal *money.Amount `json:"max_total_atomic,omitzero"`
	// Once asks each seller once, and does not wait for one that is restarting.
	Once bool `json:"-"`
	// Pay names a payment scheme. Empty and "auto" leave the choice to the node.
	Pay string `json:"pay,omitempty"`
	// These cap a model's prices for a million tokens.
	MaxPriceIn  *money.Amount `json:"max_price_in_atomic,omitzero"`
	MaxPriceOut *money.Amount `json:"max_price_out_atomic,omitzero"`
	// Conversation keeps the calls that name it with one seller, for as long as that one serves them.
	Conversation string `json:"conversation,omitempty"`
	// Escrow has a house hold the price until a result fits the schema. House names one.
	Escrow bool              `json:"escrow,omitzero"`
	House  *identity.NodeKey `json:"house,omitzero"`
}

var orderID = lazy.Regexp(`^[[:graph:]]{0,200}$`)

// MayRepeat reports whether the caller lets the call run at a second seller.
func (o Order) MayRepeat() bool { return o.Failover || o.MaxTotal != nil }

// Escrowed reports whether a house is to hold the price.
func (o Order) Escrowed() bool { return o.Escrow || o.House != nil }

// Scheme is x402's name for the scheme that the order asks for, or empty for any.
func (o Order) Scheme() string {
	switch o.Pay {
	case "auto":
		return ""
	case "channel":
		return ChannelScheme
	}
	return o.Pay
}

// ChannelScheme is x402's name for paying by channel.
const ChannelScheme = "batch-settlement"

// Check refuses an order that no seller could take.
func (o Order) Check() error {
	switch {
	case !orderID.MatchString(o.ID) || o.ID != "" && strings.Trim(o.ID, ".") == "":
		return fault.New("bad_request", "a call's id is 1 to 200 ASCII characters without spaces, and not only dots")
	case strings.HasPrefix(o.ID, accountMark):
		return fault.New("bad_request", "a call's id cannot start with %s, which marks a buying token's calls", accountMark)
	case IsURL(o.Target):
		return o.checkURL()
	case o.Method != "" || len(o.Headers) > 0 || o.Body != nil:
		return fault.New("bad_request", "a method, headers and a body are only for a URL")
	case len(o.Conversation) > MaxTraceID:
		return fault.New("bad_request", "a conversation's name is over %d bytes", MaxTraceID)
	case !o.Input.IsValid():
		return fault.New("invalid_input", "the input is missing or is not valid JSON")
	case o.MinScore < 0 || o.MinScore > 1 || o.MinSuccess < 0 || o.MinSuccess > 1:
		return fault.New("bad_request", "a score and a share of successes are from 0 to 1")
	case o.Escrowed() && o.Scheme() != "" && o.Scheme() != escrow.Exact:
		return fault.New("bad_request", "a deposit at a house is an exact payment; leave out --pay or --escrow")
	}
	return nil
}

// NewID makes an id for a caller that gave none.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }

// Hash is equal for two orders that ask the same.
func (o Order) Hash() string {
	if IsURL(o.Target) {
		return o.hashURL()
	}
	return identity.Digest(o.Target, o.Capability, ContentHash("", o.Input)).String()
}

// Result is an answer as the buyer's node checked it.
type Result struct {
	ID    string           `json:"id"`
	Agent identity.AgentID `json:"agent_id,omitzero"`
	Answer
	// Text is the content of a result that is a short file of text.
	Text *string `json:"text,omitzero"`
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
	file, err := ParseFile(r.Result)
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

// Plan is what a call would do.
type Plan struct {
	Agent      identity.AgentID `json:"agent_id,omitzero"`
	Name       string           `json:"name"`
	Capability string           `json:"capability"`
	Price      money.Amount     `json:"price_atomic"`
	PayTo      string           `json:"pay_to"`
	// Scheme would pay it, or House would hold the price.
	Scheme string            `json:"scheme,omitempty"`
	House  *identity.NodeKey `json:"house,omitzero"`
	// Score is nil for an unrated agent.
	Score *float64 `json:"score"`
}

// Summary is one line of the buyer's history.
type Summary struct {
	ID         string           `json:"id"`
	RequestID  string           `json:"request_id"`
	Created    time.Time        `json:"created"`
	Agent      identity.AgentID `json:"agent_id,omitzero"`
	Capability string           `json:"capability"`
	Status     Status           `json:"status"`
	Amount     money.Amount     `json:"amount_atomic"`
	// Settlement is empty where nothing was signed.
	Settlement  escrow.State `json:"settlement"`
	Refund      RefundStatus `json:"refund,omitempty"`
	Transaction common.Hash  `json:"transaction,omitzero"`
	// Scheme paid the call. An escrowed one's request id is its task's.
	Scheme   string `json:"scheme,omitempty"`
	Escrowed bool   `json:"escrowed,omitzero"`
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
	// Rejected means that the request was wrong, which is not the seller's failure.
	Rejected bool
	// Escrowed calls are also on their house's chain.
	Escrowed bool
	// Took counts from when the payment had landed, as far as the buyer saw.
	Started time.Time
	Took    time.Duration
}

// Unrefunded is the Failure of a second Outcome, for a failed call whose money did not come back in time.
const Unrefunded = "unrefunded"

// OutsideNotice goes with every payment to a URL.
const OutsideNotice = "This seller is outside the network: there is no signed receipt and no refund."

// IsURL reports whether a target is a seller outside the network.
func IsURL(target string) bool {
	scheme, _, found := strings.Cut(target, "://")
	return found && (strings.EqualFold(scheme, "https") || strings.EqualFold(scheme, "http"))
}

func (o Order) checkURL() error {
	switch {
	case len(o.Input) > 0 && o.Body != nil:
		return fault.New("bad_request", "give an input or a body, and not both")
	case o.Capability != "" || o.MinScore != 0 || o.MinSuccess != 0 || o.MaxLatencyMillis != 0:
		return fault.New("bad_request", "a URL has no capabilities and no record to choose by")
	case o.MayRepeat():
		return fault.New("bad_request", "a URL has no other seller to move on to")
	case o.Escrowed() || !slices.Contains([]string{"", escrow.Exact, ChannelScheme}, o.Scheme()):
		return fault.New("bad_request", "a URL is paid directly, by the exact scheme or by channel")
	}
	return nil
}

func (o Order) hashURL() string {
	return identity.Digest(o.Target, strings.ToUpper(o.Method), string(escrow.Marshal(o.Headers)), string(o.Input), string(o.Body)).String()
}
