package escrow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	batch "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
)

const (
	recoveryKey = "recovery"
	// recoveredPrefix holds what the wallet paid after the backup, by the payment's name.
	recoveredPrefix = "recovered/"

	// clockMargin allows for a node's clock being ahead of the chain's when it made the backup.
	clockMargin = time.Hour
	// longestSignature is how long a transfer that the lost node signed can still land.
	longestSignature = 10 * time.Minute
	recoveryPoll     = 2 * time.Second
	// recoveryWait is how long a purchase waits for the first reading of the logs.
	recoveryWait = 20 * time.Second
	noLimit      = time.Duration(math.MaxInt64)
)

// channelCollector takes deposits, which are not spending: a channel counts what its calls were charged.
var channelCollector = common.HexToAddress(batch.ERC3009DepositCollectorAddress)

// Stretch is what a payer did in some blocks.
type Stretch struct {
	// Payments have no kind, request, signature or validity.
	Payments []Payment
	// Next is where to go on. It may repeat some blocks.
	Next uint64
	// Head is the time of the newest block if the stretch reaches it, and else zero.
	Head time.Time
}

// recovery is stored from a restore until nothing that the lost node signed can land any more.
type recovery struct {
	Wallet common.Address `json:"wallet"`
	Since  time.Time      `json:"since"`
	Until  time.Time      `json:"until"`
	// Lost is when the lost node had stopped signing, at the latest. A move loses nothing, and leaves it zero.
	Lost time.Time `json:"lost,omitzero"`
	// Next is the first block still to read, or zero if Since has not been looked up.
	Next uint64 `json:"next,omitzero"`
}

// NoteRestore tells the next Book that the wallet may have paid more since a backup of s was made. moved says
// that the backup was made as its node retired.
func NoteRestore(s *store.Store, wallet common.Address, backedUp time.Time, moved bool) error {
	return s.Update(func(tx *store.Tx) error {
		r, err := store.Load[recovery](tx, recoveryKey)
		if errors.Is(err, store.ErrNotFound) {
			r, err = recovery{Wallet: wallet, Since: backedUp.Add(-clockMargin)}, nil
		}
		now := time.Now()
		r.Until = now.Add(longestSignature)
		if !moved && now.After(r.Lost) {
			r.Lost = now
		}
		return errors.Join(err, tx.Save(recoveryKey, r))
	})
}

// logReader is the reading of the wallet's past after a restore.
type logReader struct {
	// reading has the one key recoveryKey.
	reading *work.Queue[string]
	// mu is held while the stored recovery and the gates change.
	mu sync.Mutex
	// caughtUp opens once the Book knows all that the wallet has paid.
	caughtUp gate
	// expired opens once it has also read past the end of the lost node's last purchase signature.
	expired gate
	// everRan spares each purchase a search, on a node that has recovered no payment.
	everRan atomic.Bool
}

// gate holds callers back while it is shut. It starts open.
type gate struct{ opening atomic.Pointer[chan struct{}] }

func (g *gate) isOpen() bool { return g.opening.Load() == nil }

func (g *gate) shut() { g.opening.CompareAndSwap(nil, new(make(chan struct{}))) }

func (g *gate) open() {
	if opening := g.opening.Swap(nil); opening != nil {
		close(*opening)
	}
}

// await returns refusal if the gate stays shut until ctx ends or limit has passed.
func (g *gate) await(ctx context.Context, limit time.Duration, refusal error) error {
	opening := g.opening.Load()
	if opening == nil {
		return nil
	}
	select {
	case <-*opening:
		return nil
	case <-ctx.Done():
	case <-time.After(limit):
	}
	return refusal
}

// Recover is NoteRestore for an open Book, whose store has proved to be an old copy. It must not run beside Close.
func (b *Book) Recover(wallet common.Address, complete time.Time) error {
	b.reader.mu.Lock()
	defer b.reader.mu.Unlock()
	return errors.Join(NoteRestore(b.cfg.Store, wallet, complete, false), b.startRecovery())
}

func (b *Book) startRecovery() error {
	b.reader.expired.shut()
	b.reader.caughtUp.shut()
	recovered, recoveredErr := store.Keys(b.cfg.Store, recoveredPrefix)
	due, dueErr := anyStored(b.cfg.Store, recoveryKey)
	if err := errors.Join(recoveredErr, dueErr); err != nil {
		return err
	}
	b.reader.everRan.Store(due || len(recovered) > 0)
	if !due || b.cfg.Rail == nil {
		b.reader.expired.open()
		b.reader.caughtUp.open()
		return nil
	}
	b.cfg.Log.Info("reading what the wallet paid since the backup; purchases wait for that")
	b.reader.reading.Wake(recoveryKey)
	return nil
}

// recover reads on from the stored recovery, up to the chain's head.
func (b *Book) recover(ctx context.Context, _ string) error {
	for ctx.Err() == nil {
		r, err := store.OrZero(store.Load[*recovery](b.cfg.Store, recoveryKey))
		if r == nil || err != nil {
			return err
		}
		stretch, err := b.readOn(ctx, *r)
		if err == nil {
			err = b.advance(*r, stretch)
		}
		if err != nil {
			return fmt.Errorf("cannot read what the wallet paid since the backup: %w", err)
		}
		if !stretch.Head.IsZero() {
			return work.ErrNotYet
		}
	}
	return ctx.Err()
}

