package buy

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/call"
	"hanse/node/catalog"
)

// askTimeout is how long a home may take over a 402, and what a call gets beyond its own limit.
const askTimeout = 12 * time.Second

// deal is a price that a seller has agreed to, and the scheme that is to pay it.
type deal struct {
	scheme escrow.Scheme
	intent escrow.Intent
	offer  escrow.Offer
}

// Plan makes all of a call's checks, and stops before a payment is signed or a service is given work.
func (b *Buyer) Plan(ctx context.Context, o call.Order) (plan call.Plan, err error) {
	if err := o.Check(); err != nil {
		return plan, err
	}
	if call.IsURL(o.Target) {
		return b.planURL(ctx, o)
	}
	err = b.eachSeller(ctx, o, false, func(offer catalog.Offer) (done bool, err error) {
		plan = call.Plan{Agent: offer.Agent, Name: offer.Manifest.Name, Capability: offer.Capability.ID, PayTo: offer.Payout.Hex(), Score: offer.Score}
		if offer.Capability.Price == 0 {
			return true, nil
		}
		if o.Escrowed() {
			deposit, done, err := b.cfg.Escrow.AgreeJob(ctx, o, offer)
			if err != nil {
				return done, err
			}
			plan.Price, plan.House = offer.Capability.Price, &deposit.House
			return true, b.cfg.Wallet.CanPay(ctx, plan.Price)
		}
		deal, err := b.agree(ctx, b.cfg.Schemes, b.intent(ctx, o, newDelivery(o, offer), offer), o, offer)
		if err != nil {
			return false, err
		}
		plan.Price, plan.Scheme = deal.offer.Amount, deal.scheme.Name()
		return true, deal.scheme.CanPay(ctx, deal.intent, deal.offer)
	})
	return plan, err
}

// callPaid signs once, stores the signature before it leaves, and collects the answer.
func (b *Buyer) callPaid(ctx context.Context, o call.Order, offer catalog.Offer, p *paidCall) (done bool, err error) {
	o.ID = p.id
	unpaid := p.delivery
	intent := b.intent(ctx, o, unpaid, offer)
	intent.NewID = p.open.unnamed && !p.open.wasPlaced()
	done, err = b.payBy(ctx, b.cfg.Schemes, intent, o, offer, p)
	if done || !fault.Is(err, "payment_refused") {
		return done, err
	}
	// It was paid with no 402, by a listing that may be out of date.
	intent = b.intent(ctx, o, unpaid, offer)
	intent.Quoted = true
	return b.payBy(ctx, b.cfg.Schemes, intent, o, offer, p)
}

// payBy pays by the first of the schemes that can.
func (b *Buyer) payBy(ctx context.Context, schemes escrow.Schemes, intent escrow.Intent, o call.Order, offer catalog.Offer, p *paidCall) (done bool, err error) {
	deal, err := b.agree(ctx, schemes, intent, o, offer)
	if err != nil {
		return false, err
	}
	// A block may have come while the seller was asked for its price.
	if err := b.cfg.Catalog.Allows(offer.Listing); err != nil {
		return true, err
	}
	if offer.Capability.Files.Type != "" {
		b.cfg.Files.At(offer.Capability.Price).Remove(boughtName(o.ID))
	}
	err = deal.scheme.Authorize(ctx, deal.intent, deal.offer, func(tx *store.Tx, charge escrow.Charge, header string) error {
		p.record, p.Payment = p.newPurchase(charge, offer.Capability.Timeout+time.Minute), header
		return p.create(tx)
	})
	if errors.Is(err, escrow.ErrOtherScheme) {
		done, otherwise := b.payBy(ctx, schemes[slices.Index(schemes, deal.scheme)+1:], intent, o, offer, p)
		if fault.Is(otherwise, "bad_challenge") && !mayHaveRun(otherwise) {
			return done, err
		}
		return done, otherwise
	}
	if err != nil {
		return true, err
	}
	p.setRecorded(true)
	b.manifests.Add(p.ManifestHash, struct{}{})
	if b.cfg.Paid != nil && !p.record.Payment.Partial {
		b.cfg.Paid(offer.Node(), offer.Payout)
	}
	err = p.collect(ctx)
	return p.recorded, err
}

