package market

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

const (
	// ownerPrefix says which human posted a task. It never leaves this node.
	ownerPrefix = "market/owner/"
	// unsureActPrefix holds the name of an act that got no answer, for its retry.
	unsureActPrefix = "market/unsure-act/"
	unsureFor       = 2 * time.Hour
)

// Actor is whoever acts through this node. The edge has already made sure who that is.
type Actor struct {
	agent   identity.AgentID
	request *task.Request
	body    []byte
	key     ed25519.PrivateKey
	owner   string
	// slot is set while a human posts under an idempotency key.
	slot string
}

// Signer is an agent that signed an HTTP request for this very act, with this body.
func Signer(agent identity.AgentID, request *identity.Request, body []byte) Actor {
	return Actor{agent: agent, request: (*task.Request)(request), body: body}
}

// Keyholder is an agent whose key this node holds.
func Keyholder(key ed25519.PrivateKey) Actor { return Actor{agent: identity.AgentOf(key), key: key} }

// Human is a poster known only to this node, under any account id that is not empty. Nothing that
// tells one human from another leaves the node. A human cannot claim.
func Human(account string) Actor { return Actor{owner: account} }

// Operator is the node's own agent, which alone can pay from the node's wallet.
func (m *Market) Operator() Actor { return Keyholder(m.env.Operator) }

func (who Actor) name() string { return string(who.agent[:]) + who.owner }

// sign returns the actor's own signature on an act, making it if this node holds the key.
func (who Actor) sign(id task.ID, verb task.Verb, body []byte) (*task.Request, error) {
	request := who.request
	if _, public := task.Routes[verb]; !public && verb != task.Post || who.key == nil && request == nil {
		return nil, nil
	}
	if who.key != nil {
		request = &task.Request{
			Method: http.MethodPost, Path: task.PathOf(id, verb), Timestamp: strconv.FormatInt(time.Now().Unix(), 10),
			BodyHash: sha256.Sum256(body), Nonce: rand.Text(),
		}
		request.Signature = ed25519.Sign(who.key, (*identity.Request)(request).Text())
	}
	if !request.Asks(id, verb) {
		return nil, fault.New("bad_request", "sign the request for the path %s", task.PathOf(id, verb))
	}
	request.NoteChecked(who.agent)
	return request, nil
}

// checkActor lets any human through.
func (m *Market) checkActor(who Actor) error {
	if who.owner != "" {
		return nil
	}
	return m.env.CheckHome(who.agent)
}

// vouch signs for this node's agent, unless this node is the host.
func (m *Market) vouch(p task.Proof, id task.ID, terms identity.Hash) task.Proof {
	p.At = m.env.Ledger.Chain(m.env.Self).Last().Position
	if id.Host() != m.env.Self {
		p.Sign(m.env.Key, m.env.Network, id, terms)
	}
	return p
}

// Get returns a task with its receipts, from its host. If the host cannot be reached, it is the task
// as its chain last showed it, marked Stale and without receipts.
func (m *Market) Get(ctx context.Context, id task.ID) (*task.File, error) {
	file, err := m.env.Read(ctx, wire.Inquiry{ID: id, Receipts: true})
	if wire.Undecided(err) {
		if held := m.Board.File(id); held != nil {
			file, err = held, nil
		}
	}
	if err != nil {
		return nil, err
	}
	for _, p := range []*task.Proof{&file.Task.Poster, file.Task.Worker} {
		// A party may have joined or moved a moment ago.
		if p != nil && !m.Board.LivedAt(p, id) {
			m.env.Peers.Fetch(ctx, p.HomeOf(id))
		}
	}
	if !m.Board.Plausible(&file.Task) {
		return nil, task.ErrNoTask
	}
	return file, nil
}

// begin reads the task that an act is about, since the home signs its terms and whom it judges.
func (m *Market) begin(ctx context.Context, who Actor, id task.ID) (*task.Task, error) {
	if err := m.checkActor(who); err != nil {
		return nil, err
	}
	file, err := m.env.Read(ctx, wire.Inquiry{ID: id})
	if err != nil {
		return nil, err
	}
	if who.owner == "" {
		return &file.Task, nil
	}
	owner, err := store.OrZero(m.env.Store.Get(ownerPrefix + id.Key()))
	if err == nil && string(owner) != who.owner {
		err = task.ErrNotPoster
	}
	return &file.Task, err
}

// beginWork is begin for a worker. All that its act on a free task needs is the terms, which the board may have.
func (m *Market) beginWork(ctx context.Context, who Actor, id task.ID) (*task.Task, error) {
	if id.Host() != m.env.Self && who.owner == "" {
		if known := m.awaitOnBoard(ctx, id); known != nil && known.Task.Bounty == 0 {
			return &known.Task, m.checkActor(who)
		}
	}
	return m.begin(ctx, who, id)
}

