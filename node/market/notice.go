package market

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"hanse/escrow"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// noticePrefix is the host's outbox, by home and then by time. toldPrefix is what a home has passed on.
	noticePrefix = "market/notice/"
	toldPrefix   = "market/told/"
	noticeLife   = 7 * 24 * time.Hour
	noticeBatch  = 64

	// A task is advertised only while it is this fresh, and an untrusted host has this many an hour.
	advertiseFor   = time.Hour
	advertsPerHour = 600
)

// Event is news for one agent or human of this node, under BasedAgents' name for it.
type Event struct {
	Type string
	// Key tells apart one recipient's events of one type.
	Key string
	// Agent is the recipient, unless that is the human with the account Owner.
	Agent identity.AgentID
	Owner string
	Task  ID
	// Actor is zero where a timer, the chain or a human acted.
	Actor identity.AgentID
	// Payload has the members of a webhook's body, but for type and agent_id.
	Payload map[string]any
}

func eventKey(t *Task) string { return fmt.Sprintf("%s/%d/%d", t.ID, t.Version, t.Updated) }

// notice tells a party's home of a step. The home words the event itself, and it alone knows a human.
type notice struct {
	Type string `cbor:"1,keyasint"`
	Task Task   `cbor:"2,keyasint"`
	// To is the recipient's own proof, which shows that it has a part in the task.
	To       Proof  `cbor:"3,keyasint"`
	Text     string `cbor:"4,keyasint,omitzero"`
	Verified tip    `cbor:"5,keyasint,omitzero"`
}

// noticesOf says who hears of a step, and under what name.
func noticesOf(before *Task, s *step, c *change) (notices []notice) {
	t := &s.task
	add := func(name string, parties ...*Proof) {
		for _, to := range parties {
			if to != nil {
				notices = append(notices, notice{Type: name, Task: *t, To: *to})
			}
		}
	}
	poster, worker := &t.Poster, t.Worker
	// A poster is not told what it did itself.
	var unawarePoster *Proof
	if t.Automatic {
		unawarePoster = poster
	}
	switch s.kind {
	case TypeClaimed:
		add("task.claimed", poster)
	case TypeDelivered:
		if strings.HasSuffix(c.act.Request.Path, "/submit") {
			add("task.submitted", poster)
		} else {
			add("task.delivered", poster)
		}
	case TypeVerified:
		if add("task.verified", worker, unawarePoster); t.Automatic && t.PaymentDue() {
			add("task.payment_due", poster)
		}
	case TypeRevised:
		add("task.revision_requested", worker)
	case TypeDisputed:
		add("task.disputed", worker)
	case TypeCancelled:
		add("task.cancelled", worker, unawarePoster)
	case TypeExpired:
		add("task.expired", poster, worker)
	case TypeClaimExpired:
		add("task.claim_expired", poster, before.Worker)
	case TypeSettled:
		switch {
		case t.Payout == nil:
			add("task.escrow_funded", poster)
		case t.Payout.Refund:
			add("task.escrow_refunded", poster)
		default:
			add("task.payment_settled", poster, worker)
		}
	case TypePaymentFailed:
		if add("task.payment_failed", poster); t.Status == Verified {
			add("task.payment_failed", worker)
		}
	}
	return notices
}

// tell passes on a step's notices inside its commit, and returns the other homes that have some waiting.
func (m *Market) tell(tx *store.Tx, before *Task, s *step, file *File, c *change) (homes []identity.NodeKey, err error) {
	t := &s.task
	for i, n := range noticesOf(before, s, c) {
		switch s.kind {
		case TypeDelivered:
			n.Text = c.text
		case TypeRevised, TypeDisputed:
			n.Text = file.Note
		case TypeVerified:
			n.Verified = file.Verified
		}
		home := n.To.home(t.ID)
		if standing, _ := m.cfg.Ledger.Standing(n.To.Agent); standing.Known() {
			home = standing.Home()
		}
		if home == m.self {
			if err := m.notify(tx, &n); err != nil {
				return nil, err
			}
			continue
		}
		order := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(t.Updated)), t.Version)
		tx.SetFor(noticePrefix+string(slices.Concat(home[:], order, t.ID[:], []byte{byte(i)})), encode(&n), noticeLife)
		homes = append(homes, home)
	}
	return homes, nil
}

func (m *Market) resumeNotices() error {
	return m.cfg.Store.Scan(noticePrefix, "", func(key string, _ []byte) error {
		m.sendNotices(identity.NodeKey([]byte(key[len(noticePrefix):])))
		return nil
	})
}

