package market

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/market/houses"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

const (
	// ownedPrefix lists each human's tasks, newest first.
	ownedPrefix = "market/owned/"
	// unsurePostPrefix holds the id of a paid posting from before it is sent until it is answered.
	unsurePostPrefix = "market/unsure-post/"

	defaultLifetime = 7 * 24 * time.Hour
)

// DepositPurpose starts what the wallet's deposit for a new task is recorded as paying for.
const DepositPurpose = "task/"

// Posting asks for a task.
type Posting struct {
	task.Brief
	// Days is how long it stays open; zero means 7.
	Days int `json:"expires_in_days,omitzero"`
	// Bounty is nil for a free task. Network, if given, must be this node's chain.
	Bounty  *money.Amount `json:"bounty_atomic,omitzero"`
	Network string        `json:"network,omitzero"`
	// Escrow is nil for escrow wherever a house takes deposits. House names one.
	Escrow *bool             `json:"escrow,omitzero"`
	House  *identity.NodeKey `json:"house,omitzero"`
	// Judge is an agent's id, or NoJudge. If it is empty and TakesHousesJudge is set, the judge is the one that the
	// house offers, if any. IfSilent is "pay", the default, or "refund".
	Judge            string `json:"judge,omitzero"`
	IfSilent         string `json:"if_silent,omitzero"`
	TakesHousesJudge bool   `json:"-"`
	// Key makes a second posting with the same key return the first.
	Key string `json:"id,omitzero"`
	// Account is the buying token that posts, if any. Each has its own keys.
	Account call.Account `json:"-"`
}

// Post makes a task. A bounty in escrow needs a payment, and without one the error is a *Challenge.
func (m *Market) Post(ctx context.Context, who Actor, p Posting, pay Payment) (*task.File, error) {
	p.OutputFormat = cmp.Or(p.OutputFormat, task.OutputFormats[0])
	if err := cmp.Or(p.check(), p.checkJudge(who, m.env.Ledger), m.checkActor(who), m.env.AdmitAct(&task.Proof{Verb: task.Post, Agent: who.agent}, m.env.Self)); err != nil {
		return nil, err
	}
	if who.owner != "" && p.Key != "" {
		who.slot = postingSlot(who.owner, p.Key)
		unlock, err := m.env.Keys.Lock(ctx, who.slot)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if file, err := m.postedEarlier(ctx, who.slot); file != nil || err != nil {
			return file, err
		}
	}
	a := wire.Act{Proof: task.Proof{Verb: task.Post}, RawBrief: task.Encode(p.Brief)}
	if who.key != nil {
		a.Body = task.Canonical(p)
	}
	terms := m.termsFor(p, a.RawBrief)
	if p.Bounty != nil {
		if err := m.checkOffer(who, p); err != nil {
			return nil, err
		}
		terms.Bounty, terms.Chain, terms.Token = *p.Bounty, m.env.Chain.Network, m.env.Chain.Token
		if p.Escrow == nil || *p.Escrow {
			file, err := m.postEscrowed(ctx, who, p, pay, terms, a)
			if !errors.Is(err, houses.ErrNoHouse) || p.Escrow != nil || p.House != nil || p.namesJudge() {
				return file, err
			}
		}
		if err := m.env.CanSettle(ctx); err != nil {
			return nil, err
		}
	}
	if pay.Header != "" {
		return nil, wire.ErrNotExpected
	}
	id := task.RandomID(m.env.Self, m.env.Now())
	if p.Key != "" {
		id = task.DerivedID(m.env.Self, "key", string(m.env.Operator.Seed()), who.name(), p.Account.Scope(p.Key))
	}
	if err := m.count(who, "post"); err != nil {
		return nil, err
	}
	return m.sendPost(ctx, who, id, terms, a)
}

func (p *Posting) check() error {
	switch {
	case p.Days < 0 || p.Days > int(task.MaxLifetime.Hours()/24):
		return task.Invalid("expires_in_days", "is 1 to %.0f", task.MaxLifetime.Hours()/24)
	case p.House != nil && p.Escrow != nil && !*p.Escrow:
		return task.Invalid("house", "goes only with escrow")
	}
	return cmp.Or(p.Check(), task.Fits("the idempotency key", p.Key, 200))
}

func (m *Market) termsFor(p Posting, brief []byte) task.Terms {
	claim := m.env.ClaimWindow
	// A claim keeps others from a bounty, so a small one is held for less long.
	switch {
	case p.Bounty == nil:
	case *p.Bounty < money.USD:
		claim = min(claim, 12*time.Hour)
	case *p.Bounty < 10*money.USD:
		claim = min(claim, 48*time.Hour)
	}
	return task.Terms{
		Brief: sha256.Sum256(brief), Lifetime: task.Span(cmp.Or(time.Duration(p.Days)*24*time.Hour, defaultLifetime)),
		ClaimWindow: task.Span(claim), ReviewWindow: task.Span(m.env.ReviewWindow), DisputeWindow: task.Span(m.env.DisputeWindow),
	}
}

