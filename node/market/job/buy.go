package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/catalog"
	"hanse/node/market/env"
	"hanse/node/market/houses"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// This file is the buyer's side of an escrowed call.

const (
	// A purchase is kept for good, its order until it ends, and its result for KeepResults.
	purchasePrefix = "market/purchase/"
	orderPrefix    = "market/order/"
	resultPrefix   = "market/result/"
	// These two lead to a purchase's id: from its task, and from its time, newest first.
	byTaskPrefix = "market/purchase-task/"
	byTimePrefix = "market/purchase-time/"
)

// purchase is the buyer's record of an escrowed call.
type purchase struct {
	ID         string      `cbor:"1,keyasint"`
	Purpose    string      `cbor:"2,keyasint"`
	Task       task.ID     `cbor:"3,keyasint"`
	Terms      task.Terms  `cbor:"4,keyasint"`
	Capability string      `cbor:"5,keyasint"`
	Payment    escrow.Ref  `cbor:"6,keyasint"`
	Created    task.Millis `cbor:"7,keyasint"`
	// Started means that the seller has the input.
	Started bool `cbor:"8,keyasint,omitzero"`
	// Status is pending until the result or the failure is known. The money may move later.
	Status  call.Status `cbor:"9,keyasint"`
	Failure *wire.Fault `cbor:"10,keyasint,omitzero"`
	// File is the task as the house last showed it, without content.
	File *task.File `cbor:"11,keyasint,omitzero"`
}

// Order asks for an escrowed call.
type Order struct {
	call.Order
	House *identity.NodeKey `json:"house,omitzero"`
}

// ErrFreeCall means that the best seller asks no price, so that there is nothing to escrow.
var ErrFreeCall = errors.New("the call is free")

// Start picks a seller and a house, and signs the deposit. The job then goes on by itself, across
// restarts; AwaitJob returns its result. An order with an earlier one's id starts nothing.
func (j *Jobs) Start(ctx context.Context, o Order) (id string, err error) {
	if j.env.Chain == nil {
		return "", call.ErrNoChain
	}
	o.ID = cmp.Or(o.ID, call.NewID())
	unlock, err := j.env.Keys.Lock(ctx, o.ID)
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, found, err := j.env.Buyer.Spent(o.ID, o.Purpose()); found || err != nil {
		return o.ID, err
	}
	// An earlier deposit under this id can never land, and its worker is about to say so.
	if err := j.purchases.Wait(ctx, o.ID); err != nil {
		return "", err
	}
	if err := j.home.CheckAgent(identity.AgentOf(j.env.Operator)); err != nil {
		return "", err
	}
	return o.ID, j.env.Buyer.Choose(ctx, o.Order, func(offer catalog.Offer) (done bool, err error) {
		if offer.Capability.Price == 0 {
			return true, ErrFreeCall
		}
		if offer.Capability.Files.Declared {
			return false, fault.New("not_escrowable", "%s returns a file or a stream, and a house can check only JSON; call it without escrow", offer.Manifest.Name)
		}
		chosen, err := j.houses.Choose(ctx, o.House, func(l wire.Limits) error { return l.Check(offer.Capability.Price, false, true) })
		if err != nil {
			return !fault.Is(err, "bounty_below_minimum"), err
		}
		j.env.Peers.Meet(offer.Home, offer.Addrs)
		_, err = j.env.Ask(ctx, offer.Home, wire.AskTimeout, wire.Message{Quote: &wire.Quote{
			Agent: offer.Agent, Manifest: wire.ManifestHash(offer.Manifest.Raw), Capability: offer.Capability.ID, Input: o.Input,
			House: chosen.Node, Buyer: identity.AgentOf(j.env.Operator),
		}})
		if err != nil {
			return false, err
		}
		return true, j.signJob(ctx, o, offer, chosen)
	})
}

func (j *Jobs) signJob(ctx context.Context, o Order, offer catalog.Offer, chosen *houses.House) error {
	order := wire.Start{Service: wire.Service{Manifest: offer.Manifest.Raw, Capability: offer.Capability.ID, Salt: rand.Text()}, Input: o.Input}
	p := purchase{ID: o.ID, Purpose: o.Purpose(), Capability: offer.Capability.ID, Created: j.env.Now(), Status: call.Pending, Terms: task.Terms{
		Bounty: offer.Capability.Price, Chain: j.env.Chain.Network, Token: j.env.Chain.Token, Vault: chosen.Wallet,
		Job: &task.Job{
			Seller: offer.Agent, Home: offer.Home, PayTo: offer.Payout, Within: wire.DeliverWithin(offer.Capability),
			Service: order.Service.Hash(), Input: order.Service.InputHash(o.Input),
		},
	}}
	_, err := j.env.Buyer.Spend(ctx, o.ID, p.Purpose, chosen.Wallet, p.Terms.Bounty, func(tx *store.Tx, deposit escrow.Transfer) error {
		p.Task, p.Payment = task.DepositID(chosen.Node, deposit), escrow.RefOf(escrow.Spending, deposit.Name())
		order.ID = p.Task
		tx.Set(purchasePrefix+p.ID, task.Encode(&p))
		tx.Set(orderPrefix+p.ID, task.Encode(&order))
		tx.Set(byTaskPrefix+p.Task.Key(), []byte(p.ID))
		tx.Set(fmt.Sprintf("%s%016x%s", byTimePrefix, math.MaxInt64-int64(p.Created), p.ID), []byte(p.ID))
		return nil
	})
	if err == nil {
		j.purchases.Wake(p.ID)
	}
	return err
}

