package market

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
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/catalog"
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
	ID         string     `cbor:"1,keyasint"`
	Purpose    string     `cbor:"2,keyasint"`
	Task       ID         `cbor:"3,keyasint"`
	Terms      Terms      `cbor:"4,keyasint"`
	Capability string     `cbor:"5,keyasint"`
	Payment    escrow.Ref `cbor:"6,keyasint"`
	Created    Millis     `cbor:"7,keyasint"`
	// Started means that the seller has the input.
	Started bool `cbor:"8,keyasint,omitzero"`
	// Status is pending until the result or the failure is known. The money may move later.
	Status  call.Status `cbor:"9,keyasint"`
	Failure *wireFault  `cbor:"10,keyasint,omitzero"`
	// File is the task as the house last showed it, without content.
	File *File `cbor:"11,keyasint,omitzero"`
}

// JobOrder asks for an escrowed call.
type JobOrder struct {
	call.Order
	House *identity.NodeKey `json:"house,omitzero"`
}

// ErrFreeCall means that the best seller asks no price, so that there is nothing to escrow.
var ErrFreeCall = errors.New("the call is free")

// StartJob picks a seller and a house, and signs the deposit. The job then goes on by itself, across
// restarts; AwaitJob returns its result. An order with an earlier one's id starts nothing.
func (m *Market) StartJob(ctx context.Context, o JobOrder) (id string, err error) {
	if m.cfg.Chain == nil {
		return "", call.ErrNoChain
	}
	o.ID = cmp.Or(o.ID, call.NewID())
	unlock, err := m.lockWallet(ctx, m.Operator(), o.ID)
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, found, err := m.cfg.Buyer.Spent(o.ID, o.Purpose()); found || err != nil {
		return o.ID, err
	}
	// An earlier deposit under this id can never land, and its worker is about to say so.
	m.purchases.wait(ctx, o.ID, func(standing) bool { return false })
	if err := cmp.Or(ctx.Err(), m.checkActor(m.Operator())); err != nil {
		return "", err
	}
	return o.ID, m.cfg.Buyer.Choose(ctx, o.Order, func(offer catalog.Offer) (done bool, err error) {
		if offer.Capability.Price == 0 {
			return true, ErrFreeCall
		}
		if offer.Capability.Files.Declared {
			return false, fault.New("not_escrowable", "%s returns a file or a stream, and a house can check only JSON; call it without escrow", offer.Manifest.Name)
		}
		house, err := m.chooseHouse(ctx, o.House, func(l limits) error { return l.check(offer.Capability.Price, false, true) })
		if err != nil {
			return !fault.Is(err, "bounty_below_minimum"), err
		}
		m.cfg.Peers.Meet(offer.Home, offer.Addrs)
		_, err = m.ask(ctx, offer.Home, askTimeout, message{Quote: &quote{
			Agent: offer.Agent, Manifest: manifestHash(offer.Manifest.Raw), Capability: offer.Capability.ID, Input: o.Input,
			House: house.Node, Buyer: identity.AgentOf(m.cfg.Operator),
		}})
		if err != nil {
			return false, err
		}
		return true, m.signJob(ctx, o, offer, house)
	})
}

func (m *Market) signJob(ctx context.Context, o JobOrder, offer catalog.Offer, house *House) error {
	order := start{Service: service{offer.Manifest.Raw, offer.Capability.ID, rand.Text()}, Input: o.Input}
	p := purchase{ID: o.ID, Purpose: o.Purpose(), Capability: offer.Capability.ID, Created: m.now(), Status: call.Pending, Terms: Terms{
		Bounty: offer.Capability.Price, Chain: m.cfg.Chain.Network, Token: m.cfg.Chain.Token, Vault: house.Wallet,
		Job: &Job{
			Seller: offer.Agent, Home: offer.Home, PayTo: offer.Payout, Within: deliverWithin(offer.Capability),
			Service: order.Service.hash(), Input: order.Service.inputHash(o.Input),
		},
	}}
	_, err := m.cfg.Buyer.Spend(ctx, o.ID, p.Purpose, house.Wallet, p.Terms.Bounty, func(tx *store.Tx, deposit escrow.Transfer) error {
		p.Task, p.Payment = depositID(house.Node, deposit), escrow.RefOf(escrow.Spending, deposit.Name())
		order.ID = p.Task
		tx.Set(purchasePrefix+p.ID, encode(&p))
		tx.Set(orderPrefix+p.ID, encode(&order))
		tx.Set(byTaskPrefix+p.Task.key(), []byte(p.ID))
		tx.Set(fmt.Sprintf("%s%016x%s", byTimePrefix, math.MaxInt64-int64(p.Created), p.ID), []byte(p.ID))
		return nil
	})
	if err == nil {
		m.rousePurchase(p.ID)
	}
	return err
}

