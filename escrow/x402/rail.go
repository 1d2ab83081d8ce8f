// Package x402 moves USDC by x402's exact scheme: it checks signed transfers, hands them to a
// facilitator, and learns each outcome from the chain itself.
package x402

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/network"
)

var (
	// ErrNoFacilitator means that the node can sign and watch transfers but not submit them.
	ErrNoFacilitator = errors.New("this node cannot settle payments: give it a gas key, or the URL of a facilitator")
	errClosed        = errors.New("the payment rail is closed")
)

// Config describes a rail. Chain.Facilitator selects a remote facilitator, else GasKey the built-in one.
type Config struct {
	Chain  network.Chain
	GasKey *ecdsa.PrivateKey
	// MaxGasPrice is the most that the gas key bids for a unit of gas, in wei.
	// Zero means 10 gwei.
	MaxGasPrice uint64
	// CDPKeyID and CDPKeySecret are a Coinbase Developer Platform API key, for its facilitator.
	CDPKeyID, CDPKeySecret string
	Store                  *store.Store
	Log                    *slog.Logger
}

// simulator fails if a transfer would revert, and says whether its payer is a plain key.
type simulator func() (plainKey bool, err error)

// access is what every part of a rail reaches the chain with.
type access struct {
	token  token
	client *ethrpc.Client
	waits  waits
	log    *slog.Logger
	// These bound the time between polls.
	fastest, slowest time.Duration
}

// Rail is an escrow.Rail and an escrow.Token. It is safe for concurrent use.
type Rail struct {
	access
	// sender is nil without a gas key, and remote without a facilitator's URL. Either puts transfers on the
	// chain, and what it says is never taken for an outcome. A node that only pays has neither.
	sender *sender
	remote *remote
	// gasAddress is zero without a gas key.
	gasAddress common.Address
	watcher    *watcher
	// readiness is the last check's, and checking the one under way.
	readiness atomic.Pointer[pastReadiness]
	checking  singleflight.Group
	// verified spares a transfer that is submitted right after Verify a second simulation.
	verified *lru.Cache[escrow.Name, verification]
	payees   *lru.Cache[common.Address, payeeCheck]
	// searches holds the next block of each Find that was cut short.
	searches *lru.Cache[escrow.Name, uint64]
	loops    *work.Group
}

// waits are the times that tests shorten.
type waits struct {
	// audit is the time between checks of a waiting transfer's nonce in the token's state.
	audit time.Duration
	// upkeep is the time between looks at the gas key's unmined transactions.
	upkeep time.Duration
	// stuck is how long a transaction may wait before it is sent again.
	stuck time.Duration
	// keep is how long a mined transaction is stored, in case of a reorganisation.
	keep time.Duration
	// remote is how long a remote facilitator has to land a transfer before it is asked again.
	remote time.Duration
	// batch is how long transfers gather behind a transaction that has no block yet.
	batch time.Duration
	// verified is how long Verify's simulation stands for Submit's.
	verified time.Duration
	// survey is how long a look at the gas key's account stands.
	survey time.Duration
	// receipt is how long a mined transaction may lack its receipt.
	receipt time.Duration
	// confirmation is the least time that each confirmation after the first stands for.
	confirmation time.Duration
	// untraced is how long the event of a spent nonce is sought, at least.
	untraced time.Duration
	// rpc is how long the client repeats a call, or zero for its default.
	rpc time.Duration
}

var usualWaits = waits{
	audit: 10 * time.Second, upkeep: time.Second, stuck: 6 * time.Second, keep: time.Minute, remote: 30 * time.Second,
	batch: 250 * time.Millisecond, verified: 2 * time.Second, receipt: usualLag, confirmation: 2 * time.Second, untraced: usualLag,
}

// New makes a rail and resumes its stored transactions. The RPC need not be up.
func New(config Config) (*Rail, error) { return newRail(config, usualWaits) }

func newRail(config Config, waits waits) (*Rail, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	id, err := config.Chain.ID()
	if err != nil {
		return nil, err
	}
	client, err := ethrpc.New(ethrpc.Config{URLs: config.Chain.RPC, ChainID: id, RetryFor: waits.rpc})
	if err != nil {
		return nil, err
	}
	fastest, slowest := 4*time.Millisecond, 500*time.Millisecond
	if !client.Local() {
		fastest, slowest = 500*time.Millisecond, 4*time.Second
		// Most transactions have landed by the first upkeep, and then need no look.
		waits.survey, waits.upkeep = max(waits.survey, 2*time.Second), max(waits.upkeep, 5*time.Second)
	}
	r := &Rail{access: access{token{config.Chain, new(big.Int).SetUint64(id)}, client, waits, config.Log, fastest, slowest}, loops: work.NewGroup()}
	// These fail only for a size below one.
	r.verified, _ = lru.New[escrow.Name, verification](unminedLimit)
	r.payees, _ = lru.New[common.Address, payeeCheck](unminedLimit)
	r.searches, _ = lru.New[escrow.Name, uint64](unminedLimit)

	if config.GasKey != nil {
		r.sender, err = newSender(config, r.access)
		if err != nil {
			return nil, err
		}
		r.gasAddress = r.sender.address
	}
	if config.Chain.Facilitator != "" {
		r.remote, err = newRemote(config, waits.remote)
		if err != nil {
			return nil, err
		}
	}

	r.watcher = &watcher{access: r.access, sender: r.sender, wake: make(chan struct{}, 1), waiters: map[*waiter]struct{}{}}
	r.loops.Go(r.watcher.run)
	if r.sender != nil {
		r.loops.Go(r.sender.run)
	}
	return r, nil
}

// AsToken is nil for a nil Rail, which is that of a node with no chain.
func (r *Rail) AsToken() escrow.Token {
	if r == nil {
		return nil
	}
	return r
}

