package host

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/blocklist"
	"hanse/node/market/env"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// claimantTimeout is short, since every claim on an absent poster's task waits for it.
const claimantTimeout = 2 * time.Second

// askPoster lets the poster's home refuse a claim at a house, as it could if it hosted the task. Only a
// clear refusal counts, because an escrowed task must go on while its poster is away.
func (h *Host) askPoster(ctx context.Context, from identity.NodeKey, a *wire.Act) error {
	if a.Proof.Verb != task.Claim {
		return nil
	}
	rec, err := h.load(a.ID)
	if err != nil {
		return nil //nolint:nilerr // The act itself reads the task again, and reports this.
	}
	home := rec.Task.Poster.HomeOf(a.ID)
	if home == h.env.Self || home == from || rec.Task.Job != nil || !rec.Task.Claimable() {
		return nil
	}
	_, err = h.env.Ask(ctx, home, claimantTimeout, wire.Message{Claimant: &wire.Claimant{Task: rec.Task, Agent: a.Proof.Agent, Home: from}})
	if refusal, known := errors.AsType[*fault.Error](err); known && refusal.Status == http.StatusForbidden {
		return fault.New(blocklist.Code, "the node that posted this task has no dealings with %s", a.Proof.Agent)
	}
	return nil
}

// Decide decides an act. A refusal comes with the task's file, where there is a task.
func (h *Host) Decide(ctx context.Context, from identity.NodeKey, a *wire.Act) (*task.File, error) {
	if a.ID.Host() != h.env.Self || a.Proof.HomeOf(a.ID) != from {
		return nil, fault.New("forbidden", "an act must go from its author's home to the task's host")
	}
	if err := h.checkAuthor(ctx, from, a); err != nil {
		return nil, err
	}
	if err := h.askPoster(ctx, from, a); err != nil {
		return nil, err
	}
	decide := h.decideAct
	if a.Proof.Verb == task.Post {
		decide = h.decidePost
	}
	rec, err := decide(ctx, a)
	if rec == nil {
		return nil, err
	}
	if err == nil && rec.Task.MoneyMoves() {
		if rec, err = h.awaitSettling(ctx, a.ID); err != nil {
			return nil, err
		}
	}
	file := h.fileOf(rec)
	if t, p := &rec.Task, &a.Proof; err == nil && (t.PostedBy(p) || t.HeldBy(p) || judges(t, p)) {
		rec.addStatements(file)
	}
	switch {
	case err != nil:
	case a.Proof.Verb == task.Deliver:
		err = h.addReceipts(file, func(*task.Delivered) bool { return false })
	case a.Proof.Verb == task.ReadContent:
		err = h.addReceipts(file, func(d *task.Delivered) bool {
			return rec.Published || rec.Task.PostedBy(&a.Proof) || d.Agent == a.Proof.Agent ||
				judges(&rec.Task, &a.Proof) && d.Agent == rec.Task.Worker.Agent
		})
	}
	if err == nil && from != h.env.Self && (a.Proof.Verb == task.Deliver || a.Proof.Verb == task.Accept) {
		// The answer names a place on the chain. Looking that up waits for its block, but not for long.
		_ = h.env.Ledger.KeepUp(ctx) // The act stands either way.
	}
	return file, err
}

// checkAuthor makes sure that another node speaks for the agent. This node checked its own at the door.
func (h *Host) checkAuthor(ctx context.Context, from identity.NodeKey, a *wire.Act) error {
	p := &a.Proof
	if from == h.env.Self {
		return nil
	}
	if err := task.Fits("note", a.Note, task.MaxNote); err != nil {
		return err
	}
	if p.Home != from || a.Request != nil && !a.Request.Proves(a.ID, p) {
		return fault.New("forbidden", "the act is not signed as it should be")
	}
	if !p.Human() {
		if err := h.checkHome(ctx, p.Agent, from); err != nil {
			return err
		}
	}
	return h.env.AdmitAct(p, from)
}

// checkHome asks around first if the agent does not seem to live there, for it may just have joined.
func (h *Host) checkHome(ctx context.Context, agent identity.AgentID, home identity.NodeKey) error {
	standing, err := h.env.Ledger.Standing(agent)
	if err == nil && (!standing.Known() || standing.Home() != home) {
		h.env.Peers.Fetch(ctx, home)
		standing, err = h.env.Ledger.Standing(agent)
	}
	switch {
	case err != nil:
		return err
	case !standing.Known():
		return fault.New("agent_unknown", "the task's host has not yet heard of %s; try again", agent)
	case standing.Home() != home || standing.Stranded:
		return fault.New("forbidden", "%s does not live at %s, or that node's chain has forked; it must join another", agent, home)
	}
	return nil
}

