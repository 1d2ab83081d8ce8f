package job

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/call/sell"
	"hanse/node/market/env"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// This file is the seller's side of an escrowed call.

const (
	// quotedPrefix keeps the terms of each version of a service that was quoted lately, so that a job
	// runs on those that it was funded with. salePrefix holds open jobs, and madePrefix their results.
	quotedPrefix = "market/quoted/"
	salePrefix   = "market/labour/"
	madePrefix   = "market/made/"
	quoteLife    = task.MaxJobTime + 2*time.Hour
)

// sale is a job that this node's service is to do.
type sale struct {
	Task    task.Task    `cbor:"1,keyasint"`
	Service wire.Service `cbor:"2,keyasint"`
	// Terms is a call.Terms in JSON.
	Terms []byte `cbor:"3,keyasint"`
	Input []byte `cbor:"4,keyasint"`
	// Claimed is set once the house has the claim, and Failure once the service has failed.
	Claimed bool   `cbor:"5,keyasint,omitzero"`
	Failure string `cbor:"6,keyasint,omitzero"`
	// Done means that the seller has no more to do, and waits to see where the price goes.
	Done bool `cbor:"7,keyasint,omitzero"`
}

// saleResult is a job's signed delivery, which only its buyer's home may fetch.
type saleResult struct {
	Buyer identity.NodeKey `cbor:"1,keyasint"`
	Body  []byte           `cbor:"2,keyasint"`
}

func quotedKey(agent identity.AgentID, manifest identity.Hash, payTo common.Address) string {
	return quotedPrefix + string(agent[:]) + string(manifest[:]) + string(payTo[:])
}

var errTermsChanged = fault.New("terms_changed", "the seller's terms are no longer those of its listing")

func (j *Jobs) AnswerQuote(ctx context.Context, from identity.NodeKey, q wire.Quote) error {
	if j.env.Chain == nil {
		return wire.ErrNoPayments
	}
	if !j.env.Trusts(q.House) {
		return fault.New("house_untrusted", "the seller's node does not trust the house %s", q.House)
	}
	if err := j.env.AdmitAct(&task.Proof{Verb: task.Post, Agent: q.Buyer}, from); err != nil {
		return err
	}
	terms, err := j.env.Seller.QuoteJob(ctx, q.Agent, q.Capability, q.Input)
	if err != nil {
		return err
	}
	if call.HashListed(terms.Manifest) != q.Manifest {
		return errTermsChanged
	}
	return j.env.Store.SaveFor(quotedKey(q.Agent, q.Manifest, terms.Payout), terms, quoteLife)
}

// TakeJob takes a job on, once its deposit is seen on the chain. It returns the delivery of one that was paid for.
func (j *Jobs) TakeJob(ctx context.Context, from identity.NodeKey, s wire.Start) ([]byte, error) {
	unlock, err := j.env.Keys.Lock(ctx, salePrefix+s.ID.Key())
	if err != nil {
		return nil, err
	}
	defer unlock()
	if _, err := j.env.Store.Get(salePrefix + s.ID.Key()); !errors.Is(err, store.ErrNotFound) && s.Input != nil {
		return nil, err
	}
	if done, err := env.Load[saleResult](j.env.Store, madePrefix+s.ID.Key()); err == nil && done.Buyer == from {
		// A job that the house has not accepted may still be refunded.
		file, err := j.env.Read(ctx, wire.Inquiry{ID: s.ID})
		if err != nil || file.Task.Status != task.Verified {
			return nil, err
		}
		return done.Body, nil
	}
	if !j.env.Trusts(s.ID.Host()) || s.Input == nil {
		return nil, task.ErrNoTask
	}
	file, err := j.env.Read(ctx, wire.Inquiry{ID: s.ID})
	if err != nil {
		return nil, err
	}
	t := &file.Task
	if t.Job == nil || t.Job.Home != j.env.Self || t.Poster.HomeOf(t.ID) != from || t.Job.Service != s.Service.Hash() || t.Job.Input != s.Service.InputHash(s.Input) {
		return nil, fault.New("forbidden", "that is not the job that was funded")
	}
	terms, err := j.env.Store.Get(quotedKey(t.Job.Seller, call.HashListed(s.Service.Manifest), t.Job.PayTo))
	if errors.Is(err, store.ErrNotFound) {
		return nil, fault.New(errTermsChanged.Code, "the seller gave no quote on those terms")
	}
	if err != nil {
		return nil, err
	}
	if err := j.checkJob(ctx, t, &s); err != nil {
		return nil, err
	}
	if err := j.saveSale(&sale{Task: *t, Service: s.Service, Terms: terms, Input: s.Input}); err != nil {
		return nil, err
	}
	j.sales.Wake(t.ID)
	return nil, nil
}

func (j *Jobs) checkJob(ctx context.Context, t *task.Task, s *wire.Start) error {
	capability, err := s.Service.ReadCapability()
	switch {
	case err != nil:
		return err
	case t.Bounty < capability.Price || t.Job.Within != wire.DeliverWithin(capability) || capability.Input.Validate(s.Input) != nil:
		return fault.New("bad_request", "the job's price, deadline or input is not what the manifest asks")
	case !t.Claimable():
		return fault.New("conflict", "the job is not funded and open")
	// Otherwise a buyer could hold back the input, and have the seller blamed for being late.
	case j.env.Now() > t.Due()-t.Job.Within/2:
		return fault.New("started_late", "over half of the job's time had gone when its input arrived")
	}
	return j.houses.CheckBounty(ctx, t)
}

