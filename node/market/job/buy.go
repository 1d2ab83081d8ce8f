package job

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/call/link"
	"hanse/node/catalog"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// This file is the buyer's side of an escrowed call.

// slowestLook is the longest that a buyer waits between looks at the house.
const slowestLook = 30 * time.Second

// purchase is a buy.Job's State.
type purchase struct {
	Task       task.ID    `cbor:"3,keyasint"`
	Terms      task.Terms `cbor:"4,keyasint"`
	Capability string     `cbor:"5,keyasint"`
	Payment    escrow.Ref `cbor:"6,keyasint"`
	// Started means that the seller has the input.
	Started bool `cbor:"8,keyasint,omitzero"`
	// Status is pending until the result or the failure is known. The money may move later.
	Status  call.Status `cbor:"9,keyasint"`
	Failure *wire.Fault `cbor:"10,keyasint,omitzero"`
	// File is the task as the house last showed it, without content.
	File *task.File `cbor:"11,keyasint,omitzero"`
}

// AgreeJob implements buy.Escrow.
func (j *Jobs) AgreeJob(ctx context.Context, o call.Order, offer catalog.Offer) (_ buy.Deposit, final bool, err error) {
	if j.env.Chain == nil {
		return buy.Deposit{}, true, wallet.ErrNoChain
	}
	buyer := identity.AgentOf(j.env.Operator)
	if err := j.env.CheckHome(buyer); err != nil {
		return buy.Deposit{}, true, err
	}
	if offer.Capability.Files.Declared {
		return buy.Deposit{}, false, fault.New("not_escrowable", "%s returns a file or a stream, and a house can check only JSON; call it without escrow", offer.Manifest.Name)
	}
	chosen, err := j.houses.Choose(ctx, o.House, func(l wire.Limits) error { return l.Check(offer.Capability.Price, false, true) })
	if err != nil {
		return buy.Deposit{}, !fault.Is(err, "bounty_below_minimum"), err
	}
	j.env.Peers.Meet(offer.Home, offer.Addrs)
	_, err = j.env.Ask(ctx, offer.Home, wire.AskTimeout, wire.Message{Quote: &wire.Quote{
		Agent: offer.Agent, Manifest: call.HashListed(offer.Manifest.Raw), Capability: offer.Capability.ID, Input: o.Input,
		House: chosen.Node, Buyer: buyer,
	}})
	if err != nil {
		return buy.Deposit{}, false, err
	}
	order := wire.Start{Service: wire.Service{Manifest: offer.Manifest.Raw, Capability: offer.Capability.ID, Salt: rand.Text()}, Input: o.Input}
	p := purchase{Capability: offer.Capability.ID, Status: call.Pending, Terms: task.Terms{
		Bounty: offer.Capability.Price, Chain: j.env.Chain.Network, Token: j.env.Chain.Token, Vault: chosen.Wallet,
		Job: &task.Job{
			Seller: offer.Agent, Home: offer.Home, PayTo: offer.Payout, Within: wire.DeliverWithin(offer.Capability),
			Service: order.Service.Hash(), Input: order.Service.InputHash(o.Input),
		},
	}}
	funded := func(deposit escrow.Payment) (buy.Job, error) {
		p.Task, p.Payment = task.DepositID(chosen.Node, deposit.Transfer), deposit.Ref()
		order.ID = p.Task
		job, err := p.job(j.env.Network, nil)
		job.Order = task.Encode(&order)
		return job, err
	}
	return buy.Deposit{House: chosen.Node, Vault: chosen.Wallet, Job: funded}, true, nil
}

// WakePurchase spares a buyer the wait for its next look at the house.
func (j *Jobs) WakePurchase(id task.ID) {
	if news, following := j.following.Load(id); following {
		work.Signal(news.(chan struct{}))
	}
}