// agree finds the first scheme that suits the call, and holds its offer to the signed listing, the order and the budget.
func (b *Buyer) agree(ctx context.Context, schemes escrow.Schemes, intent escrow.Intent, o call.Order, listed catalog.Offer) (deal, error) {
	for _, scheme := range schemes {
		if intent.Chosen && scheme.Name() != o.Scheme() {
			continue
		}
		offer, err := scheme.Prepare(ctx, intent)
		if listed.Capability.Model != nil {
			offer.Amount = min(offer.Amount, listed.Capability.Price) // Its seller takes a lower ceiling than its 402 names.
		}
		switch {
		case errors.Is(err, escrow.ErrOtherScheme):
			continue
		case err != nil:
			return deal{}, err
		case offer.Amount == 0 || offer.Amount > listed.Capability.Price || offer.PayTo != listed.Payout:
			return deal{}, errChanged(listed)
		case o.MaxPrice != nil && offer.Amount > *o.MaxPrice:
			return deal{}, fault.New(call.PriceAboveMax, "%s quotes %s, which is over the maximum of %s", listed.Manifest.Name, offer.Amount, *o.MaxPrice)
		case !listed.Capability.Quoted():
			return deal{scheme, intent, offer}, nil // The listed price has been held to the budget.
		}
		return deal{scheme, intent, offer}, b.cfg.Wallet.Book.Affords(intent.Allowance, offer.Amount)
	}
	return deal{}, fault.New("bad_challenge", "%s cannot be paid by %.40q from this node; try --pay auto", listed.Manifest.Name, o.Pay)
}

func (b *Buyer) intent(ctx context.Context, o call.Order, d delivery, listed catalog.Offer) escrow.Intent {
	var once sync.Once
	var challenge string
	var refusal error
	return escrow.Intent{
		ID: o.ID, Allowance: string(call.AccountOf(ctx)), Home: listed.Node(), Agent: listed.Agent,
		Listed: escrow.Offer{
			PayTo: listed.Payout, Amount: listed.Capability.Price,
			Extra: map[string]string{call.SecretMember: rand.Text(), call.HomeMember: listed.Node().String()},
		},
		Quoted: listed.Capability.Quoted(), Metered: listed.Capability.Metered(), Chosen: o.Scheme() != "",
		Challenge: func(ctx context.Context) (string, error) {
			once.Do(func() { challenge, refusal = b.askPrice(ctx, d, listed) })
			return challenge, refusal
		},
		Request: func(offer escrow.Offer, name escrow.Name) string {
			return call.RequestID(listed.Node(), name, offer.Extra[call.SecretMember])
		},
	}
}

var errRanUnpaid = fault.New("bad_challenge", "the seller ran the call when it was asked for its price, so it may have become free; nothing was paid")

// askPrice fetches a 402's header.
func (b *Buyer) askPrice(ctx context.Context, d delivery, listed catalog.Offer) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	reply, err := b.send(ctx, d)
	if err != nil {
		return "", err
	}
	defer reply.Close()
	switch reply.Status {
	case http.StatusOK:
		return "", errRanUnpaid
	case http.StatusPaymentRequired:
		return reply.Challenge, nil
	}
	return "", reply.Refusal()
}

func errChanged(offer catalog.Offer) error {
	changed := fault.New("bad_challenge", "%s asks for another price or wallet than its listing shows", offer.Manifest.Name)
	changed.Retryable = true
	return changed
}

func (b *Buyer) send(ctx context.Context, d delivery) (call.Reply, error) {
	body, err := call.EncodeRequest(d.Request)
	if err != nil {
		return call.Reply{}, err
	}
	return b.cfg.Homes.Execute(ctx, d.Home, d.Agent, body, d.Payment, "")
}