// awaitOnBoard gives a busy host's next block the time to arrive, which is seldom longer than a question to that host takes.
func (m *Market) awaitOnBoard(ctx context.Context, id task.ID) *task.File {
	const looks = 8
	known := m.Board.File(id)
	busy := known == nil && time.Since(time.UnixMilli(m.env.Ledger.Chain(id.Host()).Last().Next)) < time.Second
	for look := 0; busy && known == nil && look < looks && work.Sleep(ctx, ledger.MinInterval/4) == nil; look++ {
		known = m.Board.File(id)
	}
	return known
}

// send passes an act to the host. If an earlier try got no answer, this one goes under its name, and
// so gets its answer if it arrived.
func (m *Market) send(ctx context.Context, who Actor, t *task.Task, a wire.Act) (_ *task.File, err error) {
	a.ID, a.Proof.Agent = t.ID, who.agent
	a.Proof = m.vouch(a.Proof, t.ID, t.TermsHash())
	if a.Request, err = who.sign(t.ID, a.Proof.Verb, a.Body); err != nil {
		return nil, err
	}
	// An older host does not check this.
	if err := a.CheckDelivery(t); err != nil {
		return nil, err
	}
	named := a.Name != wire.ActName{}
	if !named {
		_, _ = rand.Read(a.Name[:]) // It never fails.
	}
	if named || t.ID.Host() == m.env.Self {
		return m.env.AskHost(ctx, t.ID, wire.ActTimeout, wire.Message{Act: &a})
	}
	key := unsureActPrefix + identity.Digest(t.ID.Key(), who.name(), string(a.Proof.Verb), string(a.Body), a.Note, string(a.Proof.Rating), a.Proof.Comment, a.Payment).String()
	earlier, err := m.env.Store.Get(key)
	wasUnsure := err == nil
	if wasUnsure {
		a.Name = wire.ActName(earlier)
	}
	file, err := m.env.AskHost(ctx, t.ID, wire.ActTimeout, wire.Message{Act: &a})
	// Without this note a retry is still harmless, but may be told of a conflict with itself.
	switch unsure := wire.Undecided(err); {
	case unsure && !wasUnsure:
		_ = m.env.Store.SetFor(key, a.Name[:], unsureFor)
	case wasUnsure && !unsure:
		_ = m.env.Store.Delete(key)
	}
	return file, err
}

// Claim takes an open task. Of any number of claims, through any nodes, one wins.
func (m *Market) Claim(ctx context.Context, who Actor, id task.ID) (*task.File, error) {
	t, err := m.beginWork(ctx, who, id)
	if err != nil {
		return nil, err
	}
	p := task.Proof{Verb: task.Claim, Agent: who.agent}
	if err := cmp.Or(m.env.AdmitAct(&p, m.env.Self), m.env.AdmitAct(&t.Poster, t.Poster.HomeOf(id))); err != nil {
		return nil, err
	}
	if err := m.count(who, "claim"); err != nil {
		return nil, err
	}
	if t.Job != nil {
		return nil, fault.New("forbidden", "an escrowed call is not open to claims")
	}
	var noWallet error
	if t.Bounty > 0 {
		p.Wallet, noWallet = m.walletOf(who.agent, t)
	}
	// These checks would be worth nothing if the task could become claimable after them.
	if t.Escrowed() && t.Status != task.Open && !t.HeldBy(&p) {
		return nil, fault.New("conflict", "the task is %s, and only an open one can be claimed", t.Status)
	}
	if t.Bounty > 0 && t.Status == task.Open && !t.PostedBy(&p) {
		if !t.Claimable() {
			return nil, task.ErrNotFunded(t)
		}
		if noWallet != nil {
			return nil, noWallet
		}
		if err := m.Houses.CheckBounty(ctx, t); err != nil {
			return nil, err
		}
	}
	return m.send(ctx, who, t, wire.Act{Proof: p})
}

func (m *Market) count(who Actor, what string) error {
	if !m.env.Allow(what+who.name(), m.env.PerHour) {
		return fault.New("rate_limited", "this node lets each agent %s %d tasks an hour", what, m.env.PerHour)
	}
	return nil
}

