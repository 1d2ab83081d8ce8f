package buy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht"
	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/call"
	"hanse/node/call/outside"
)

// mostLostAnswers bounds how often a request whose answer never came is sent, since each may do the work again.
const mostLostAnswers = 3

// URLs says who may call a URL outside the network.
type URLs struct {
	// Allow refuses a buying token that lacks the operator's leave.
	Allow func(call.Account) error
	// Guard carries a token's requests. The operator's go anywhere.
	Guard http.RoundTripper
}

func (u URLs) transport(guarded bool) http.RoundTripper {
	if guarded {
		return u.Guard
	}
	return http.DefaultTransport
}

// Teller is how a scheme sends an outside seller a payment that buys no call.
func (u URLs) Teller(chain *network.Chain) func(context.Context, escrow.URL, string) (challenge string, err error) {
	return func(ctx context.Context, to escrow.URL, payment string) (string, error) {
		return outside.Tell(ctx, u.transport(to.Guarded), *chain, to, payment)
	}
}

// urlDeal is a URL's first answer, and if that was a 402, the price.
type urlDeal struct {
	deal
	request outside.Request
	first   outside.Response
	terms   outside.Terms
}

func (d urlDeal) free() bool { return d.first.Status != http.StatusPaymentRequired }

// askURL sends the request unpaid, and agrees on a price if it has one.
func (b *Buyer) askURL(ctx context.Context, o call.Order) (d urlDeal, err error) {
	account := call.AccountOf(ctx)
	if account != "" {
		if err := b.cfg.URLs.Allow(account); err != nil {
			return d, err
		}
	}
	if d.request, err = outside.NewRequest(o); err != nil {
		return d, err
	}
	d.first, err = d.request.Send(ctx, b.cfg.URLs.transport(account != ""))
	if err != nil || d.free() {
		return d, err
	}
	err = b.agreeURL(ctx, o, &d)
	return d, err
}

// agreeURL chooses a scheme, and holds its price to the order and the budget.
func (b *Buyer) agreeURL(ctx context.Context, o call.Order, d *urlDeal) error {
	if b.cfg.Wallet.Chain == nil {
		return wallet.ErrNoChain
	}
	d.intent = escrow.Intent{ID: o.ID, Allowance: string(call.AccountOf(ctx)), Request: func(_ escrow.Offer, name escrow.Name) string {
		return "url_" + identity.Digest("url", o.ID, string(escrow.RefOf(escrow.Spending, name))).String()[:32]
	}}
	exact, noExact := d.first.Terms(*b.cfg.Wallet.Chain)
	err := b.prepareChannel(ctx, o, d, exact)
	if errors.Is(err, escrow.ErrOtherScheme) {
		d.terms, d.offer = exact, exact.Offer
		d.scheme, err = b.cfg.Schemes.Named(escrow.Exact)
		err = cmp.Or(noExact, err)
	}
	if err != nil {
		return err
	}
	if o.MaxPrice != nil && d.offer.Amount > *o.MaxPrice {
		return fault.New("price_above_max", "%s costs %s, which is over the maximum of %s", d.request.Name(), d.offer.Amount, *o.MaxPrice)
	}
	if err := b.cfg.Catalog.Allows(&dht.Listing{Payout: d.offer.PayTo}); err != nil {
		return err
	}
	return b.cfg.Wallet.Book.Affords(d.intent.Allowance, d.offer.Amount)
}

