package call

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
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
	// These two lead to a purchase's id: from its request id, and from its time, newest first.
	byRequestPrefix = "purchase-request/"
	byTimePrefix    = "purchase-time/"
)

// purchase is the buyer's record of a paid call.
type purchase struct {
	OrderHash  string           `json:"order_hash"`
	Agent      identity.AgentID `json:"agent"`
	Capability string           `json:"capability"`
	Payment    escrow.Ref       `json:"payment"`
	// Patience is how long a caller is kept waiting, in seconds.
	Patience int64 `json:"patience"`
	// Answer has no result, and is pending until the purchase ends.
	Answer Answer `json:"answer"`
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

// pay signs once, and stores the signature with its reservation before it leaves.
func (b *Buyer) pay(ctx context.Context, o Order, d delivery, offer catalog.Offer, terms x402.Offer) error {
	nonce, err := b.nextNonce(o.ID)
	if err != nil {
		return err
	}
	head, err := b.cfg.canPay(ctx, terms.Amount)
	if err != nil {
		return err
	}
	transfer, err := b.cfg.Rail.Sign(b.cfg.Wallet, terms.PayTo, terms.Amount, nonce, time.Now().Add(b.cfg.SignFor))
	if err != nil {
		return err
	}
	d.Payment = x402.PaymentHeader(*b.cfg.Chain, terms, transfer)
	id := requestID(d.Home.Node, string(transfer.Name()), terms.Extra[secretMember])
	payment := escrow.Payment{Kind: escrow.Spending, Transfer: transfer, Request: id, Since: head}
	record := purchase{
		OrderHash: o.hash(), Agent: d.Agent, Capability: d.Request.Capability, Payment: payment.Ref(),
		Patience: int64((b.cfg.SignFor + offer.Capability.Timeout + time.Minute).Seconds()),
		Answer:   Answer{ProtocolVersion: protocolVersion, RequestID: id, TraceID: id, Status: Pending},
	}
	err = b.cfg.Book.Record(payment, func(tx *store.Tx) error {
		tx.Set(byRequestPrefix+id, []byte(o.ID))
		tx.Set(fmt.Sprintf("%s%016x%s", byTimePrefix, math.MaxInt64-time.Now().UnixNano(), id), []byte(o.ID))
		return errors.Join(tx.Save(purchasePrefix+o.ID, record), tx.Save(deliveryPrefix+o.ID, d))
	})
	if err == nil {
		b.collect(d)
	}
	return err
}

func (b *Buyer) purchase(id string) (purchase, escrow.Payment, error) {
	record, err := store.Load[purchase](b.cfg.Store, purchasePrefix+id)
	if err != nil {
		return record, escrow.Payment{}, err
	}
	payment, err := b.cfg.Book.Get(record.Payment)
	return record, payment, err
}

// Await waits for a paid call, named by its id or its request id, and returns how it stands.
func (b *Buyer) Await(ctx context.Context, id string) (*Result, error) {
	if own, err := b.cfg.Store.Get(byRequestPrefix + id); err == nil {
		id = string(own)
	}
	record, _, err := b.purchase(id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fault.New(http.StatusNotFound, "not_found", "this node has signed no payment for a call %.80q", id)
	}
	if err != nil {
		return nil, errUnknown(id, err)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(record.Patience)*time.Second)
	defer cancel()
	b.purchases.wait(ctx, id)

	record, payment, err := b.purchase(id)
	if err != nil {
		return nil, errUnknown(id, err)
	}
	answer := record.Answer
	switch answer.Status {
	case Pending:
		answer.Error = &fault.Error{
			Code: "outcome_unknown", Retryable: true,
			Message: fmt.Sprintf("the seller has not answered yet, and the node keeps asking; do not pay again, but run `hanse calls %s`", id),
		}
	case Completed:
		if answer.Result, err = b.cfg.Store.Get(resultPrefix + id); errors.Is(err, store.ErrNotFound) {
			answer.Error = &fault.Error{Code: "result_expired", Message: "the result is no longer kept; its receipt is"}
		} else if err != nil {
			return nil, errUnknown(id, err)
		}
	case Failed:
		b.refreshRefund(ctx, &answer)
	}
	if answer.Error != nil {
		answer.Error.Charged, answer.Error.RequestID = mayCost(payment), answer.RequestID
	}
	return &Result{ID: id, Agent: record.Agent, Answer: answer}, nil
}

// refreshRefund shows the seller's latest word on a refund, if the seller gives it quickly.
func (b *Buyer) refreshRefund(ctx context.Context, answer *Answer) {
	if first, err := VerifyReceipt(answer.Receipt, b.cfg.Network); err == nil && first.Refund != nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if latest, err := b.homes.Receipt(ctx, b.cfg.Network, answer.RequestID); err == nil {
			answer.Receipt = latest
		}
	}
}

// Summary is one line of the buyer's history.
type Summary struct {
	ID         string           `json:"id"`
	RequestID  string           `json:"request_id"`
	Created    time.Time        `json:"created"`
	Agent      identity.AgentID `json:"agent_id"`
	Capability string           `json:"capability"`
	Status     Status           `json:"status"`
	Amount     money.Amount     `json:"amount_atomic"`
	Settlement escrow.State     `json:"settlement"`
}

// Recent lists the latest paid calls, newest first.
func (b *Buyer) Recent(limit int) ([]Summary, error) {
	var ids []string
	seen := map[string]bool{}
	err := b.cfg.Store.Scan(byTimePrefix, "", func(_ string, id []byte) error {
		if len(ids) == limit {
			return store.Stop
		}
		if !seen[string(id)] {
			ids, seen[string(id)] = append(ids, string(id)), true
		}
		return nil
	})
	summaries := make([]Summary, len(ids))
	for i, id := range ids {
		record, payment, bad := b.purchase(id)
		err = cmp.Or(err, bad)
		summaries[i] = Summary{
			ID: id, RequestID: payment.Request, Created: payment.Created, Agent: record.Agent, Capability: record.Capability,
			Status: record.Answer.Status, Amount: payment.Transfer.Amount, Settlement: payment.Outcome.State,
		}
	}
	return summaries, err
}
