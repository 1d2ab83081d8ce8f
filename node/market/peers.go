package market

import (
	"context"
	"errors"

	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// admitClaimant answers only the host of a task that was posted here, since blocks are private.
func (m *Market) admitClaimant(from identity.NodeKey, c *wire.Claimant) error {
	t := &c.Task
	if t.ID.Host() != from || t.Poster.Home != m.env.Self || !t.Poster.Valid(m.env.Network, t.ID, t.TermsHash()) {
		return task.ErrNoTask
	}
	return m.env.AdmitAct(&task.Proof{Verb: task.Claim, Agent: c.Agent}, c.Home)
}

// vouchForPayee tells a task's host where this node's agent is paid. A wallet is public anyway.
func (m *Market) vouchForPayee(from identity.NodeKey, t *task.Task) (*task.Proof, error) {
	if t.ID.Host() != from || t.Worker == nil || !t.Worker.Valid(m.env.Network, t.ID, t.TermsHash()) ||
		!m.Board.LivedAt(t.Worker, t.ID) || m.env.CheckHome(t.Worker.Agent) != nil {
		return nil, fault.New("forbidden", "no agent of this node holds that task")
	}
	wallet, err := m.walletOf(t.Worker.Agent, t)
	if wire.Undecided(err) {
		return nil, err
	}
	return new(m.vouch(task.Proof{Verb: task.NamePayee, Agent: t.Worker.Agent, Wallet: wallet}, t.ID, t.TermsHash())), nil
}

// Serve answers a message that an authenticated node sent.
func (m *Market) Serve(ctx context.Context, from identity.NodeKey, raw []byte) []byte {
	var a wire.Answer
	msg, err := task.Decode[wire.Message](raw)
	if err != nil {
		err = fault.New("bad_request", "the message is malformed")
	} else {
		a, err = m.handle(ctx, from, &msg)
	}
	if a.File != nil {
		m.env.SignReceipts(a.File)
	}
	if err == nil {
		return task.Encode(a)
	}
	refusal, known := errors.AsType[*fault.Error](err)
	if !known {
		if ctx.Err() == nil {
			m.env.Log.Error("a peer's request about a task failed", "peer", from, "error", err)
		}
		refusal = fault.New(wire.CodeHostFailed, "the node %s failed; it is safe to send the same request again", m.env.Self)
	}
	a.Fault = &wire.Fault{Status: refusal.Status, Code: refusal.Code, Message: task.Shorten(refusal.Message, 1000)}
	if refusal.Details != nil {
		a.Fault.Details = task.Canonical(refusal.Details)
	}
	return task.Encode(a)
}

func (m *Market) handle(ctx context.Context, from identity.NodeKey, msg *wire.Message) (a wire.Answer, err error) {
	switch {
	case msg.Act != nil:
		a.File, err = m.Host.Decide(ctx, from, msg.Act)
	case msg.Read != nil:
		a.File, err = m.Host.Show(ctx, *msg.Read)
	case msg.Payee != nil:
		a.Proof, err = m.vouchForPayee(from, msg.Payee)
	case msg.Claimant != nil:
		err = m.admitClaimant(from, msg.Claimant)
	case msg.Notices != nil:
		err = m.hear(from, msg.Notices)
	case msg.House:
		a.House, err = m.Host.Offer(ctx)
	case msg.Hold != nil:
		a.Heads = m.hold(ctx, from, *msg.Hold)
	case msg.Quote != nil:
		err = m.Jobs.AnswerQuote(ctx, from, *msg.Quote)
	case msg.Start != nil:
		a.Body, err = m.Jobs.TakeJob(ctx, from, *msg.Start)
	default:
		err = fault.New("bad_request", "this node does not know that message; it may need a newer hanse")
	}
	return a, err
}

// hold fetches a peer's chain up to a position, and says how far each of its epochs is held.
func (m *Market) hold(ctx context.Context, from identity.NodeKey, position ledger.Position) (heads []ledger.Position) {
	if position != 0 && !m.env.Ledger.Chain(from).Holds(position) {
		m.env.Peers.Fetch(ctx, from)
	}
	for _, head := range m.env.Ledger.Chain(from).Heads {
		heads = append(heads, head.Position)
	}
	return heads
}