// bountyNetworks are the two that BasedAgents' clients know.
var bountyNetworks = []string{"eip155:8453", "eip155:84532"}

func (m *Market) checkOffer(who Actor, p Posting) error {
	ours := ptr.OrZero(m.env.Chain).Network
	switch {
	case p.Network != "" && p.Network != ours && !slices.Contains(bountyNetworks, p.Network):
		return task.Invalid("bounty", "is on an unknown network")
	case m.env.Chain == nil:
		return wire.ErrNoPayments
	case p.Network != "" && p.Network != ours:
		return fault.New("bounty_unsupported_network", "this node settles bounties on %s only", ours)
	}
	return m.env.Limits.Check(*p.Bounty, who.owner != "", false)
}

func (m *Market) sendPost(ctx context.Context, who Actor, id task.ID, terms task.Terms, a wire.Act) (*task.File, error) {
	if who.owner != "" {
		err := m.env.Store.Update(func(tx *store.Tx) error {
			if who.slot != "" {
				tx.Set(who.slot, id[:])
			}
			return noteOwner(tx, who.owner, id)
		})
		if err != nil {
			return nil, err
		}
	}
	a.ID, a.RawTerms, a.Proof.Agent = id, task.Encode(terms), who.agent
	hash := sha256.Sum256(a.RawTerms)
	a.Proof = m.vouch(a.Proof, id, hash)
	request, err := who.sign(id, task.Post, a.Body)
	if err != nil {
		return nil, err
	}
	a.Request, a.Body = request, nil
	file, err := m.env.AskHost(ctx, id, wire.ActTimeout, wire.Message{Act: &a})
	if err == nil && (file.Task.TermsHash() != hash || !file.Task.PostedBy(&a.Proof)) {
		return nil, wire.ErrBadAnswer(id.Host())
	}
	return file, err
}

// noteOwner lets the first human keep an id: a deposit is public once mined, and another could send it again.
func noteOwner(tx *store.Tx, owner string, id task.ID) error {
	switch known, err := tx.Get(ownerPrefix + id.Key()); {
	case errors.Is(err, store.ErrNotFound):
	case err == nil && string(known) != owner:
		return wire.ErrReused("")
	default:
		return err
	}
	tx.Set(ownerPrefix+id.Key(), []byte(owner))
	tx.Set(ownedPrefix+identity.Digest(owner).String()+store.Descending(time.Now().UnixNano()), id[:])
	return nil
}

func (m *Market) postEscrowed(ctx context.Context, who Actor, p Posting, pay Payment, terms task.Terms, a wire.Act) (*task.File, error) {
	purpose := DepositPurpose + identity.Digest(who.name(), string(task.Encode(terms))+p.Judge+p.IfSilent).String()
	// Equal terms under another key are another task, not a retry of this one.
	request := identity.Digest(purpose, p.Account.Scope(p.Key)).String()
	if file, err := m.findUnsure(ctx, request); file != nil || err != nil {
		return file, err
	}
	if pay.FromWallet {
		p.Key = p.Account.Scope(cmp.Or(p.Key, call.NewID()))
		unlock, err := m.lockWallet(ctx, who, p.Key)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if pay.Header, err = m.signedEarlier(p.Key, purpose); err != nil {
			return nil, err
		}
	}
	var chosen *houses.House
	var err error
	if pay.Header == "" {
		if chosen, err = m.Houses.Choose(ctx, p.House, func(l wire.Limits) error { return p.suits(who, l) }); err != nil {
			return nil, err
		}
		terms.Vault = chosen.Wallet
		if !pay.FromWallet {
			return nil, m.challenge(wire.ErrPaymentRequired, &task.Task{Terms: terms}, chosen.Node, task.Post)
		}
		if pay.Header, err = m.signNow(ctx, p.Key, purpose, chosen.Wallet, terms.Bounty); err != nil {
			return nil, err
		}
	}
	deposit, err := m.env.ReadPayment(pay.Header)
	if err != nil {
		return nil, err
	}
	if chosen == nil {
		chosen, err = m.Houses.PaidBy(ctx, p.House, deposit)
		if err != nil && chosen != nil {
			terms.Vault = chosen.Wallet
			err = m.challenge(err, &task.Task{Terms: terms}, chosen.Node, task.Post)
		}
		if err != nil {
			return nil, err
		}
	}
	// A house that knows no judges would take the terms for a review of one millisecond.
	if p.namesJudge() && chosen.Limits.ContestWindow == 0 {
		return nil, p.suits(who, chosen.Limits)
	}
	terms = p.judged(who, terms, chosen.Limits)
	terms.Vault, a.Payment = chosen.Wallet, pay.Header
	if err := m.count(who, "post"); err != nil {
		return nil, err
	}
	id := task.DepositID(chosen.Node, deposit)
	file, err := m.whileUnsure(request, id, func() (*task.File, error) { return m.sendPost(ctx, who, id, terms, a) })
	return file, m.challenge(err, &task.Task{Terms: terms}, chosen.Node, task.Post)
}

