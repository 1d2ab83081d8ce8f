package market

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
)

// This file is the seller's side of an escrowed call.

const (
	// quotedPrefix keeps the terms of each version of a service that was quoted lately, so that a job
	// runs on those that it was funded with. labourPrefix holds open jobs, and madePrefix their results.
	quotedPrefix = "market/quoted/"
	labourPrefix = "market/labour/"
	madePrefix   = "market/made/"
	quoteLife    = MaxJobTime + 2*time.Hour

	slowestJobRetry = 5 * time.Second
)

// labour is a job that this node's service is to do.
type labour struct {
	Task    Task    `cbor:"1,keyasint"`
	Service service `cbor:"2,keyasint"`
	// Terms is a call.Terms in JSON.
	Terms []byte `cbor:"3,keyasint"`
	Input []byte `cbor:"4,keyasint"`
	// Claimed is set once the house has the claim, and Failure once the service has failed.
	Claimed bool   `cbor:"5,keyasint,omitzero"`
	Failure string `cbor:"6,keyasint,omitzero"`
}

// made is a job's signed delivery, which only its buyer's home may fetch.
type made struct {
	Buyer identity.NodeKey `cbor:"1,keyasint"`
	Body  []byte           `cbor:"2,keyasint"`
}

func quotedKey(agent identity.AgentID, manifest identity.Hash, payTo common.Address) string {
	return quotedPrefix + string(agent[:]) + string(manifest[:]) + string(payTo[:])
}

var errTermsChanged = fault.New("terms_changed", "the seller's terms are no longer those of its listing")

func (m *Market) answerQuote(from identity.NodeKey, q quote) error {
	if m.cfg.Chain == nil {
		return errNoPayments
	}
	if !m.trusts(q.House) {
		return fault.New("house_untrusted", "the seller's node does not trust the house %s", q.House)
	}
	if err := m.admit(&Proof{Verb: Post, Agent: q.Buyer}, from); err != nil {
		return err
	}
	terms, err := m.cfg.Seller.Quote(q.Agent, q.Capability, q.Input)
	if err != nil {
		return err
	}
	if manifestHash(terms.Manifest) != q.Manifest {
		return errTermsChanged
	}
	return m.cfg.Store.Update(func(tx *store.Tx) error {
		return tx.SaveFor(quotedKey(q.Agent, q.Manifest, terms.Payout), terms, quoteLife)
	})
}

// startLabour takes a job on, once its deposit is seen on the chain. It returns the delivery of one that was paid for.
func (m *Market) startLabour(ctx context.Context, from identity.NodeKey, s start) ([]byte, error) {
	unlock, err := m.keys.Lock(ctx, labourPrefix+s.ID.key())
	if err != nil {
		return nil, err
	}
	defer unlock()
	if _, err := m.cfg.Store.Get(labourPrefix + s.ID.key()); !errors.Is(err, store.ErrNotFound) && s.Input != nil {
		return nil, err
	}
	if done, err := load[made](m.cfg.Store, madePrefix+s.ID.key()); err == nil && done.Buyer == from {
		// A job that the house has not accepted may still be refunded.
		file, err := m.read(ctx, inquiry{ID: s.ID})
		if err != nil || file.Task.Status != Verified {
			return nil, err
		}
		return done.Body, nil
	}
	if !m.trusts(s.ID.Host()) || s.Input == nil {
		return nil, errNoTask
	}
	file, err := m.read(ctx, inquiry{ID: s.ID})
	if err != nil {
		return nil, err
	}
	t := &file.Task
	if t.Job == nil || t.Job.Home != m.self || t.Poster.home(t.ID) != from || t.Job.Service != s.Service.hash() || t.Job.Input != s.Service.inputHash(s.Input) {
		return nil, forbidden("that is not the job that was funded")
	}
	terms, err := m.cfg.Store.Get(quotedKey(t.Job.Seller, manifestHash(s.Service.Manifest), t.Job.PayTo))
	if errors.Is(err, store.ErrNotFound) {
		return nil, fault.New(errTermsChanged.Code, "the seller gave no quote on those terms")
	}
	if err != nil {
		return nil, err
	}
	if err := m.checkJob(ctx, t, &s); err != nil {
		return nil, err
	}
	if err := m.saveLabour(&labour{Task: *t, Service: s.Service, Terms: terms, Input: s.Input}); err != nil {
		return nil, err
	}
	m.rouseLabour(t.ID)
	return nil, nil
}