// Close stops the rail. Calls under way fail, and stored transactions resume with the next New.
func (r *Rail) Close() error {
	r.loops.Close()
	r.client.Close()
	if r.remote != nil {
		r.remote.endpoint.Close()
	}
	return nil
}

// CheckMinimum refuses a payment if the facilitator would not settle it, or a share of it that is to be passed on.
// An amount of zero needs no transfer.
func (r *Rail) CheckMinimum(amounts ...money.Amount) error {
	for _, amount := range amounts {
		if r.remote != nil && amount > 0 && amount < r.remote.minimum {
			return fmt.Errorf("the facilitator settles no less than %s, so it cannot send %s", r.remote.minimum, amount)
		}
	}
	return nil
}

// Submit implements escrow.Rail. Call it again from time to time until Await returns: that is how
// a transfer lost to a reorganisation, or to another user of the gas key, is sent anew.
// What is too little for a remote facilitator goes by the gas key.
func (r *Rail) Submit(ctx context.Context, t escrow.Transfer) error {
	if r.sender == nil && r.remote == nil {
		return ErrNoFacilitator
	}
	data, err := r.encode(t)
	if err != nil {
		return err
	}
	simulated := false
	simulate := func() (bool, error) {
		plainKey, err := r.simulate(ctx, t, data)
		simulated = err == nil
		return plainKey, err
	}
	if r.remote == nil || t.Amount < r.remote.minimum && r.sender != nil {
		err = r.sender.submit(ctx, t, data, simulate)
	} else {
		err = r.remote.submit(ctx, t, simulate)
	}
	if simulated {
		r.watcher.hurry()
	}
	if errors.Is(err, escrow.ErrUsed) {
		return nil
	}
	return err
}

// simulate fails if a transfer would revert, and says whether its payer is a plain key.
func (r *Rail) simulate(ctx context.Context, t escrow.Transfer, data []byte) (plainKey bool, err error) {
	last, known := r.verified.Peek(t.Name())
	if known && bytes.Equal(last.data, data) && time.Since(last.at) < r.waits.verified {
		// It stands for one submission.
		r.verified.Add(t.Name(), verification{})
		return last.plainKey, nil
	}
	facts, err := r.readPayer(ctx, t, data)
	switch {
	case err != nil:
		return false, err
	case facts.used.isTrue():
		return false, escrow.ErrUsed
	case len(facts.code) == 0 && facts.signature != nil:
		return false, facts.signature
	}
	return len(facts.code) == 0, r.refusal(ctx, t, facts.simulation)
}

// Await implements escrow.Rail. It also fails with escrow.ErrUntraced, for a transfer of another
// chain or token, whose outcome this rail can never learn, and when the rail is closed.
func (r *Rail) Await(ctx context.Context, t escrow.Transfer, since uint64) (escrow.Outcome, error) {
	if !r.token.moves(t) {
		return escrow.Outcome{}, fmt.Errorf("the payment is in %s on %s, which this node does not watch", t.Token, t.Chain)
	}
	w := newWaiter(t, since, r.depthFor(t.Amount), r.verified.Contains(t.Name()))
	r.watcher.add(w)
	defer r.watcher.remove(w)
	select {
	case outcome := <-w.outcome:
		if outcome.State == escrow.Pending {
			r.verified.Remove(t.Name())
			return escrow.Outcome{}, escrow.ErrUntraced
		}
		return outcome, nil
	case <-ctx.Done():
		return escrow.Outcome{}, ctx.Err()
	case <-r.loops.Life.Done():
		return escrow.Outcome{}, errClosed
	}
}

// Sign authorizes a transfer from key's address. It touches no network.
func (r *Rail) Sign(key *ecdsa.PrivateKey, to common.Address, amount money.Amount, nonce common.Hash, validBefore time.Time) (escrow.Transfer, error) {
	t := escrow.Transfer{
		Chain: r.token.Network, Token: r.token.Token, From: crypto.PubkeyToAddress(key.PublicKey), To: to,
		Amount: amount, ValidBefore: validBefore.Unix(), Nonce: nonce,
	}
	digest, err := r.token.digest(t)
	if err == nil {
		t.Signature, err = crypto.Sign(digest, key)
	}
	if err != nil {
		return escrow.Transfer{}, fmt.Errorf("sign a transfer: %w", err)
	}
	t.Signature[crypto.RecoveryIDOffset] += 27
	return t, nil
}

// Balance returns what an address holds of the token, or money.Max if that is more.
func (r *Rail) Balance(ctx context.Context, owner common.Address) (money.Amount, error) {
	var balance word
	call := r.token.balanceCall(&balance, ethrpc.Latest, owner)
	r.client.Share(ctx, call)
	return balance.amount(), call.Err
}

// Funds is Balance and the newest block in one request.
func (r *Rail) Funds(ctx context.Context, owner common.Address) (money.Amount, ethrpc.Block, error) {
	var head ethrpc.Block
	var balance word
	calls := []*ethrpc.Call{ethrpc.HeadCall(&head), r.token.balanceCall(&balance, ethrpc.Latest, owner)}
	r.client.Share(ctx, calls...)
	return balance.amount(), head, ethrpc.FirstError(calls...)
}

// GasAddress is zero without a gas key.
func (r *Rail) GasAddress() common.Address { return r.gasAddress }

// GasBalance is the gas key's, in wei.
func (r *Rail) GasBalance(ctx context.Context) (*big.Int, error) {
	if r.sender == nil {
		return nil, errNoGasKey
	}
	var wei hexutil.Big
	err := r.client.Do(ctx, ethrpc.NewCall(&wei, "eth_getBalance", r.gasAddress, ethrpc.Latest))
	return wei.ToInt(), err
}
