package channel

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow/ethrpc"
	"hanse/internal/store"
	"hanse/internal/work"
)

// roundKey is the one key of the seller's queue: a round covers every channel.
const roundKey = "all"

func (s *seller) start() {
	options := work.Options{Kind: "channel claims", Backoff: work.Backoff{First: 10 * time.Second, Max: time.Minute}, Monitor: s.Monitor, Log: s.Log}
	s.rounds = work.New(options, func(ctx context.Context, _ string) error { return s.round(ctx) })
	s.rounds.Start(roundKey)
}

func (s *seller) stop() {
	if s.rounds != nil {
		s.rounds.Close()
	}
}

// watch makes sure that rounds are going. They end when no channel is open, so an idle node asks the chain nothing.
func (s *seller) watch() {
	if s.rounds != nil {
		s.rounds.Start(roundKey)
	}
}

// plan is what a round has found to do.
type plan struct {
	open     int
	earnings []earning
	// leaving are the channels whose payers are withdrawing, and refunds those with a refund that has not landed.
	leaving, refunds []ID
}

// round reads every open channel from the chain, and does what is due. Reading state, where others follow
// events, is what makes downtime and reorganisations ordinary.
func (s *seller) round(ctx context.Context) error {
	todo, err := s.sweep(ctx)
	if err != nil {
		return err
	}
	problems := []error{s.checkShares()}
	if len(todo.earnings)+len(todo.leaving) > 0 {
		problems = append(problems, s.claimDue(ctx, todo))
	}
	for _, id := range todo.refunds {
		problems = append(problems, s.resumeRefund(ctx, id))
	}
	sharesWait, err := s.payShares(ctx)
	err = errors.Join(err, errors.Join(problems...))
	if err == nil && (todo.open > 0 || sharesWait) {
		return work.ErrNotYet
	}
	return err
}

func (s *seller) sweep(ctx context.Context) (todo plan, err error) {
	started := time.Now()
	for from := ""; ; {
		ids, err := s.openFrom(&from)
		if err != nil {
			return todo, err
		}
		if len(ids) == 0 {
			s.swept.Store(started.Unix())
			return todo, nil
		}
		records, err := s.refreshAll(ctx, ids)
		if err != nil {
			return todo, err
		}
		for i, record := range records {
			todo.add(ids[i], record, started)
		}
	}
}

func (p *plan) add(id ID, record sold, now time.Time) {
	p.open++
	if record.refunding() > 0 {
		p.refunds = append(p.refunds, id)
	}
	age := now.Sub(time.Unix(record.Unclaimed, 0))
	switch amount := record.claimTotal(now).Minus(record.Claimed); {
	case amount == 0:
	case record.Withdrawing > 0:
		p.leaving = append(p.leaving, id)
	case record.Direct > 0 && age < claimWithin:
		// This node pays the gas and gets nothing, so it claims only as often as safety needs.
	default:
		p.earnings = append(p.earnings, earning{id, amount, age})
	}
}

// openFrom lists the next channels that need watching, and moves from past them.
func (s *seller) openFrom(from *string) (ids []ID, err error) {
	err = s.Store.Scan(s.soldPrefix(), *from, func(key string, value []byte) error {
		if len(ids) == perQuery {
			return store.Stop
		}
		*from = key + "\x00"
		var record sold
		err := json.Unmarshal(value, &record)
		// A channel is read once after a start, even if it looks closed: this node may be an old copy, and a
		// reorganisation may have undone its last claim.
		if record.open() || time.Since(time.Unix(record.Changed, 0)) < time.Hour || s.swept.Load() == 0 {
			ids = append(ids, common.HexToHash(key[len(s.soldPrefix()):]))
		}
		return err
	})
	return ids, err
}

