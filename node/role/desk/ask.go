package desk

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math/big"
	"net/http"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/escrow/toploc"
	"hanse/escrow/toploc/hub"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
)

// The defaults of a Question.
const (
	DefaultNewTokens = 64
	DefaultMaxPrice  = xahau.XAH
	DefaultDeadline  = 5 * time.Minute
)

const (
	maxOpenAsks = 256
	maxIDBytes  = 128
	// openingTime allows for a ledger in the queue and one more. Close times are rounded, so each can seem to take 10 s.
	openingTime = 25 * time.Second
	// ledgerTimeout is how long a command waits for a transaction.
	ledgerTimeout = 5 * time.Minute
)

// Question asks for one job. Asking again under the same ID reports that job and opens no other.
type Question struct {
	ID     string `json:"id,omitempty"`
	Prompt string `json:"prompt"`
	// Model is a name, with or without "@" and a revision. The default is the desk's first.
	Model     string `json:"model,omitempty"`
	NewTokens int    `json:"max_new_tokens,omitzero"`
	// Provider need not be listed. One that is not is offered MaxPrice, or else the least that a job may pay.
	Provider xahau.Account `json:"provider,omitzero"`
	MaxPrice *xahau.Drops  `json:"max_price_atomic,omitzero"`
	Seconds  int           `json:"deadline_seconds,omitzero"`
}

// Statuses of an Ask, besides those of a receipt.
const (
	Opening   = "opening"
	Open      = "open"
	NotOpened = "not_opened"
	// Closed is a job that ended while the node was away, in ledgers that its Xahau node lacks.
	Closed = "closed"
)

// Ask is one of the node's jobs.
type Ask struct {
	ID     string     `json:"id"`
	Status string     `json:"status"`
	Asked  time.Time  `json:"asked"`
	Spec   toploc.Job `json:"job"`
	Order  hook.Order `json:"order"`
	Card   *Card      `json:"provider_card,omitzero"`
	// Budgeted is the price in dollars, as the budget counts it.
	Budgeted money.Amount `json:"budgeted_atomic"`
	Cref     xahau.Hash   `json:"cref,omitzero"`
	// Ledger is the one in which the job was opened.
	Ledger    uint32        `json:"ledger,omitzero"`
	HandedOff bool          `json:"handed_off"`
	Payout    *hook.Payment `json:"payout,omitzero"`
	Output    *string       `json:"output,omitzero"`
	// Why is the desk's reason for its ruling, or what went wrong before there was one.
	Why string `json:"why,omitempty"`
}

func (k Ask) ended() bool { return k.Status != Opening && k.Status != Open }

func (a *Agent) load(id string) (Ask, error) { return store.Load[Ask](a.Store, a.key("ask")+id) }

// Ask opens a job and waits for its end. A job that gave no answer is an error with the Ask as its details.
func (a *Agent) Ask(ctx context.Context, q Question) (Ask, error) {
	if q.ID = cmp.Or(q.ID, rand.Text()); len(q.ID) > maxIDBytes {
		return Ask{}, fault.New("bad_request", "an id has at most %d bytes", maxIDBytes)
	}
	if err := a.begin(ctx, q); err != nil {
		return Ask{}, err
	}
	return a.Await(ctx, q.ID)
}

func (a *Agent) begin(ctx context.Context, q Question) error {
	unlock, err := a.ids.Lock(ctx, q.ID)
	if err != nil {
		return err
	}
	defer unlock()
	switch earlier, err := a.load(q.ID); {
	case errors.Is(err, store.ErrNotFound):
	case err == nil && earlier.Status == NotOpened:
		// Its follower must be gone before the next one starts.
		if err := a.asks.Wait(ctx, q.ID); err != nil {
			return err
		}
	case err == nil && earlier.Spec.Prompt != q.Prompt:
		return fault.New("id_reused", "the id %q belongs to another prompt", q.ID)
	default:
		return err
	}
	k, err := a.plan(ctx, q)
	if err != nil {
		return err
	}
	err = a.Store.Update(func(tx *store.Tx) error {
		if err := escrow.Reserve(tx, "", k.Budgeted); err != nil {
			return err
		}
		return errors.Join(tx.Save(a.key("ask")+k.ID, k), tx.Save(a.key("asking")+k.ID, k.ID))
	})
	if err == nil {
		a.asks.Start(k.ID)
	}
	return err
}

