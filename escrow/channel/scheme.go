package channel

import (
	"context"
	"crypto/ecdsa"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/escrow/wallet"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/ledger/network"
)

// Config is what a Scheme works with.
type Config struct {
	Store *store.Store
	// Payment and Chain are nil on a node that makes no payments, whose scheme only ends earlier charges.
	Payment *network.Chain
	Chain   Chain
	Wallet  Wallet
	Node    identity.NodeKey
	// GasKey signs this node's vouchers. So it may also force a deposit out, and it is the key that has ether.
	GasKey *ecdsa.PrivateKey
	// Secret is where the key that signs claims comes from. It outlives a change of wallet.
	Secret  []byte
	Sellers Sellers
	// Outside sends a payment to a seller outside the network, and returns the header of its 402 if it refuses.
	Outside func(ctx context.Context, to escrow.URL, payment string) (challenge string, err error)
	// SellsFor, which may be nil, reports whether a service here is paid at an address outside the Wallet.
	SellsFor func(common.Address) bool
	// AwaitRecovery returns once the node knows whether its store is an old copy.
	AwaitRecovery func() error
	Limits
	// Blame hears of a seller that has claimed more than its receipts. It must not block.
	Blame   func(agent identity.AgentID, channel ID, stolen money.Amount)
	Monitor *work.Monitor
	Log     *slog.Logger
}

// Limits are the operator's settings.
type Limits struct {
	// MaxLocked bounds what this node has in its channels, unspent.
	MaxLocked money.Amount
	// IdleAfter is how long a deposit may lie unused before it is taken back.
	IdleAfter time.Duration
	// DailyAdvance bounds the gas that this node spends on channels that never earn it back.
	DailyAdvance money.Amount
	EtherPrice   money.Amount
}

// Wallet is what channels need of a wallet.Wallet.
type Wallet interface {
	Address() common.Address
	Owns(common.Address) bool
	Sign(signer common.Address, digest []byte) ([]byte, error)
	Funds(context.Context, common.Address) (wallet.Funds, error)
	Reserve(ctx context.Context, nonce common.Hash, amount money.Amount) (head uint64, err error)
	Keep(nonce common.Hash, from common.Address, amount money.Amount)
	Release(nonce common.Hash)
	PayOut(context.Context, wallet.Payout) (escrow.Outcome, error)
	PaidSinceBackup(wallet.Payout) (money.Amount, error)
	CheckUnpaid(id string) error
}

// Scheme is an escrow.Scheme. It is safe for concurrent use.
type Scheme struct {
	*buyer
	*seller
	base *base
}

var _ escrow.Scheme = (*Scheme)(nil)

// base is what the two sides share.
type base struct {
	Config
	digests digests
	// prefix keeps the records of each chain and token apart.
	prefix  string
	gas     gasWatch
	journal journal.Journal
	// moves tells apart the lines that share a time.
	moves atomic.Uint32
}

// New loads a node's channels. Start begins the work on them.
func New(cfg Config) (_ *Scheme, err error) {
	shared := &base{Config: cfg, prefix: "channel/none/"}
	if cfg.Payment != nil {
		shared.prefix = fmt.Sprintf("channel/%.4x/", hashText(cfg.Payment.Network+cfg.Payment.Token.Hex()).Bytes())
		shared.journal = journal.Of(cfg.Payment.Network, cfg.Payment.Token)
		if shared.digests, err = newDigests(*cfg.Payment); err != nil {
			return nil, err
		}
	}
	s := &Scheme{base: shared}
	if s.seller, err = newSeller(shared); err != nil {
		return nil, err
	}
	if s.buyer, err = newBuyer(shared); err != nil {
		return nil, err
	}
	return s, nil
}

// Start watches the channels until Close: it claims, tops up, and takes idle deposits back.
func (s *Scheme) Start() {
	if s.base.Chain != nil {
		s.seller.start()
		s.buyer.start()
	}
}

// Close stops that work. The next Start takes it up.
func (s *Scheme) Close() {
	s.buyer.stop()
	s.seller.stop()
	s.base.gas.checks.Wait()
}

// Name implements escrow.Scheme.
func (s *Scheme) Name() string { return Name }

// Refresh implements escrow.Scheme. A charge changes only when its call ends.
func (s *Scheme) Refresh(c escrow.Charge) (escrow.Charge, error) { return c, nil }

// charge describes a call on a channel. A voucher names no call, so the caller's secret does.
func (b *base) charge(id ID, from, to common.Address, secret string, ceiling money.Amount) escrow.Charge {
	name := sha256.Sum256(append(id.Bytes(), secret...))
	return escrow.Charge{
		Scheme: Name, Name: escrow.Name("channel/" + base64.RawURLEncoding.EncodeToString(name[:16])), Ref: escrow.Ref(id.Hex()),
		Chain: b.Payment.Network, Token: b.Payment.Token, From: from, To: to,
		Partial: true, Ceiling: ceiling, Amount: ceiling, Outcome: escrow.Outcome{State: escrow.Settled},
	}
}

func channelOf(c escrow.Charge) ID { return common.HexToHash(string(c.Ref)) }

// derive makes a secret for one purpose, which a restored node makes again.
func (b *base) derive(purpose, subject string) common.Hash {
	mac := hmac.New(sha256.New, b.Secret)
	mac.Write([]byte("hanse/channel/" + purpose + "/" + subject))
	return common.Hash(mac.Sum(nil))
}

// gasWatch remembers whether this node can transact with the contract, and at what price.
type gasWatch struct {
	checks sync.WaitGroup

	mu          sync.Mutex
	price       gasPrice
	problem     error
	checked     time.Time
	hasContract bool
	checking    bool
}

// gasPrice waits for the chain only when it has no good answer. An old one is renewed in the background.
func (b *base) gasPrice(ctx context.Context) (gasPrice, error) {
	const goodFor, badFor = time.Minute, 2 * time.Second
	if b.Chain == nil {
		return gasPrice{}, wallet.ErrNoChain
	}
	w := &b.gas
	w.mu.Lock()
	price, problem, age, first := w.price, w.problem, time.Since(w.checked), w.checked.IsZero()
	if !first && problem == nil && age > goodFor && !w.checking {
		w.checking = true
		w.checks.Go(func() { _, _ = b.checkGas(context.Background()) }) // The answer is kept for the next caller.
	}
	w.mu.Unlock()
	if first || problem != nil && age > badFor {
		return b.checkGas(ctx)
	}
	return price, problem
}

func (b *base) checkGas(ctx context.Context) (gasPrice, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	price := gasPrice{ether: b.EtherPrice}
	problem := b.needContract(ctx)
	if problem == nil {
		price.wei, problem = b.Chain.GasPrice(ctx)
	}
	w := &b.gas
	w.mu.Lock()
	defer w.mu.Unlock()
	w.price, w.problem, w.checked, w.checking = price, problem, time.Now(), false
	return price, problem
}

func (b *base) needContract(ctx context.Context) error {
	w := &b.gas
	w.mu.Lock()
	known := w.hasContract
	w.mu.Unlock()
	if known {
		return nil
	}
	err := checkContract(ctx, b.Chain, b.digests)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hasContract = w.hasContract || err == nil
	return err
}