func (j *Jobs) saveSale(l *sale) error {
	return j.env.Store.Set(salePrefix+l.Task.ID.Key(), task.Encode(l))
}

func (j *Jobs) advanceSale(ctx context.Context, id task.ID) error {
	l, err := env.Load[sale](j.env.Store, salePrefix+id.Key())
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	if !l.Done {
		err := j.fulfil(ctx, &l)
		if ctx.Err() != nil || (wire.Undecided(err) || wire.Retryable(err)) && j.env.Now() < l.Task.Due()+task.Span(time.Minute) {
			return cmp.Or(err, ctx.Err())
		}
		if err != nil {
			j.env.Log.Warn("an escrowed job ends unpaid", "task", id.String(), "why", err)
		}
		l.Done, l.Input = true, nil
		if err := j.saveSale(&l); err != nil {
			return err
		}
	}
	return j.settleSale(ctx, &l)
}

// settleSale enters the house's release in the seller's own record, once the chain shows it.
func (j *Jobs) settleSale(ctx context.Context, l *sale) error {
	var release escrow.Outcome
	file, err := j.env.Read(ctx, wire.Inquiry{ID: l.Task.ID})
	switch {
	case err != nil && j.env.Now() > l.Task.Due()+task.Span(j.env.KeepResults):
		j.env.Log.Warn("a house never said how an escrowed job ended", "task", l.Task.ID.String(), "why", err)
	case err != nil:
		return err
	case !file.Task.Status.Final(), file.Task.Status == task.Verified && file.Task.MoneyMoves():
		return work.ErrNotYet
	case file.Task.Payout.Is(escrow.Settled) && !file.Task.Payout.Refund:
		exit := wallet.ExitOf(l.Task.Transfer(l.Task.Deposit))
		exit.To = l.Task.Job.PayTo
		if j.env.Token == nil {
			return wallet.ErrNoChain
		}
		use, err := j.env.Token.UseIn(ctx, exit, file.Task.Payout.Transaction)
		if err != nil {
			return err
		}
		if use.Pays(exit) {
			release = escrow.Outcome{State: escrow.Settled, Transaction: use.Transaction, Block: use.Block, Time: use.Time}
		}
	}
	return j.env.Store.Update(func(tx *store.Tx) error {
		tx.Delete(salePrefix + l.Task.ID.Key())
		return sell.SettleJob(tx, l.Task.ID.String(), release)
	})
}

// fulfil takes a job from wherever it stands to its delivery. A run that a restart cut short is
// given up, so that the deposit goes back.
func (j *Jobs) fulfil(ctx context.Context, l *sale) error {
	var terms call.Terms
	if err := json.Unmarshal(l.Terms, &terms); err != nil {
		return err
	}
	key, err := j.env.KeyOf(terms)
	if err != nil {
		return err
	}
	t := &l.Task
	tell := func(verb task.Verb, a wire.Act) error {
		name := identity.Digest(t.ID.Key(), string(verb))
		a.Name, a.Proof = wire.ActName(name[:]), task.Proof{Verb: verb, Wallet: t.Job.PayTo}
		_, err := j.send(ctx, key, t, a)
		return err
	}
	if !l.Claimed {
		if err := tell(task.Claim, wire.Act{}); err != nil {
			return err
		}
		l.Claimed = true
		if j.saveSale(l) != nil {
			return work.ErrNotYet
		}
	}
	done, err := env.Load[saleResult](j.env.Store, madePrefix+t.ID.Key())
	if errors.Is(err, store.ErrNotFound) && l.Failure == "" {
		done, err = j.perform(ctx, l, terms)
	}
	switch {
	case l.Failure != "":
		return tell(task.GiveUp, wire.Act{Note: l.Failure})
	case err != nil:
		return err
	}
	return tell(task.Deliver, wire.Act{Body: done.Body, Service: &l.Service})
}

// perform runs the service, and stores its result or its failure before the house hears of either.
func (j *Jobs) perform(ctx context.Context, l *sale, terms call.Terms) (saleResult, error) {
	t := &l.Task
	running, cancel := context.WithTimeout(ctx, (t.Due() - j.env.Now()).Duration())
	defer cancel()
	result, err := j.env.Seller.PerformJob(running, sell.Job{
		ID: t.ID.String(), House: t.ID.Host(), Terms: terms, Capability: l.Service.Capability, Input: l.Input, Deposit: t.Transfer(t.Deposit),
	})
	if err != nil && ctx.Err() != nil {
		return saleResult{}, ctx.Err()
	}
	done := saleResult{Buyer: t.Poster.HomeOf(t.ID)}
	if err == nil {
		// The summary salts the hashes that the chain gets.
		done.Body, err = json.Marshal(task.Delivery{Summary: identity.Digest("result", l.Service.Salt).String(), Type: "json", Content: new(string(result))})
	}
	if err != nil {
		j.env.Log.Warn("an escrowed job failed", "task", t.ID.String(), "why", err)
		l.Failure = "service_failed"
		if failure, told := errors.AsType[*link.Failure](err); told {
			l.Failure = failure.Code
		}
		return done, j.saveSale(l)
	}
	return done, j.env.Store.SetFor(madePrefix+t.ID.Key(), task.Encode(done), task.MaxJobTime+j.env.KeepResults)
}
