package market

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/ledger/network"
)

// This file is the poster's side of money, at its home.

// offerLifetime is the longest that a poster may sign for.
const offerLifetime = time.Hour

// Payment is how a poster pays. The zero Payment asks what to sign.
type Payment struct {
	// Header is an x402 payment header.
	Header string
	// FromWallet has the node sign, within its budget. It is for the Operator only.
	FromWallet bool
}

var (
	errPaymentRequired = fault.New("payment_required", "payment required")
	errNotExpected     = fault.New("payment_not_expected", "this request takes no payment, and none was used; send it without the payment header")
	errNoPayments      = fault.New("payments_unavailable",
		"this node cannot settle bounties: it needs a payment chain, and gas or a facilitator")
)

const codeMalformed = "payment_malformed"

func errMalformedPayment(cause error) error {
	return fault.New(codeMalformed, "%v", cause)
}

// Challenge is the error that says what to sign. It unwraps to its *fault.Error.
type Challenge struct {
	Fault *fault.Error
	chain network.Chain
	offer x402.Offer
	about string
}

func (c *Challenge) Error() string { return c.Fault.Message }
func (c *Challenge) Unwrap() error { return c.Fault }

// Encode returns the PAYMENT-REQUIRED header, and x402's part of the body, for the URL that takes the payment.
func (c *Challenge) Encode(url string) (header string, body []byte) {
	return x402.Challenge(c.chain, c.offer, url, c.about, c.Fault.Code)
}

// challenge asks for a deposit to the task's house or, for Accept, a payment to its worker.
func (m *Market) challenge(cause *fault.Error, t *Task, host identity.NodeKey, verb Verb) error {
	if err := m.checkChain(t); err != nil {
		return err
	}
	c := &Challenge{chain: *m.cfg.Chain, offer: x402.Offer{PayTo: t.Vault, Amount: t.Bounty, Lifetime: offerLifetime}, about: "Task bounty in escrow"}
	details := map[string]any{"bounty": t.bountyView(), "payment_header": x402.PaymentHeaderName}
	whose := "the escrow wallet"
	if verb == Accept {
		c.offer.PayTo, c.about, whose = t.Payee(), "Task "+t.ID.String()+" bounty", "the deliverer's wallet"
		details["accept_endpoint"] = "POST " + pathOf(t.ID, Accept)
	} else {
		details["escrow"] = map[string]any{"wallet": t.Vault.Hex(), "house": host}
	}
	if verb != Post {
		details["task_id"] = t.ID.String()
	}
	if more, ok := cause.Details.(map[string]any); ok {
		for name, value := range more {
			details[name] = cmp.Or(details[name], value)
		}
	}
	c.Fault = with(fault.WithStatus(cause.Status, cause.Code, "%s", cause.Message), details)
	if cause.Code == errPaymentRequired.Code {
		c.Fault.Message = fmt.Sprintf("Sign an EIP-3009 transfer of %s to %s, and send the request again with the %s header.", t.Bounty, whose, x402.PaymentHeaderName)
	}
	return c
}

// rechallenge adds what to sign to a host's refusal of a payment.
func (m *Market) rechallenge(err error, t *Task, host identity.NodeKey, verb Verb) error {
	if !asksForMoney(err) {
		return err
	}
	return m.challenge(fault.From(err), t, host, verb)
}

func asksForMoney(err error) bool {
	return err != nil && fault.From(err).Status == http.StatusPaymentRequired || fault.Is(err, codeMalformed)
}

// Requirements says what the poster of a task can sign now, or why there is nothing.
func (m *Market) Requirements(t *Task) (c *Challenge, whyNot string) {
	verb := Accept
	switch {
	case t.Bounty == 0:
		return nil, "no_bounty"
	case m.checkChain(t) != nil:
		return nil, "unsupported_network"
	case t.Deposit.is(escrow.Pending):
		return nil, "escrow_funding"
	case t.Escrowed() && (t.Status != Open || !t.Deposit.failed()):
		return nil, "escrow_held"
	case t.Escrowed():
		verb = Fund
	case t.Worker == nil || t.Status > Verified:
		return nil, "not_claimed"
	case t.Payee() == common.Address{}:
		return nil, errNoPayee.Code
	}
	c, _ = m.challenge(errPaymentRequired, t, t.ID.Host(), verb).(*Challenge) //nolint:errorlint // The chain was checked.
	return c, ""
}

// checkChain refuses a bounty in money that this node does not use.
func (m *Market) checkChain(t *Task) error {
	switch chain := m.cfg.Chain; {
	case chain == nil:
		return errNoPayments
	case t.Chain != chain.Network || t.Token != chain.Token:
		return fault.New("bounty_unsupported_network", "the bounty is in %s on %.32s, and this node uses %s on %s", t.Token, t.Chain, chain.Token, chain.Network)
	}
	return nil
}

