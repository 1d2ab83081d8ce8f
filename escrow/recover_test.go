package escrow

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
)

// scriptedPast shows all its payments in every stretch, as overlapping queries would. The tests of
// `hanse restore` read a real EVM's logs.
type scriptedPast struct {
	*scriptedRail
	mu   sync.Mutex
	up   bool
	paid []Payment
}

func (p *scriptedPast) BlockBefore(context.Context, time.Time) (uint64, error) { return 1, nil }

func (p *scriptedPast) PaidBy(context.Context, common.Address, uint64) (Stretch, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.up {
		return Stretch{}, errors.New("the RPC is down")
	}
	return Stretch{Payments: p.paid, Next: 2, Head: time.Now()}, nil
}

func (p *scriptedPast) land(nonce byte, ago time.Duration) {
	p.mu.Lock()
	landed := payment("", nonce, money.USD)
	landed.Outcome = Outcome{State: Settled, Time: time.Now().Add(-ago).UTC()}
	p.up, p.paid = true, append(p.paid, landed)
	p.mu.Unlock()
	time.Sleep(recoveryPoll)
	synctest.Wait()
}

func TestARestoredBookPaysNothingUntilItKnowsWhatWasPaid(t *testing.T) {
	withBook(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.Record(payment(Spending, 1, money.USD), nil))
		past := &scriptedPast{scriptedRail: f.rail}
		f.cfg.Rail = past
		require.NoError(t, NoteRestore(f.cfg.Store, common.Address{}, time.Now(), false))
		f.restart()

		require.NoError(t, f.Record(payment(Payout, 2, money.USD), nil))
		require.True(t, fault.Is(f.Record(payment(Spending, 3, money.USD), nil), "recovering"))
		require.Zero(t, f.rail.submits.Load())
		f.restart()

		past.land(1, 0)
		past.land(4, 48*time.Hour)
		require.Zero(t, f.budget().Spent, "the first has a record and counts through that; the second is old")
		require.NotZero(t, f.rail.submits.Load())
		_, err := f.Recovered(common.Address{}, []byte{5})
		require.ErrorIs(t, err, store.ErrNotFound)

		past.land(5, 0)
		f.restart()
		past.land(6, 0)
		require.Equal(t, 2*money.USD, f.budget().Spent, "signatures that land late count, once each")
		found, err := f.Recovered(common.Address{}, []byte{5})
		require.NoError(t, err)
		require.Equal(t, common.Hash{5}, found.Transfer.Nonce)
	})
}

func TestAnIDCountsAsUnpaidOnlyOnceLostSignaturesHaveExpired(t *testing.T) {
	withBook(t, func(t *testing.T, f *fixture) {
		past := &scriptedPast{scriptedRail: f.rail, up: true}
		f.cfg.Rail, f.cfg.SignFor = past, time.Minute
		find := func(nonce byte) error {
			_, err := f.Recovered(common.Address{}, []byte{nonce})
			return err
		}
		require.NoError(t, NoteRestore(f.cfg.Store, common.Address{}, time.Now(), true))
		f.restart()
		require.ErrorIs(t, find(1), store.ErrNotFound, "a move loses no signature")

		restored := time.Now()
		require.NoError(t, NoteRestore(f.cfg.Store, common.Address{}, restored, false))
		f.restart()
		require.True(t, fault.Is(find(1), "recovering"))
		past.land(1, 0)
		require.NoError(t, find(1), "what has landed is told at once")
		f.restart()
		require.True(t, fault.Is(find(2), "recovering"), "a restart does not end the wait")

		time.Sleep(5 * time.Second)
		go func() {
			time.Sleep(5 * time.Second)
			past.land(2, 0)
		}()
		require.NoError(t, find(2), "its seller collected it during the wait")
		require.ErrorIs(t, find(3), store.ErrNotFound)
		require.WithinDuration(t, restored.Add(time.Minute), time.Now(), recoveryPoll)
	})
}

// heldPast answers each reading when it is told to, with the head as it stood when it was asked.
type heldPast struct {
	scriptedPast
	answers chan error
}

func (p *heldPast) PaidBy(ctx context.Context, _ common.Address, _ uint64) (Stretch, error) {
	stretch := Stretch{Next: 2, Head: time.Now()}
	select {
	case err := <-p.answers:
		return stretch, err
	case <-ctx.Done():
		return Stretch{}, ctx.Err()
	}
}

func TestAReadingThatFailsIsListedAndOneFromBeforeARestoreOpensNothing(t *testing.T) {
	withBook(t, func(t *testing.T, f *fixture) {
		past := &heldPast{scriptedPast: scriptedPast{scriptedRail: f.rail}, answers: make(chan error)}
		f.cfg.Rail, f.cfg.Monitor = past, new(work.Monitor)
		require.NoError(t, NoteRestore(f.cfg.Store, common.Address{}, time.Now(), false))
		f.restart()

		past.answers <- errors.New("the RPC is down")
		time.Sleep(2 * recoveryPoll)
		stuck := f.cfg.Monitor.Stuck()
		require.Len(t, stuck, 1)
		require.Contains(t, stuck[0].Reason, "the RPC is down")

		require.NoError(t, f.Recover(common.Address{}, time.Now()))
		past.answers <- nil
		require.ErrorIs(t, f.AwaitRecovery(), errRecovering)
		past.answers <- nil
		require.NoError(t, f.AwaitRecovery())
		synctest.Wait()
		require.Empty(t, f.cfg.Monitor.Stuck())
	})
}