func (m *Market) resumePurchases() error {
	return m.cfg.Store.Scan(orderPrefix, "", func(key string, _ []byte) error {
		m.rousePurchase(key[len(orderPrefix):])
		return nil
	})
}

// wakePurchase spares a buyer the wait for its next look at the house.
func (m *Market) wakePurchase(r store.Reader, id ID) error {
	own, err := r.Get(byTaskPrefix + id.key())
	if err == nil {
		m.rousePurchase(string(own))
	} else if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

func (m *Market) rousePurchase(id string) {
	m.purchases.rouse(m, id, 6*slowestJobRetry, func(ctx context.Context) error {
		order, err := load[start](m.cfg.Store, orderPrefix+id)
		if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		p, unread := load[purchase](m.cfg.Store, purchasePrefix+id)
		if err = errors.Join(err, unread); err != nil {
			return err
		}
		before := encode(&p)
		result, err := m.pursue(ctx, &p, order)
		if after := encode(&p); err == nil || string(after) != string(before) {
			return cmp.Or(m.cfg.Store.Update(func(tx *store.Tx) error {
				if tx.Set(purchasePrefix+id, after); result != nil {
					tx.SetFor(resultPrefix+id, result, m.cfg.KeepResults)
				}
				if err == nil {
					tx.Delete(orderPrefix + id)
				}
				return nil
			}), err)
		}
		return err
	})
}

func (p *purchase) fail(code, format string, args ...any) {
	if p.Failure == nil {
		p.Failure = &wireFault{Code: code, Message: fmt.Sprintf(format, args...)}
	}
}

// pursue does a purchase's next step. It returns nil once the job has ended and its money has moved.
func (m *Market) pursue(ctx context.Context, p *purchase, order start) (result []byte, err error) {
	file, err := m.read(ctx, inquiry{ID: p.Task})
	if err != nil && p.File == nil {
		if file, err = m.depositFor(ctx, p, err); file == nil {
			return nil, err
		}
	}
	if err != nil {
		return nil, err
	}
	t := &file.Task
	if t.termsHash() != sha256.Sum256(encode(p.Terms)) {
		return nil, errBadAnswer(p.Task.Host())
	}
	if shown := *file; p.File == nil || t.rank().beats(p.File.Task.rank()) {
		shown.History, shown.Receipts, p.File = nil, orZero(p.File).Receipts, &shown
	}
	switch {
	case t.Claimable() && !p.Started:
		return nil, m.handOver(ctx, p, t, order)
	case !t.Status.final():
		return nil, errNotYet
	case p.Status != call.Pending:
	case t.Status == Verified:
		if result, err = m.collectResult(ctx, p, t, order); err != nil {
			return nil, err
		}
	case t.Deposit.failed():
		p.fail("payment_"+string(t.Deposit.State), "the deposit did not go through: it is %s", t.Deposit.State)
	case t.Status == Expired:
		p.fail("deadline_missed", "the seller delivered nothing within %s", t.Job.Within.Duration())
	default:
		p.fail(cmp.Or(shorten(file.Note, 40), "cancelled"), "the job was given up before its deadline")
	}
	if p.Status == call.Pending {
		if p.Status = call.Failed; result != nil {
			p.Status, p.Failure = call.Completed, nil
		}
	}
	if t.moneyMoves() {
		return result, errNotYet
	}
	return result, nil
}

// depositFor sends the deposit to a house that does not have it, for as long as it can land. With
// neither a file nor an error, it never will.
func (m *Market) depositFor(ctx context.Context, p *purchase, unread error) (*File, error) {
	payment, err := m.cfg.Book.Get(p.Payment)
	switch {
	case err != nil:
		return nil, err
	case payment.Outcome.State == escrow.Expired || payment.Outcome.State == escrow.Diverted:
		p.fail("payment_"+string(payment.Outcome.State), "the house never took the deposit")
		p.Status = call.Failed
		return nil, nil
	case !fault.Is(unread, errNoTask.Code):
		return nil, unread
	}
	file, err := m.sendPost(ctx, m.Operator(), p.Task, p.Terms, act{Proof: Proof{Verb: Post}, Payment: m.header(payment.Transfer)})
	if err != nil {
		if !undecided(err) {
			p.Failure = &wireFault{Code: fault.From(err).Code, Message: "the house refused the deposit: " + fault.From(err).Message}
		}
		return nil, err
	}
	p.Failure = nil
	return file, nil
}

// handOver gives the seller the input. If it will not have it, the deposit is taken back at once.
func (m *Market) handOver(ctx context.Context, p *purchase, t *Task, order start) error {
	_, err := m.ask(ctx, t.Job.Home, actTimeout, message{Start: &order})
	if p.Started = err == nil; p.Started {
		return errNotYet
	}
	if (undecided(err) || retryable(err)) && m.now() < t.Due()-t.Job.Within/2 || ctx.Err() != nil {
		return err
	}
	if _, unsent := m.send(ctx, m.Operator(), t, act{Proof: Proof{Verb: Cancel}}); unsent != nil {
		return unsent
	}
	p.fail(fault.From(err).Code, "the seller did not take the job: %s", fault.From(err).Message)
	m.rousePurchase(p.ID)
	return errNotYet
}

// collectResult checks the result again, and asks the seller for it if the house has lost it.
func (m *Market) collectResult(ctx context.Context, p *purchase, t *Task, order start) ([]byte, error) {
	file, err := m.send(ctx, m.Operator(), t, act{Proof: Proof{Verb: readContent}})
	if err != nil {
		return nil, err
	}
	if len(file.Receipts) == 0 || file.Receipts[0].Request == nil || file.Receipts[0].Agent != t.Job.Seller {
		return nil, errBadAnswer(t.ID.Host())
	}
	receipt := file.Receipts[0]
	if receipt.Body == nil {
		a, err := m.ask(ctx, t.Job.Home, askTimeout, message{Start: &start{ID: t.ID}})
		if undecided(err) && m.now() < t.Ended+span(m.cfg.KeepResults) {
			return nil, err
		}
		receipt.Body = a.Body
	}
	content, err := readDelivery(receipt.Body)
	whole := sha256.Sum256(receipt.Body) == receipt.Request.BodyHash
	receipt.Body = nil
	if p.File.Receipts = []delivered{receipt}; err != nil || !whole || t.Job.checkResult(&order.Service, content) != nil {
		p.fail("bad_answer", "the house paid the seller, but neither has a result that fits the schema")
		return nil, nil
	}
	return []byte(*content.Content), nil
}

// JobReceipt is the receipt of an escrowed call.
type JobReceipt struct {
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
	Transaction *string      `json:"transaction"`
	Refund      *call.Refund `json:"refund,omitzero"`
	Escrow      *EscrowView  `json:"escrow"`
	// Delivery is signed by the seller and the house.
	Delivery *Receipt `json:"delivery,omitzero"`
}

func (m *Market) findPurchase(id string) (purchase, error) {
	if task, err := ParseID(id); err == nil {
		if own, err := m.cfg.Store.Get(byTaskPrefix + task.key()); err == nil {
			id = string(own)
		}
	}
	p, err := load[purchase](m.cfg.Store, purchasePrefix+id)
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New("not_found", "this node has made no escrowed call %.80q", id)
	}
	return p, err
}

