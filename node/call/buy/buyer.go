// Package buy makes this node's calls. It keeps one record of each, however that is paid.
package buy

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/catalog"
)

// mostOpenCalls bounds the calls that a node makes at once.
const mostOpenCalls = 10_000

// Catalog finds sellers. It is a catalog.Catalog.
type Catalog interface {
	Search(context.Context, catalog.Query) ([]catalog.Offer, error)
	Resolve(ctx context.Context, idOrName string) (*dht.Listing, error)
	Rate(context.Context, *dht.Listing, *manifest.Capability) (catalog.Offer, error)
	Detail(context.Context, catalog.Offer) (catalog.Offer, error)
	Allows(*dht.Listing) error
	Forget(identity.AgentID)
}

// Homes reaches sellers' nodes. It is a call.Homes.
type Homes interface {
	Execute(ctx context.Context, home call.Home, agent identity.AgentID, body []byte, payment, resource string) (call.Reply, error)
	Receipt(ctx context.Context, network identity.NetworkID, id string) (jsontext.Value, error)
	File(ctx context.Context, home call.Home, path, byteRange string) (*http.Response, error)
}

// Config is what a Buyer works with.
type Config struct {
	Network identity.NetworkID
	Store   *store.Store
	Wallet  *wallet.Wallet
	Schemes escrow.Schemes
	Catalog Catalog
	// Lately, if set, is Catalog where it may answer from a search of the last seconds.
	Lately Catalog
	Homes  Homes
	// FirstReady is call.Homes' method. It is asked only about agents that have replicas.
	FirstReady func(context.Context, []*dht.Listing) (int, error)
	Escrow     Escrow
	URLs       URLs
	Files      call.Shelves
	Uploads    *call.Uploads
	// KeepResults is how long a paid call's result can be had again.
	KeepResults time.Duration
	// RefundWithin is how long a seller has to refund a failed call before that counts against it.
	RefundWithin time.Duration
	// Observe hears how each call that reached a seller ended. It must not block.
	Observe func(call.Outcome)
	// Paid, if set, hears of each call that is paid by a transfer of its own. It must not block.
	Paid func(home identity.NodeKey, payTo common.Address)
	// Monitor may be nil.
	Monitor *work.Monitor
	Log     *slog.Logger
}

// Buyer is safe for concurrent use. Its calls belong to the node, and go on when their caller has gone.
type Buyer struct {
	cfg Config
	// These are keyed by the call's id.
	purchases, lateAnswers, refunds *work.Queue[string]
	turns                           keylock.Locks[string]
	traffic                         *traffic
	unread                          *unread
	// manifests are some of those that are known to be on disk.
	manifests *lru.Cache[identity.Hash, struct{}]
	// reached says when a seller of each target was last reached.
	reached *lru.Cache[string, time.Time]
	// runs says when each target's last call ended, if that needed no transfer.
	runs *lru.Cache[string, time.Time]
	// accepting ends when a shutdown begins.
	accepting context.Context
	refuse    context.CancelFunc

	mu   sync.Mutex
	open map[string]*openCall
}

// New takes up the paid calls that the last run left open.
func New(cfg Config) (*Buyer, error) {
	if err := dropUnusedManifests(cfg.Store); err != nil {
		return nil, err
	}
	b := &Buyer{cfg: cfg, open: map[string]*openCall{}, traffic: newTraffic(), unread: newUnread(cfg)}
	b.reached, _ = lru.New[string, time.Time](targetsRemembered) // It fails only for a size below one.
	b.runs, _ = lru.New[string, time.Time](targetsRemembered)
	b.manifests, _ = lru.New[identity.Hash, struct{}](targetsRemembered)
	b.accepting, b.refuse = context.WithCancel(context.Background())
	b.purchases = work.New(work.Options{Kind: "purchase", Log: cfg.Log, Monitor: cfg.Monitor}, b.resumePurchase)
	b.lateAnswers = work.New(work.Options{Kind: "late answer", Log: cfg.Log, Monitor: cfg.Monitor}, b.collectLate)
	slowly := work.Backoff{Max: 10 * time.Minute}
	b.refunds = work.New(work.Options{Kind: "awaited refund", Backoff: slowly, Log: cfg.Log, Monitor: cfg.Monitor}, b.watchRefund)
	if err := errors.Join(b.resume(), b.refunds.Resume(cfg.Store, refundDuePrefix, strings.Clone)); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Buyer) resume() error {
	return b.cfg.Store.Scan(deliveryPrefix, "", func(key string, _ []byte) error {
		id := strings.TrimPrefix(key, deliveryPrefix)
		record, err := b.purchase(id)
		if err != nil {
			return err
		}
		if record.Job == nil && record.Answer.Status != call.Pending {
			b.lateAnswers.Start(id)
			return nil
		}
		id, _, _ = strings.Cut(id, " ") // A further try belongs to its first's call.
		c := newOpenCall(id, func() string { return record.OrderHash }, record.Job != nil)
		c.setPaid(true)
		b.mu.Lock()
		b.open[id] = c
		b.mu.Unlock()
		b.purchases.Start(id)
		return nil
	})
}

// Refuse turns away new calls, and answers those who wait for an escrowed one, for a shutdown.
func (b *Buyer) Refuse() { b.refuse() }

