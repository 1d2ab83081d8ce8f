package market

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// actName tells an act that is sent again from a new one.
type actName [12]byte

// act is what a home sends to a host.
type act struct {
	ID      ID      `cbor:"1,keyasint"`
	Name    actName `cbor:"2,keyasint"`
	Proof   Proof   `cbor:"3,keyasint"`
	Request *signed `cbor:"4,keyasint,omitzero"`
	// RawTerms and RawBrief go with a posting, Body with a delivery, and Note with a review.
	RawTerms []byte `cbor:"5,keyasint,omitzero"`
	RawBrief []byte `cbor:"6,keyasint,omitzero"`
	Body     []byte `cbor:"7,keyasint,omitzero"`
	Note     string `cbor:"8,keyasint,omitzero"`
	// Payment is an x402 payment header.
	Payment string `cbor:"9,keyasint,omitzero"`
	// Service opens a job's hash, so that the house can check the result.
	Service *service `cbor:"10,keyasint,omitzero"`
	// Delivery is the number of the delivery that a review is about, or zero for the latest.
	Delivery int `cbor:"11,keyasint,omitzero"`
}

// checkDelivery refuses a review of a delivery that another has replaced.
func (a *act) checkDelivery(t *Task) error {
	if a.Delivery != 0 && a.Delivery != int(t.Deliveries) {
		return fault.New("task_changed", "the task changed: its latest delivery is number %d, not %d; read that one first", t.Deliveries, a.Delivery)
	}
	return nil
}

// host decides an act. A refusal comes with the task's file, where there is a task.
func (m *Market) host(ctx context.Context, from identity.NodeKey, a *act) (*File, error) {
	if a.ID.Host() != m.self || a.Proof.home(a.ID) != from {
		return nil, forbidden("an act must go from its author's home to the task's host")
	}
	if err := m.checkAuthor(ctx, from, a); err != nil {
		return nil, err
	}
	if err := m.askPoster(ctx, from, a); err != nil {
		return nil, err
	}
	decide := m.hostAct
	if a.Proof.Verb == Post {
		decide = m.hostPost
	}
	h, err := decide(ctx, a)
	if h == nil {
		return nil, err
	}
	if err == nil && h.Task.moneyMoves() {
		if h, err = m.awaitSettling(ctx, a.ID); err != nil {
			return nil, err
		}
	}
	file := m.fileOf(h)
	switch {
	case err != nil:
	case a.Proof.Verb == Deliver:
		err = m.addReceipts(file, func(*delivered) bool { return false })
	case a.Proof.Verb == readContent:
		err = m.addReceipts(file, func(d *delivered) bool { return h.Published || h.Task.postedBy(&a.Proof) || d.Agent == a.Proof.Agent })
	}
	if err == nil && from != m.self && (a.Proof.Verb == Deliver || a.Proof.Verb == Accept) {
		// The answer names a place on the chain, which the caller may look up at once.
		_ = m.cfg.Ledger.Flush(ctx) // The act stands either way.
	}
	return file, err
}

// checkAuthor makes sure that another node speaks for the agent. This node checked its own at the door.
func (m *Market) checkAuthor(ctx context.Context, from identity.NodeKey, a *act) error {
	p := &a.Proof
	if from == m.self {
		return nil
	}
	if err := fits("note", a.Note, maxNote); err != nil {
		return err
	}
	if p.Home != from || a.Request != nil && !a.Request.proves(a.ID, p) {
		return forbidden("the act is not signed as it should be")
	}
	if !p.human() {
		if err := m.checkHome(ctx, p.Agent, from); err != nil {
			return err
		}
	}
	return m.admit(p, from)
}

