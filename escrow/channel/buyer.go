package channel

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	lru "github.com/hashicorp/golang-lru/v2"
	sdk "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

// buyer is the payer's half of the scheme.
type buyer struct {
	*base
	// authorizer is the gas key's address.
	authorizer common.Address
	// custom remembers when each seller was last paid without a channel.
	custom *lru.Cache[route, [regularAfter]time.Time]
	// syncing and transacting each let one goroutine at a time do that for a channel.
	syncing, transacting keylock.Locks[ID]
	upkeep               *work.Queue[ID]
	// changed fires when any channel's record has, since all share the limit on locked money.
	changed signal

	mu        sync.Mutex
	suppliers map[ID]*supplier
	byRoute   map[route]*supplier
}

// route is a seller's node and the wallet that it is paid at. One channel serves all of its agents.
type route struct {
	home  identity.NodeKey
	payTo common.Address
}

// supplier is what a buyer keeps in memory of one channel.
type supplier struct {
	id ID
	opening
	pass common.Hash
	// synced is set once the two sides have compared their totals in this run.
	synced atomic.Bool
	// refused is the ceilings of the open calls that the seller has refused, and that wait for a sync.
	refused atomic.Int64
	// avoidUntil keeps calls that have a choice away after a failure, in Unix seconds.
	avoidUntil atomic.Int64
	// askedForTopUp is in Unix milliseconds.
	askedForTopUp atomic.Int64
	// These follow the record on disk. idle means that no call is open.
	signed, owed atomic.Uint64
	inUse, idle  atomic.Bool
	// changed is the buyer's.
	changed *signal

	// mu makes calls that were stored together share one voucher.
	mu      sync.Mutex
	voucher Voucher
	// ahead was signed while its call was being stored. It may leave only once signed has reached it.
	ahead Voucher
}

// opening is stored once for each channel that this node pays on.
type opening struct {
	Terms Terms `json:"terms"`
	// Agent is the one that the channel was opened for, and is blamed for it. A channel found on the chain has none.
	Agent identity.AgentID `json:"agent,omitzero"`
}

func (s *supplier) home() identity.NodeKey { return identity.NodeKey(s.Terms.Salt) }

func newBuyer(shared *base) (*buyer, error) {
	b := &buyer{
		base: shared, authorizer: crypto.PubkeyToAddress(shared.GasKey.PublicKey),
		custom:    must(lru.New[route, [regularAfter]time.Time](4096)),
		suppliers: map[ID]*supplier{}, byRoute: map[route]*supplier{},
	}
	openings, err := store.LoadAll[opening](b.Store, b.openingPrefix())
	if err != nil {
		return nil, err
	}
	for _, o := range openings {
		s := b.register(o)
		if o.Agent != (identity.AgentID{}) {
			b.use(s)
		}
		record, err := b.load(s)
		if err != nil {
			return nil, err
		}
		s.follow(record)
		if d := record.Deposit; d != nil {
			b.Wallet.Keep(d.nonce(s.id), s.Terms.Payer, d.Amount)
		}
	}
	return b, b.markRestored()
}

func (b *buyer) openingPrefix() string  { return b.prefix + "bought-terms/" }
func (b *buyer) boughtPrefix() string   { return b.prefix + "bought/" }
func (b *buyer) boughtKey(id ID) string { return b.boughtPrefix() + id.Hex() }

func (b *buyer) load(s *supplier) (bought, error) {
	return store.OrZero(store.Load[bought](b.Store, b.boughtKey(s.id)))
}

// register returns the channel with those terms.
func (b *buyer) register(o opening) *supplier {
	id := b.digests.id(o.Terms)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.suppliers[id] == nil {
		b.suppliers[id] = &supplier{id: id, opening: o, changed: &b.changed, pass: b.derive("pass", id.Hex())}
	}
	return b.suppliers[id]
}

