package escrow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"

	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

// Scheme is one way to pay for calls: it authorises a ceiling, secures it, and captures what was used.
// It is safe for concurrent use.
//
// A method that takes a record function makes one store update, and runs that function in it, so the
// scheme's writes and the call's share one sync. If the function fails, neither leaves a trace.
type Scheme interface {
	// Name is x402's name for the scheme.
	Name() string
	// Refresh returns a charge as it stands now, without the network.
	Refresh(Charge) (Charge, error)
	// Secure waits until a charge is no longer pending. If ctx ends first, it returns ctx's error.
	Secure(context.Context, Charge) (Charge, error)

	Payer
	Payee
}

// Payer is the buyer's half of a Scheme.
type Payer interface {
	// Prepare returns the offer that Authorize would pay, and signs nothing. ErrOtherScheme leaves the
	// call to the next scheme, and any other error to the next seller.
	Prepare(context.Context, Intent) (Offer, error)
	// CanPay says why Authorize would find no money for an offer, if it would not.
	CanPay(context.Context, Intent, Offer) error
	// Authorize signs for the offer's amount, and reserves that in the budget. The header is what the
	// seller is sent. It must not leave before Authorize has returned.
	Authorize(ctx context.Context, in Intent, offer Offer, record func(tx *store.Tx, c Charge, header string) error) error
	// Present returns what to send for a stored header. It is asked before each send.
	Present(c Charge, header string) (string, error)
	// Retry hears that the seller refused a header, with its 402 if it sent one. It returns the header to
	// send next. An empty one gives the payment up, as a few more refusals do if the charge is Partial.
	Retry(ctx context.Context, c Charge, header, challenge string) (string, error)
	// Miss hears, once, that a call has missed its deadline. Its charge stays open, and is Overdue from then on.
	// It waits out a full disk.
	Miss(ctx context.Context, c Charge, record func(*store.Tx) error) error
	// Settle ends a charge at c.Amount, and frees the rest of its ceiling. It waits out a full disk.
	// A Partial charge comes as Pending if the seller may have taken the call, and sent no sound receipt.
	Settle(ctx context.Context, c Charge, record func(*store.Tx) error) error
}

// Payee is the seller's half of a Scheme.
type Payee interface {
	// Require returns the scheme's row of a 402. An error leaves the row out.
	Require(context.Context, Offer) (Requirements, error)
	// Read parses a payment header, and checks only its form. It may fail with ErrOtherScheme.
	Read(header string) (Proof, error)
	// Claimed reports whether a payment is already tied to some request here.
	Claimed(Proof) (bool, error)
	// Accept checks a payment, and ties it to p.Request on disk. The caller has checked its recipient and
	// its ceiling. It fails with a *Refusal, ErrClaimed, ErrUnavailable or record's error; after any
	// other, the payment may be on record. The service starts at once for a charge that is not pending.
	Accept(ctx context.Context, p Proof, record func(*store.Tx, Charge) error) error
	// Capture ends a charge at c.Amount, and waits out a full disk. It follows each Accept once, also after
	// a restart. record gets the charge with its final Response.
	Capture(ctx context.Context, c Charge, share Share, record func(*store.Tx, Charge) error) error
}

var (
	// ErrOtherScheme means that a call or a header is not for the scheme that was asked.
	ErrOtherScheme = errors.New("that is for another payment scheme")
	// ErrUnavailable wraps the reason that a scheme cannot take a payment just now. Nothing was recorded.
	ErrUnavailable = errors.New("payments cannot be settled")
)

// Offer is what a seller asks for one call.
type Offer struct {
	PayTo common.Address
	// Amount is the call's ceiling.
	Amount money.Amount
	// Share is how much of that the seller would pass on to a hosted agent.
	Share money.Amount
	// Lifetime is how long the payer should sign for.
	Lifetime time.Duration
	// Extra must come back with the payment, as Proof.Extra. Stock clients echo it.
	Extra map[string]string
}

// Intent is a call that a buyer is about to pay for.
type Intent struct {
	// ID is the buyer's name for the call. An id pays once.
	ID string
	// NewID means that nothing can have been paid under it, so that a scheme need not look.
	NewID bool
	// Allowance names the budget, besides the node's, that the call counts against.
	Allowance string
	Home      identity.NodeKey
	Agent     identity.AgentID
	// URL is set for a seller outside the network. Home is then a digest of its origin.
	URL URL
	// Listed is the offer that the seller's signed listing makes. A scheme may pay it with no 402.
	Listed Offer
	// Quoted means that only the 402 has the price, and Metered that the service counts what it uses.
	Quoted, Metered bool
	// Chosen means that the caller named this scheme, so no other is tried.
	Chosen bool
	// Challenge fetches the seller's PAYMENT-REQUIRED header, at most once.
	Challenge func(context.Context) (string, error)
	// Request returns the request id of the call, were it paid on this offer under this name.
	Request func(Offer, Name) string
}

