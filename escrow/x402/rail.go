// Package x402 moves USDC by x402's exact scheme: it checks signed transfers, hands them to a
// facilitator, and learns each outcome from the chain itself.
package x402

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store"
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
	// MaxGasPrice is the most that the built-in facilitator bids for a unit of gas, in wei.
	// Zero means 10 gwei.
	MaxGasPrice uint64
	// CDPKeyID and CDPKeySecret are a Coinbase Developer Platform API key, for its facilitator.
	CDPKeyID, CDPKeySecret string
	Store                  *store.Store
	Log                    *slog.Logger
}

// facilitator puts transfers on the chain. What it says is never taken for an outcome.
type facilitator interface {
	// accepts may refuse, with an InvalidError, a transfer that the token would take.
	accepts(ctx context.Context, t escrow.Transfer) error
	// submit sends a transfer, encoded as data, unless it is on its way already or simulate fails.
	submit(ctx context.Context, t escrow.Transfer, data []byte, simulate simulator) error
	ready(ctx context.Context) (Readiness, error)
}

// simulator fails if a transfer would revert, and says whether its payer is a plain key.
type simulator func() (plainKey bool, err error)

// Rail is an escrow.Rail. It is safe for concurrent use.
type Rail struct {
	token  token
	client *client
	// facilitator is nil on a node that only pays.
	facilitator facilitator
	// gasAddress is zero without a gas key.
	gasAddress common.Address
	watcher    *watcher
	readiness  readinessCache
	// verified spares a transfer that is submitted right after Verify a second simulation.
	verified *lru.Cache[string, verification]
	freshFor time.Duration

	// life ends with Close.
	life      context.Context
	end       context.CancelFunc
	workers   sync.WaitGroup
	endpoints []*endpoint
}

var _ escrow.Rail = (*Rail)(nil)

// patience holds the waits that tests shorten.
type patience struct {
	// audit is the time between checks of a waiting transfer's nonce in the token's state.
	audit time.Duration
	// tend is the time between looks at the gas key's unmined transactions.
	tend time.Duration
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
}

var usualPatience = patience{
	audit: 10 * time.Second, tend: time.Second, stuck: 6 * time.Second, keep: time.Minute, remote: 30 * time.Second,
	batch: 250 * time.Millisecond, verified: 2 * time.Second,
}

// New makes a rail and resumes its stored transactions. The RPC need not be up.
func New(config Config) (*Rail, error) { return newRail(config, usualPatience) }

func newRail(config Config, waits patience) (*Rail, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	id, err := config.Chain.ID()
	if err != nil {
		return nil, err
	}
	client, err := newClient(config.Chain.RPC, id)
	if err != nil {
		return nil, err
	}
	// The loops have connections of their own, so that a crowd of new payments cannot hold up the old.
	loopClient, err := newClient(config.Chain.RPC, id)
	if err != nil {
		return nil, err
	}
	r := &Rail{
		token: token{config.Chain, new(big.Int).SetUint64(id)}, client: client, freshFor: waits.verified,
		endpoints: []*endpoint{client.endpoint, loopClient.endpoint},
	}
	r.verified, _ = lru.New[string, verification](unminedLimit) // It fails only for a size below one.
	if config.GasKey != nil {
		r.gasAddress = crypto.PubkeyToAddress(config.GasKey.PublicKey)
	}
	r.watcher = newWatcher(loopClient, r.token, waits.audit, config.Log)
	loops := []func(context.Context){r.watcher.run}

	switch {
	case config.Chain.Facilitator != "":
		remote, err := newRemote(config, waits.remote)
		if err != nil {
			return nil, err
		}
		r.facilitator, r.endpoints = remote, append(r.endpoints, remote.endpoint)
	case config.GasKey != nil:
		sender, err := newSender(config, loopClient, r.token, waits)
		if err != nil {
			return nil, err
		}
		r.facilitator, loops = sender, append(loops, sender.run)
	}

	r.life, r.end = context.WithCancel(context.Background())
	for _, loop := range loops {
		r.workers.Go(func() { loop(r.life) })
	}
	return r, nil
}

// Close stops the rail. Calls under way fail, and stored transactions resume with the next New.
func (r *Rail) Close() error {
	r.end()
	r.workers.Wait()
	for _, endpoint := range r.endpoints {
		endpoint.close()
	}
	return nil
}

// Submit implements escrow.Rail. Call it again from time to time until Await returns: that is how
// a transfer lost to a reorganisation, or to another user of the gas key, is sent anew.
func (r *Rail) Submit(ctx context.Context, t escrow.Transfer) error {
	if r.facilitator == nil {
		return ErrNoFacilitator
	}
	data, err := r.encode(t)
	if err != nil {
		return err
	}
	simulated := false
	err = r.facilitator.submit(ctx, t, data, func() (bool, error) {
		if v, ok := r.verified.Peek(string(data)); ok && r.verified.Remove(string(data)) && time.Since(v.at) < r.freshFor {
			simulated = true
			return v.plainKey, nil
		}
		var used word
		var code hexutil.Bytes
		err := r.client.do(ctx, r.token.usedCall(&used, latest, t), newCall(&code, "eth_getCode", t.From, latest),
			r.token.simulation(latest, r.gasAddress, data))
		if used.isTrue() {
			return false, ErrUsed
		}
		simulated = err == nil
		return len(code) == 0, refusal(err)
	})
	if simulated {
		r.watcher.hurry()
	}
	if errors.Is(err, ErrUsed) {
		return nil
	}
	return err
}

// Await implements escrow.Rail. It also fails for a transfer of another chain or token, whose
// outcome this rail can never learn, and when the rail is closed.
func (r *Rail) Await(ctx context.Context, t escrow.Transfer, since uint64) (escrow.Outcome, error) {
	if !r.token.moves(t) {
		return escrow.Outcome{}, fmt.Errorf("the payment is in %s on %s, which this node does not watch", t.Token, t.Chain)
	}
	w := r.watcher.add(t, since)
	defer r.watcher.remove(w)
	select {
	case outcome := <-w.outcome:
		return outcome, nil
	case <-ctx.Done():
		return escrow.Outcome{}, ctx.Err()
	case <-r.life.Done():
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

// Head returns the height of the newest block.
func (r *Rail) Head(ctx context.Context) (uint64, error) {
	var height hexutil.Uint64
	err := r.client.do(ctx, newCall(&height, "eth_blockNumber"))
	return uint64(height), err
}

// Balance returns what an address holds of the token, or money.Max if that is more.
func (r *Rail) Balance(ctx context.Context, owner common.Address) (money.Amount, error) {
	var balance word
	err := r.client.do(ctx, r.token.balanceCall(&balance, latest, owner))
	return balance.amount(), err
}

// GasBalance returns the gas key's address, even if the RPC fails, and its balance in wei.
func (r *Rail) GasBalance(ctx context.Context) (common.Address, *big.Int, error) {
	if r.gasAddress == (common.Address{}) {
		return r.gasAddress, nil, errors.New("this node has no gas key")
	}
	var wei hexutil.Big
	if err := r.client.do(ctx, newCall(&wei, "eth_getBalance", r.gasAddress, latest)); err != nil {
		return r.gasAddress, nil, err
	}
	return r.gasAddress, wei.ToInt(), nil
}
