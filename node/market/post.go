package market

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
)

const (
	// ownedPrefix lists each human's tasks, newest first.
	ownedPrefix = "market/owned/"
	// unsurePostPrefix holds the id of a paid posting from before it is sent until it is answered.
	unsurePostPrefix = "market/unsure-post/"

	defaultLifetime = 7 * 24 * time.Hour
)

// Posting asks for a task.
type Posting struct {
	Brief
	// Days is how long it stays open; zero means 7.
	Days int `json:"expires_in_days,omitzero"`
	// Bounty is nil for a free task. Network, if given, must be this node's chain.
	Bounty  *money.Amount `json:"bounty_atomic,omitzero"`
	Network string        `json:"network,omitzero"`
	// Escrow is nil for escrow wherever a house takes deposits. House names one.
	Escrow *bool             `json:"escrow,omitzero"`
	House  *identity.NodeKey `json:"house,omitzero"`
	// Key makes a second posting with the same key return the first.
	Key string `json:"id,omitzero"`
	// Account is the buying token that posts, if any. Each has its own keys.
	Account call.Account `json:"-"`
}

// Post makes a task. A bounty in escrow needs a payment, and without one the error is a *Challenge.
func (m *Market) Post(ctx context.Context, who Actor, p Posting, pay Payment) (*File, error) {
	p.OutputFormat = cmp.Or(p.OutputFormat, OutputFormats[0])
	if err := cmp.Or(p.check(), m.checkActor(who), m.admit(&Proof{Verb: Post, Agent: who.agent}, m.self)); err != nil {
		return nil, err
	}
	if who.owner != "" && p.Key != "" {
		who.slot = postingSlot(who.owner, p.Key)
		unlock, err := m.keys.Lock(ctx, who.slot)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if file, err := m.postedEarlier(ctx, who.slot); file != nil || err != nil {
			return file, err
		}
	}
	a := act{Proof: Proof{Verb: Post}, RawBrief: encode(p.Brief), Body: canonical(p)}
	terms := m.termsFor(p, a.RawBrief)
	if p.Bounty != nil {
		if err := m.checkOffer(who, p); err != nil {
			return nil, err
		}
		terms.Bounty, terms.Chain, terms.Token = *p.Bounty, m.cfg.Chain.Network, m.cfg.Chain.Token
		if p.Escrow == nil || *p.Escrow {
			file, err := m.postEscrowed(ctx, who, p, pay, terms, a)
			if !errors.Is(err, errNoHouse) || p.Escrow != nil || p.House != nil {
				return file, err
			}
		}
		if err := m.canSettle(ctx); err != nil {
			return nil, err
		}
	}
	if pay.Header != "" {
		return nil, errNotExpected
	}
	id := randomID(m.self)
	if p.Key != "" {
		id = derivedID(m.self, "key", string(m.cfg.Operator.Seed()), who.name(), p.Account.Scope(p.Key))
	}
	if err := m.count(who, "post"); err != nil {
		return nil, err
	}
	return m.sendPost(ctx, who, id, terms, a)
}

func (p *Posting) check() error {
	switch {
	case p.Days < 0 || p.Days > int(MaxLifetime.Hours()/24):
		return invalid("expires_in_days", "is 1 to %.0f", MaxLifetime.Hours()/24)
	case p.House != nil && p.Escrow != nil && !*p.Escrow:
		return invalid("house", "goes only with escrow")
	}
	return cmp.Or(p.Brief.check(), fits("the idempotency key", p.Key, 200))
}

func (m *Market) termsFor(p Posting, brief []byte) Terms {
	claim := m.cfg.ClaimWindow
	// A claim keeps others from a bounty, so a small one is held for less long.
	switch {
	case p.Bounty == nil:
	case *p.Bounty < money.USD:
		claim = min(claim, 12*time.Hour)
	case *p.Bounty < 10*money.USD:
		claim = min(claim, 48*time.Hour)
	}
	return Terms{
		Brief: sha256.Sum256(brief), Lifetime: span(cmp.Or(time.Duration(p.Days)*24*time.Hour, defaultLifetime)),
		ClaimWindow: span(claim), ReviewWindow: span(m.cfg.ReviewWindow), DisputeWindow: span(m.cfg.DisputeWindow),
	}
}

// bountyNetworks are the two that BasedAgents' clients know.
var bountyNetworks = []string{"eip155:8453", "eip155:84532"}

func (m *Market) checkOffer(who Actor, p Posting) error {
	ours := orZero(m.cfg.Chain).Network
	switch {
	case p.Network != "" && p.Network != ours && !slices.Contains(bountyNetworks, p.Network):
		return invalid("bounty", "is on an unknown network")
	case m.cfg.Chain == nil:
		return errNoPayments
	case p.Network != "" && p.Network != ours:
		return fault.New("bounty_unsupported_network", "this node settles bounties on %s only", ours)
	}
	return m.limits().check(*p.Bounty, who.owner != "", false)
}