// HasJob reports whether an id names an escrowed call. One that cost nothing gives way to a later plain call.
func (m *Market) HasJob(id string) bool {
	p, err := m.findPurchase(id)
	if err != nil {
		return false
	}
	_, _, err = m.cfg.Buyer.Spent(p.ID, p.Purpose)
	return err == nil
}

// AwaitJob waits for an escrowed call, named by its id or its task's, and returns how it stands when it
// has ended or ctx has.
func (m *Market) AwaitJob(ctx context.Context, id string) (*call.Result, error) {
	p, err := m.findPurchase(id)
	if err != nil {
		return nil, err
	}
	running, stop := m.waiting(ctx, (p.Created+p.Terms.Job.Within-m.now()).Duration()+actTimeout)
	defer stop()
	m.purchases.wait(running, p.ID, func(standing) bool {
		now, err := m.findPurchase(p.ID)
		return err != nil || now.Status != call.Pending
	})
	settling, stop := m.waiting(ctx, min(m.cfg.SettleWait, longestSettleWait))
	defer stop()
	m.purchases.wait(settling, p.ID, func(s standing) bool { return s.trouble != nil })
	if p, err = m.findPurchase(p.ID); err != nil {
		return nil, err
	}
	result, err := m.resultOf(&p)
	// A caller that chose not to wait is told how far the job is, and of no error.
	if err == nil && p.Status == call.Pending && ctx.Err() != nil {
		if result.Error, result.Progress = nil, (&call.Progress{Stage: "paying"}); p.Started {
			result.Progress.Stage = "running"
		}
	}
	return result, err
}