// plan makes every refusal that is free.
func (a *Agent) plan(ctx context.Context, q Question) (k Ask, err error) {
	if open := len(a.asks.Keys()); open >= maxOpenAsks {
		return k, fault.New("busy", "this node has %d jobs open", open)
	}
	info, err := a.info(ctx)
	if err != nil {
		return k, err
	}
	k = Ask{ID: q.ID, Status: Opening, Asked: time.Now().UTC()}
	if k.Spec, err = describe(q, info); err != nil {
		return k, err
	}
	// The provider needs its time too, and the ledger some for the opening.
	seconds, least := cmp.Or(q.Seconds, int(DefaultDeadline.Seconds())), info.Limits.SecondsLeft+int((minWorkTime+openingTime).Seconds())
	if seconds < least || seconds > hook.MaxJobSeconds {
		return k, fault.New("bad_request", "at this desk a deadline is %d seconds to %d days away", least, hook.MaxJobSeconds/86400)
	}
	offer, err := a.choose(ctx, q, k.Spec.Ref())
	if err != nil {
		return k, err
	}
	latest, err := a.Ledger.Latest(ctx)
	if err == nil {
		err = a.affords(ctx, offer.Price, latest.Closed)
	}
	if err != nil {
		return k, err
	}
	k.Card, k.Budgeted = offer.Card, a.inDollars(offer.Price)
	k.Order = hook.Order{Provider: offer.Provider, Amount: offer.Price, Deadline: latest.Closed + xahau.Time(seconds), Proofs: hook.ProofToploc}
	k.Order.JobHash, err = hook.JobHash(k.Spec)
	return k, err
}

func describe(q Question, info Info) (toploc.Job, error) {
	at := slices.IndexFunc(info.AllowedModels, func(ref hub.Ref) bool {
		return q.Model == "" || q.Model == ref.Model || q.Model == ref.Model+"@"+ref.Revision
	})
	if at < 0 {
		return toploc.Job{}, ruledOut("the desk does not allow %.200q; it allows %s", q.Model, info.AllowedModels)
	}
	ref := info.AllowedModels[at]
	spec := toploc.Job{Model: ref.Model, Revision: ref.Revision, Prompt: q.Prompt, MaxNewTokens: cmp.Or(q.NewTokens, min(DefaultNewTokens, info.Limits.NewTokens))}
	return spec, info.Allows(spec)
}

func (a *Agent) choose(ctx context.Context, q Question, model hub.Ref) (Offer, error) {
	chosen, err := a.choices()
	if err != nil {
		return Offer{}, err
	}
	allowed := chosen.Pinned
	if q.Provider != (xahau.Account{}) {
		if len(allowed) > 0 && !slices.Contains(allowed, q.Provider) {
			return Offer{}, fault.New("bad_request", "%s is not among the providers that `hanse desk fund --provider` named", q.Provider)
		}
		allowed = []xahau.Account{q.Provider}
	}
	offers, searchErr := a.Offers(ctx)
	// A listed provider must not get the whole ceiling because its listing could not be read.
	if searchErr != nil && (len(allowed) == 0 || q.MaxPrice != nil) {
		return Offer{}, searchErr
	}
	offers = slices.DeleteFunc(offers, func(o Offer) bool { return len(allowed) > 0 && !slices.Contains(allowed, o.Provider) })
	if len(offers) == 0 && len(allowed) > 0 {
		offers = []Offer{{Provider: allowed[0], Models: []hub.Ref{model}, Price: *cmp.Or(q.MaxPrice, new(xahau.Drops))}}
	}
	ceiling := *cmp.Or(q.MaxPrice, new(DefaultMaxPrice))
	for _, offer := range offers {
		if offer.Price = max(offer.Price, hook.MinJob); offer.Price <= ceiling && slices.Contains(offer.Models, model) {
			return offer, nil
		}
	}
	return Offer{}, fault.New("no_provider", "no provider offers %s for at most %s, and no job pays under %s; see `hanse desk providers`",
		model.Model, ceiling, xahau.Drops(hook.MinJob))
}

