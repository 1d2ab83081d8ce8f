package buy

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/catalog"
)

// moneyWait is how long the caller of an escrowed call that has ended waits for its release or refund.
const moneyWait = 20 * time.Second

// Escrow has houses hold the price of calls. It is the market.
type Escrow interface {
	// AgreeJob chooses a house, and asks the seller whether it would take the job. It costs nothing. After an
	// error that is not final, another seller may do.
	AgreeJob(context.Context, call.Order, catalog.Offer) (_ Deposit, final bool, err error)
	// FollowJob takes a job from wherever it stands to its end, and saves each change. It returns nil once
	// the money has moved too.
	FollowJob(ctx context.Context, job Job, save func(Job) error) error
}

// Deposit is what a job needs before it can start.
type Deposit struct {
	House identity.NodeKey
	Vault common.Address
	// Job returns the job that a signed deposit funds. It must not block.
	Job func(escrow.Payment) (Job, error)
}

// Job is how an escrowed call stands.
type Job struct {
	// State and Order are the Escrow's own. State is kept for good, and Order until the job has ended.
	State, Order []byte
	// Started means that the seller has the input.
	Started bool
	// Answer has its result only the first time that it is Completed.
	Answer call.Answer
	Refund call.RefundStatus
}

// JobPurpose is what the deposit of an order with that hash pays for.
func JobPurpose(orderHash string) string { return "job/" + orderHash }

func (b *Buyer) callEscrowed(ctx context.Context, o call.Order, offer catalog.Offer, c *openCall) (done bool, err error) {
	deposit, final, err := b.cfg.Escrow.AgreeJob(ctx, o, offer)
	if err != nil {
		return final, err
	}
	p := &paidCall{Buyer: b, open: c, id: o.ID}
	spending := wallet.Spending{
		ID: o.ID, Allowance: string(call.AccountOf(ctx)), To: deposit.Vault, Amount: offer.Capability.Price,
		Request: func(escrow.Name) string { return JobPurpose(c.hash()) },
	}
	_, err = b.cfg.Wallet.Spend(ctx, spending, func(tx *store.Tx, payment escrow.Payment) error {
		job, err := deposit.Job(payment)
		if err != nil {
			return err
		}
		p.record, p.delivery = p.newPurchase(payment.Charge(), offer.Capability.Timeout+time.Minute), delivery{Job: job.Order}
		p.record.setJob(job)
		return p.create(tx)
	})
	if err != nil {
		return true, err
	}
	c.setPaid(true)
	return true, p.followJob(ctx)
}

func (p *purchase) setJob(job Job) {
	p.Job, p.JobStarted, p.Refund, p.Answer = job.State, job.Started, job.Refund, job.Answer
	p.Answer.Result = nil
}

func (p *paidCall) followJob(ctx context.Context) error {
	id := p.open.id
	if p.record.Answer.Status != call.Pending {
		time.AfterFunc(moneyWait, p.open.End)
	}
	err := p.cfg.Escrow.FollowJob(ctx, Job{State: p.record.Job, Order: p.Job}, func(job Job) error {
		ends := p.record.Answer.Status == call.Pending && job.Answer.Status != call.Pending
		p.record.setJob(job)
		err := p.cfg.Store.Update(func(tx *store.Tx) error {
			if job.Answer.Result != nil {
				tx.SetFor(resultPrefix+id, job.Answer.Result, p.cfg.KeepResults)
			}
			return tx.Save(purchasePrefix+id, p.record)
		})
		if err == nil && ends {
			time.AfterFunc(moneyWait, p.open.End)
			outcome := call.Outcome{ID: id, Agent: p.record.Agent, Amount: p.record.Payment.Amount, Escrowed: true, Started: p.record.Created}
			p.observe(outcome, job.Answer)
		}
		return err
	})
	if err != nil {
		return err
	}
	return p.cfg.Store.Delete(deliveryPrefix + id)
}

// OldJob is an escrowed call that an earlier version kept in records of the market's.
type OldJob struct {
	Job
	ID         string
	Created    time.Time
	Agent      identity.AgentID
	Capability string
	Deposit    escrow.Payment
	Within     time.Duration
}

// Adopt gives an OldJob its purchase record, before any Buyer has started. Its Order is nil if it has ended.
func Adopt(tx *store.Tx, old OldJob, keepResult time.Duration) error {
	// A deposit that never landed left its id to a later call.
	_, err := tx.Get(purchasePrefix + old.ID)
	if !errors.Is(err, store.ErrNotFound) && !old.Deposit.Outcome.State.MayCost() {
		return err
	}
	record := purchase{
		Created: old.Created, OrderHash: strings.TrimPrefix(old.Deposit.Request, JobPurpose("")), Agent: old.Agent, Capability: old.Capability,
		Payment: old.Deposit.Charge(), WaitSeconds: int64((old.Within + time.Minute).Seconds()),
	}
	record.setJob(old.Job)
	if old.Answer.Result != nil {
		tx.SetFor(resultPrefix+old.ID, old.Answer.Result, keepResult)
	}
	if old.Order != nil {
		if err := tx.Save(deliveryPrefix+old.ID, delivery{Job: old.Order}); err != nil {
			return err
		}
	}
	return record.create(tx, old.ID, 0)
}
