package x402

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"strings"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"golang.org/x/time/rate"

	"hanse/escrow"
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
	client  *client
	token   token
	key     *ecdsa.PrivateKey
	address common.Address
	ceiling uint64
	waits   patience
	store   *store.Store
	log     *slog.Logger
	jobs    chan *job
	stopped chan struct{}

	// These belong to the loop. multicall is nil until the chain has said whether it has Multicall3.
	slots     map[uint64]*slot
	lastSent  time.Time
	multicall *bool

	// mu lets submit see, without waiting for the loop, that a payment is on its way.
	mu     sync.Mutex
	places map[escrow.Name]place
}

// place is where a payment was last put.
type place struct {
	nonce  uint64
	flying bool
}

// job is a transfer that has passed simulation.
type job struct {
	name escrow.Name
	data []byte
	// alone keeps it out of batches.
	alone bool
	// err is the answer, to be read once done is closed.
	err  error
	done chan struct{}
}

func newSender(config Config, client *client, token token, waits patience) (*sender, error) {
	s := &sender{
		client: client, token: token, key: config.GasKey, address: crypto.PubkeyToAddress(config.GasKey.PublicKey),
		ceiling: cmp.Or(config.MaxGasPrice, defaultMaxGasPrice), waits: waits, store: config.Store, log: config.Log,
		jobs: make(chan *job), stopped: make(chan struct{}), slots: map[uint64]*slot{}, places: map[escrow.Name]place{},
	}
	return s, s.load()
}

func (s *sender) accepts(context.Context, escrow.Transfer) error { return nil }

func (s *sender) placeOf(name escrow.Name) (place, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	place, known := s.places[name]
	return place, known
}

func (s *sender) submit(ctx context.Context, t escrow.Transfer, data []byte, simulate simulator) error {
	j := &job{name: t.Name(), data: data, done: make(chan struct{})}
	if place, _ := s.placeOf(j.name); place.flying {
		return nil
	}
	plainKey, err := simulate()
	if err != nil {
		return err
	}
	j.alone = !plainKey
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
	for tended := (time.Time{}); ; {
		var jobs []*job
		select {
		case <-ctx.Done():
			return
		case <-s.nextTending(tended):
		case j := <-s.jobs:
			jobs = s.gather(ctx, []*job{j}, 0)
		}
		view, err := s.survey(ctx)
		if err == nil && len(jobs) > 0 {
			view, jobs, err = s.holdBack(ctx, view, jobs)
		}
		if err == nil {
			s.track(view)
		}
		if time.Since(tended) >= s.waits.tend {
			problem := err
			if err == nil {
				problem = s.tend(ctx, view)
			}
			if problem != nil && ctx.Err() == nil {
				warnings.Do(func() { s.log.Warn("gas transactions are held up", "error", problem) })
			}
			tended = time.Now()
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

// account is the gas key's standing on the chain.
type account struct {
	head   block
	market market
	// mined counts the key's transactions in blocks, and pooled adds those that wait in order.
	mined, pooled uint64
	balance       *big.Int
}

func (s *sender) survey(ctx context.Context) (account, error) {
	var head block
	var tip, mined, pooled hexutil.Uint64
	var balance hexutil.Big
	err := s.client.do(ctx,
		blockCall(&head, latest), newCall(&tip, "eth_maxPriorityFeePerGas"),
		newCall(&mined, "eth_getTransactionCount", s.address, latest),
		newCall(&pooled, "eth_getTransactionCount", s.address, "pending"),
		newCall(&balance, "eth_getBalance", s.address, latest))
	return account{
		head: head, market: market{base: uint64(head.BaseFee), tip: max(uint64(tip), 1), ceiling: s.ceiling},
		mined: uint64(mined), pooled: uint64(max(mined, pooled)), balance: balance.ToInt(),
	}, err
}

// send gives the jobs that need one a transaction, each at the next nonce.
func (s *sender) send(ctx context.Context, view account, jobs []*job) error {
	nonce, funds := view.pooled, new(big.Int).Set(view.balance)
	for taken, slot := range s.slots {
		nonce = max(nonce, taken+1)
		if slot.mined.IsZero() {
			funds.Sub(funds, slot.tx.Cost())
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
		task, err := s.errandFor(group)
		if err != nil {
			return err
		}
		bid, err := s.afford(view.market, funds, task.gas)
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
		if err := s.sign(slot, nonce, task, bid, view.head); err != nil {
			return err
		}
		funds.Sub(funds, slot.tx.Cost())
		fresh, s.lastSent = append(fresh, slot), time.Now()
		nonce++
	}
	if err := s.save(fresh); err != nil {
		return err
	}
	return s.broadcast(ctx, fresh)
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
	if j.alone = true; len(slot.Payments) > 1 {
		// Its simulation may have run just before the batch was mined.
		simulation := s.token.simulation(latest, s.address, j.data)
		if err := s.client.do(ctx, simulation); err != nil && !reverted(err) {
			return false, err
		}
		return simulation.Error == nil, nil
	}
	for _, carrier := range slot.Carriers {
		var receipt *struct{}
		if err := s.client.do(ctx, newCall(&receipt, "eth_getTransactionReceipt", carrier)); err != nil || receipt != nil {
			return false, err
		}
	}
	return true, nil
}

// afford returns the bid for that much gas, if funds can back it.
func (s *sender) afford(m market, funds *big.Int, gas uint64) (fees, error) {
	bid, err := m.bid()
	if need := cost(gas, bid.limit); err == nil && funds.Cmp(need) < 0 {
		err = fmt.Errorf("the gas key cannot pay for a settlement: send ETH to %s on %s (each needs %d wei at hand)",
			s.address, s.token.Network, need)
	}
	return bid, err
}

func (s *sender) broadcast(ctx context.Context, slots []*slot) (err error) {
	calls := make([]*call, len(slots))
	for i, slot := range slots {
		calls[i] = newCall(new(common.Hash), "eth_sendRawTransaction", slot.Signed)
	}
	s.client.try(ctx, calls...)
	for i, slot := range slots {
		if refusal := calls[i].Error; refusal == nil || nonceTaken(refusal) {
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

func (s *sender) ready(ctx context.Context) (Readiness, error) {
	view, err := s.survey(ctx)
	if err == nil {
		_, err = s.afford(view.market, view.balance, transferGasLimit)
	}
	if err != nil {
		return Readiness{}, err
	}
	return Readiness{GasWei: cost(transferGas, view.market.base+view.market.tip)}, nil
}
