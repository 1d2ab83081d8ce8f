package market

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/ethereum/go-ethereum/common"
	"github.com/x402-foundation/x402/go/v2/types"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/call"
	"hanse/node/market/houses"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// Payment is how a poster pays. The zero Payment asks what to sign.
type Payment struct {
	// Header is an x402 payment header.
	Header string
	// FromWallet has the node sign, within its budget. It is for the Operator only.
	FromWallet bool
}

// Challenge is the error that says what to sign. It unwraps to its *fault.Error.
type Challenge struct {
	Fault *fault.Error
	row   escrow.Requirements
	about string
}

func (c *Challenge) Error() string { return c.Fault.Message }
func (c *Challenge) Unwrap() error { return c.Fault }

// Encode returns the PAYMENT-REQUIRED header, and x402's part of the body, for the URL that takes the payment.
func (c *Challenge) Encode(url string) (header string, body []byte) {
	resource := types.ResourceInfo{URL: url, Description: c.about, MimeType: "application/json"}
	return escrow.Challenge([]escrow.Requirements{c.row}, resource, nil, c.Fault.Code)
}

// challenge adds what to sign to an error that asks for money: a deposit to the task's house or, for Accept, a payment to its worker.
func (m *Market) challenge(err error, t *task.Task, hostNode identity.NodeKey, verb task.Verb) error {
	if !asksForMoney(err) {
		return err
	}
	if err := m.env.CheckChain(t); err != nil {
		return err
	}
	cause := fault.From(err)
	offer := escrow.Offer{PayTo: t.Vault, Amount: t.Bounty, Lifetime: wire.OfferLifetime}
	c := &Challenge{about: "Task bounty in escrow"}
	details := map[string]any{"bounty": t.BountyView(), "payment_header": escrow.PaymentHeader}
	whose := "the escrow wallet"
	if verb == task.Accept {
		offer.PayTo, c.about, whose = t.Payee(), "Task "+t.ID.String()+" bounty", "the worker's wallet"
		details["accept_endpoint"] = "POST " + task.PathOf(t.ID, task.Accept)
	} else {
		details["escrow"] = map[string]any{"wallet": t.Vault.Hex(), "house": hostNode}
	}
	if verb != task.Post {
		details["task_id"] = t.ID.String()
	}
	if more, ok := cause.Details.(map[string]any); ok {
		for name, value := range more {
			details[name] = cmp.Or(details[name], value)
		}
	}
	c.row = m.env.Token.Requirements(offer)
	c.Fault = fault.WithStatus(cause.Status, cause.Code, "%s", cause.Message).With(details)
	if cause.Code == wire.ErrPaymentRequired.Code {
		c.Fault.Message = fmt.Sprintf("Sign an EIP-3009 transfer of %s to %s, and send the request again with the %s header.", t.Bounty, whose, escrow.PaymentHeader)
	}
	return c
}

func asksForMoney(err error) bool {
	return err != nil && fault.From(err).Status == http.StatusPaymentRequired || fault.Is(err, wire.CodeMalformed)
}

// Requirements says what the poster of a task can sign now, or why there is nothing.
func (m *Market) Requirements(t *task.Task) (c *Challenge, whyNot string) {
	verb := task.Accept
	switch {
	case t.Bounty == 0:
		return nil, "no_bounty"
	case m.env.CheckChain(t) != nil:
		return nil, "unsupported_network"
	case t.Deposit.Is(escrow.Pending):
		return nil, "escrow_funding"
	case t.Escrowed() && (t.Status != task.Open || !t.Deposit.Failed()):
		return nil, "escrow_held"
	case t.Escrowed():
		verb = task.Fund
	case t.Worker == nil || t.Status > task.Verified:
		return nil, "not_claimed"
	case t.Payee() == common.Address{}:
		return nil, task.ErrNoPayee.Code
	}
	c, _ = m.challenge(wire.ErrPaymentRequired, t, t.ID.Host(), verb).(*Challenge) //nolint:errorlint // The chain was checked.
	return c, ""
}

// Accept takes the work and pays for it: a house releases the bounty, and otherwise the error is a
// *Challenge until a payment comes. Accepting again may add a rating, or pay what is still due.
func (m *Market) Accept(ctx context.Context, who Actor, id task.ID, r Review, pay Payment) (*task.File, error) {
	a, err := r.act(task.Accept)
	if err != nil {
		return nil, err
	}
	t, err := m.begin(ctx, who, id)
	if err != nil {
		return nil, err
	}
	if pay.Header != "" && (t.Bounty == 0 || t.Escrowed()) {
		return nil, wire.ErrNotExpected
	}
	if a.Delivery == 0 && !t.Status.Final() {
		a.Delivery = int(t.Deliveries)
		if who.key != nil {
			read, err := store.OrZero(store.Load[int](m.env.Store, readKey(who, id)))
			if err != nil {
				return nil, err
			}
			a.Delivery = cmp.Or(read, a.Delivery)
		}
	}
	a.Proof.Worker = ptr.OrZero(t.Worker).Agent
	return m.sendPaying(ctx, who, t, a, pay)
}