// readOn stores the payments of one more stretch. The first stretch only finds where to begin.
func (b *Book) readOn(ctx context.Context, r recovery) (Stretch, error) {
	if r.Next == 0 {
		first, err := b.cfg.Rail.BlockBefore(ctx, r.Since)
		return Stretch{Next: max(first, 1)}, err
	}
	stretch, errUnread := b.cfg.Rail.PaidBy(ctx, r.Wallet, r.Next)
	allowances, err := store.Keys(b.cfg.Store, allowancePrefix)
	if err := errors.Join(errUnread, err); err != nil {
		return stretch, err
	}
	const perUpdate = 500
	return stretch, work.InBatches(b.cfg.Store.Update, perUpdate, stretch.Payments, func(tx *store.Tx, p Payment) error {
		return noteRecovered(tx, p, allowances)
	})
}

// advance moves the recovery past a stretch, and lets go what has waited for that.
func (b *Book) advance(r recovery, stretch Stretch) error {
	b.reader.mu.Lock()
	defer b.reader.mu.Unlock()
	// A stretch that was read before another restore was noted may lack what that copy paid.
	stored, err := store.Load[recovery](b.cfg.Store, recoveryKey)
	if err != nil || !stored.Until.Equal(r.Until) {
		return err
	}
	r.Next = stretch.Next
	if stretch.Head.After(r.Until) {
		err = b.cfg.Store.Delete(recoveryKey)
	} else {
		err = b.cfg.Store.Save(recoveryKey, r)
	}
	if err != nil || stretch.Head.IsZero() {
		return err
	}
	if stretch.Head.After(r.Lost.Add(b.cfg.SignFor)) {
		b.reader.expired.open()
	}
	if !b.reader.caughtUp.isOpen() {
		b.reader.caughtUp.open()
		b.cfg.Log.Info("caught up with what the wallet paid since the backup")
	}
	return nil
}

// noteRecovered counts a payment of today that has no record against the budget, for the logs do
// not say which were purchases.
func noteRecovered(tx *store.Tx, p Payment, allowances []string) error {
	name := p.Transfer.Name()
	known, err := anyStored(tx, recoveredPrefix+string(name), paymentPrefix+string(RefOf(Spending, name)))
	if known || err != nil {
		return err
	}
	isPayout, err := anyStored(tx, paymentPrefix+string(RefOf(Payout, name)))
	if err == nil && !isPayout && p.Transfer.To != channelCollector {
		err = chargeUnknown(tx, allowances, p.Transfer.Amount, p.Outcome.Time)
	}
	return errors.Join(err, tx.Save(recoveredPrefix+string(name), p))
}

func anyStored(r store.Reader, keys ...string) (bool, error) {
	for _, key := range keys {
		if _, err := r.Get(key); !errors.Is(err, store.ErrNotFound) {
			return err == nil, err
		}
	}
	return false, nil
}

var errRecovering = fault.New("recovering",
	"this node was restored from a backup, and pays nothing until it has read what its wallet paid since; if this lasts, check payments.rpc and the node's log")

var errLostSignatures = fault.New(errRecovering.Code,
	"this node was restored from a backup, and buys nothing until what it signed before has expired, which takes payments.sign_for; try again shortly")

// AwaitRecovery comes before any new signature of the wallet's that a lost state may already have made.
func (b *Book) AwaitRecovery() error {
	if err := b.cfg.Confirm(b.ctx); err != nil {
		return err
	}
	return b.reader.caughtUp.await(b.ctx, recoveryWait, errRecovering)
}

// Recovered finds a payment that the wallet made between a backup and its restore, by the start of
// its nonce. The error is store.ErrNotFound only if there is none, and none can still land.
func (b *Book) Recovered(payer common.Address, nonceStart []byte) (Payment, error) {
	if err := b.AwaitRecovery(); err != nil {
		return Payment{}, err
	}
	if !b.reader.expired.isOpen() {
		paid, err := b.findRecovered(payer, nonceStart)
		if !errors.Is(err, store.ErrNotFound) {
			return paid, err
		}
		// A seller may hold a lost try that it has yet to collect, under another nonce than the next try's.
		if err := b.reader.expired.await(b.ctx, recoveryWait, errLostSignatures); err != nil {
			return Payment{}, err
		}
	}
	return b.findRecovered(payer, nonceStart)
}

// RecoveredPayout is Recovered for a transfer whose whole name is known, so that the token lets it through once.
func (b *Book) RecoveredPayout(name Name) (Payment, error) {
	if err := b.AwaitRecovery(); err != nil {
		return Payment{}, err
	}
	return store.Load[Payment](b.cfg.Store, recoveredPrefix+string(name))
}

func (b *Book) findRecovered(payer common.Address, nonceStart []byte) (Payment, error) {
	if !b.reader.everRan.Load() {
		return Payment{}, store.ErrNotFound
	}
	t := Transfer{Chain: b.cfg.Chain, Token: b.cfg.Token, From: payer}
	copy(t.Nonce[:], nonceStart)
	name := string(t.Name())
	found, err := store.LoadAll[Payment](b.cfg.Store, recoveredPrefix+name[:len(name)-2*(len(t.Nonce)-len(nonceStart))])
	if err != nil || len(found) == 0 {
		return Payment{}, cmp.Or(err, store.ErrNotFound)
	}
	return found[0], nil
}

// unusedAt corrects a payment's Since where the lost node had already used its nonce, so that the
// outcome found is that first payment's.
func (b *Book) unusedAt(p Payment) (uint64, error) {
	if p.Kind == Income {
		return p.Since, nil
	}
	_ = b.cfg.Confirm(b.ctx) // Whichever copy sends a payout, its nonce lets it through once.
	if err := b.reader.caughtUp.await(b.ctx, noLimit, work.ErrClosed); err != nil {
		return 0, err
	}
	earlier, err := store.Load[Payment](b.cfg.Store, recoveredPrefix+string(p.Transfer.Name()))
	if errors.Is(err, store.ErrNotFound) {
		return p.Since, nil
	}
	return min(p.Since, earlier.Since), err
}