// use sends new calls to a channel, if this node's present keys can pay on it.
func (b *buyer) use(s *supplier) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.Terms.Payer == b.Wallet.Address() && s.Terms.PayerAuthorizer == b.authorizer {
		b.byRoute[route{s.home(), s.Terms.Receiver}] = s
	}
}

func (b *buyer) supplier(id ID) *supplier {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.suppliers[id]
}

func (b *buyer) supplierAt(r route) *supplier {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byRoute[r]
}

// follow takes a record that is on disk. Both numbers only rise, so the order of callers does not matter.
func (s *supplier) follow(record bought) {
	raise(&s.signed, uint64(record.Signed))
	raise(&s.owed, uint64(record.Charged))
	s.inUse.Store(record.active() && record.Closing == 0 && !record.Disputed)
	s.idle.Store(record.Open == 0 && !record.outside())
	s.changed.fire()
}

func raise(number *atomic.Uint64, to uint64) {
	for old := number.Load(); old < to && !number.CompareAndSwap(old, to); {
		old = number.Load()
	}
}

// change applies a rule to a channel's record, and keeps the budget's reserve for its lead in step.
func (b *buyer) change(tx *store.Tx, s *supplier, rule func(*bought) error) (bought, error) {
	record, err := store.Recall[bought](tx, b.boughtKey(s.id))
	if errors.Is(err, store.ErrNotFound) {
		err = tx.Save(b.openingPrefix()+s.id.Hex(), s.opening)
	}
	if err != nil {
		return record, err
	}
	if err := rule(&record); err != nil {
		return record, err
	}
	if lead := record.lead(); lead != record.Reserved {
		if err := escrow.Resize(tx, record.Reserved, lead); err != nil {
			return record, err
		}
		record.Reserved = lead
	}
	return record, tx.Remember(b.boughtKey(s.id), record)
}

// update is change for all but a call's own steps. What it adds to the total has no receipt, and is booked here.
func (b *buyer) update(s *supplier, rule func(*store.Tx, *bought) error) (record bought, err error) {
	err = b.Store.Update(func(tx *store.Tx) (err error) {
		var before bought
		record, err = b.change(tx, s, func(record *bought) error {
			before = *record
			return rule(tx, record)
		})
		if err == nil && record.Charged > before.Charged {
			err = escrow.Release(tx, "", 0, record.Charged-before.Charged)
		}
		if err != nil {
			return err
		}
		return b.noteBought(tx, s, before, record)
	})
	if err == nil {
		s.follow(record)
	}
	return record, err
}

var (
	errUnsynced = errors.New("the two sides must compare their totals")
	errClosing  = errors.New("the channel is closing")
	errDisputed = fault.New("channel_disputed", "the seller asks for more than its receipts add up to, so this node no longer pays it by channel")
)

// Authorize implements escrow.Payer. On an open channel it is one write, and waits for nobody else.
func (b *buyer) Authorize(ctx context.Context, in escrow.Intent, offer escrow.Offer, record func(*store.Tx, escrow.Charge, string) error) error {
	s := b.supplierAt(route{in.Home, offer.PayTo})
	if s == nil {
		return escrow.ErrOtherScheme
	}
	if !in.NewID {
		if err := b.Wallet.CheckUnpaid(in.ID); err != nil {
			return err
		}
	}
	charge := b.charge(s.id, s.Terms.Payer, s.Terms.Receiver, offer.Extra[escrow.SecretMember], offer.Amount)
	charge.Request, charge.Allowance = in.Request(offer, charge.Name), in.Allowance
	header := ticket{Channel: s.id, Payer: s.Terms.Payer, Receiver: s.Terms.Receiver, Ceiling: offer.Amount, Extra: offer.Extra}.String()
	save := func(tx *store.Tx) error { return record(tx, charge, header) }
	if in.URL.Address != "" {
		if err := b.noteURL(s, in.URL); err != nil {
			return err
		}
		save = func(tx *store.Tx) error {
			header, err := b.standardPayment(tx, s)
			if err != nil {
				return err
			}
			return record(tx, charge, header)
		}
	}
	for {
		obstacle, err := b.begin(s, charge, save)
		if obstacle == nil || err != nil {
			return err
		}
		if err := b.clear(ctx, s, obstacle, offer.Amount); err != nil {
			return b.giveUp(ctx, s, in, err)
		}
	}
}