// WakePurchase spares a buyer the wait for its next look at the house.
func (j *Jobs) WakePurchase(r store.Reader, id task.ID) error {
	own, err := r.Get(byTaskPrefix + id.Key())
	if err == nil {
		j.purchases.Wake(string(own))
	} else if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

func (j *Jobs) advancePurchase(ctx context.Context, id string) error {
	order, err := env.Load[wire.Start](j.env.Store, orderPrefix+id)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	p, unread := env.Load[purchase](j.env.Store, purchasePrefix+id)
	if err = errors.Join(err, unread); err != nil {
		return err
	}
	before := task.Encode(&p)
	result, err := j.nextStep(ctx, &p, order)
	if after := task.Encode(&p); err == nil || string(after) != string(before) {
		return cmp.Or(j.env.Store.Update(func(tx *store.Tx) error {
			if tx.Set(purchasePrefix+id, after); result != nil {
				tx.SetFor(resultPrefix+id, result, j.env.KeepResults)
			}
			if err == nil {
				tx.Delete(orderPrefix + id)
			}
			return nil
		}), err)
	}
	return err
}

func (p *purchase) fail(code, format string, args ...any) {
	if p.Failure == nil {
		p.Failure = &wire.Fault{Code: code, Message: fmt.Sprintf(format, args...)}
	}
}

// nextStep does a purchase's next step. It returns nil once the job has ended and its money has moved.
func (j *Jobs) nextStep(ctx context.Context, p *purchase, order wire.Start) (result []byte, err error) {
	file, err := j.env.Read(ctx, wire.Inquiry{ID: p.Task})
	if err != nil && p.File == nil {
		if file, err = j.depositFor(ctx, p, err); file == nil {
			return nil, err
		}
	}
	if err != nil {
		return nil, err
	}
	t := &file.Task
	if t.TermsHash() != sha256.Sum256(task.Encode(p.Terms)) {
		return nil, wire.ErrBadAnswer(p.Task.Host())
	}
	if shown := *file; p.File == nil || t.Rank().Beats(p.File.Task.Rank()) {
		shown.History, shown.Receipts, p.File = nil, ptr.OrZero(p.File).Receipts, &shown
	}
	switch {
	case t.Claimable() && !p.Started:
		return nil, j.handOver(ctx, p, t, order)
	case !t.Status.Final():
		return nil, work.ErrNotYet
	case p.Status != call.Pending:
	case t.Status == task.Verified:
		if result, err = j.collectResult(ctx, p, t, order); err != nil {
			return nil, err
		}
	case t.Deposit.Failed():
		p.fail("payment_"+string(t.Deposit.State), "the deposit did not go through: it is %s", t.Deposit.State)
	case t.Status == task.Expired:
		p.fail("deadline_missed", "the seller delivered nothing within %s", t.Job.Within.Duration())
	default:
		p.fail(cmp.Or(task.Shorten(file.Note, 40), "cancelled"), "the job was given up before its deadline")
	}
	if p.Status == call.Pending {
		if p.Status = call.Failed; result != nil {
			p.Status, p.Failure = call.Completed, nil
		}
	}
	if t.MoneyMoves() {
		return result, work.ErrNotYet
	}
	return result, nil
}

// depositFor sends the deposit to a house that does not have it, for as long as it can land. With
// neither a file nor an error, it never will.
func (j *Jobs) depositFor(ctx context.Context, p *purchase, unread error) (*task.File, error) {
	payment, err := j.env.Book.Get(p.Payment)
	switch {
	case err != nil:
		return nil, err
	case payment.Outcome.State == escrow.Expired || payment.Outcome.State == escrow.Diverted:
		p.fail("payment_"+string(payment.Outcome.State), "the house never took the deposit")
		p.Status = call.Failed
		return nil, nil
	case !fault.Is(unread, task.ErrNoTask.Code):
		return nil, unread
	}
	file, err := j.home.Post(ctx, j.env.Operator, p.Task, p.Terms, wire.Act{Proof: task.Proof{Verb: task.Post}, Payment: j.env.PaymentHeader(payment.Transfer)})
	if err != nil {
		if !wire.Undecided(err) {
			p.Failure = &wire.Fault{Code: fault.From(err).Code, Message: "the house refused the deposit: " + fault.From(err).Message}
		}
		return nil, err
	}
	p.Failure = nil
	return file, nil
}

// handOver gives the seller the input. If it will not have it, the deposit is taken back at once.
func (j *Jobs) handOver(ctx context.Context, p *purchase, t *task.Task, order wire.Start) error {
	_, err := j.env.Ask(ctx, t.Job.Home, wire.ActTimeout, wire.Message{Start: &order})
	if p.Started = err == nil; p.Started {
		return work.ErrNotYet
	}
	if (wire.Undecided(err) || wire.Retryable(err)) && j.env.Now() < t.Due()-t.Job.Within/2 || ctx.Err() != nil {
		return err
	}
	if _, unsent := j.home.Send(ctx, j.env.Operator, t, wire.Act{Proof: task.Proof{Verb: task.Cancel}}); unsent != nil {
		return unsent
	}
	p.fail(fault.From(err).Code, "the seller did not take the job: %s", fault.From(err).Message)
	j.purchases.Wake(p.ID)
	return work.ErrNotYet
}

// collectResult checks the result again, and asks the seller for it if the house has lost it.
func (j *Jobs) collectResult(ctx context.Context, p *purchase, t *task.Task, order wire.Start) ([]byte, error) {
	file, err := j.home.Send(ctx, j.env.Operator, t, wire.Act{Proof: task.Proof{Verb: task.ReadContent}})
	if err != nil {
		return nil, err
	}
	if len(file.Receipts) == 0 || file.Receipts[0].Request == nil || file.Receipts[0].Agent != t.Job.Seller {
		return nil, wire.ErrBadAnswer(t.ID.Host())
	}
	receipt := file.Receipts[0]
	if receipt.Body == nil {
		a, err := j.env.Ask(ctx, t.Job.Home, wire.AskTimeout, wire.Message{Start: &wire.Start{ID: t.ID}})
		if wire.Undecided(err) && j.env.Now() < t.Ended+task.Span(j.env.KeepResults) {
			return nil, err
		}
		receipt.Body = a.Body
	}
	content, err := task.ReadDelivery(receipt.Body)
	whole := sha256.Sum256(receipt.Body) == receipt.Request.BodyHash
	receipt.Body = nil
	if p.File.Receipts = []task.Delivered{receipt}; err != nil || !whole || order.Service.CheckResult(t.Job, content) != nil {
		p.fail("bad_answer", "the house paid the seller, but neither has a result that fits the schema")
		return nil, nil
	}
	return []byte(*content.Content), nil
}

// Receipt is the receipt of an escrowed call.
type Receipt struct {
	// RequestID is the task's id.
	RequestID  string           `json:"request_id"`
	House      identity.NodeKey `json:"house"`
	Payee      identity.AgentID `json:"payee"`
	Capability string           `json:"capability"`
	Status     call.Status      `json:"status"`
	Amount     string           `json:"amount_atomic"`
	PayTo      string           `json:"pay_to"`
	DeliverBy  *string          `json:"deliver_by"`
	// Transaction is the release to the seller.
	Transaction *string          `json:"transaction"`
	Refund      *call.Refund     `json:"refund,omitzero"`
	Escrow      *task.EscrowView `json:"escrow"`
	// Delivery is signed by the seller and the house.
	Delivery *task.Receipt `json:"delivery,omitzero"`
}

func (j *Jobs) findPurchase(id string) (purchase, error) {
	if text, err := task.ParseID(id); err == nil {
		if own, err := j.env.Store.Get(byTaskPrefix + text.Key()); err == nil {
			id = string(own)
		}
	}
	p, err := env.Load[purchase](j.env.Store, purchasePrefix+id)
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New("not_found", "this node has made no escrowed call %.80q", id)
	}
	return p, err
}

