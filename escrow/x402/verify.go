package x402

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"

	"hanse/escrow"
	"hanse/internal/money"
)

const (
	// settlingTime is the least that an authorization must have left.
	settlingTime = 6 * time.Second
	// MaxLifetime is the furthest ahead that an authorization may expire.
	MaxLifetime = 24 * time.Hour

	// ReasonInsufficientBalance is the x402 code for a payer who holds too little.
	ReasonInsufficientBalance = reasons.ErrInsufficientBalance
)

// ErrUsed means that the authorization's nonce was spent or cancelled before we saw it.
var ErrUsed = errors.New("the authorization has been used or cancelled")

// InvalidError means that a payment cannot be settled, through the payer's fault.
type InvalidError struct {
	// Reason is an x402 reason code.
	Reason string
	// Detail says the same in words.
	Detail string
}

func (e *InvalidError) Error() string { return e.Detail + " (" + e.Reason + ")" }

// refusal blames the payer for a simulation that reverted, and passes on any other error.
func refusal(err error) error {
	switch {
	case !reverted(err):
		return err
	case strings.Contains(err.Error(), "authorization is used"):
		return ErrUsed
	case strings.Contains(err.Error(), "invalid signature"):
		return &InvalidError{reasons.ErrInvalidSignature, "the token refuses the signature"}
	}
	return &InvalidError{reasons.ErrEip3009SimulationFailed, "the token refuses the transfer: " + err.Error()}
}

// Verify checks that the transfer can be settled now, and returns a block at which its nonce was
// unused. It fails with ErrUsed or an *InvalidError; any other error means that it could not tell.
// The caller checks the recipient and the amount.
func (r *Rail) Verify(ctx context.Context, t escrow.Transfer) (since uint64, err error) {
	data, err := r.encode(t)
	if err != nil {
		return 0, err
	}
	if err := checkWindow(t, time.Now()); err != nil {
		return 0, err
	}
	var facts payerFacts
	err = r.client.atHead(ctx, func(head block) error {
		facts = payerFacts{head: head}
		reads := []*call{
			newCall(&facts.code, "eth_getCode", t.From, head.pinned()),
			r.token.usedCall(&facts.used, head.pinned(), t),
			r.token.balanceCall(&facts.balance, head.pinned(), t.From),
		}
		simulation := r.token.simulation(head.pinned(), r.gasAddress, data)
		r.client.try(ctx, append(reads, simulation)...)
		if facts.simulation = simulation.Error; !reverted(simulation.Error) {
			reads = append(reads, simulation)
		}
		return firstError(reads...)
	})
	if err == nil {
		err = r.token.judge(t, facts)
	}
	if err == nil && r.facilitator != nil {
		err = r.facilitator.accepts(ctx, t)
	}
	if err != nil {
		return 0, err
	}
	r.verified.Add(string(data), verification{time.Now(), len(facts.code) == 0})
	return facts.head.height(), nil
}

// verification is a transfer's last good simulation.
type verification struct {
	at       time.Time
	plainKey bool
}

// encode refuses what is not a transfer of our token, and returns the call that settles the rest.
func (r *Rail) encode(t escrow.Transfer) ([]byte, error) {
	if !r.token.moves(t) {
		return nil, &InvalidError{reasons.ErrNetworkMismatch, "pay in token " + r.token.Token.Hex() + " on " + r.token.Network}
	}
	if t.ValidAfter < 0 || t.ValidBefore < 0 {
		return nil, &InvalidError{reasons.ErrInvalidPayload, "the authorization has a negative time"}
	}
	data, err := transferData(t)
	if err != nil {
		return nil, &InvalidError{reasons.ErrInvalidSignatureFormat, "the signature is malformed"}
	}
	return data, nil
}

func checkWindow(t escrow.Transfer, now time.Time) error {
	switch {
	case t.ValidBefore < now.Add(settlingTime).Unix():
		return &InvalidError{reasons.ErrValidBeforeExpired, "the authorization has expired, or will before it can settle"}
	case t.ValidBefore > now.Add(MaxLifetime).Unix():
		return &InvalidError{reasons.ErrValidBeforeExpired, "the authorization lasts more than 24 hours"}
	case t.ValidAfter >= now.Unix():
		return &InvalidError{reasons.ErrValidAfterInFuture, "the authorization is not valid yet"}
	}
	return nil
}

// payerFacts is what the chain says of a transfer at one block.
type payerFacts struct {
	head          block
	code          hexutil.Bytes
	used, balance word
	// simulation is nil, or the token's refusal.
	simulation error
}

// judge leaves a contract's signature (ERC-1271) to the simulation, where the token asks the wallet.
func (k token) judge(t escrow.Transfer, facts payerFacts) error {
	if len(facts.code) == 0 {
		if err := k.checkPlainSignature(t); err != nil {
			return err
		}
	}
	switch chainTime := int64(facts.head.Time); {
	case facts.used.isTrue():
		return ErrUsed
	case t.ValidBefore < chainTime+int64(settlingTime.Seconds()):
		return &InvalidError{reasons.ErrValidBeforeExpired, "the authorization has expired by the chain's clock"}
	case t.ValidAfter >= chainTime:
		return &InvalidError{reasons.ErrValidAfterInFuture, "the authorization is not valid yet by the chain's clock"}
	case facts.balance.amount() < t.Amount:
		return &InvalidError{ReasonInsufficientBalance, "the payer holds less than " + t.Amount.String()}
	}
	return refusal(facts.simulation)
}

func (k token) checkPlainSignature(t escrow.Transfer) error {
	signature, wrapped, err := bareSignature(t)
	if err != nil {
		return err
	}
	if wrapped {
		return &InvalidError{reasons.ErrUndeployedSmartWallet, "deploy the smart wallet before paying from it"}
	}
	digest, err := k.digest(t)
	if err != nil {
		return err
	}
	if signed, _ := evm.VerifyEOASignature(digest, signature, t.From); !signed {
		return &InvalidError{reasons.ErrInvalidSignature, "the signature is not the payer's, or is for another token or chain"}
	}
	return nil
}

// Covers reports whether the payer's balance is enough for all of its transfers that are still
// unused, judged at one block.
func (r *Rail) Covers(ctx context.Context, payer common.Address, ts []escrow.Transfer) (bool, error) {
	// A balance that covers them all needs no look at which are used.
	held, err := r.Balance(ctx, payer)
	used := make([]word, len(ts))
	if err != nil || covers(held, ts, used) {
		return err == nil, err
	}
	var balance word
	err = r.client.atHead(ctx, func(head block) error {
		calls := []*call{r.token.balanceCall(&balance, head.pinned(), payer)}
		for i, t := range ts {
			calls = append(calls, r.token.usedCall(&used[i], head.pinned(), t))
		}
		return r.client.do(ctx, calls...)
	})
	return err == nil && covers(balance.amount(), ts, used), err
}

func covers(balance money.Amount, ts []escrow.Transfer, used []word) bool {
	for i, t := range ts {
		if used[i].isTrue() {
			continue
		}
		if t.Amount > balance {
			return false
		}
		balance -= t.Amount
	}
	return true
}