// begin stores a call, or returns what stands in its way. The budget is asked first, so nothing is deposited
// for a call that it would refuse.
func (b *buyer) begin(s *supplier, c escrow.Charge, also func(*store.Tx) error) (obstacle, err error) {
	var after bought
	b.signAhead(s, c.Ceiling)
	err = b.Store.Update(func(tx *store.Tx) (err error) {
		after, err = b.change(tx, s, func(record *bought) error {
			obstacle = record.obstacle(c.Ceiling, s.synced.Load())
			record.begin(c.Ceiling, time.Now())
			return nil
		})
		if err != nil {
			return err
		}
		if err := escrow.Reserve(tx, c.Allowance, c.Ceiling); err != nil {
			return err
		}
		if obstacle != nil {
			return obstacle
		}
		return also(tx)
	})
	if obstacle != nil && errors.Is(err, obstacle) {
		return obstacle, nil
	}
	if err != nil {
		return nil, err
	}
	s.follow(after)
	if after.runningLow(time.Now()) {
		b.askForTopUp(s)
	}
	return nil, nil
}

func (b *buyer) clear(ctx context.Context, s *supplier, obstacle error, ceiling money.Amount) error {
	switch {
	case errors.Is(obstacle, errClosing):
		return b.close(ctx, s)
	case errors.Is(obstacle, errUnsynced):
		return b.sync(ctx, s)
	case errors.Is(obstacle, errUnfunded):
		return b.fund(ctx, s, ceiling)
	case errors.Is(obstacle, errInUse):
		return b.awaitTurn(ctx, s)
	}
	return obstacle
}

// giveUp leaves a call to the next scheme, if its caller allows that.
func (b *buyer) giveUp(ctx context.Context, s *supplier, in escrow.Intent, cause error) error {
	const avoidFor = time.Minute
	if ctx.Err() != nil {
		return cause
	}
	if fault.Is(cause, "channel_refused") {
		// The seller may have other terms now, which the next call learns from a 402.
		b.mu.Lock()
		delete(b.byRoute, route{s.home(), s.Terms.Receiver})
		b.mu.Unlock()
	}
	// A seller that cannot be reached fails in every scheme, and must find its channel in use when it is back.
	unreachable := fault.Is(cause, "home_unreachable")
	if in.Chosen && !unreachable {
		return cause
	}
	if !unreachable {
		s.avoidUntil.Store(time.Now().Add(avoidFor).Unix())
	}
	b.Log.Warn("cannot pay by channel", "channel", s.id, "error", cause)
	return passedOn{cause}
}

// passedOn is escrow.ErrOtherScheme with its cause, which is what a user is told if no other scheme pays.
type passedOn struct{ error }

func (p passedOn) Unwrap() []error { return []error{p.error, escrow.ErrOtherScheme} }

// Present implements escrow.Payer. It signs after the write, so calls that shared the write share the voucher.
func (b *buyer) Present(c escrow.Charge, header string) (string, error) {
	s := b.supplier(channelOf(c))
	if s == nil {
		return "", errors.New("the call's channel is on a chain that this node no longer uses")
	}
	t, err := parseTicket(header)
	if err != nil {
		return "", err
	}
	t.Pass, t.Owed = s.pass, money.Amount(s.owed.Load())
	t.Voucher, err = b.voucher(s)
	return t.String(), err
}