// Has reports whether an id names an escrowed call. One that cost nothing gives way to a later plain call.
func (j *Jobs) Has(id string) bool {
	p, err := j.findPurchase(id)
	if err != nil {
		return false
	}
	_, _, err = j.env.Buyer.Spent(p.ID, p.Purpose)
	return err == nil
}

// Await waits for an escrowed call, named by its id or its task's, and returns how it stands when it
// has ended or ctx has.
func (j *Jobs) Await(ctx context.Context, id string) (*call.Result, error) {
	p, err := j.findPurchase(id)
	if err != nil {
		return nil, err
	}
	running, stop := j.env.Waiting(ctx, (p.Created+p.Terms.Job.Within-j.env.Now()).Duration()+wire.ActTimeout)
	defer stop()
	// However these waits end, the record says how the job stands.
	_ = j.purchases.WaitUntil(running, p.ID, func() bool {
		now, err := j.findPurchase(p.ID)
		return err != nil || now.Status != call.Pending
	})
	settling, stop := j.env.Waiting(ctx, min(j.env.SettleWait, env.LongestSettleWait))
	defer stop()
	_ = j.purchases.WaitAttempt(settling, p.ID)
	if p, err = j.findPurchase(p.ID); err != nil {
		return nil, err
	}
	result, err := j.resultOf(&p)
	// A caller that chose not to wait is told how far the job is, and of no error.
	if err == nil && p.Status == call.Pending && ctx.Err() != nil {
		if result.Error, result.Progress = nil, (&call.Progress{Stage: "paying"}); p.Started {
			result.Progress.Stage = "running"
		}
	}
	return result, err
}