// prepareChannel fails with escrow.ErrOtherScheme if the call is better paid by the exact terms, which may be zero.
func (b *Buyer) prepareChannel(ctx context.Context, o call.Order, d *urlDeal, exact outside.Terms) (err error) {
	chosen := o.Scheme() == call.ChannelScheme
	d.terms, err = d.first.ChannelTerms(*b.cfg.Wallet.Chain)
	if o.Scheme() == escrow.Exact || err != nil && !chosen {
		return escrow.ErrOtherScheme
	}
	if err == nil {
		d.scheme, err = b.cfg.Schemes.Named(call.ChannelScheme)
	}
	if err != nil {
		return err
	}
	in := &d.intent
	in.Home = identity.NodeKey(identity.Digest("origin", d.request.Origin()))
	in.URL = escrow.URL{Method: d.request.Method, Address: d.request.Name(), Guarded: in.Allowance != "", MinDeposit: d.terms.MinDeposit}
	in.Listed, in.Quoted, in.Chosen = d.terms.Offer, true, chosen || exact.Amount == 0
	challenge := outside.Challenge(d.terms, exact)
	in.Challenge = func(context.Context) (string, error) { return challenge, nil }
	d.offer, err = d.scheme.Prepare(ctx, *in)
	return err
}

func (b *Buyer) planURL(ctx context.Context, o call.Order) (call.Plan, error) {
	d, err := b.askURL(ctx, o)
	plan := call.Plan{Name: d.request.Name(), Capability: d.request.Method}
	if err != nil {
		return plan, err
	}
	if d.free() {
		_, err := d.first.Result()
		return plan, err
	}
	plan.Price, plan.PayTo, plan.Scheme = d.offer.Amount, d.offer.PayTo.Hex(), d.scheme.Name()
	return plan, d.scheme.CanPay(ctx, d.intent, d.offer)
}

// buyURL is buy for a URL. It signs once, and stores the paid request before that leaves.
func (b *Buyer) buyURL(ctx context.Context, o call.Order, c *openCall) (*call.Result, error) {
	d, err := b.askURL(ctx, o)
	c.setSeller(identity.AgentID{}, d.request.Name())
	if err != nil {
		return nil, err
	}
	if d.free() {
		result, err := d.first.Result()
		answer := call.Answer{ProtocolVersion: call.ProtocolVersion, Status: call.Completed, Result: result}
		return &call.Result{ID: o.ID, Answer: answer}, err
	}
	p := &paidCall{Buyer: b, open: c, id: o.ID}
	err = p.authorizeURL(ctx, d)
	if errors.Is(err, escrow.ErrOtherScheme) && !d.intent.Chosen {
		o.Pay = escrow.Exact
		if err = b.agreeURL(ctx, o, &d); err == nil {
			err = p.authorizeURL(ctx, d)
		}
	}
	if err != nil {
		return nil, err
	}
	c.setPaid(true)
	return nil, p.collectURL(ctx)
}

func (p *paidCall) authorizeURL(ctx context.Context, d urlDeal) error {
	p.urlTerms = d.terms
	return d.scheme.Authorize(ctx, d.intent, d.offer, func(tx *store.Tx, charge escrow.Charge, header string) error {
		paid, err := d.terms.Pay(d.request, header, charge.Request)
		if err != nil {
			return err
		}
		p.record, p.URL = p.newPurchase(charge, outside.Timeout), &paid
		p.record.Outside = true
		return p.create(tx)
	})
}