func (b *buyer) voucher(s *supplier) (Voucher, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	total := money.Amount(s.signed.Load())
	if total <= s.voucher.Ceiling {
		return s.voucher, nil
	}
	err := b.signFor(s, total)
	if err == nil {
		s.voucher = s.ahead
	}
	return s.voucher, err
}

// signAhead uses the wait for the disk. It can tell the next total only of a call that is alone on its channel.
func (b *buyer) signAhead(s *supplier, ceiling money.Amount) {
	total := money.Amount(s.owed.Load()) + ceiling
	wasIdle := s.idle.Swap(false)
	if !wasIdle || total <= money.Amount(s.signed.Load()) {
		return
	}
	go func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		_ = b.signFor(s, total) // It is tried again when it is needed.
	}()
}

// signFor needs s.mu.
func (b *buyer) signFor(s *supplier, total money.Amount) error {
	if s.ahead.Ceiling == total {
		return nil
	}
	signature, err := sign(b.GasKey, b.digests.voucher(s.id, total))
	if err == nil {
		s.ahead = Voucher{total, signature}
	}
	return err
}

// Retry implements escrow.Payer. A refusal over the channel's state is worth another try, once the two sides agree.
// No voucher rises for an overdue call, so that one gets no other try.
func (b *buyer) Retry(ctx context.Context, c escrow.Charge, header, challenge string) (string, error) {
	s := b.supplier(channelOf(c))
	reason, _, _ := strings.Cut(readChallenge(challenge).Error, ":")
	if s == nil || c.Overdue || reason != sdk.ErrCumulativeAmountMismatch && reason != sdk.ErrCumulativeExceedsBalance && reason != sdk.ErrMissingChannel {
		return "", nil
	}
	record, err := b.load(s)
	if err != nil {
		return "", err
	}
	if record.outside() {
		header, err = b.payAsCorrected(ctx, s, challenge)
	} else {
		err = b.resync(ctx, s, c.Ceiling)
	}
	if err != nil && ctx.Err() == nil {
		b.Log.Warn("cannot agree with a channel's seller", "channel", s.id, "error", err)
		return "", nil
	}
	return header, err
}

// Miss implements escrow.Payer.
func (b *buyer) Miss(ctx context.Context, c escrow.Charge, record func(*store.Tx) error) error {
	s := b.supplier(channelOf(c))
	return b.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) (err error) {
		if s != nil {
			_, err = b.change(tx, s, func(channel *bought) error {
				channel.Overdue += c.Ceiling
				return nil
			})
		}
		return errors.Join(err, record(tx))
	})
}

// Settle implements escrow.Payer. A charge that is still pending got no word from the seller.
func (b *buyer) Settle(ctx context.Context, c escrow.Charge, record func(*store.Tx) error) error {
	s := b.supplier(channelOf(c))
	var after bought
	err := b.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) (err error) {
		added := c.Amount
		if s != nil {
			after, err = b.change(tx, s, func(channel *bought) error {
				if c.Overdue {
					channel.Overdue = channel.Overdue.Minus(c.Ceiling)
				}
				added = channel.end(c.Ceiling, c.Amount, totalIn(c.Response), time.Now())
				if c.State == escrow.Pending {
					channel.Unanswered += c.Ceiling
				}
				return b.keepCredit(tx, s.id, c.Response)
			})
		}
		if err != nil {
			return err
		}
		if c.State == escrow.Pending {
			// What the seller takes for it is booked later, when nothing says whose call it was.
			err = escrow.ChargeAllowance(tx, c.Allowance, c.Ceiling.Minus(added))
		}
		if err == nil && s != nil && added < c.Amount {
			// The receipt has turned up for money that was booked without one.
			err = b.note(tx, journal.ChannelUnreceipted, s.id, s.Terms.Receiver, 0, c.Amount-added)
		}
		return errors.Join(err, escrow.Release(tx, c.Allowance, c.Ceiling, added), record(tx))
	})
	if err == nil && s != nil {
		s.follow(after)
	}
	return err
}