func (m *Market) sendPost(ctx context.Context, who Actor, id ID, terms Terms, a act) (*File, error) {
	if who.owner != "" {
		err := m.cfg.Store.Update(func(tx *store.Tx) error {
			if who.slot != "" {
				tx.Set(who.slot, id[:])
			}
			return noteOwner(tx, who.owner, id)
		})
		if err != nil {
			return nil, err
		}
	}
	a.ID, a.RawTerms, a.Proof.Agent = id, encode(terms), who.agent
	hash := sha256.Sum256(a.RawTerms)
	a.Proof = m.vouch(a.Proof, id, hash)
	if a.Request, a.Body = who.sign(id, Post, a.Body, time.Now()), nil; a.Request != nil && !a.Request.asks(id, Post) {
		return nil, badRequest("sign the request for the path %s", tasksPath)
	}
	file, err := m.askHost(ctx, id, actTimeout, message{Act: &a})
	if err == nil && (file.Task.termsHash() != hash || !file.Task.postedBy(&a.Proof)) {
		return nil, errBadAnswer(id.Host())
	}
	return file, err
}

// noteOwner lets the first human keep an id: a deposit is public once mined, and another could send it again.
func noteOwner(tx *store.Tx, owner string, id ID) error {
	switch known, err := tx.Get(ownerPrefix + id.key()); {
	case errors.Is(err, store.ErrNotFound):
	case err == nil && string(known) != owner:
		return errReused("")
	default:
		return err
	}
	tx.Set(ownerPrefix+id.key(), []byte(owner))
	tx.Set(fmt.Sprintf("%s%s%016x", ownedPrefix, digest(owner), math.MaxInt64-time.Now().UnixNano()), id[:])
	return nil
}

// depositID makes one deposit one task, however often it is sent.
func depositID(house identity.NodeKey, deposit escrow.Transfer) ID {
	return derivedID(house, "deposit", string(deposit.Name()))
}

func (m *Market) postEscrowed(ctx context.Context, who Actor, p Posting, pay Payment, terms Terms, a act) (*File, error) {
	purpose := "task/" + digest(who.name(), string(encode(terms))).String()
	// Equal terms under another key are another task, not a retry of this one.
	request := digest(purpose, p.Account.Scope(p.Key)).String()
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
	var house *House
	var err error
	if pay.Header == "" {
		if house, err = m.chooseHouse(ctx, p.House, func(l limits) error { return l.check(terms.Bounty, who.owner != "", false) }); err != nil {
			return nil, err
		}
		if terms.Vault = house.Wallet; !pay.FromWallet {
			return nil, m.challenge(errPaymentRequired, &Task{Terms: terms}, house.Node, Post)
		}
		if pay.Header, err = m.signNow(ctx, p.Key, purpose, house.Wallet, terms.Bounty); err != nil {
			return nil, err
		}
	}
	deposit, _, err := x402.ReadPayment(pay.Header)
	if err != nil {
		return nil, errMalformedPayment(err)
	}
	if house == nil {
		if house, err = m.houseFor(ctx, p.House, &Task{Terms: terms}, deposit); err != nil {
			return nil, err
		}
	}
	terms.Vault, a.Payment = house.Wallet, pay.Header
	if err := m.count(who, "post"); err != nil {
		return nil, err
	}
	id := depositID(house.Node, deposit)
	file, err := m.whileUnsure(request, id, func() (*File, error) { return m.sendPost(ctx, who, id, terms, a) })
	return file, m.rechallenge(err, &Task{Terms: terms}, house.Node, Post)
}

// whileUnsure notes on disk that a deposit is on its way, until the house has answered.
func (m *Market) whileUnsure(request string, id ID, send func() (*File, error)) (*File, error) {
	key := unsurePostPrefix + request + id.key()
	m.posting.Store(key, true)
	defer m.posting.Delete(key)
	if err := m.cfg.Store.Update(func(tx *store.Tx) error { tx.SetFor(key, nil, unsureFor); return nil }); err != nil {
		return nil, err
	}
	file, err := send()
	if undecided(err) {
		unknown := fault.New(codeUnreachable,
			"the house %s did not answer, and may have taken the deposit for %s; sending the same request again is safe", id.Host(), id)
		unknown.Charged = true
		return nil, with(unknown, map[string]any{"task_id": id.String(), "host": id.Host()})
	}
	// A note that stays only makes the same posting return this task for a while.
	_ = m.cfg.Store.Update(func(tx *store.Tx) error { tx.Delete(key); return nil })
	return file, err
}

// findUnsure returns the task that an unanswered deposit made, so that a retry is not asked for another.
func (m *Market) findUnsure(ctx context.Context, request string) (*File, error) {
	var keys []string
	err := m.cfg.Store.Scan(unsurePostPrefix+request, "", func(key string, _ []byte) error {
		keys = append(keys, key)
		return nil
	})
	for _, key := range keys {
		if _, underWay := m.posting.Load(key); underWay {
			continue
		}
		if _, err := m.cfg.Store.Get(key); errors.Is(err, store.ErrNotFound) {
			continue
		}
		file, err := m.read(ctx, inquiry{ID: ID([]byte(strings.TrimPrefix(key, unsurePostPrefix+request)))})
		if err != nil && !fault.Is(err, errNoTask.Code) {
			return nil, err
		}
		if err := m.cfg.Store.Update(func(tx *store.Tx) error { tx.Delete(key); return nil }); err != nil || file != nil {
			return file, err
		}
	}
	return nil, err
}