// Fund deposits a bounty again, after its deposit failed.
func (m *Market) Fund(ctx context.Context, who Actor, id task.ID, pay Payment) (*task.File, error) {
	t, err := m.begin(ctx, who, id)
	if err != nil {
		return nil, err
	}
	if t.Fundable(m.unsignedProof(who, id)) == nil {
		chosen, err := m.Houses.Choose(ctx, new(id.Host()), func(wire.Limits) error { return nil })
		if err != nil {
			return nil, err
		}
		if chosen.Wallet != t.Vault {
			return nil, wire.ErrBadAnswer(id.Host())
		}
	}
	return m.sendPaying(ctx, who, t, wire.Act{Proof: task.Proof{Verb: task.Fund}}, pay)
}

// unsignedProof is an unsigned proof, for asking the rules who an actor is to a task.
func (m *Market) unsignedProof(who Actor, id task.ID) *task.Proof {
	p := &task.Proof{Agent: who.agent}
	if id.Host() != m.env.Self {
		p.Home = m.env.Self
	}
	return p
}

// sendPaying sends an act and, if the host wants money and the node's wallet is to pay, sends it again.
// Any node can host a task, so this one decides for itself whether money can be due.
func (m *Market) sendPaying(ctx context.Context, who Actor, t *task.Task, a wire.Act, pay Payment) (*task.File, error) {
	poster := m.unsignedProof(who, t.ID)
	if !t.PostedBy(poster) || !m.Board.LivedAt(&t.Poster, t.ID) {
		return nil, task.ErrNotPoster
	}
	a.Payment = pay.Header
	file, err := m.send(ctx, who, t, a)
	if !asksForMoney(err) {
		return file, err
	}
	due := t.Bounty > 0 && !t.Escrowed()
	if a.Proof.Verb == task.Fund {
		due = t.Fundable(poster) == nil
	}
	if !due || file == nil || file.Task.TermsHash() != t.TermsHash() || !m.Board.Plausible(&file.Task) {
		return nil, wire.ErrBadAnswer(t.ID.Host())
	}
	t = &file.Task
	if pay.FromWallet && fault.Is(err, wire.ErrPaymentRequired.Code) {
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
	return nil, m.challenge(err, t, t.ID.Host(), a.Proof.Verb)
}

// lockWallet lets one request at a time spend under a key.
func (m *Market) lockWallet(ctx context.Context, who Actor, key string) (unlock func(), err error) {
	if who.key == nil || who.agent != identity.AgentOf(m.env.Operator) {
		return nil, fault.New("forbidden", "only the operator can pay from the node's wallet")
	}
	return m.env.Keys.Lock(ctx, key)
}

// signedEarlier returns the header of a payment under this key that landed or still can, if there is one.
func (m *Market) signedEarlier(key, purpose string) (string, error) {
	payment, found, err := m.env.Wallet.Spent(key, purpose)
	if !found {
		return "", err
	}
	return m.env.PaymentHeader(payment.Transfer), nil
}

func (m *Market) signNow(ctx context.Context, key, purpose string, to common.Address, amount money.Amount) (string, error) {
	payment, err := m.env.Wallet.Spend(ctx, wallet.Spending{
		ID: key, Allowance: string(call.AccountOf(ctx)), To: to, Amount: amount, Request: func(escrow.Name) string { return purpose },
	}, nil)
	if err != nil {
		return "", err
	}
	return m.env.PaymentHeader(payment.Transfer), nil
}

// WithLiveWallet returns the file with the wallet that the worker's chain shows now, which is where a
// payment that is yet to be signed would go.
func (m *Market) WithLiveWallet(f *task.File) *task.File {
	t := &f.Task
	if t.Worker == nil || t.Job != nil || t.Bounty == 0 || t.Payout != nil && !t.Payout.Failed() {
		return f
	}
	agent, err := m.env.Ledger.Agent(t.Worker.Agent)
	if err != nil || !agent.WalletSet.After(max(t.ClaimedAt, t.SubmittedAt).Time()) {
		return f
	}
	live, worker := *f, *t.Worker
	worker.Wallet, _ = m.walletOf(worker.Agent, t) // Without one, it is zero.
	live.Task.Worker = &worker
	return &live
}

// Methods is how bounties can be paid through this node.
type Methods struct {
	Chain                          *network.Chain
	SignAtAccept                   bool
	MinBounty, MinHuman, MaxBounty money.Amount
	// House is the one that a posting would get now, or nil.
	House *houses.House
}

// Methods asks the houses, but audits none.
func (m *Market) Methods(ctx context.Context) Methods {
	methods := Methods{
		Chain: m.env.Chain, SignAtAccept: m.env.CanSettle(ctx) == nil,
		MinBounty: m.env.Limits.Min, MinHuman: m.env.Limits.MinHuman, MaxBounty: m.env.Limits.Max,
	}
	if m.env.Chain == nil {
		return methods
	}
	if h := m.Houses.FirstOpen(ctx); h != nil {
		methods.House = h
		methods.MinBounty, methods.MinHuman = max(methods.MinBounty, h.Limits.Min), max(methods.MinHuman, h.Limits.MinHuman)
		methods.MaxBounty = min(methods.MaxBounty, h.Limits.Max)
	}
	return methods
}

// PaymentsEnabled reports whether a bounty can be posted here. It asks no other node.
func (m *Market) PaymentsEnabled(ctx context.Context) bool {
	return m.env.Chain != nil && (len(m.env.Trusted()) > 0 || m.env.CanSettle(ctx) == nil)
}
