package call

import (
	"context"
	"errors"
	"time"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/catalog"
)

const (
	// A purchase is kept for good, a delivery until the purchase ends, and a result for KeepResults.
	purchasePrefix = "purchase/"
	deliveryPrefix = "purchase-delivery/"
	resultPrefix   = "purchase-result/"
	// These lead to a purchase's id: from its request id, from its time, newest first, and from its account and time.
	byRequestPrefix = "purchase-request/"
	byTimePrefix    = "purchase-time/"
	byAccountPrefix = "purchase-account/"
)

// purchase is the buyer's record of a call. One that cost nothing has no Payment, and is kept for keepFree.
type purchase struct {
	Created    time.Time        `json:"created"`
	OrderHash  string           `json:"order_hash"`
	Agent      identity.AgentID `json:"agent"`
	Capability string           `json:"capability"`
	Payment    escrow.Ref       `json:"payment"`
	// Patience is how long a caller is kept waiting, in seconds.
	Patience int64 `json:"patience"`
	// Answer has no result, and is pending until the purchase ends.
	Answer Answer `json:"answer"`
	// Refund is what this node has itself seen of a failed call's money.
	Refund RefundStatus `json:"refund,omitempty"`
	// Refusal is why no seller took the call.
	Refusal       *fault.Error `json:"refusal,omitzero"`
	RefusalStatus int          `json:"refusal_status,omitzero"`
}

// delivery is what it takes to send a request again after a restart.
type delivery struct {
	ID       string           `json:"id"`
	Home     Home             `json:"home"`
	Agent    identity.AgentID `json:"agent"`
	Manifest []byte           `json:"manifest"`
	Request  Request          `json:"request"`
	Payment  string           `json:"payment"`
}

func newDelivery(o Order, offer catalog.Offer) delivery {
	d := delivery{
		ID: o.ID, Home: Home{offer.Home, offer.Addrs}, Agent: offer.Agent, Manifest: offer.Manifest.Raw,
		Request: Request{Capability: offer.Capability.ID, Input: o.Input},
	}
	if o.MaxPrice != nil && offer.Capability.Quoted() {
		d.Request.Budget.MaxPriceUSD = new(float64(*o.MaxPrice) / float64(money.USD))
	}
	return d
}

// pay signs once, and stores the signature with its reservation before it leaves.
func (b *Buyer) pay(ctx context.Context, o Order, d *delivery, offer catalog.Offer, terms x402.Offer) error {
	nonce, err := b.nextNonce(o.ID)
	if err != nil {
		return err
	}
	defer b.cfg.Custody.takeTurn()()
	head, err := b.cfg.canPay(ctx, terms.Amount)
	if err != nil {
		return err
	}
	// A block may have come while the seller was asked for its price.
	if err := b.catalog.Allows(offer.Listing); err != nil {
		return err
	}
	transfer, err := b.cfg.Rail.Sign(b.cfg.Wallet, terms.PayTo, terms.Amount, nonce, time.Now().Add(b.cfg.SignFor))
	if err != nil {
		return err
	}
	d.Payment = x402.PaymentHeader(*b.cfg.Chain, terms, transfer)
	id := requestID(d.Home.Node, string(transfer.Name()), terms.Extra[secretMember])
	payment := escrow.Payment{Kind: escrow.Spending, Transfer: transfer, Request: id, Since: head, Allowance: string(AccountOf(ctx))}
	record := purchase{
		Created: time.Now().UTC(), OrderHash: o.hash(), Agent: d.Agent, Capability: d.Request.Capability, Payment: payment.Ref(),
		Patience: int64((b.cfg.SignFor + offer.Capability.Timeout + time.Minute).Seconds()),
		Answer:   Answer{ProtocolVersion: protocolVersion, RequestID: id, TraceID: id, Status: Pending},
	}
	b.cfg.Files.paid.Remove(boughtName(o.ID))
	return b.cfg.Book.Record(payment, func(tx *store.Tx) error {
		tx.Set(byRequestPrefix+id, []byte(o.ID))
		for _, key := range timeKeys(o.ID, record.Created) {
			tx.Set(key, []byte(o.ID))
		}
		return errors.Join(tx.Save(purchasePrefix+o.ID, record), tx.Save(deliveryPrefix+o.ID, d))
	})
}

// keepUnpaid stores how a call that cost nothing ended.
func (b *Buyer) keepUnpaid(a *attempt) {
	s := a.described()
	record := purchase{Created: s.Created, OrderHash: a.hash, Agent: s.Agent, Capability: s.Capability, Answer: Answer{Status: Failed}}
	if a.refusal != nil {
		record.Refusal = fault.From(a.refusal)
		record.RefusalStatus = record.Refusal.Status
	} else {
		record.Answer, record.Answer.Result = a.result.Answer, nil
	}
	err := b.cfg.Store.Update(func(tx *store.Tx) error {
		// A payment's record must stand, even one that reported a failed commit.
		if old, err := store.Load[purchase](tx, purchasePrefix+a.id); err == nil && old.Payment != "" && a.refusal != nil {
			return nil
		}
		for _, key := range timeKeys(a.id, record.Created) {
			tx.SetFor(key, []byte(a.id), keepFree)
		}
		if record.Answer.Status == Completed {
			tx.SetFor(resultPrefix+a.id, a.result.Result, keepFree)
		}
		return tx.SaveFor(purchasePrefix+a.id, record, keepFree)
	})
	if err != nil {
		b.cfg.Log.Warn("cannot keep a free call's result", "call", a.id, "error", err)
	}
}

func (b *Buyer) purchase(id string) (purchase, escrow.Payment, error) {
	record, err := store.Load[purchase](b.cfg.Store, purchasePrefix+id)
	if err != nil || record.Payment == "" {
		return record, escrow.Payment{}, err
	}
	payment, err := b.cfg.Book.Get(record.Payment)
	return record, payment, err
}