// Close interrupts the open calls. The next start takes up the paid ones.
func (b *Buyer) Close() {
	b.refuse()
	b.purchases.Close()
	b.lateAnswers.Close()
	b.refunds.Close()
	b.unread.writes.Close()
	if err := b.unread.flush(); err != nil {
		b.cfg.Log.Warn("an equal call without an id may get an earlier call's result", "error", err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.open {
		c.End()
	}
}

// Call picks a seller, pays and returns the answer. An error means that no payment was signed, unless
// it says that it charged.
func (b *Buyer) Call(ctx context.Context, o call.Order) (*call.Result, error) {
	handle, err := b.Start(ctx, o)
	if err != nil {
		return nil, err
	}
	return handle.Result(ctx)
}

// Start begins a call, or finds the one that has the order's id. A free call's result is kept if the
// order has an id, or if ctx ends first.
func (b *Buyer) Start(ctx context.Context, o call.Order) (Handle, error) {
	if err := o.Check(); err != nil {
		return Handle{}, err
	}
	hash, account := sync.OnceValue(o.Hash), call.AccountOf(ctx)
	var rejoined bool
	if o.Rejoin && o.ID == "" {
		var err error
		if o.ID, rejoined, err = b.unread.name(account, hash()); err != nil {
			return Handle{}, err
		}
	}
	named := o.ID != ""
	o.ID = account.Scope(cmp.Or(o.ID, call.NewID()))
	c := newOpenCall(o.ID, hash, o.Escrowed())
	c.unnamed = !named
	if named {
		unlock, err := b.turns.Lock(ctx, o.ID)
		if err != nil {
			return Handle{}, err
		}
		defer unlock()
		if earlier, stands, err := b.earlier(ctx, c); stands || err != nil {
			return Handle{o.ID, b, earlier, account, rejoined}, err
		}
	}
	dropInput, err := memory.Inputs.Reserve(ctx, len(o.Input)+len(o.Body))
	if err != nil {
		return Handle{}, err
	}
	err = b.begin(c, func(life context.Context) error {
		defer dropInput()
		life, done := memory.Open(call.WithAccount(life, account))
		defer done()
		result, err := b.buy(life, o, c)
		if c.isPaid() {
			return b.closeUnless(err, c)
		}
		c.result, c.refusal = result, err
		keep := named || ctx.Err() != nil || result != nil && result.FileURL != ""
		// The caller need not wait for the disk: until this returns, the open call stands for the record.
		c.End()
		if keep && life.Err() == nil {
			b.keepUnpaid(c)
		}
		return b.closeUnless(nil, c)
	})
	if err != nil {
		dropInput()
	}
	return Handle{o.ID, b, c, account, false}, err
}

// earlier finds the call that has the same id as next. It does not stand if it cost nothing and brought no answer.
func (b *Buyer) earlier(ctx context.Context, next *openCall) (open *openCall, stands bool, err error) {
	id := next.id
	open = b.openCall(id)
	if open != nil && !open.HasEnded() {
		if open.hash() != next.hash() || open.escrowed != next.escrowed {
			return nil, false, errIDReused(id)
		}
		return open, true, nil
	}
	// An ended call may still be writing its record. One that stands only waits for its money to move.
	if open == nil || !open.isPaid() {
		if err := b.purchases.Wait(ctx, id); err != nil {
			return nil, false, err
		}
	}
	_, record, cost, err := b.lastTry(id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, false, b.checkUnpaid(id)
	case err == nil && record.Refusal != nil:
		return nil, false, nil
	case err != nil:
		return nil, false, err
	case record.OrderHash != next.hash():
		return nil, false, errIDReused(id)
	case record.Payment.Scheme == "":
		return nil, true, nil
	case !cost && !record.Payment.State.MayCost():
		return nil, false, b.purchases.Wait(ctx, id)
	case (record.Job != nil) != next.escrowed:
		return nil, false, errIDReused(id)
	}
	return nil, true, nil
}

func errIDReused(id string) error {
	return fault.New("id_reused", "the id %s belongs to a call with another target or input, or paid in another way", call.OwnerOf(id).Short(id))
}

// begin runs a new call's first attempt.
func (b *Buyer) begin(c *openCall, first func(context.Context) error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.open) >= mostOpenCalls {
		return fault.New("busy", "this node is making its limit of %d calls", mostOpenCalls)
	}
	if b.accepting.Err() != nil || !b.purchases.StartWith(c.id, first) {
		return call.ErrStopping
	}
	b.open[c.id] = c
	return nil
}

// resumePurchase goes on with a paid call from the disk.
func (b *Buyer) resumePurchase(ctx context.Context, id string) error {
	c := b.openCall(id)
	if c == nil {
		return nil
	}
	last, _, _, err := b.lastTry(id)
	if err != nil {
		return err
	}
	p := &paidCall{Buyer: b, open: c, id: last}
	return b.closeUnless(p.takeUp(ctx), c)
}

// closeUnless leaves a call open for another attempt if this one failed.
func (b *Buyer) closeUnless(failure error, c *openCall) error {
	if failure != nil {
		return failure
	}
	c.End()
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.open, c.id)
	return nil
}

func (b *Buyer) openCall(id string) *openCall {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open[id]
}