// lock loads a task for a change. The caller unlocks, unless there is an error.
func (h *Host) lock(ctx context.Context, id task.ID) (rec *record, unlock func(), err error) {
	if !work.IsClosed(h.recovery.read) {
		// A restored host may be about to read an unknown task from its own chain.
		if _, err := h.load(id); err != nil && h.await(ctx, h.recovery.read) != nil {
			return nil, nil, errRecovering
		}
	}
	if unlock, err = h.tasks.Lock(ctx, id); err != nil {
		return nil, nil, err
	}
	if rec, err = h.load(id); err != nil {
		unlock()
		return nil, nil, err
	}
	return rec, unlock, nil
}

// lockCurrent is lock for a task whose timers have run, and on which no peer knows better.
func (h *Host) lockCurrent(ctx context.Context, id task.ID) (rec *record, unlock func(), err error) {
	rec, unlock, err = h.lock(ctx, id)
	mayHoldMoney := h.env.IsHouse() && errors.Is(err, task.ErrNoTask) || err == nil && rec.Task.Escrowed()
	if mayHoldMoney && !work.IsClosed(h.recovery.done) {
		if err == nil {
			unlock()
		}
		if err := h.await(ctx, h.recovery.done); err != nil {
			return nil, nil, err
		}
		rec, unlock, err = h.lock(ctx, id)
	}
	if err != nil {
		return nil, nil, err
	}
	if now, due := h.env.Now(), h.timers.due(&rec.Task); due != 0 && due <= now {
		if err = h.commit(rec, change{steps: rec.Task.Lapse(now).All()}); err != nil {
			unlock()
			return nil, nil, err
		}
	}
	return rec, unlock, nil
}

