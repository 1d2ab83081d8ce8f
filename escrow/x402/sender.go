package x402

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"math/big"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"golang.org/x/time/rate"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/store"
)

const (
	// groupLimit is the most slots that one step signs, stores or deletes, and the most transfers in a batch.
	groupLimit = 64
	// unminedLimit bounds the transactions in flight.
	unminedLimit = 2048
)

// sender is the built-in facilitator. Its one loop owns the gas key's nonce.
type sender struct {
	access
	key     *ecdsa.PrivateKey
	address common.Address
	ceiling uint64
	store   *store.Store
	jobs    chan *job
	stopped chan struct{}
	// surveyed is the latest look at the account, by whomever.
	surveyed atomic.Pointer[gasAccount]

	// These belong to the loop. multicall is nil until the chain has said whether it has Multicall3.
	slots     map[uint64]*slot
	lastSent  time.Time
	multicall *bool

	// mu lets submit see, without waiting for the loop, that a payment is on its way.
	mu     sync.Mutex
	places map[escrow.Name]place
	// landed holds the nonces whose transactions were seen at full depth since the loop last looked.
	landed []uint64
}

// place is where a payment was last put.
type place struct {
	nonce    uint64
	flying   bool
	carriers []common.Hash
}

// job is a transfer, or another call, that has passed simulation.
type job struct {
	name escrow.Name
	Call
	// alone keeps it out of batches.
	alone bool
	// err is the answer, to be read once done is closed.
	err  error
	done chan struct{}
}

func newSender(config Config, chain access) (*sender, error) {
	s := &sender{
		access: chain, key: config.GasKey, address: crypto.PubkeyToAddress(config.GasKey.PublicKey),
		ceiling: cmp.Or(config.MaxGasPrice, defaultMaxGasPrice), store: config.Store,
		jobs: make(chan *job), stopped: make(chan struct{}), slots: map[uint64]*slot{}, places: map[escrow.Name]place{},
	}
	return s, s.load()
}

// noteLanded hears that a transaction has decided a payment. If it is ours, that spares a survey.
func (s *sender) noteLanded(name escrow.Name, transaction common.Hash) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if place := s.places[name]; slices.Contains(place.carriers, transaction) {
		s.landed = append(s.landed, place.nonce)
	}
}

func (s *sender) placeOf(name escrow.Name) (place, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	place, known := s.places[name]
	return place, known
}

// submit sends a transfer, encoded as data, unless it is on its way already or simulate fails.
func (s *sender) submit(ctx context.Context, t escrow.Transfer, data []byte, simulate simulator) error {
	if place, _ := s.placeOf(t.Name()); place.flying {
		return nil
	}
	plainKey, err := simulate()
	if err != nil {
		return err
	}
	return s.enqueue(ctx, &job{name: t.Name(), Call: Call{s.token.Token, data, transferGasLimit}, alone: !plainKey})
}

// enqueue returns once the job has been broadcast, or refused.
func (s *sender) enqueue(ctx context.Context, j *job) error {
	j.done = make(chan struct{})
	select {
	case s.jobs <- j:
	case <-ctx.Done():
		return ctx.Err()
	case <-s.stopped:
		return errClosed
	}
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *sender) run(ctx context.Context) {
	defer close(s.stopped)
	warnings := rate.Sometimes{Interval: time.Minute}
	warn := func(problem error) {
		if problem != nil && ctx.Err() == nil {
			warnings.Do(func() { s.log.Warn("gas transactions are held up", "error", problem) })
		}
	}
	for lastUpkeep := (time.Time{}); ; {
		var jobs []*job
		select {
		case <-ctx.Done():
			return
		case <-s.nextUpkeep(lastUpkeep):
		case j := <-s.jobs:
			jobs = s.gather(ctx, []*job{j}, 0)
		}
		allLanded := s.trackLanded()
		if allLanded && len(jobs) == 0 {
			warn(s.prune())
			lastUpkeep = time.Now()
			continue
		}
		view, err := s.surveyWithin(ctx, s.waits.survey)
		if err == nil && len(jobs) > 0 {
			view, jobs, err = s.holdBack(ctx, view, jobs)
		}
		if err == nil {
			s.track(view)
		}
		if time.Since(lastUpkeep) >= s.waits.upkeep {
			problem := err
			if err == nil {
				problem = s.upkeep(ctx, view)
			}
			warn(problem)
			lastUpkeep = time.Now()
		}
		if err == nil {
			err = s.send(ctx, view, jobs)
		}
		for _, j := range jobs {
			j.err = cmp.Or(j.err, err)
			close(j.done)
		}
	}
}

