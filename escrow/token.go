package escrow

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/money"
)

// Rail moves transfers on one chain and token. It is safe for concurrent use.
type Rail interface {
	// Submit hands a transfer to the facilitator. Calling it again, also after a restart, sends
	// nothing twice. Neither success nor failure says anything about the outcome.
	Submit(ctx context.Context, t Transfer) error
	// Await blocks until the outcome is final at the required depth, whoever submitted the
	// transfer. The nonce was unused at block since. Await rides out RPC failures and
	// reorganisations, and fails only when ctx ends, or with ErrUntraced.
	Await(ctx context.Context, t Transfer, since uint64) (Outcome, error)
	// BlockBefore returns the height of the last block older than t, or zero.
	BlockBefore(ctx context.Context, t time.Time) (uint64, error)
	// PaidBy reads the authorizations that a payer used, from a block on, as far as one query goes.
	PaidBy(ctx context.Context, payer common.Address, first uint64) (Stretch, error)
}

// Token is the payment chain's token as bounties use it. They are paid in whole transfers, which the Book
// then sees to their end. It is safe for concurrent use.
type Token interface {
	// Requirements is the row of a 402 that asks for a transfer.
	Requirements(Offer) Requirements
	// Header is the payment header that answers an offer with a transfer.
	Header(Offer, Transfer) string
	// ReadPayment parses a payment header, and checks only its form.
	ReadPayment(header string) (Transfer, error)

	// CanSettle says why no transfer could be settled now, if none could.
	CanSettle(context.Context) error
	Sign(key *ecdsa.PrivateKey, to common.Address, amount money.Amount, nonce common.Hash, validBefore time.Time) (Transfer, error)
	// Verify checks that a transfer can be settled, and returns a block at which its nonce was unused. It fails
	// with a *Refusal or ErrUsed; any other error is no fault of the payer's. The caller checks the recipient and the amount.
	Verify(context.Context, Transfer) (since uint64, err error)

	Balance(ctx context.Context, owner common.Address) (money.Amount, error)
	// UseIn reads how a transaction spent the transfer's nonce, or fails with ErrNotShown.
	UseIn(ctx context.Context, t Transfer, transaction common.Hash) (Use, error)
	// View returns the newest block's.
	View(context.Context) (View, error)
}

// View reads the token as it stood at one block. A chain node forgets a block's state within minutes.
type View interface {
	Height() uint64
	Timestamp() time.Time
	Balance(ctx context.Context, owner common.Address) (money.Amount, error)
	// Frozen fails with ErrPaused or ErrBlacklisted if the wallet could not move its money.
	Frozen(ctx context.Context, wallet common.Address) error
	// Used says of each transfer whether its nonce had been spent.
	Used(context.Context, ...Transfer) ([]bool, error)
	// Trace looks for how a nonce was spent: in the hinted transaction, and else in one request's worth of
	// logs from block first. With ErrNotShown, next is where to go on, or zero if no block is left.
	Trace(ctx context.Context, t Transfer, hint common.Hash, first uint64) (use Use, next uint64, err error)
	// Final reports whether a use is deep enough for an amount to count.
	Final(Use, money.Amount) bool
	// Expired reports whether no reorganisation could still let the transfer land.
	Expired(Transfer) bool
}

var (
	// ErrUsed means that the authorization's nonce was spent or cancelled before we saw it.
	ErrUsed = errors.New("the authorization has been used or cancelled")
	// ErrNotShown means that the RPC has shown no event that spends a nonce, where one was looked for.
	// It may lag, or have pruned those blocks, so this proves nothing.
	ErrNotShown = errors.New("the RPC has not shown how the authorization was used")
	// ErrUntraced means that an authorization is over and its nonce is spent, but that the RPC does not
	// show on what. It has pruned those blocks, or the nonce was spent long before the payment was recorded.
	ErrUntraced = errors.New("the payment's nonce is spent, and the RPC does not show on what")
	// ErrPaused means that USDC's issuer has stopped all transfers.
	ErrPaused = errors.New("the token's issuer has paused it, so no payment can move")
	// ErrBlacklisted means that USDC's issuer has frozen a wallet. Its balance still shows.
	ErrBlacklisted = errors.New("is on the token's blacklist, so it can neither send nor receive")
)

// Use is what became of a spent nonce. To and Amount are zero if it was cancelled.
type Use struct {
	To          common.Address `json:"to"`
	Amount      money.Amount   `json:"amount_atomic"`
	Transaction common.Hash    `json:"transaction"`
	Block       uint64         `json:"block"`
	Time        time.Time      `json:"time"`
}

// Pays reports whether the nonce was spent on this very transfer.
func (u Use) Pays(t Transfer) bool { return u.To == t.To && u.Amount == t.Amount }