// FollowJob implements buy.Escrow.
func (j *Jobs) FollowJob(ctx context.Context, job buy.Job, save func(buy.Job) error) error {
	p, badState := task.Decode[purchase](job.State)
	order, badOrder := task.Decode[wire.Start](job.Order)
	if err := errors.Join(badState, badOrder); err != nil {
		return err
	}
	news := make(chan struct{}, 1)
	j.following.Store(p.Task, news)
	defer j.following.Delete(p.Task)
	for started := time.Now(); ; {
		result, unfinished := j.nextStep(ctx, &p, order)
		next, err := p.job(j.env.Network, result)
		if err == nil && !bytes.Equal(next.State, job.State) {
			job, err = next, save(next)
		}
		if err != nil || unfinished == nil {
			return err
		}
		if errors.Is(unfinished, work.ErrNotYet) {
			unfinished = nil
		}
		work.Report(ctx, unfinished)
		select {
		case <-news:
		case <-time.After(min(max(time.Since(started)/10, 100*time.Millisecond), slowestLook)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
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
		p.Status = call.Failed
		if result != nil {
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
	posting := wire.Act{Proof: task.Proof{Verb: task.Post}, Payment: j.env.PaymentHeader(payment.Transfer)}
	file, err := j.send(ctx, j.env.Operator, &task.Task{ID: p.Task, Terms: p.Terms}, posting)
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
	p.Started = err == nil
	if p.Started {
		return work.ErrNotYet
	}
	if (wire.Undecided(err) || wire.Retryable(err)) && j.env.Now() < t.Due()-t.Job.Within/2 || ctx.Err() != nil {
		return err
	}
	if _, unsent := j.send(ctx, j.env.Operator, t, wire.Act{Proof: task.Proof{Verb: task.Cancel}}); unsent != nil {
		return unsent
	}
	p.fail(fault.From(err).Code, "the seller did not take the job: %s", fault.From(err).Message)
	j.WakePurchase(p.Task)
	return work.ErrNotYet
}

// collectResult checks the result again, and asks the seller for it if the house has lost it.
func (j *Jobs) collectResult(ctx context.Context, p *purchase, t *task.Task, order wire.Start) ([]byte, error) {
	file, err := j.send(ctx, j.env.Operator, t, wire.Act{Proof: task.Proof{Verb: task.ReadContent}})
	if err != nil {
		return nil, err
	}
	if len(file.Receipts) == 0 || file.Receipts[0].Request == nil || file.Receipts[0].Agent != t.Job.Seller {
		return nil, wire.ErrBadAnswer(t.ID.Host())
	}
	j.env.SignReceipts(file)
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
	p.File.Receipts = []task.Delivered{receipt}
	if err != nil || !whole || order.Service.CheckResult(t.Job, content) != nil {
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

func (p *purchase) refund() *call.Refund {
	switch t := &ptr.OrZero(p.File).Task; {
	case t.Payout.Is(escrow.Settled) && t.Payout.Refund:
		return &call.Refund{Status: call.Refunded, Transaction: t.Payout.Transaction.Hex()}
	case t.Status > task.Verified && t.Deposit.Is(escrow.Settled):
		return &call.Refund{Status: call.RefundOwed}
	}
	return nil
}

// job shows the purchase as the buyer's record keeps it.
func (p *purchase) job(network identity.NetworkID, result []byte) (job buy.Job, err error) {
	id, terms := p.Task.String(), p.Terms.Job
	receipt := Receipt{
		RequestID: id, House: p.Task.Host(), Payee: terms.Seller, Capability: p.Capability, Status: p.Status,
		Amount: p.Terms.Bounty.Atomic(), PayTo: terms.PayTo.Hex(), Refund: p.refund(),
	}
	if p.File != nil {
		t := &p.File.Task
		receipt.Escrow = t.EscrowView()
		receipt.Transaction = receipt.Escrow.ReleaseTxHash
		if t.Deposit.Is(escrow.Settled) {
			receipt.DeliverBy = task.Stamp(t.Deposit.Decided + terms.Within)
		}
		if receipts := p.File.ShownReceipts(network); len(receipts) > 0 {
			receipt.Delivery = &receipts[0]
		}
	}
	answer := call.Answer{ProtocolVersion: call.ProtocolVersion, RequestID: id, TraceID: id, Status: p.Status, Result: result}
	if p.Status == call.Failed {
		answer.Error = &fault.Error{Code: p.Failure.Code, Message: p.Failure.Message}
		if p.Failure.Code == link.Rejected {
			answer.Status = call.Rejected
		}
	}
	answer.Receipt, err = json.Marshal(receipt)
	return buy.Job{State: task.Encode(p), Started: p.Started, Answer: answer, Refund: ptr.OrZero(receipt.Refund).Status}, err
}