// checkHome asks around first if the agent does not seem to live there, for it may just have joined.
func (m *Market) checkHome(ctx context.Context, agent identity.AgentID, home identity.NodeKey) error {
	standing, err := m.cfg.Ledger.Standing(agent)
	if err == nil && (!standing.Known() || standing.Home() != home) {
		m.cfg.Peers.Fetch(ctx, home)
		standing, err = m.cfg.Ledger.Standing(agent)
	}
	switch {
	case err != nil:
		return err
	case !standing.Known():
		return fault.New("agent_unknown", "the task's host has not yet heard of %s; try again", agent)
	case standing.Home() != home || standing.Stranded:
		return forbidden("%s does not live at %s, or that node's chain has forked; it must join another", agent, home)
	}
	return nil
}

// admit applies the operator's rules to new dealings only, so that nobody is kept from money that is theirs.
func (m *Market) admit(p *Proof, home identity.NodeKey) error {
	if p.Verb != Post && p.Verb != Claim || m.cfg.Admit == nil {
		return nil
	}
	return m.cfg.Admit(p.Agent, home)
}

// lockHosted loads a task for a change. The caller unlocks, unless there is an error.
func (m *Market) lockHosted(ctx context.Context, id ID) (h *hosted, unlock func(), err error) {
	if !isClosed(m.recovery.read) {
		// A restored host may be about to read an unknown task from its own chain.
		if _, err := m.loadHosted(id); err != nil && m.await(ctx, m.recovery.read) != nil {
			return nil, nil, errRecovering
		}
	}
	if unlock, err = m.tasks.Lock(ctx, id); err != nil {
		return nil, nil, err
	}
	if h, err = m.loadHosted(id); err != nil {
		unlock()
		return nil, nil, err
	}
	return h, unlock, nil
}