// refreshAll reads at most perQuery channels, and writes only those that have changed.
func (s *seller) refreshAll(ctx context.Context, ids []ID) ([]sold, error) {
	states, err := readStates(ctx, s.Chain, ids...)
	if err != nil {
		return nil, err
	}
	records := make([]sold, len(ids))
	err = s.Store.Update(func(tx *store.Tx) error {
		for i, id := range ids {
			record, err := store.Load[sold](tx, s.soldKey(id))
			if err != nil {
				return err
			}
			records[i] = record
			before := record.state
			record.update(states[i])
			if record.state == before && record.repayable() == 0 {
				continue
			}
			c := &customer{id: id}
			if c.terms, err = store.Load[Terms](tx, s.termsKey(id)); err != nil {
				return err
			}
			records[i], err = s.change(tx, c, func(record *sold) error { return s.observe(tx, c, record, states[i]) })
			if err != nil {
				return err
			}
		}
		return nil
	})
	return records, err
}

func (s *seller) claimDue(ctx context.Context, todo plan) error {
	price, err := s.gasPrice(ctx)
	if err != nil {
		return fmt.Errorf("earnings wait in channels: %w", err)
	}
	ids := worthClaiming(todo.earnings, price)
	var urgent []ID
	for _, id := range todo.leaving {
		err := s.payForRescue(id, price)
		if err == nil {
			urgent = append(urgent, id)
		} else if !errors.Is(err, errNoAdvance) {
			return err
		}
	}
	return s.claim(ctx, append(urgent, ids...), func(record sold) claim {
		return claim{voucher: record.Voucher, total: record.claimTotal(time.Now())}
	})
}

// payForRescue books a claim that a withdrawal forces, if it would bring less than it costs.
func (s *seller) payForRescue(id ID, price gasPrice) error {
	c, err := s.customer(id)
	if err != nil {
		return err
	}
	cost := price.of(claimGas + rowGas)
	_, err = s.update(c, func(tx *store.Tx, record *sold) error {
		if record.ClosePaid || min(record.earned(), record.claimable().Minus(record.Claimed)) >= cost {
			record.ClosePaid = false
			return nil
		}
		return s.spendGas(tx, record, cost)
	})
	return err
}

// claim claims and pays out the channels, each as far as row says.
func (s *seller) claim(ctx context.Context, ids []ID, row func(sold) claim) (err error) {
	for some := range slices.Chunk(ids, perQuery) {
		var rows []claim
		for _, id := range some {
			record, err := s.load(id)
			if err != nil {
				return err
			}
			r := row(record)
			r.id = id
			if r.terms, err = store.Load[Terms](s.Store, s.termsKey(id)); err != nil {
				return err
			}
			if r.total > record.Claimed {
				rows = append(rows, r)
			}
		}
		if len(rows) > 0 {
			failure := s.sendClaims(ctx, rows)
			_, unread := s.refreshAll(ctx, some)
			err = errors.Join(err, failure, unread)
		}
	}
	return err
}

// sendClaims halves a batch that the contract refuses, so that a bad row holds up no other.
func (s *seller) sendClaims(ctx context.Context, rows []claim) error {
	step, err := s.claimStep(rows)
	if err != nil {
		return err
	}
	steps := [][]byte{step}
	paid := map[common.Address]bool{}
	for _, row := range rows {
		if !paid[row.terms.Receiver] {
			paid[row.terms.Receiver] = true
			steps = append(steps, payoutStep(row.terms))
		}
	}
	_, err = s.Chain.Transact(ctx, together(steps...))
	if !ethrpc.Reverted(err) {
		return err
	}
	if len(rows) == 1 {
		return fmt.Errorf("claim channel %s: %w", rows[0].id, err)
	}
	half := len(rows) / 2
	return errors.Join(s.sendClaims(ctx, rows[:half]), s.sendClaims(ctx, rows[half:]))
}

func (s *seller) claimStep(rows []claim) ([]byte, error) {
	signature, err := sign(s.key, s.digests.claims(rows))
	return claimStep(rows, signature), err
}

func (s *seller) resumeRefund(ctx context.Context, id ID) error {
	c, err := s.customer(id)
	if err == nil {
		_, _, err = s.refund(ctx, c, 0, true)
	}
	return err
}