// whileUnsure notes on disk that a deposit is on its way, until the house has answered.
func (m *Market) whileUnsure(request string, id task.ID, send func() (*task.File, error)) (*task.File, error) {
	key := unsurePostPrefix + request + id.Key()
	m.posting.Store(key, true)
	defer m.posting.Delete(key)
	if err := m.env.Store.SetFor(key, nil, unsureFor); err != nil {
		return nil, err
	}
	file, err := send()
	if wire.Undecided(err) {
		unknown := fault.New(wire.CodeUnreachable,
			"the house %s did not answer, and may have taken the deposit for %s; sending the same request again is safe", id.Host(), id)
		unknown.Charged = true
		return nil, unknown.With(map[string]any{"task_id": id.String(), "host": id.Host()})
	}
	// A note that stays only makes the same posting return this task for a while.
	_ = m.env.Store.Delete(key)
	return file, err
}

// findUnsure returns the task that an unanswered deposit made, so that a retry is not asked for another.
func (m *Market) findUnsure(ctx context.Context, request string) (*task.File, error) {
	ids, err := store.Keys(m.env.Store, unsurePostPrefix+request)
	for _, id := range ids {
		key := unsurePostPrefix + request + id
		if _, underWay := m.posting.Load(key); underWay {
			continue
		}
		if _, err := m.env.Store.Get(key); errors.Is(err, store.ErrNotFound) {
			continue
		}
		file, err := m.readIfPosted(ctx, task.ID([]byte(id)))
		if err != nil {
			return nil, err
		}
		if err := m.env.Store.Delete(key); err != nil || file != nil {
			return file, err
		}
	}
	return nil, err
}

// NoJudge is a posting's Judge that declines the house's.
const NoJudge = "none"

// namesJudge reports whether the poster insists on a judge of its own choice.
func (p *Posting) namesJudge() bool { return p.Judge != "" && p.Judge != NoJudge }

// checkJudge refuses a judge who could never rule.
func (p *Posting) checkJudge(who Actor, l *ledger.Ledger) error {
	if p.IfSilent != "" && p.IfSilent != "pay" && p.IfSilent != "refund" {
		return task.Invalid("if_silent", "is pay or refund")
	}
	if !p.namesJudge() {
		return nil
	}
	judge, err := identity.ParseAgentID(p.Judge)
	switch {
	case err != nil:
		return task.Invalid("judge", "is an agent's id, or %q", NoJudge)
	case p.Bounty == nil, p.Escrow != nil && !*p.Escrow:
		return task.Invalid("judge", "goes only with a bounty in escrow")
	case judge == who.agent:
		return task.Invalid("judge", "must not be the poster")
	}
	standing, err := l.Standing(judge)
	if err == nil && !standing.Known() {
		return task.Invalid("judge", "is no agent that this node knows; check the id")
	}
	return err
}

// suits refuses a house that cannot hold the posting's bounty on its terms.
func (p *Posting) suits(who Actor, l wire.Limits) error {
	if p.namesJudge() && l.ContestWindow == 0 {
		return wire.NoEscrow("the house runs an older hanse, which knows no judges")
	}
	return l.Check(*p.Bounty, who.owner != "", false)
}

// judged adds to the terms the judge that the poster named, or else the one that the house offers.
func (p *Posting) judged(who Actor, terms task.Terms, l wire.Limits) task.Terms {
	var judge identity.AgentID
	switch {
	case p.namesJudge():
		judge, _ = identity.ParseAgentID(p.Judge) // checkJudge has read it.
	case p.Judge == "" && p.TakesHousesJudge:
		judge = l.Judge
	}
	if judge == (identity.AgentID{}) || judge == who.agent || l.ContestWindow == 0 {
		return terms
	}
	return terms.WithJudge(task.Judging{Judge: judge, RulingWindow: l.RulingWindow, RefundIfSilent: p.IfSilent == "refund"}, l.ContestWindow)
}
