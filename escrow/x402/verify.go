package x402

import (
	"context"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"
	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/money"
)

const (
	// settlingTime is the least that an authorization must have left.
	settlingTime = 6 * time.Second
	// MaxLifetime is the furthest ahead that an authorization may expire.
	MaxLifetime = 24 * time.Hour
)

func invalid(reason, detail string) error { return &escrow.Refusal{Reason: reason, Detail: detail} }

// refusal explains a simulation that reverted, and passes on any other error.
func (r *Rail) refusal(ctx context.Context, t escrow.Transfer, err error) error {
	switch {
	case !ethrpc.Reverted(err):
		return err
	case strings.Contains(err.Error(), "authorization is used"):
		return escrow.ErrUsed
	case strings.Contains(err.Error(), "invalid signature"):
		return invalid(reasons.ErrInvalidSignature, "the token refuses the signature")
	}
	return r.blame(ctx, t, err)
}

// Verify implements escrow.Token.
func (r *Rail) Verify(ctx context.Context, t escrow.Transfer) (since uint64, err error) {
	data, err := r.encode(t)
	if err != nil {
		return 0, err
	}
	if err := checkWindow(t, time.Now()); err != nil {
		return 0, err
	}
	if err := r.CheckMinimum(t.Amount); err != nil {
		return 0, err
	}
	facts, err := r.readPayer(ctx, t, data)
	if err != nil {
		r.doubt()
		return 0, err
	}
	if err := r.token.judge(t, facts); err != nil {
		return 0, err
	}
	if err := r.refusal(ctx, t, facts.simulation); err != nil {
		return 0, err
	}
	if r.remote != nil {
		if err := r.remote.accepts(ctx, t); err != nil {
			return 0, err
		}
	}
	r.verified.Add(t.Name(), verification{data, time.Now(), len(facts.code) == 0})
	return facts.head.Height(), nil
}

// readPayer takes one request, which it shares with the other payments that are being checked.
func (r *Rail) readPayer(ctx context.Context, t escrow.Transfer, data []byte) (facts payerFacts, err error) {
	reads := []*ethrpc.Call{
		ethrpc.HeadCall(&facts.head), ethrpc.Code(&facts.code, t.From),
		r.token.usedCall(&facts.used, ethrpc.Latest, t), r.token.balanceCall(&facts.balance, ethrpc.Latest, t.From),
	}
	facts.signature = r.token.checkPlainSignature(t)
	simulation := ethrpc.Rehearsal(r.gasAddress, r.token.Token, data, transferGasLimit)
	if facts.signature == nil {
		r.client.Share(ctx, append(reads, simulation)...)
	} else {
		r.client.Share(ctx, reads...)
	}
	if err := ethrpc.FirstError(reads...); err != nil {
		return facts, err
	}
	// A contract wallet runs code of its own, so it gets the gas limit and the sender of the real transaction.
	if len(facts.code) > 0 {
		simulation = r.token.simulation(r.gasAddress, data)
		r.client.Try(ctx, simulation)
	}
	if ethrpc.Reverted(simulation.Err) {
		facts.simulation = simulation.Err
		return facts, nil
	}
	return facts, simulation.Err
}

// verification is a transfer's last good simulation.
type verification struct {
	data     []byte
	at       time.Time
	plainKey bool
}

// encode refuses what is not a transfer of our token, and returns the call that settles the rest.
func (r *Rail) encode(t escrow.Transfer) ([]byte, error) {
	if !r.token.moves(t) {
		return nil, invalid(reasons.ErrNetworkMismatch, "pay in token "+r.token.Token.Hex()+" on "+r.token.Network)
	}
	if t.ValidAfter < 0 || t.ValidBefore < 0 {
		return nil, invalid(reasons.ErrInvalidPayload, "the authorization has a negative time")
	}
	data, err := transferData(t)
	if err != nil {
		return nil, invalid(reasons.ErrInvalidSignatureFormat, "the signature is malformed")
	}
	return data, nil
}

func checkWindow(t escrow.Transfer, now time.Time) error {
	switch {
	case t.ValidBefore < now.Add(settlingTime).Unix():
		return invalid(reasons.ErrValidBeforeExpired, "the authorization has expired, or will before it can settle")
	case t.ValidBefore > now.Add(MaxLifetime).Unix():
		return invalid(reasons.ErrValidBeforeExpired, "the authorization lasts more than 24 hours")
	case t.ValidAfter >= now.Unix():
		return invalid(reasons.ErrValidAfterInFuture, "the authorization is not valid yet")
	}
	return nil
}

// payerFacts is what the chain says of a transfer now.
type payerFacts struct {
	head          ethrpc.Block
	code          hexutil.Bytes
	used, balance word
	// signature is nil if the payer's plain key signed.
	signature error
	// simulation is nil, or the token's refusal.
	simulation error
}

// judge leaves a contract's signature (ERC-1271) to the simulation, where the token asks the wallet.
func (k token) judge(t escrow.Transfer, facts payerFacts) error {
	if len(facts.code) == 0 && facts.signature != nil {
		return facts.signature
	}
	switch chainTime := int64(facts.head.Time); {
	case facts.used.isTrue():
		return escrow.ErrUsed
	case t.ValidBefore < chainTime+int64(settlingTime.Seconds()):
		return invalid(reasons.ErrValidBeforeExpired, "the authorization has expired by the chain's clock")
	case t.ValidAfter >= chainTime:
		return invalid(reasons.ErrValidAfterInFuture, "the authorization is not valid yet by the chain's clock")
	case facts.balance.amount() < t.Amount:
		return invalid(escrow.ReasonInsufficientBalance, "the payer holds less than "+t.Amount.String())
	}
	return nil
}

func (k token) checkPlainSignature(t escrow.Transfer) error {
	signature, wrapped, err := bareSignature(t)
	if err != nil {
		return err
	}
	if wrapped {
		return invalid(reasons.ErrUndeployedSmartWallet, "deploy the smart wallet before paying from it")
	}
	digest, err := k.digest(t)
	if err != nil {
		return err
	}
	if signed, _ := evm.VerifyEOASignature(digest, signature, t.From); !signed {
		return invalid(reasons.ErrInvalidSignature, "the signature is not the payer's, or is for another token or chain")
	}
	return nil
}

// Covers reports whether the payer's balance is enough for all of its transfers that are still
// unused, judged at one block.
func (r *Rail) Covers(ctx context.Context, payer common.Address, ts []escrow.Transfer) (bool, error) {
	// A balance that covers them all needs no look at which are used.
	held, head, err := r.Funds(ctx, payer)
	used := make([]word, len(ts))
	if err != nil || covers(held, ts, used) {
		return err == nil, err
	}
	var balance word
	calls := []*ethrpc.Call{r.token.balanceCall(&balance, head.Pinned(), payer)}
	for i, t := range ts {
		calls = append(calls, r.token.usedCall(&used[i], head.Pinned(), t))
	}
	r.client.Share(ctx, calls...)
	err = ethrpc.FirstError(calls...)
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