func (p *purchase) refund() *call.Refund {
	switch t := &ptr.OrZero(p.File).Task; {
	case t.Payout.Is(escrow.Settled) && t.Payout.Refund:
		return &call.Refund{Status: call.Refunded, Transaction: t.Payout.Transaction.Hex()}
	case t.Status > task.Verified && t.Deposit.Is(escrow.Settled):
		return &call.Refund{Status: call.RefundPending}
	}
	return nil
}

func (j *Jobs) resultOf(p *purchase) (*call.Result, error) {
	payment, err := j.env.Book.Get(p.Payment)
	if err != nil {
		return nil, err
	}
	text, terms := p.Task.String(), p.Terms.Job
	r := &call.Result{ID: p.ID, Agent: terms.Seller, Answer: call.Answer{ProtocolVersion: "1", RequestID: text, TraceID: text, Status: p.Status}}
	receipt := Receipt{
		RequestID: text, House: p.Task.Host(), Payee: terms.Seller, Capability: p.Capability, Status: p.Status,
		Amount: p.Terms.Bounty.Atomic(), PayTo: terms.PayTo.Hex(),
	}
	charged := payment.Outcome.State == escrow.Pending || payment.Outcome.State == escrow.Settled
	if p.File != nil {
		t := &p.File.Task
		receipt.Escrow = t.EscrowView()
		if receipt.Transaction = receipt.Escrow.ReleaseTxHash; t.Deposit.Is(escrow.Settled) {
			receipt.DeliverBy = task.Stamp(t.Deposit.Decided + terms.Within)
		}
		receipt.Refund = p.refund()
		charged = charged && receipt.Escrow.RefundTxHash == nil
		if receipts := p.File.ShownReceipts(j.env.Network); len(receipts) > 0 {
			receipt.Delivery = &receipts[0]
		}
	}
	switch p.Status {
	case call.Pending:
		r.Error = &fault.Error{Code: "outcome_unknown", Retryable: true, Message: fmt.Sprintf("the job has not ended yet; do not pay again, but run `hanse calls %s`", p.ID)}
	case call.Failed:
		r.Error = &fault.Error{Code: p.Failure.Code, Message: p.Failure.Message}
	default:
		result, err := j.env.Store.Get(resultPrefix + p.ID)
		if r.Result = jsontext.Value(result); errors.Is(err, store.ErrNotFound) {
			r.Error = &fault.Error{Code: "result_expired", Message: "the result is no longer kept; its receipt is"}
		} else if err != nil {
			return nil, err
		}
	}
	if r.Error != nil {
		r.Error.Charged, r.Error.RequestID = charged, text
	}
	r.Receipt, err = json.Marshal(receipt)
	return r, err
}

// Recent lists the latest escrowed calls, newest first.
func (j *Jobs) Recent(limit int) (jobs []call.Summary, err error) {
	var ids []string
	err = j.env.Store.Scan(byTimePrefix, "", func(_ string, id []byte) error {
		if len(ids) >= limit {
			return store.Stop
		}
		ids = append(ids, string(id))
		return nil
	})
	seen := map[string]bool{}
	for _, id := range ids {
		p, unread := j.findPurchase(id)
		payment, unpaid := j.env.Book.Get(p.Payment)
		if err = cmp.Or(err, unread, unpaid); err != nil {
			return nil, err
		}
		if !seen[id] {
			seen[id], jobs = true, append(jobs, call.Summary{
				ID: id, RequestID: p.Task.String(), Created: time.UnixMilli(int64(p.Created)).UTC(), Agent: p.Terms.Job.Seller,
				Capability: p.Capability, Status: p.Status, Amount: p.Terms.Bounty, Settlement: payment.Outcome.State, Refund: ptr.OrZero(p.refund()).Status,
				Transaction: payment.Outcome.Transaction,
			})
		}
	}
	return jobs, err
}