// sendNotices empties one home's outbox in order, and keeps trying while the home is down.
func (m *Market) sendNotices(home identity.NodeKey) {
	m.couriers.rouse(m, home, time.Minute, func(ctx context.Context) error {
		for {
			var keys []string
			var notices []notice
			err := m.cfg.Store.Scan(noticePrefix+string(home[:]), "", func(key string, value []byte) error {
				n, err := decode[notice](value)
				if keys, notices = append(keys, key), append(notices, n); err == nil && len(keys) == noticeBatch {
					return store.Stop
				}
				return err
			})
			if err != nil || keys == nil {
				return err
			}
			if _, err := m.ask(ctx, home, askTimeout, message{Notices: notices}); err != nil {
				return err
			}
			err = m.cfg.Store.Update(func(tx *store.Tx) error {
				for _, key := range keys {
					tx.Delete(key)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
	})
}

// hear takes a host's notices. It drops those that this node's agents have no part in, and repeats.
func (m *Market) hear(from identity.NodeKey, notices []notice) error {
	notices = slices.DeleteFunc(notices[:min(len(notices), noticeBatch)], func(n notice) bool {
		t := &n.Task
		return t.ID.Host() != from || n.To.Signature == nil && n.To.human() || length(n.Text) > maxNote || len(n.Type) > 40 ||
			!strings.HasPrefix(n.Type, "task.") || t.verify(m.network) != nil || !n.To.valid(m.network, t.ID, t.termsHash()) || !m.livedAt(&n.To, t.ID) ||
			n.To.human() && n.To.Home != m.self || !n.To.human() && m.checkActor(Actor{agent: n.To.Agent}) != nil
	})
	for _, n := range notices {
		m.board.put(&n.Task, nil, signatures{})
	}
	return m.cfg.Store.Update(func(tx *store.Tx) error {
		for _, n := range notices {
			if first, err := firstTime(tx, &n.Task, n.Type, n.To.Agent, 2*noticeLife); err != nil || first {
				if err = errors.Join(err, m.notify(tx, &n)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func firstTime(tx *store.Tx, t *Task, name string, agent identity.AgentID, keep time.Duration) (bool, error) {
	told := digest(eventKey(t), name, string(agent[:]))
	key := toldPrefix + string(told[:16])
	if _, err := tx.Get(key); !errors.Is(err, store.ErrNotFound) {
		return false, err
	}
	tx.SetFor(key, nil, keep)
	return true, nil
}

func (m *Market) notify(tx *store.Tx, n *notice) error {
	t := &n.Task
	if t.Job != nil {
		return m.wakePurchase(tx, t.ID)
	}
	e := Event{Type: n.Type, Key: eventKey(t), Agent: n.To.Agent, Task: t.ID, Payload: map[string]any{"task_id": t.ID.String()}}
	if n.To.human() {
		owner, err := tx.Get(ownerPrefix + t.ID.key())
		if errors.Is(err, store.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		e.Owner = string(owner)
	}
	m.describe(&e, n)
	return m.cfg.Notify(tx, e)
}

// describe fills in the members that BasedAgents gives each event.
func (m *Market) describe(e *Event, n *notice) {
	t, p := &n.Task, e.Payload
	worker, leg := orZero(t.Worker).Agent, orZero(t.leg())
	byWorker := func(member string) {
		e.Actor, p[member] = worker, map[string]any{"agent_id": worker.String(), "name": m.nameOf(worker)}
	}
	moved := func(member string) {
		p["amount_atomic"], p["network"], p[member] = t.Bounty.Atomic(), t.Chain, leg.Transaction.Hex()
	}
	switch name := strings.TrimPrefix(n.Type, "task."); name {
	case "claimed":
		byWorker("claimed_by")
	case "submitted", "delivered":
		byWorker(name + "_by")
		p["summary"], p["receipt_id"] = n.Text, t.ID.receipt(t.Deliveries)
	case "verified":
		p["chain_node"], p["chain_sequence"], p["chain_entry_hash"] = t.ID.Host().String(), n.Verified.Sequence, n.Verified.Hash.String()
		p["payment_settled"], p["payment_tx_hash"] = t.Payout.is(escrow.Settled), transactionOf(t.Payout)
		p["payment_status"], p["accepted_by"] = t.paymentStatus(false), t.acceptedBy()
	case "revision_requested":
		p["note"], p["revision_count"] = n.Text, t.Revisions
	case "disputed":
		p["reason"] = n.Text
	case "payment_due":
		p["amount_atomic"] = t.Bounty.Atomic()
	case "payment_failed":
		p["reason"] = failureOf(leg)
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
func (m *Market) advertise(t *Task) {
	c := m.board.card(t.ID)
	if c == nil || c.job || c.status != Open || len(c.text.capabilities) == 0 || (m.now()-t.Updated).Duration().Abs() > advertiseFor {
		return
	}
	var agents []identity.AgentID
	for _, capability := range c.text.capabilities {
		found, _ := m.cfg.Ledger.Declaring(capability, func(id identity.AgentID) bool { // An advert is worth no retry.
			return id != t.Poster.Agent && !slices.Contains(agents, id) && m.checkActor(Actor{agent: id}) == nil
		})
		for _, agent := range found {
			agents = append(agents, agent.ID)
		}
	}
	host := t.ID.Host()
	if agents == nil || !m.believable(t) || m.admit(&t.Poster, t.Poster.home(t.ID)) != nil ||
		!m.cfg.Ledger.Trusted(host) && !m.allow("advert"+string(host[:]), advertsPerHour) {
		return
	}
	brief, _ := t.readBrief(c.text.raw) // The board has read it.
	payload := map[string]any{"task": map[string]any{
		"task_id": t.ID.String(), "title": brief.Title, "description": brief.Description, "category": optional(brief.Category),
		"required_capabilities": brief.Capabilities, "output_format": brief.OutputFormat, "bounty": t.bountyView(),
	}}
	for some := range slices.Chunk(agents, 8) {
		err := m.cfg.Store.Update(func(tx *store.Tx) error {
			for _, agent := range some {
				first, err := firstTime(tx, t, "task.available", agent, 2*advertiseFor+ledger.MaxSkew)
				if first {
					err = m.cfg.Notify(tx, Event{Type: "task.available", Key: eventKey(t), Agent: agent, Task: t.ID, Actor: t.Poster.Agent, Payload: payload})
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			m.cfg.Log.Warn("cannot tell agents of a new task", "task", t.ID.String(), "error", err)
			return
		}
	}
}