// walletOf returns the wallet at which this node's agent can be paid a task's bounty.
func (m *Market) walletOf(id identity.AgentID, t *task.Task) (address common.Address, err error) {
	agent, err := m.env.Ledger.Agent(id)
	switch {
	case errors.Is(err, ledger.ErrUnknownAgent), err == nil && agent.Wallet == nil:
		return address, task.ErrWalletRequired(&task.Proof{Agent: id})
	case err != nil:
		return address, err
	case agent.Wallet.Network != t.Chain:
		return address, fault.New("wallet_network_mismatch", "the bounty is paid on %s, and the agent's wallet is on %s", t.Chain, agent.Wallet.Network)
	}
	if _, err := wallet.ParseRecipient(agent.Wallet.Address.Hex(), m.env.Chain); err != nil || agent.Wallet.Address == t.Vault {
		return address, task.ErrWalletRequired(&task.Proof{Agent: id})
	}
	return agent.Wallet.Address, nil
}

// Deliver hands in the work, and the file's first receipt is its receipt. For a Signer, the signed body
// is the delivery and content is not read.
func (m *Market) Deliver(ctx context.Context, who Actor, id task.ID, content task.Delivery) (*task.File, error) {
	a := wire.Act{Proof: task.Proof{Verb: task.Deliver}, Body: who.body}
	var err error
	if who.request != nil {
		content, err = task.ReadDelivery(a.Body)
	} else if a.Body, err = json.Marshal(content); err != nil {
		err = fault.New("bad_request", "the delivery is not UTF-8")
	}
	if err = cmp.Or(err, content.Check()); err != nil {
		return nil, err
	}
	t, err := m.beginWork(ctx, who, id)
	if err != nil {
		return nil, err
	}
	if t.Bounty > 0 {
		a.Proof.Wallet, _ = m.walletOf(who.agent, t) // Without one the work still counts, and the payout waits.
	}
	file, err := m.send(ctx, who, t, a)
	if err == nil && len(file.Receipts) == 0 {
		return nil, wire.ErrBadAnswer(id.Host())
	}
	return file, err
}

// Review is a poster's word on a delivery.
type Review struct {
	// Note is public at the host and stays off the chain. Rating, 1 to 5 or zero, and Comment go on it.
	Note    string `json:"note,omitzero"`
	Rating  int    `json:"rating,omitzero"`
	Comment string `json:"rating_comment,omitzero"`
	// Delivery is the number, from 1, of the delivery that the poster has read. Zero means the latest.
	Delivery int `json:"delivery,omitzero"`
}

func (r Review) act(verb task.Verb) (wire.Act, error) {
	noteName := "reason"
	if verb == task.Accept || verb == task.Revise {
		noteName = "note"
	}
	err := cmp.Or(task.Fits(noteName, r.Note, task.MaxNote), task.Fits("rating_comment", r.Comment, task.MaxComment))
	if slices.Contains([]task.Verb{task.Revise, task.Dispute, task.Contest, task.RulePay, task.RuleRefund}, verb) {
		err = cmp.Or(task.Required(noteName, r.Note), err)
	}
	switch {
	case r.Rating < 0 || r.Rating > task.MaxRating:
		err = task.Invalid("rating", "is 1 to %d", task.MaxRating)
	case r.Rating == 0 && r.Comment != "":
		err = task.Invalid("rating_comment", "needs a rating")
	}
	return wire.Act{Proof: task.Proof{Verb: verb, Rating: uint8(r.Rating), Comment: r.Comment}, Note: r.Note, Delivery: r.Delivery}, err
}

func (m *Market) review(ctx context.Context, who Actor, id task.ID, verb task.Verb, r Review) (*task.File, error) {
	a, err := r.act(verb)
	if err != nil {
		return nil, err
	}
	t, err := m.begin(ctx, who, id)
	if err != nil {
		return nil, err
	}
	a.Proof.Worker = ptr.OrZero(t.Worker).Agent
	return m.send(ctx, who, t, a)
}

// Content returns the task with the deliveries that the actor may read.
func (m *Market) Content(ctx context.Context, who Actor, id task.ID) (*task.File, error) {
	file, err := m.review(ctx, who, id, task.ReadContent, Review{})
	if err != nil {
		return file, err
	}
	if t := &file.Task; who.key != nil && t.Poster.Agent == who.agent && t.Deliveries > 0 && !t.Status.Final() {
		err = m.env.Store.SaveFor(readKey(who, id), t.Deliveries, task.MaxLifetime)
	}
	return file, err
}

// readKey holds the number of the delivery that a poster whose key is here has read last.
func readKey(who Actor, id task.ID) string { return "market/read/" + id.Key() + who.name() }

// Receipts shows a file's receipts, newest first.
func (m *Market) Receipts(f *task.File) []task.Receipt {
	m.env.SignReceipts(f)
	return f.ShownReceipts(m.env.Network)
}