// URL is where a seller outside the network takes payments.
type URL struct {
	Method  string `json:"method"`
	Address string `json:"address"`
	// Guarded means that a buying token named it, so that it must be public.
	Guarded bool `json:"guarded,omitzero"`
	// MinDeposit is the least that the seller wants in a channel.
	MinDeposit money.Amount `json:"min_deposit,omitzero"`
}

// Proof is a payment as it reached the seller.
type Proof struct {
	// Charge has the name, the parties and the ceiling. The seller adds the request id.
	Charge
	Extra map[string]string
	// Signed is what the scheme parsed, for its own use in Accept.
	Signed any
	// Split is added by the seller.
	Split Split
	// Serve is set for a message to the scheme itself, which buys no call. It returns the PAYMENT-RESPONSE.
	Serve func(context.Context, Split) (string, error)
}

// Split is how the price of the service that a payment was sent to is divided.
type Split struct {
	Price money.Amount
	Share Share
}

// Of returns the share of any amount, in the same proportion.
func (s Split) Of(amount money.Amount) Share {
	if s.Price == 0 {
		return Share{}
	}
	part := amount.Big()
	part.Mul(part, s.Share.Amount.Big())
	part.Div(part, s.Price.Big())
	return Share{To: s.Share.To, Amount: money.Amount(part.Uint64())}
}

// Share is the part of a charge that a gateway collects for a hosted agent. It is zero elsewhere.
// To is zero where the agent was paid in its own wallet, so that nothing is passed on.
type Share struct {
	To     common.Address
	Amount money.Amount
}

// Refusal means that a payment cannot be taken, through the payer's fault. It is answered with a 402.
type Refusal struct {
	// Reason is an x402 reason code, and Detail says the same in words.
	Reason, Detail string
	// Extra is added to the scheme's row of that 402.
	Extra map[string]any
}

// ReasonInsufficientBalance is the Reason for a payer who holds too little.
const ReasonInsufficientBalance = reasons.ErrInsufficientBalance

// Correct adds the refusal's own members to its scheme's row.
func (r *Refusal) Correct(rows []Requirements, scheme string) {
	for _, row := range rows {
		if row.Scheme == scheme {
			maps.Copy(row.Extra, r.Extra)
		}
	}
}

func (r *Refusal) Error() string {
	if r.Detail == "" {
		return r.Reason
	}
	return r.Reason + ": " + r.Detail
}

// Schemes are those that a node pays and is paid by. A buyer tries them in order, so the one that
// suits any call comes last.
type Schemes []Scheme

// Named finds a scheme.
func (all Schemes) Named(name string) (Scheme, error) {
	for _, scheme := range all {
		if scheme.Name() == name {
			return scheme, nil
		}
	}
	return nil, fmt.Errorf("this node has no payment scheme named %.40q", name)
}

// Refresh returns a charge as it stands now. One with no scheme is a free call's, and stays as it is.
func (all Schemes) Refresh(c Charge) (Charge, error) {
	if c.Scheme == "" {
		return c, nil
	}
	scheme, err := all.Named(c.Scheme)
	if err != nil {
		return c, err
	}
	return scheme.Refresh(c)
}

// IsOpen reports whether some scheme can pay that seller with no wait for the chain.
func (all Schemes) IsOpen(home identity.NodeKey, payTo common.Address) bool {
	return slices.ContainsFunc(all, func(scheme Scheme) bool {
		standing, ok := scheme.(interface {
			IsOpen(identity.NodeKey, common.Address) bool
		})
		return ok && standing.IsOpen(home, payTo)
	})
}

// Read parses a payment header by the scheme that it is for.
func (all Schemes) Read(header string) (Scheme, Proof, error) {
	for _, scheme := range all {
		proof, err := scheme.Read(header)
		if !errors.Is(err, ErrOtherScheme) {
			return scheme, proof, err
		}
	}
	return nil, Proof{}, ErrOtherScheme
}

// Require returns the rows of a 402, and fails only if there is none. The last scheme's row comes
// first, because a stock client takes the first that it knows.
func (all Schemes) Require(ctx context.Context, offer Offer) (rows []Requirements, err error) {
	var problems []error
	for _, scheme := range slices.Backward(all) {
		row, err := scheme.Require(ctx, offer)
		if err != nil {
			problems = append(problems, err)
			continue
		}
		rows = append(rows, row)
	}
	if len(rows) == 0 {
		return nil, errors.Join(ErrUnavailable, errors.Join(problems...))
	}
	return rows, nil
}
