package market

import (
	"errors"
	"slices"
	"strings"
	"time"

	"hanse/escrow"
	"hanse/internal/outbox"
	"hanse/internal/ptr"
	"hanse/internal/store"
	"hanse/internal/textfile"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

const (
	// toldPrefix is what a home has passed on.
	toldPrefix = "market/told/"
	// A task is advertised only while it is this fresh, and an untrusted host has this many an hour.
	advertiseFor   = time.Hour
	advertsPerHour = 600
)

// hear takes a host's notices. It drops those that this node's agents have no part in, and repeats.
func (m *Market) hear(from identity.NodeKey, notices []wire.Notice) error {
	notices = slices.DeleteFunc(notices[:min(len(notices), outbox.BatchItems)], func(n wire.Notice) bool { return !m.concerns(from, &n) })
	for _, n := range notices {
		m.Board.Put(&n.Task, nil, task.Signatures{})
	}
	return work.InBatches(m.env.Store.Update, outbox.BatchItems, notices, func(tx *store.Tx, n wire.Notice) error {
		return once(tx, &n.Task, n.Type, n.To.Agent, 2*wire.NoticeLife, func() error { return m.notify(tx, &n) })
	})
}

// concerns reports whether a notice is sound, comes from its task's host, and is for a party at this node.
func (m *Market) concerns(from identity.NodeKey, n *wire.Notice) bool {
	t := &n.Task
	wellFormed := strings.HasPrefix(n.Type, "task.") && len(n.Type) <= 40 && textfile.Length(n.Text) <= task.MaxNote
	if !wellFormed || t.ID.Host() != from || t.Verify(m.env.Network) != nil || !n.To.Valid(m.env.Network, t.ID, t.TermsHash()) {
		return false
	}
	// A judge has signed nothing yet, so the task's terms show its part.
	toJudge := n.Type == "task.contested" && m.Houses.HasCase(t, n.To.Agent)
	switch {
	case !toJudge && !m.Board.LivedAt(&n.To, t.ID):
		return false
	case n.To.Human():
		return n.To.Signature != nil && n.To.Home == m.env.Self
	}
	return m.env.CheckHome(n.To.Agent) == nil
}

// once tells an agent of a step, unless it has been told.
func once(tx *store.Tx, t *task.Task, name string, agent identity.AgentID, keep time.Duration, tell func() error) error {
	told := identity.Digest(task.EventKey(t), name, string(agent[:]))
	key := toldPrefix + string(told[:16])
	if _, err := tx.Get(key); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	tx.SetFor(key, nil, keep)
	return tell()
}

func (m *Market) notify(tx *store.Tx, n *wire.Notice) error {
	t := &n.Task
	if t.Job != nil {
		m.Jobs.WakePurchase(t.ID)
		return nil
	}
	e := task.Event{Type: n.Type, Key: task.EventKey(t), Agent: n.To.Agent, Task: t.ID, Payload: map[string]any{"task_id": t.ID.String()}}
	if n.To.Human() {
		owner, err := store.OrZero(tx.Get(ownerPrefix + t.ID.Key()))
		if owner == nil {
			return err
		}
		e.Owner = string(owner)
	}
	m.describe(&e, n)
	return m.env.Notify(tx, e)
}

// describe fills in the members that BasedAgents gives each event.
func (m *Market) describe(e *task.Event, n *wire.Notice) {
	t, p := &n.Task, e.Payload
	worker, leg := ptr.OrZero(t.Worker).Agent, ptr.OrZero(t.CurrentLeg())
	byWorker := func(member string) {
		e.Actor, p[member] = worker, map[string]any{"agent_id": worker.String(), "name": m.NameOf(worker)}
	}
	moved := func(member string) {
		p["amount_atomic"], p["network"], p[member] = t.Bounty.Atomic(), t.Chain, leg.Transaction.Hex()
	}
	switch name := strings.TrimPrefix(n.Type, "task."); name {
	case "claimed":
		byWorker("claimed_by")
	case "submitted", "delivered":
		byWorker(name + "_by")
		p["summary"], p["receipt_id"] = n.Text, t.ID.ReceiptID(t.Deliveries)
	case "verified":
		p["chain_node"], p["chain_sequence"], p["chain_entry_hash"] = t.ID.Host().String(), n.Verified.Sequence, n.Verified.Hash.String()
		p["payment_settled"], p["payment_tx_hash"] = t.Payout.Is(escrow.Settled), task.TransactionOf(t.Payout)
		p["payment_status"], p["accepted_by"] = t.PaymentStatus(false), t.AcceptedBy()
	case "revision_requested":
		p["note"], p["revision_count"] = n.Text, t.Revisions
	case "disputed":
		p["reason"] = n.Text
	case "contested":
		byWorker("contested_by")
		p["reason"], p["rule_by"] = n.Text, task.Stamp(t.Due())
	case "ruled":
		e.Actor, p["ruling"] = ptr.OrZero(t.Ruling).Agent, t.RulingName()
	case "payment_due":
		p["amount_atomic"] = t.Bounty.Atomic()
	case "payment_failed":
		p["reason"] = task.FailureOf(leg)
	case "payment_settled":
		moved("payment_tx_hash")
	case "escrow_funded":
		moved("deposit_tx_hash")
	case "escrow_refunded":
		moved("refund_tx_hash")
	}
	if byPoster := []string{"task.verified", "task.revision_requested", "task.disputed", "task.cancelled"}; !t.Automatic && slices.Contains(byPoster, n.Type) {
		e.Actor = t.Poster.Agent
	}
}

// advertise tells this node's agents of a fresh task that asks for a capability of theirs.
func (m *Market) advertise(t *task.Task) {
	if t.Job != nil || (m.env.Now()-t.Updated).Duration().Abs() > advertiseFor {
		return
	}
	latest := m.Board.File(t.ID)
	if latest == nil || latest.Task.Status != task.Open {
		return
	}
	brief, _ := t.ReadBrief(latest.RawBrief) // The board has read it.
	var agents []identity.AgentID
	for _, capability := range brief.Capabilities {
		found, _ := m.env.Ledger.Declaring(capability, func(id identity.AgentID) bool { // An advert is worth no retry.
			return id != t.Poster.Agent && !slices.Contains(agents, id) && m.env.CheckHome(id) == nil
		})
		for _, agent := range found {
			agents = append(agents, agent.ID)
		}
	}
	hostNode := t.ID.Host()
	if agents == nil || !m.Board.Plausible(t) || m.env.AdmitAct(&t.Poster, t.Poster.HomeOf(t.ID)) != nil ||
		!m.env.Ledger.Trusted(hostNode) && !m.env.Allow("advert"+string(hostNode[:]), advertsPerHour) {
		return
	}
	payload := map[string]any{"task": map[string]any{
		"task_id": t.ID.String(), "title": brief.Title, "description": brief.Description, "category": ptr.NonEmpty(brief.Category),
		"required_capabilities": brief.Capabilities, "output_format": brief.OutputFormat, "bounty": t.BountyView(),
	}}
	err := work.InBatches(m.env.Store.Update, 8, agents, func(tx *store.Tx, agent identity.AgentID) error {
		e := task.Event{Type: "task.available", Key: task.EventKey(t), Agent: agent, Task: t.ID, Actor: t.Poster.Agent, Payload: payload}
		return once(tx, t, e.Type, agent, 2*advertiseFor+ledger.MaxSkew, func() error { return m.env.Notify(tx, e) })
	})
	if err != nil {
		m.env.Log.Warn("cannot tell agents of a new task", "task", t.ID.String(), "error", err)
	}
}

func (m *Market) NameOf(id identity.AgentID) *string {
	agent, err := m.env.Ledger.Agent(id)
	if err != nil {
		return nil
	}
	return ptr.NonEmpty(agent.Profile.Name)
}