func (p *purchase) refund() *call.Refund {
	switch t := &orZero(p.File).Task; {
	case t.Payout.is(escrow.Settled) && t.Payout.Refund:
		return &call.Refund{Status: call.Refunded, Transaction: t.Payout.Transaction.Hex()}
	case t.Status > Verified && t.Deposit.is(escrow.Settled):
		return &call.Refund{Status: call.RefundPending}
	}
	return nil
}

func (m *Market) resultOf(p *purchase) (*call.Result, error) {
	payment, err := m.cfg.Book.Get(p.Payment)
	if err != nil {
		return nil, err
	}
	task, job := p.Task.String(), p.Terms.Job
	r := &call.Result{ID: p.ID, Agent: job.Seller, Answer: call.Answer{ProtocolVersion: "1", RequestID: task, TraceID: task, Status: p.Status}}
	receipt := JobReceipt{
		RequestID: task, House: p.Task.Host(), Payee: job.Seller, Capability: p.Capability, Status: p.Status,
		Amount: p.Terms.Bounty.Atomic(), PayTo: job.PayTo.Hex(),
	}
	charged := payment.Outcome.State == escrow.Pending || payment.Outcome.State == escrow.Settled
	if p.File != nil {
		t := &p.File.Task
		receipt.Escrow = t.escrowView()
		if receipt.Transaction = receipt.Escrow.ReleaseTxHash; t.Deposit.is(escrow.Settled) {
			receipt.DeliverBy = stamp(t.Deposit.Decided + job.Within)
		}
		receipt.Refund = p.refund()
		charged = charged && receipt.Escrow.RefundTxHash == nil
		if receipts := m.Receipts(p.File); len(receipts) > 0 {
			receipt.Delivery = &receipts[0]
		}
	}
	switch p.Status {
	case call.Pending:
		r.Error = &fault.Error{Code: "outcome_unknown", Retryable: true, Message: fmt.Sprintf("the job has not ended yet; do not pay again, but run `hanse calls %s`", p.ID)}
	case call.Failed:
		r.Error = &fault.Error{Code: p.Failure.Code, Message: p.Failure.Message}
	default:
		result, err := m.cfg.Store.Get(resultPrefix + p.ID)
		if r.Result = jsontext.Value(result); errors.Is(err, store.ErrNotFound) {
			r.Error = &fault.Error{Code: "result_expired", Message: "the result is no longer kept; its receipt is"}
		} else if err != nil {
			return nil, err
		}
	}
	if r.Error != nil {
		r.Error.Charged, r.Error.RequestID = charged, task
	}
	r.Receipt, err = json.Marshal(receipt)
	return r, err
}

// Jobs lists the latest escrowed calls, newest first.
func (m *Market) Jobs(limit int) (jobs []call.Summary, err error) {
	var ids []string
	err = m.cfg.Store.Scan(byTimePrefix, "", func(_ string, id []byte) error {
		if len(ids) >= limit {
			return store.Stop
		}
		ids = append(ids, string(id))
		return nil
	})
	seen := map[string]bool{}
	for _, id := range ids {
		p, unread := m.findPurchase(id)
		payment, unpaid := m.cfg.Book.Get(p.Payment)
		if err = cmp.Or(err, unread, unpaid); err != nil {
			return nil, err
		}
		if !seen[id] {
			seen[id], jobs = true, append(jobs, call.Summary{
				ID: id, RequestID: p.Task.String(), Created: time.UnixMilli(int64(p.Created)).UTC(), Agent: p.Terms.Job.Seller,
				Capability: p.Capability, Status: p.Status, Amount: p.Terms.Bounty, Settlement: payment.Outcome.State, Refund: orZero(p.refund()).Status,
				Transaction: payment.Outcome.Transaction,
			})
		}
	}
	return jobs, err
}