// collectURL gets a paid URL's answer. What a transfer paid is the chain's to say, whatever the seller does.
func (p *paidCall) collectURL(ctx context.Context) (err error) {
	charge := &p.record.Payment
	if p.scheme, err = p.cfg.Schemes.Named(charge.Scheme); err != nil {
		return err
	}
	reply, failure := p.sendUntilDecided(ctx)
	if failure == nil && charge.Partial && !p.mayHaveArrived && reply.Status == http.StatusPaymentRequired {
		reply, failure = p.sendCorrected(ctx, reply)
	}
	if charge.Partial {
		p.charged, p.checked = p.chargeIn(reply, failure)
		charge.Amount = p.charged
	}
	p.awaitChain(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	answer := p.record.Answer
	answer.Status = call.Completed
	if failure == nil {
		answer.Result, failure = reply.Result()
	}
	if failure != nil {
		answer.Status, answer.Error = call.Failed, fault.From(failure)
		answer.Error.Retryable = false
	}
	if p.mayHaveArrived && reply.Status == http.StatusPaymentRequired && charge.State == escrow.Settled && charge.Amount > 0 {
		answer.Error = fault.New("answer_lost", "the seller was paid, its answer was lost on the way, and it does not give it again")
	}
	return p.finish(ctx, answer)
}

// sendCorrected sends the request once more, if its scheme can mend what the seller refused.
func (p *paidCall) sendCorrected(ctx context.Context, refusal outside.Response) (outside.Response, error) {
	header, err := p.scheme.Retry(ctx, p.record.Payment, "", refusal.Header.Get(escrow.ChallengeHeader))
	if err != nil || header == "" {
		return refusal, err
	}
	if *p.URL, err = p.urlTerms.Pay(*p.URL, header, p.record.Payment.Request); err != nil {
		return refusal, err
	}
	return p.sendUntilDecided(ctx)
}

// chargeIn returns what a call on a channel cost. Only the seller can say, and never more than the ceiling.
func (p *paidCall) chargeIn(reply outside.Response, failure error) (amount money.Amount, known bool) {
	ceiling := p.record.Payment.Ceiling
	if failure != nil {
		return 0, false
	}
	if amount, said := reply.Charged(); said {
		return min(amount, ceiling), true
	}
	if unused, said := reply.Unused(*p.URL); said && p.mayHaveArrived {
		return ceiling.Minus(unused), true
	}
	// By the standard, a request that is refused costs nothing.
	return 0, reply.Status >= http.StatusBadRequest && !p.mayHaveArrived
}

// sendUntilDecided repeats the one signed request while its answer is lost or undecided, and the payment can cost money.
func (p *paidCall) sendUntilDecided(ctx context.Context) (reply outside.Response, err error) {
	transport := p.cfg.URLs.transport(call.OwnerOf(p.open.id) != "")
	for lost, started := 0, time.Now(); ; {
		reply, err = p.URL.Send(ctx, transport)
		if err == nil && !reply.Undecided() || err != nil && !fault.Is(err, "url_unreachable") {
			return reply, err
		}
		if err == nil {
			err = fault.New("url_unreachable", "the seller kept answering %d", reply.Status)
		}
		if reply.Status != http.StatusAccepted {
			lost++
		}
		p.mayHaveArrived = true
		memory.Replies.Release(ctx)
		// A seller that is still at work settles first, and then cannot do the work twice.
		p.awaitChain(ctx)
		if lost == mostLostAnswers || time.Since(started) > outside.Timeout || !p.record.Payment.State.MayCost() {
			return reply, err
		}
		if stopped := work.Sleep(ctx, time.Second); stopped != nil {
			return reply, errors.Join(stopped, err)
		}
	}
}

// awaitChain waits a while for the payment to be decided. One that is not goes on being watched.
func (p *paidCall) awaitChain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Wallet.SettleWait)
	defer cancel()
	if charge, err := p.scheme.Secure(ctx, p.record.Payment); err == nil {
		p.record.Payment = charge
	}
}

// urlReceipt stands where a seller's signed receipt would, and holds what this node saw on the chain.
type urlReceipt struct {
	RequestID   string         `json:"request_id"`
	URL         string         `json:"url"`
	Amount      money.Amount   `json:"amount_atomic"`
	PayTo       common.Address `json:"pay_to"`
	Settlement  escrow.State   `json:"settlement"`
	Transaction common.Hash    `json:"transaction,omitzero"`
	Notice      string         `json:"notice"`
}

func (p purchase) urlReceipt() []byte {
	return escrow.Marshal(urlReceipt{
		RequestID: p.Answer.RequestID, URL: p.Capability, Amount: p.Payment.Amount, PayTo: p.Payment.To,
		Settlement: p.Payment.State, Transaction: p.Payment.Transaction, Notice: call.OutsideNotice,
	})
}
