package escrow

import (
	"context"
	"crypto/cipher"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

// Config is what a Book works with.
type Config struct {
	Store *store.Store
	// Rail moves Token on Chain. It is nil on a node that makes no payments.
	Rail  Rail
	Chain string
	Token common.Address
	// Limits is the budget from the node's settings.
	Limits Limits
	// SignFor is how long the node's signature for a purchase lives.
	SignFor time.Duration
	// Secret encrypts stored signatures. It must be kept apart from the store.
	Secret []byte
	// Confirm, if set, comes before each payment out of the wallet. It waits until the store is known not to be
	// an old copy, or Recover has been called. Its error refuses a purchase.
	Confirm func(context.Context) error
	Log     *slog.Logger
	// Settled, which may be nil, is told of each payment that settles, inside the update that says so.
	Settled func(*store.Tx, Payment) error
	// Monitor may be nil.
	Monitor *work.Monitor
}

// Book records payments and follows each until the chain has decided it, across restarts.
type Book struct {
	cfg    Config
	sealer cipher.AEAD
	ctx    context.Context
	stop   context.CancelFunc
	// settling has the undecided payments.
	settling *work.Queue[Ref]
	reader   logReader

	mu        sync.Mutex
	following map[Ref]*follower
}

// Open takes up every payment that was left unsettled.
func Open(cfg Config) (*Book, error) {
	if cfg.Confirm == nil {
		cfg.Confirm = func(context.Context) error { return nil }
	}
	b := &Book{cfg: cfg, sealer: identity.NewSealer(cfg.Secret, "hanse/stored-authorizations"), following: map[Ref]*follower{}}
	if err := cfg.Store.Update(b.adoptLimits); err != nil {
		return nil, err
	}
	unsettled, err := b.Unsettled()
	if err != nil {
		return nil, err
	}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.settling = work.New(work.Options{Kind: "payment", Log: cfg.Log, Monitor: cfg.Monitor}, b.settle)
	polling := work.Backoff{First: recoveryPoll, Max: recoveryPoll}
	b.reader.reading = work.New(work.Options{Kind: "restore", Backoff: polling, Log: cfg.Log, Monitor: cfg.Monitor}, b.recover)
	if err := b.startRecovery(); err != nil {
		return nil, err
	}
	for _, p := range unsettled {
		if !b.onRail(p.Transfer) {
			cfg.Log.Warn("an unsettled payment is on another chain or token; it waits until the node is set to use them again", "payment", p.Ref())
		}
		b.follow(p)
	}
	return b, nil
}

// Close stops following. Unsettled payments stay on disk for the next Open.
func (b *Book) Close() {
	b.stop()
	b.settling.Close()
	b.reader.reading.Close()
}

func (b *Book) onRail(t Transfer) bool {
	return b.cfg.Rail != nil && t.Chain == b.cfg.Chain && t.Token == b.cfg.Token
}

// Record claims the payment's name on disk, in one commit with whatever also writes, and only then
// lets it move. Spending over the budget is refused. A signature must not leave before Record returns.
func (b *Book) Record(p Payment, also func(*store.Tx) error) error {
	if !b.onRail(p.Transfer) {
		return errors.New("the transfer is not on this node's chain and token")
	}
	if p.Kind == Spending {
		if err := b.AwaitRecovery(); err != nil {
			return err
		}
	}
	p.Created, p.Outcome = time.Now().UTC(), Outcome{State: Pending}
	err := b.cfg.Store.Update(func(tx *store.Tx) error {
		switch old, err := b.loadPayment(tx, p.Ref()); {
		case errors.Is(err, store.ErrNotFound):
		case err != nil:
			return err
		case !mayReplace(old, p):
			return ErrClaimed
		}
		if p.Kind == Spending {
			if err := Reserve(tx, p.Allowance, p.Transfer.Amount); err != nil {
				return err
			}
		}
		if also != nil {
			if err := also(tx); err != nil {
				return err
			}
		}
		return b.savePayment(tx, p)
	})
	if err == nil {
		b.follow(p)
	}
	return err
}

// Release lets a held payment be submitted.
func (b *Book) Release(p Payment) {
	f := b.follow(p)
	f.release.Do(func() { close(f.released) })
}

// Moving reports whether a pending payment has been released.
func (b *Book) Moving(ref Ref) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.following[ref]
	return f != nil && work.IsClosed(f.released)
}

// Get returns a payment, or store.ErrNotFound.
func (b *Book) Get(ref Ref) (Payment, error) { return b.loadPayment(b.cfg.Store, ref) }

// Wait returns the payment once it is no longer pending. If ctx ends first, it returns the pending
// payment with ctx's error.
func (b *Book) Wait(ctx context.Context, ref Ref) (Payment, error) {
	for {
		p, err := b.Get(ref)
		if err != nil || p.Outcome.State != Pending {
			return p, err
		}
		select {
		case <-b.follow(p).done:
		case <-ctx.Done():
			return p, ctx.Err()
		case <-b.ctx.Done():
			return p, b.ctx.Err()
		}
	}
}

// Unsettled lists the payments whose outcome is unknown.
func (b *Book) Unsettled() (payments []Payment, err error) {
	err = b.cfg.Store.View(func(r store.Reader) error {
		return r.Scan(unsettledPrefix, "", func(key string, _ []byte) error {
			p, err := b.loadPayment(r, Ref(strings.TrimPrefix(key, unsettledPrefix)))
			payments = append(payments, p)
			return err
		})
	})
	return payments, err
}

// Outgoing lists the undecided transfers that this node signed from an address, by nonce.
func (b *Book) Outgoing(from common.Address) map[common.Hash]Transfer {
	return b.undecided(from, false)
}

// Incoming lists the undecided transfers that this node has accepted from a payer, by nonce.
func (b *Book) Incoming(from common.Address) map[common.Hash]Transfer { return b.undecided(from, true) }

func (b *Book) undecided(from common.Address, incoming bool) map[common.Hash]Transfer {
	b.mu.Lock()
	defer b.mu.Unlock()
	transfers := map[common.Hash]Transfer{}
	for _, f := range b.following {
		if f.transfer.From == from && f.incoming == incoming && b.onRail(f.transfer) {
			transfers[f.transfer.Nonce] = f.transfer
		}
	}
	return transfers
}

// Payments visits every payment, without its signature, in no useful order. visit may return store.Stop.
func (b *Book) Payments(visit func(Payment) error) error {
	return store.Each(b.cfg.Store, paymentPrefix, visit)
}

// Peek returns a payment without its signature, or store.ErrNotFound.
func Peek(r store.Reader, ref Ref) (Payment, error) {
	return store.Load[Payment](r, paymentPrefix+string(ref))
}

// NoteReceived tells Settled of a payment to this node that another has submitted. The Book does not keep it.
func (b *Book) NoteReceived(p Payment) error {
	return b.cfg.Store.Update(func(tx *store.Tx) error { return b.tellSettled(tx, p) })
}

func (b *Book) tellSettled(tx *store.Tx, p Payment) error {
	if b.cfg.Settled == nil || p.Outcome.State != Settled {
		return nil
	}
	return b.cfg.Settled(tx, p)
}