// Accept takes the work and pays for it: a house releases the bounty, and otherwise the error is a
// *Challenge until a payment comes. Accepting again may add a rating, or pay what is still due.
func (m *Market) Accept(ctx context.Context, who Actor, id ID, r Review, pay Payment) (*File, error) {
	a, err := r.act(Accept, "note")
	if err != nil {
		return nil, err
	}
	t, err := m.begin(ctx, who, id)
	if err != nil {
		return nil, err
	}
	if pay.Header != "" && (t.Bounty == 0 || t.Escrowed()) {
		return nil, errNotExpected
	}
	a.Proof.Worker = orZero(t.Worker).Agent
	return m.sendPaying(ctx, who, t, a, pay)
}

// Fund deposits a bounty again, after its deposit failed.
func (m *Market) Fund(ctx context.Context, who Actor, id ID, pay Payment) (*File, error) {
	t, err := m.begin(ctx, who, id)
	if err != nil {
		return nil, err
	}
	if t.fundable(m.voice(who, id)) == nil {
		house, err := m.chooseHouse(ctx, new(id.Host()), func(limits) error { return nil })
		if err != nil {
			return nil, err
		}
		if house.Wallet != t.Vault {
			return nil, errBadAnswer(id.Host())
		}
	}
	return m.sendPaying(ctx, who, t, act{Proof: Proof{Verb: Fund}}, pay)
}

// voice is an unsigned proof, for asking the rules who an actor is to a task.
func (m *Market) voice(who Actor, id ID) *Proof {
	p := &Proof{Agent: who.agent}
	if id.Host() != m.self {
		p.Home = m.self
	}
	return p
}

// sendPaying sends an act and, if the host wants money and the node's wallet is to pay, sends it again.
// Any node can host a task, so this one decides for itself whether money can be due.
func (m *Market) sendPaying(ctx context.Context, who Actor, t *Task, a act, pay Payment) (*File, error) {
	poster := m.voice(who, t.ID)
	if !t.postedBy(poster) || !m.livedAt(&t.Poster, t.ID) {
		return nil, errNotPoster
	}
	a.Payment = pay.Header
	file, err := m.send(ctx, who, t, a)
	if !asksForMoney(err) {
		return file, err
	}
	due := t.Bounty > 0 && !t.Escrowed()
	if a.Proof.Verb == Fund {
		due = t.fundable(poster) == nil
	}
	if !due || file == nil || file.Task.termsHash() != t.termsHash() || !m.believable(&file.Task) {
		return nil, errBadAnswer(t.ID.Host())
	}
	if t = &file.Task; pay.FromWallet && fault.Is(err, errPaymentRequired.Code) {
		// Each try has its own key, because a deposit that failed leaves its signature behind.
		key := fmt.Sprintf("%s/%d", t.ID, t.Attempts)
		unlock, err := m.lockWallet(ctx, who, key)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if pay.Header, err = m.signedEarlier(key, t.ID.String()); err == nil && pay.Header == "" {
			pay.Header, err = m.signNow(ctx, key, t.ID.String(), cmp.Or(t.Vault, t.Payee()), t.Bounty)
		}
		if err != nil {
			return nil, err
		}
		return m.sendPaying(ctx, who, t, a, Payment{Header: pay.Header})
	}
	return nil, m.rechallenge(err, t, t.ID.Host(), a.Proof.Verb)
}

// lockWallet lets one request at a time spend under a key.
func (m *Market) lockWallet(ctx context.Context, who Actor, key string) (unlock func(), err error) {
	if who.key == nil || who.agent != identity.AgentOf(m.cfg.Operator) {
		return nil, forbidden("only the operator can pay from the node's wallet")
	}
	return m.keys.Lock(ctx, key)
}

// signedEarlier returns the header of a payment under this key that landed or still can, if there is one.
func (m *Market) signedEarlier(key, purpose string) (string, error) {
	payment, found, err := m.cfg.Buyer.Spent(key, purpose)
	if !found {
		return "", err
	}
	return m.header(payment.Transfer), nil
}

func (m *Market) signNow(ctx context.Context, key, purpose string, to common.Address, amount money.Amount) (string, error) {
	transfer, err := m.cfg.Buyer.Spend(ctx, key, purpose, to, amount, nil)
	return m.header(transfer), err
}

func (m *Market) header(t escrow.Transfer) string {
	return x402.PaymentHeader(*m.cfg.Chain, x402.Offer{PayTo: t.To, Amount: t.Amount, Lifetime: offerLifetime}, t)
}

// WithLiveWallet returns the file with the wallet that the worker's chain shows now, which is where a
// payment that is yet to be signed would go.
func (m *Market) WithLiveWallet(f *File) *File {
	t := &f.Task
	if t.Worker == nil || t.Job != nil || t.Bounty == 0 || t.Payout != nil && !t.Payout.failed() {
		return f
	}
	agent, err := m.cfg.Ledger.Agent(t.Worker.Agent)
	if err != nil || !agent.WalletSet.After(max(t.ClaimedAt, t.SubmittedAt).Time()) {
		return f
	}
	live, worker := *f, *t.Worker
	worker.Wallet, _ = m.walletOf(worker.Agent, t) // Without one, it is zero.
	live.Task.Worker = &worker
	return &live
}