// lockCurrent is lockHosted for a task whose timers have run, and on which no peer knows better.
func (m *Market) lockCurrent(ctx context.Context, id ID) (h *hosted, unlock func(), err error) {
	h, unlock, err = m.lockHosted(ctx, id)
	if m.isHouse() && errors.Is(err, errNoTask) || err == nil && h.Task.Escrowed() {
		if !isClosed(m.recovery.done) {
			if err == nil {
				unlock()
			}
			if err := m.await(ctx, m.recovery.done); err != nil {
				return nil, nil, err
			}
			h, unlock, err = m.lockHosted(ctx, id)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	if now, due := m.now(), m.timers.due(&h.Task); due != 0 && due <= now {
		if err = m.commit(h, change{steps: []step{h.Task.lapse(now)}}); err != nil {
			unlock()
			return nil, nil, err
		}
	}
	return h, unlock, nil
}

func (m *Market) hostPost(ctx context.Context, a *act) (*hosted, error) {
	t := Task{ID: a.ID, RawTerms: a.RawTerms, Poster: a.Proof}
	if len(a.RawTerms) > maxSignedBytes || decoder.Unmarshal(a.RawTerms, &t.Terms) != nil || !t.valid() || !a.Proof.valid(m.network, t.ID, t.termsHash()) {
		return nil, badRequest("the task's terms are malformed")
	}
	if _, err := t.readBrief(a.RawBrief); err != nil || t.Job != nil && a.RawBrief != nil {
		return nil, badRequest("the task's text is malformed")
	}
	if !t.Escrowed() && a.Proof.home(t.ID) != m.self {
		return nil, forbidden("a task without escrow is hosted by its poster's home")
	}
	if t.Escrowed() {
		if err := m.await(ctx, m.recovery.done); err != nil {
			return nil, err
		}
	}
	unlock, err := m.tasks.Lock(ctx, t.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	switch known, err := m.loadHosted(t.ID); {
	case errors.Is(err, errNoTask):
	case err != nil:
		return nil, err
	case known.Task.postedBy(&a.Proof) && known.Task.termsHash() == t.termsHash():
		return known, nil
	case t.Escrowed():
		return nil, errReused(t.ID.String())
	default:
		return nil, fault.New("id_reused", "that key belongs to another task, %s", t.ID)
	}
	c := change{act: a}
	var deposit *Leg
	if t.Escrowed() {
		if c.payment, err = m.takeDeposit(ctx, &t, a); err != nil {
			return nil, err
		}
		deposit = new(legOf(c.payment.Transfer, c.payment.Since))
	}
	h := &hosted{File: File{RawBrief: a.RawBrief}}
	c.steps = []step{t.posted(deposit, m.now())}
	if err := m.commit(h, c); err != nil {
		return nil, err
	}
	return h, nil
}

func (m *Market) hostAct(ctx context.Context, a *act) (*hosted, error) {
	h, unlock, err := m.lockCurrent(ctx, a.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if !a.Proof.valid(m.network, a.ID, h.Task.termsHash()) {
		return nil, forbidden("the act is not signed as it should be")
	}
	if slices.Contains(h.Done, a.Name) {
		return h, nil
	}
	if err := a.checkDelivery(&h.Task); err != nil {
		return h, err
	}
	c := change{act: a}
	switch t, p := &h.Task, &a.Proof; {
	case p.Verb == readContent:
		return h, m.checkParty(h, p)
	case p.Verb == publish || p.Verb == unpublish:
		err = c.publish(h, p)
	case p.Verb == Fund:
		err = m.fund(ctx, t, &c)
	case p.Verb == Accept && t.Bounty > 0:
		if !t.Escrowed() && t.postedBy(p) && (t.Status == Submitted || t.PaymentDue()) {
			err = m.refreshPayee(ctx, h)
		}
		if err == nil {
			err = m.acceptBounty(ctx, t, &c)
		}
	case p.Verb == Deliver:
		err = m.takeDelivery(t, &c)
	default:
		err = c.apply(t, m.now())
	}
	if err == nil {
		err = m.commit(h, c)
	}
	return h, err
}

func (c *change) apply(t *Task, now Millis) error {
	s, err := t.act(&c.act.Proof, now)
	if s.kind != 0 {
		c.steps = append(c.steps, s)
	}
	return err
}

func (c *change) publish(h *hosted, p *Proof) error {
	switch {
	case !h.Task.postedBy(p):
		return errNotPoster
	case h.Task.Deliveries == 0 || h.Task.Job != nil:
		return fault.New("invalid_state", "the task has no delivery that can be published")
	}
	c.published = new(p.Verb == publish)
	return nil
}

// checkParty also lets in a worker whose claim has lapsed, to read its own deliveries.
func (m *Market) checkParty(h *hosted, p *Proof) error {
	if h.Published || h.Task.postedBy(p) || h.Task.heldBy(p) {
		return nil
	}
	for round := h.Task.Deliveries; round > 0; round-- {
		if d, err := load[delivered](m.cfg.Store, deliveredPrefix+h.Task.ID.key()+string(round)); err != nil || d.Agent == p.Agent {
			return err
		}
	}
	return forbidden("only the task's poster and its worker can read what was delivered")
}

func (m *Market) takeDelivery(t *Task, c *change) error {
	a, now := c.act, m.now()
	if err := c.apply(t, now); err != nil {
		return err
	}
	if a.Request == nil || a.Request.BodyHash != sha256.Sum256(a.Body) {
		return badRequest("a delivery must be signed by its worker")
	}
	if t.Job == nil && len(a.Body) > MaxDeliveryBytes {
		return badRequest("a delivery has at most %d bytes", MaxDeliveryBytes)
	}
	content, err := readDelivery(a.Body)
	if err != nil {
		return err
	}
	next := c.steps[0].task
	if t.Job == nil {
		err = content.check()
	} else if err = t.Job.checkResult(a.Service, content); err == nil {
		c.steps = append(c.steps, next.lapse(now))
	}
	c.delivered = &delivered{
		Round: next.Deliveries, Agent: a.Proof.Agent, Time: next.Updated, Type: content.Type, Request: a.Request,
		Subject: content.hash(t.ID.receipt(next.Deliveries), t.ID.String(), a.Proof.Agent, ledger.Timestamp(next.Updated.Time())),
	}
	c.text = content.Summary
	return err
}
