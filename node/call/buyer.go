package call

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/node/call/files"
	"hanse/node/catalog"
)

// mostOpenCalls bounds the calls that a node makes at once.
const mostOpenCalls = 10_000

// Buyer makes this node's calls. They belong to the node, and go on when their caller has gone.
type Buyer struct {
	cfg         Config
	catalog     catalog.Catalog
	homes       Homes
	purchases   *workers
	audits      *workers
	keys        keylock.Locks[string]
	nonceSecret []byte

	mu   sync.Mutex
	open map[string]*attempt
}

// attempt is a call that this process is working on.
type attempt struct {
	*feed
	id, hash string
	// placed closes once a payment is on disk or a free request is on its way.
	placed chan struct{}
	place  func()
	// result and refusal are set before the feed ends, where nothing was paid.
	result  *Result
	refusal error

	mu      sync.Mutex
	summary Summary
	// download is the file or stream so far, and total its size if that is known.
	download *files.Draft
	total    int64
}

// NewBuyer takes up the paid calls that the last run left open.
func NewBuyer(cfg Config, catalog catalog.Catalog, homes Homes) (*Buyer, error) {
	secret, err := loadNonceSecret(cfg.Store)
	if err != nil {
		return nil, err
	}
	b := &Buyer{
		cfg: cfg, catalog: catalog, homes: homes, nonceSecret: secret,
		purchases: newWorkers(), audits: newWorkers(), open: map[string]*attempt{},
	}
	if err := errors.Join(b.resumePurchases(), b.resumeAudits()); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Refuse turns away new calls, for a shutdown.
func (b *Buyer) Refuse() { b.purchases.refuse() }

// Close interrupts the open calls. The next start takes up the paid ones.
func (b *Buyer) Close() {
	b.purchases.close()
	b.audits.close()
}

// Call picks a seller, pays and returns the answer. An error means that no payment was signed, unless
// it says that it charged.
func (b *Buyer) Call(ctx context.Context, o Order) (*Result, error) {
	handle, err := b.Start(ctx, o)
	if err != nil {
		return nil, err
	}
	return handle.Result(ctx)
}

// Start begins a call, or finds the one that has the order's id. A free call's result is kept if the
// order has an id, or if ctx ends first.
func (b *Buyer) Start(ctx context.Context, o Order) (Handle, error) {
	if err := o.check(); err != nil {
		return Handle{}, err
	}
	named, hash, account := o.ID != "", o.hash(), AccountOf(ctx)
	o.ID = account.Scope(cmp.Or(o.ID, NewID()))
	if named {
		unlock, err := b.keys.Lock(ctx, o.ID)
		if err != nil {
			return Handle{}, err
		}
		defer unlock()
		if earlier, stands, err := b.earlier(ctx, o.ID, hash); stands || err != nil {
			earlier.viewer = account
			return earlier, err
		}
	}
	if err := b.purchases.accepting(); err != nil {
		return Handle{}, err
	}
	dropInput, err := memory.Inputs.Reserve(ctx, len(o.Input))
	if err != nil {
		return Handle{}, err
	}
	a, err := b.begin(o.ID, hash, func(life context.Context, a *attempt) {
		defer dropInput()
		paid, result, refusal := b.place(WithAccount(life, account), o, a)
		if paid != nil {
			b.collect(life, *paid, a)
			return
		}
		a.result, a.refusal = result, refusal
		keep := named || ctx.Err() != nil || result != nil && result.FileURL != ""
		// The caller need not wait for the disk: until this returns, the attempt stands for the record.
		close(a.ended)
		if keep && life.Err() == nil {
			b.keepUnpaid(a)
		}
	})
	if err != nil {
		dropInput()
	}
	return Handle{o.ID, b, a, account}, err
}

// earlier finds the call that has an id. It does not stand if it cost nothing and brought no answer.
func (b *Buyer) earlier(ctx context.Context, id, hash string) (h Handle, stands bool, err error) {
	reused := fault.New("id_reused", "the id %s belongs to a call with another target or input", ownerOf(id).Short(id))
	if a := b.attempt(id); a != nil {
		select {
		case <-a.ended:
			if b.purchases.wait(ctx, id); ctx.Err() != nil {
				return h, false, ctx.Err()
			}
		default:
			if a.hash != hash {
				return h, false, reused
			}
			return Handle{ID: id, buyer: b, attempt: a}, true, nil
		}
	}
	record, payment, err := b.purchase(id)
	switch {
	case errors.Is(err, store.ErrNotFound), err == nil && record.Refusal != nil:
		return h, false, nil
	case err != nil:
		return h, false, err
	case record.OrderHash != hash:
		return h, false, reused
	}
	return Handle{ID: id, buyer: b}, record.Payment == "" || mayCost(payment), nil
}

func mayCost(p escrow.Payment) bool {
	return p.Outcome.State == escrow.Pending || p.Outcome.State == escrow.Settled
}

// begin runs work, which ends the attempt's feed.
func (b *Buyer) begin(id, hash string, work func(context.Context, *attempt)) (*attempt, error) {
	a := &attempt{
		feed: newFeed(), id: id, hash: hash, placed: make(chan struct{}),
		summary: Summary{ID: id, Created: time.Now().UTC(), Status: Pending},
	}
	a.place = sync.OnceFunc(func() { close(a.placed) })
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.open) >= mostOpenCalls {
		return nil, fault.New("busy", "this node is making its limit of %d calls", mostOpenCalls)
	}
	started := b.purchases.start(id, func(ctx context.Context) {
		ctx, done := memory.Open(ctx)
		work(ctx, a)
		done()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.open, id)
	})
	if !started {
		return nil, errStopping
	}
	b.open[id] = a
	return a, nil
}

func (b *Buyer) attempt(id string) *attempt {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open[id]
}

func (a *attempt) described() Summary {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.summary
}

func (a *attempt) describe(change func(*Summary)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.summary)
}