func (a *Agent) affords(ctx context.Context, price xahau.Drops, now xahau.Time) error {
	switch record, _, err := a.record(ctx); {
	case err != nil:
		return err
	case price > record.Balance:
		return fault.New("insufficient_funds", "the job costs %s and the desk holds %s for this node; add to it with `hanse desk fund`", price, record.Balance)
	case price > min(record.JobCap, record.DayCap.Minus(record.ReleasedOn(now))):
		return fault.New("over_cap", "%s is more than this account's caps let through; see `hanse desk status`", price)
	}
	return nil
}

// inDollars rounds up.
func (a *Agent) inDollars(amount xahau.Drops) money.Amount {
	cost := new(big.Int).Mul(money.Amount(amount).Big(), a.XAHPrice.Big())
	cost.Div(cost.Add(cost, big.NewInt(int64(xahau.XAH)-1)), big.NewInt(int64(xahau.XAH)))
	return money.FromBig(cost)
}

// awaitDecision returns when the job has ended, or the desk has refused it. A caller does not wait for ever on a
// ledger that has stopped.
func (a *Agent) awaitDecision(ctx context.Context, k Ask) {
	ctx, cancel := context.WithTimeout(ctx, max(0, time.Until(k.Order.Deadline.UTC()))+ledgerTimeout)
	defer cancel()
	if a.asks.Status(k.ID).Started.IsZero() {
		a.asks.Start(k.ID)
	}
	// However the wait ends, the stored job says how it stands.
	_ = a.asks.WaitUntil(ctx, k.ID, func() bool {
		now, err := a.load(k.ID)
		return err != nil || now.Status == Open && now.Why != ""
	})
}

// Await returns a job once it has an answer, and an error once it is clear that it will get none.
func (a *Agent) Await(ctx context.Context, id string) (Ask, error) {
	k, err := a.load(id)
	if errors.Is(err, store.ErrNotFound) {
		return k, fault.New("not_found", "this node has asked nothing under the id %.130q", id)
	}
	if err == nil && (!k.ended() || k.Output == nil && (k.Status == hook.Released || k.Status == Closed)) {
		a.awaitDecision(ctx, k)
		if ctx.Err() != nil {
			return k, ctx.Err()
		}
		k, err = a.load(id)
	}
	if err != nil || k.Output != nil {
		return k, err
	}
	return k, k.failure()
}

func (k Ask) failure() error {
	var f *fault.Error
	switch {
	case k.Status == NotOpened:
		f = fault.New(NotOpened, "the job was not opened: %s", k.Why)
	case k.Status == Open && !k.HandedOff && k.Why != "":
		f = fault.New("not_handed_off", "%s; the node takes the %s back after %s", k.Why, k.Order.Amount, k.Order.Deadline.UTC())
	case !k.ended():
		f = fault.New("outcome_unknown", "the job has not ended, and the node keeps following it; ask again with --id %s", k.ID)
		f.Charged = true
	case k.Status == hook.Released || k.Status == Closed:
		f = fault.New("no_answer", "the job is %s, but its answer could not be fetched: %s; ask again with --id %s", k.Status, k.Why, k.ID)
		f.Charged = true
	default:
		reason, where := k.Payout.Receipt.Reason, "came back"
		if k.Payout.Result != xahau.Success {
			where = "went back to this node's balance at the desk"
		}
		f = fault.WithStatus(http.StatusUnprocessableEntity, reason, "no answer (%s): %s. The %s %s", reason, cmp.Or(k.Why, "the desk ruled on no proof"), k.Order.Amount, where)
	}
	f.RequestID, f.Details = k.ID, k
	return f
}

// Asks lists the node's jobs, the newest first.
func (a *Agent) Asks() ([]Ask, error) {
	asks, err := store.LoadAll[Ask](a.Store, a.key("ask"))
	slices.SortFunc(asks, func(x, y Ask) int { return y.Asked.Compare(x.Asked) })
	return asks, err
}
