// Package markettest writes the history of a host by the rules of tasks alone, with no store and no payment chain.
package markettest

import (
	"crypto/sha256"
	"math/rand/v2"
	"strconv"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
)

// Chain is that of every bounty here, in the token whose address is zero.
const Chain = "eip155:1337"

// The wallets of the house, the poster and the worker.
var Vault, Purse, Payee = common.Address{1}, common.Address{2}, common.Address{3}

var brief = task.Encode(task.Brief{Title: "Count words", Description: "Count the words in a text.", Capabilities: []string{"counting"}})

// Host is the home of both parties, so that no act needs a signature.
type Host struct {
	Node           identity.NodeKey
	Poster, Worker identity.AgentID
	Now            task.Millis
	Short          bool
	posted         int
}

// Post starts a free task, or one with a bounty in escrow.
func (h *Host) Post(escrowed bool) task.Step {
	h.posted++
	name := strconv.Itoa(h.posted)
	week := task.Span(task.MaxClaimWindow)
	t := task.Task{
		ID: task.DerivedID(h.Node, name), Poster: task.Proof{Verb: task.Post, Agent: h.Poster},
		Terms: task.Terms{Brief: sha256.Sum256(brief), Lifetime: week, ClaimWindow: week, ReviewWindow: week, DisputeWindow: week},
	}
	var deposit *task.Leg
	if escrowed {
		t.Bounty, t.Chain, t.Vault = money.USD, Chain, Vault
		deposit = depositNamed(name)
		t.ID = task.DepositID(h.Node, t.Transfer(deposit))
	}
	t.RawTerms = task.Encode(t.Terms)
	return t.Posted(deposit, h.Now)
}

func depositNamed(name string) *task.Leg {
	return &task.Leg{From: Purse, To: Vault, Nonce: common.Hash(identity.Digest(name)), State: escrow.Pending}
}

// Next returns the step that leads to accepted and paid work, and false if there is none.
func (h *Host) Next(t task.Task) (task.Step, bool) {
	switch {
	case t.CurrentLeg().Is(escrow.Pending):
		return h.decide(t, escrow.Settled), true
	case t.Owed():
		exit := task.LegOf(wallet.ExitOf(t.Transfer(t.Deposit)), 0)
		exit.To, exit.Refund = Purse, true
		if t.Status == task.Verified {
			exit.To, exit.Refund = Payee, false
		}
		return t.WithPayout(exit, h.Now), true
	case t.Status == task.Open && t.Deposit.Failed():
		return t.WithDeposit(*depositNamed(task.EventKey(&t)), h.Now), true
	}
	return h.act(t, map[task.Status]task.Verb{task.Open: task.Claim, task.Claimed: task.Deliver, task.Submitted: task.Accept}[t.Status], 0)
}

// Any returns some step that the rules allow.
func (h *Host) Any(t task.Task, dice *rand.Rand) (task.Step, bool) {
	switch roll := dice.IntN(10); {
	// The payment chain gives a deposit one outcome, however often a host is restored.
	case t.Deposit.Is(escrow.Pending) && t.Deposit.Nonce[0] < 32, roll == 0 && t.Payout.Is(escrow.Pending):
		return h.decide(t, escrow.Expired), true
	case roll == 1 && t.Due() != 0:
		return t.Lapse(h.Now), true
	case roll > 6:
		verbs := []task.Verb{task.Revise, task.Dispute, task.Cancel, task.Accept}
		return h.act(t, verbs[dice.IntN(len(verbs))], uint8(dice.IntN(task.MaxRating+1)))
	}
	return h.Next(t)
}

func (h *Host) decide(t task.Task, state escrow.State) task.Step {
	leg := t.CurrentLeg()
	return t.Decide(escrow.Outcome{State: state, Transaction: leg.Nonce, Block: 1}, leg.To, h.Now)
}

func (h *Host) act(t task.Task, verb task.Verb, rating uint8) (task.Step, bool) {
	p := &task.Proof{Verb: verb, Agent: h.Poster, Worker: h.Worker, Rating: rating}
	if verb == task.Claim || verb == task.Deliver {
		p = &task.Proof{Verb: verb, Agent: h.Worker, Wallet: Payee}
	}
	s, _ := t.Apply(p, h.Now) // A refusal makes no step.
	return s, s.Kind != 0
}

// Entry writes a step as a host does.
func (h *Host) Entry(s task.Step) ledger.Entry {
	e := ledger.Entry{Type: s.Kind, Agent: s.Agent(), Time: s.Task.Updated.Time()}
	body := task.Entry{Kind: s.Kind, Task: s.Task}
	if s.Kind == task.TypePosted {
		body.Brief = brief
	}
	if h.Short {
		e.Type, body = body.Shorten()
	}
	e.Body = task.Encode(&body)
	return e
}

// Task returns the entries of a new task, to its end or to the most that are asked for.
func (h *Host) Task(escrowed bool, most int) (entries []ledger.Entry) {
	h.Now++
	for s, more := h.Post(escrowed), true; more && len(entries) < most; s, more = h.Next(s.Task) {
		entries = append(entries, h.Entry(s))
	}
	return entries
}