func (m *Market) checkJob(ctx context.Context, t *Task, s *start) error {
	capability, err := s.Service.capability()
	switch {
	case err != nil:
		return err
	case t.Bounty < capability.Price || t.Job.Within != deliverWithin(capability) || capability.Input.Validate(s.Input) != nil:
		return badRequest("the job's price, deadline or input is not what the manifest asks")
	case !t.Claimable():
		return fault.New("conflict", "the job is not funded and open")
	// Otherwise a buyer could hold back the input, and have the seller blamed for being late.
	case m.now() > t.Due()-t.Job.Within/2:
		return fault.New("started_late", "over half of the job's time had gone when its input arrived")
	}
	return m.checkBounty(ctx, t)
}

func (m *Market) saveLabour(l *labour) error {
	return m.cfg.Store.Update(func(tx *store.Tx) error { tx.Set(labourPrefix+l.Task.ID.key(), encode(l)); return nil })
}

func (m *Market) resumeLabours() error {
	return m.cfg.Store.Scan(labourPrefix, "", func(key string, _ []byte) error {
		m.rouseLabour(ID([]byte(key[len(labourPrefix):])))
		return nil
	})
}

func (m *Market) rouseLabour(id ID) {
	m.labours.rouse(m, id, slowestJobRetry, func(ctx context.Context) error {
		l, err := load[labour](m.cfg.Store, labourPrefix+id.key())
		if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		if err == nil {
			err = m.work(ctx, &l)
		}
		if ctx.Err() != nil || (undecided(err) || retryable(err)) && m.now() < l.Task.Due()+span(time.Minute) {
			return err
		}
		if err != nil {
			m.cfg.Log.Warn("an escrowed job ends unpaid", "task", id.String(), "why", err)
		}
		return m.cfg.Store.Update(func(tx *store.Tx) error { tx.Delete(labourPrefix + id.key()); return nil })
	})
}

// work takes a job from wherever it stands to its delivery. A run that a restart cut short is made
// again, under the same request id.
func (m *Market) work(ctx context.Context, l *labour) error {
	var terms call.Terms
	if err := json.Unmarshal(l.Terms, &terms); err != nil {
		return err
	}
	key, err := m.cfg.KeyOf(terms)
	if err != nil {
		return err
	}
	t := &l.Task
	tell := func(verb Verb, a act) error {
		name := digest(t.ID.key(), string(verb))
		a.Name, a.Proof = actName(name[:]), Proof{Verb: verb, Wallet: t.Job.PayTo}
		_, err := m.send(ctx, Keyholder(key), t, a)
		return err
	}
	if !l.Claimed {
		if err := tell(Claim, act{}); err != nil {
			return err
		}
		if l.Claimed = true; m.saveLabour(l) != nil {
			return errNotYet
		}
	}
	done, err := load[made](m.cfg.Store, madePrefix+t.ID.key())
	if errors.Is(err, store.ErrNotFound) && l.Failure == "" {
		done, err = m.perform(ctx, l, terms)
	}
	switch {
	case l.Failure != "":
		return tell(giveUp, act{Note: l.Failure})
	case err != nil:
		return err
	}
	return tell(Deliver, act{Body: done.Body, Service: &l.Service})
}

// perform runs the service, and stores its result or its failure before the house hears of either.
func (m *Market) perform(ctx context.Context, l *labour, terms call.Terms) (made, error) {
	t := &l.Task
	running, cancel := context.WithTimeout(ctx, (t.Due() - m.now()).Duration())
	defer cancel()
	result, err := m.cfg.Seller.Perform(running, terms, l.Service.Capability, jsontext.Value(l.Input), t.ID.String(), t.Deposit.From.Hex())
	if ctx.Err() != nil {
		return made{}, ctx.Err()
	}
	done := made{Buyer: t.Poster.home(t.ID)}
	if err == nil {
		// The summary salts the hashes that the chain gets.
		done.Body, err = json.Marshal(Delivery{Summary: digest("result", l.Service.Salt).String(), Type: "json", Content: new(string(result))})
	}
	if err != nil {
		m.cfg.Log.Warn("an escrowed job failed", "task", t.ID.String(), "why", err)
		l.Failure = "service_failed"
		if failure, told := errors.AsType[*link.Failure](err); told {
			l.Failure = failure.Code
		}
		return done, m.saveLabour(l)
	}
	return done, m.cfg.Store.Update(func(tx *store.Tx) error {
		tx.SetFor(madePrefix+t.ID.key(), encode(done), MaxJobTime+m.cfg.KeepResults)
		return nil
	})
}