// send gives the jobs that need one a transaction, each at the next nonce.
func (s *sender) send(ctx context.Context, view gasAccount, jobs []*job) error {
	nonce, funds := view.pooled, new(big.Int).Set(view.balance)
	for taken, slot := range s.slots {
		nonce = max(nonce, taken+1)
		if slot.mined.IsZero() {
			funds.Sub(funds, slot.tx.Cost()).Sub(funds, view.dataFeeOf(slot.call()))
		}
	}
	var needing []*job
	first := map[escrow.Name]bool{}
	for _, j := range jobs {
		var needed bool
		if needed, j.err = s.needsSlot(ctx, j); needed && !first[j.name] {
			needing, first[j.name] = append(needing, j), true
		}
	}
	var fresh []*slot
	for groups := s.group(ctx, needing); len(groups) > 0; groups = groups[1:] {
		group := groups[0]
		call := callFor(group)
		bid, err := s.afford(view, funds, call)
		if err != nil && len(group) > 1 {
			groups = append(groups, group[:len(group)/2], group[len(group)/2:])
			continue
		}
		if err == nil && nonce-view.mined >= unminedLimit {
			err = errors.New("too many settlements are waiting for a block")
		}
		slot := new(slot)
		for _, j := range group {
			j.err, slot.Payments = err, append(slot.Payments, j.name)
		}
		if err != nil {
			continue
		}
		if err := s.sign(slot, nonce, call, bid, view.head); err != nil {
			return err
		}
		funds.Sub(funds, slot.tx.Cost()).Sub(funds, view.dataFeeOf(call))
		fresh, s.lastSent = append(fresh, slot), time.Now()
		nonce++
	}
	return s.broadcast(ctx, fresh, fresh)
}

// needsSlot is true for a new payment, and for one whose nonce went to a transaction without it.
// One that failed in a batch goes again alone. One that failed alone is not tried again while its
// slot is kept, so it burns gas once.
func (s *sender) needsSlot(ctx context.Context, j *job) (bool, error) {
	place, known := s.placeOf(j.name)
	if !known || place.flying {
		return !known, nil
	}
	slot := s.slots[place.nonce]
	j.alone = true
	if len(slot.Payments) > 1 {
		// Its simulation may have run just before the batch was mined.
		err := s.client.Do(ctx, s.token.simulation(s.address, j.Data))
		if ethrpc.Reverted(err) {
			return false, nil
		}
		return err == nil, err
	}
	// A server that lags has no receipt yet.
	if slot.final || time.Since(slot.mined) < s.waits.receipt {
		return false, nil
	}
	for _, carrier := range slot.Carriers {
		var receipt *ethrpc.Receipt
		if err := s.client.Do(ctx, ethrpc.ReceiptCall(&receipt, carrier)); err != nil || receipt != nil {
			return false, err
		}
	}
	return true, nil
}

// broadcast first stores those of the slots that are newly signed.
func (s *sender) broadcast(ctx context.Context, slots, unsaved []*slot) (err error) {
	if err := s.save(unsaved); err != nil {
		return err
	}
	calls := make([]*ethrpc.Call, len(slots))
	for i, slot := range slots {
		calls[i] = ethrpc.NewCall(new(common.Hash), "eth_sendRawTransaction", slot.Signed)
	}
	s.client.Try(ctx, calls...)
	for i, slot := range slots {
		if refusal := calls[i].Err; refusal == nil || nonceTaken(refusal) {
			slot.sent = time.Now()
		} else {
			slot.sent, err = time.Time{}, cmp.Or(err, refusal)
		}
	}
	return err
}

// nonceTaken spots a pool that already has this transaction, or another with its nonce.
func nonceTaken(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "already") || strings.Contains(text, "nonce too low") || strings.Contains(text, "replacement")
}