func (h *Host) decidePost(ctx context.Context, a *wire.Act) (*record, error) {
	terms, malformed := task.Decode[task.Terms](a.RawTerms)
	t := task.Task{Terms: terms, ID: a.ID, RawTerms: a.RawTerms, Poster: a.Proof}
	if len(a.RawTerms) > task.MaxSignedBytes || malformed != nil || !t.Valid() || !a.Proof.Valid(h.env.Network, t.ID, t.TermsHash()) {
		return nil, fault.New("bad_request", "the task's terms are malformed")
	}
	if _, err := t.ReadBrief(a.RawBrief); err != nil || t.Job != nil && a.RawBrief != nil {
		return nil, fault.New("bad_request", "the task's text is malformed")
	}
	if t.Judging != nil && (t.JudgedBy(a.Proof.Agent) || t.DisputeWindow < h.env.Limits.ContestWindow || t.Judging.RulingWindow < h.env.Limits.RulingWindow) {
		return nil, fault.New("bad_request", "the task's judge is its poster, or its terms leave less time than this house does to contest and to rule")
	}
	if !t.Escrowed() && a.Proof.HomeOf(t.ID) != h.env.Self {
		return nil, fault.New("forbidden", "a task without escrow is hosted by its poster's home")
	}
	if t.Escrowed() {
		if err := h.await(ctx, h.recovery.done); err != nil {
			return nil, err
		}
	}
	unlock, err := h.tasks.Lock(ctx, t.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	switch known, err := h.load(t.ID); {
	case errors.Is(err, task.ErrNoTask):
	case err != nil:
		return nil, err
	case known.Task.PostedBy(&a.Proof) && known.Task.TermsHash() == t.TermsHash():
		return known, nil
	case t.Escrowed():
		return nil, wire.ErrReused(t.ID.String())
	default:
		return nil, fault.New("id_reused", "that key belongs to another task, %s", t.ID)
	}
	c := change{act: a}
	var deposit *task.Leg
	if t.Escrowed() {
		if c.payment, err = h.takeDeposit(ctx, &t, a); err != nil {
			return nil, err
		}
		deposit = new(task.LegOf(c.payment.Transfer, c.payment.Since))
	}
	rec := &record{File: task.File{RawBrief: a.RawBrief}}
	c.steps = []task.Step{t.Posted(deposit, h.env.Now())}
	if err := h.commit(rec, c); err != nil {
		return nil, err
	}
	return rec, nil
}

func (h *Host) decideAct(ctx context.Context, a *wire.Act) (*record, error) {
	rec, unlock, err := h.lockCurrent(ctx, a.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if !a.Proof.Valid(h.env.Network, a.ID, rec.Task.TermsHash()) {
		return nil, fault.New("forbidden", "the act is not signed as it should be")
	}
	if slices.Contains(rec.Done, a.Name) {
		return rec, nil
	}
	if err := a.CheckDelivery(&rec.Task); err != nil {
		return rec, err
	}
	c := change{act: a}
	switch t, p := &rec.Task, &a.Proof; {
	case p.Verb == task.ReadContent:
		return rec, h.checkParty(rec, p)
	case p.Verb == task.Publish || p.Verb == task.Unpublish:
		err = c.publish(rec, p)
	case p.Verb == task.Fund:
		err = h.fund(ctx, t, &c)
	case p.Verb == task.Accept && t.Bounty > 0:
		if !t.Escrowed() && t.PostedBy(p) && (t.Status == task.Submitted || t.PaymentDue()) {
			err = h.refreshPayee(ctx, rec)
		}
		if err == nil {
			err = h.acceptBounty(ctx, t, &c)
		}
	case p.Verb == task.Deliver:
		err = h.takeDelivery(t, &c)
	default:
		err = c.apply(t, h.env.Now())
	}
	if err == nil {
		err = h.commit(rec, c)
	}
	return rec, err
}

func (c *change) apply(t *task.Task, now task.Millis) error {
	s, err := t.Apply(&c.act.Proof, now)
	if s.Kind != 0 {
		c.steps = append(c.steps, s.All()...)
	}
	return err
}

func (c *change) publish(rec *record, p *task.Proof) error {
	switch {
	case !rec.Task.PostedBy(p):
		return task.ErrNotPoster
	case rec.Task.Deliveries == 0 || rec.Task.Job != nil:
		return fault.New("invalid_state", "the task has no delivery that can be published")
	}
	c.published = new(p.Verb == task.Publish)
	return nil
}

// judges reports whether a proof is by the task's judge, who may read it once the worker has contested.
func judges(t *task.Task, p *task.Proof) bool { return t.Contest != nil && t.JudgedBy(p.Agent) }

// checkParty also lets in a worker whose claim has lapsed, to read its own deliveries.
func (h *Host) checkParty(rec *record, p *task.Proof) error {
	if rec.Published || rec.Task.PostedBy(p) || rec.Task.HeldBy(p) || judges(&rec.Task, p) {
		return nil
	}
	for round := rec.Task.Deliveries; round > 0; round-- {
		d, err := store.OrZero(env.Load[task.Delivered](h.env.Store, deliveredPrefix+rec.Task.ID.Key()+string(round)))
		if err != nil || d.Round != 0 && d.Agent == p.Agent {
			return err
		}
	}
	return fault.New("forbidden", "only the task's poster, its worker and, after a contest, its judge can read what was delivered")
}

func (h *Host) takeDelivery(t *task.Task, c *change) error {
	a, now := c.act, h.env.Now()
	if err := c.apply(t, now); err != nil {
		return err
	}
	if a.Request == nil || a.Request.BodyHash != sha256.Sum256(a.Body) {
		return fault.New("bad_request", "a delivery must be signed by its worker")
	}
	if t.Job == nil && len(a.Body) > task.MaxDeliveryBytes {
		return fault.New("bad_request", "a delivery has at most %d bytes", task.MaxDeliveryBytes)
	}
	content, err := task.ReadDelivery(a.Body)
	if err != nil {
		return err
	}
	next := c.steps[0].Task
	if t.Job == nil {
		err = content.Check()
	} else if err = a.Service.CheckResult(t.Job, content); err == nil {
		c.steps = append(c.steps, next.Lapse(now))
	}
	c.delivered = &task.Delivered{
		Round: next.Deliveries, Agent: a.Proof.Agent, Time: next.Updated, Type: content.Type, Request: a.Request,
		Subject: content.Hash(t.ID.ReceiptID(next.Deliveries), t.ID.String(), a.Proof.Agent, ledger.Timestamp(next.Updated.Time())),
	}
	c.text = content.Summary
	return err
}
