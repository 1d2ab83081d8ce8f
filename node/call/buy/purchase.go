package buy

import (
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"slices"
	"time"

	"hanse/dht/fee"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/outside"
	"hanse/node/catalog"
)

const (
	// A purchase is kept as long as its charge says, a delivery until the purchase ends, and a result for KeepResults.
	purchasePrefix = "purchase/"
	deliveryPrefix = "purchase-delivery/"
	resultPrefix   = "purchase-result/"
	// These lead to a purchase's id: from its request id, from its time, newest first, and from its account and time.
	byRequestPrefix = "purchase-request/"
	byTimePrefix    = "purchase-time/"
	byAccountPrefix = "purchase-account/"
	// paidPrefix marks for good the id of a paid call whose record will expire.
	paidPrefix = "purchase-paid/"
	// refundDuePrefix lists the failed purchases whose refund this node has not seen on the chain.
	refundDuePrefix = "purchase-refund-due/"
)

// purchase is the buyer's record of a call. One that cost nothing has no Payment, and is kept for call.KeepFree.
type purchase struct {
	Created    time.Time        `json:"created"`
	OrderHash  string           `json:"order_hash"`
	Agent      identity.AgentID `json:"agent,omitzero"`
	Capability string           `json:"capability"`
	Payment    escrow.Charge    `json:"payment,omitzero"`
	// WaitSeconds is how long after Created a caller is kept waiting.
	WaitSeconds int64 `json:"patience"`
	// Answer has no result, and is pending until the call has ended.
	Answer call.Answer `json:"answer"`
	// Refund is what this node has itself seen of a failed call's money.
	Refund call.RefundStatus `json:"refund,omitempty"`
	// Next is the id of the purchase with which the call moved on to another seller.
	Next string `json:"next,omitzero"`
	// Job is the Escrow's own state, where a house holds the price.
	Job        []byte `json:"job,omitzero"`
	JobStarted bool   `json:"job_started,omitzero"`
	// Outside marks a paid call to a URL, which stands in Capability.
	Outside bool `json:"outside,omitzero"`
	// Refusal is why no seller took the call.
	Refusal       *fault.Error `json:"refusal,omitzero"`
	RefusalStatus int          `json:"refusal_status,omitzero"`
}

// delivery is what it takes to send a request again after a restart.
type delivery struct {
	Home  call.Home        `json:"home,omitzero"`
	Agent identity.AgentID `json:"agent,omitzero"`
	// Manifest is stored under ManifestHash, except in a delivery of format 1.
	Manifest     []byte        `json:"manifest,omitzero"`
	ManifestHash identity.Hash `json:"manifest_hash,omitzero"`
	Fee          *fee.Fee      `json:"fee,omitzero"`
	Request      call.Request  `json:"request,omitzero"`
	// Payment is the header that pays.
	Payment string `json:"payment,omitzero"`
	// URL takes the place of the rest for a call outside the network, and Job for an escrowed one.
	URL *outside.Request `json:"url,omitzero"`
	Job []byte           `json:"job,omitzero"`
}

func newDelivery(o call.Order, offer catalog.Offer) delivery {
	d := delivery{
		Home: call.ServerOf(offer.Listing), Agent: offer.Agent, Manifest: offer.Manifest.Raw, Fee: offer.Fee,
		Request: call.Request{Capability: offer.Capability.ID, Input: o.Input},
	}
	if offer.Remembered != nil {
		d.Request.Listed = call.HashListed(offer.Remembered)
	}
	if o.MaxPrice != nil && offer.Capability.Quoted() {
		d.Request.Budget.MaxPriceUSD = new(float64(*o.MaxPrice) / float64(money.USD))
	}
	return d
}

// create stores a new paid purchase. lifetime is what expire will be given.
func (p purchase) create(tx *store.Tx, id string, lifetime time.Duration) error {
	p.index(tx, id, call.IndexLifetime(lifetime))
	return tx.Save(purchasePrefix+id, p)
}

func (p purchase) index(tx *store.Tx, id string, lifetime time.Duration) {
	for _, key := range p.indexKeys(id) {
		tx.SetFor(key, []byte(id), lifetime)
	}
}

// indexKeys lead to the purchase: from the operator's history, its own account's, and its request id.
func (p purchase) indexKeys(id string) []string {
	tail := store.Descending(p.Created.UnixNano()) + id
	keys := slices.Compact([]string{historyPrefix("") + tail, historyPrefix(call.OwnerOf(id)) + tail})
	if p.Payment.Scheme != "" {
		keys = append(keys, byRequestPrefix+p.Answer.RequestID)
	}
	return keys
}

// paidKey is short, since there is one for each call.
func paidKey(id string) string {
	digest := identity.Digest("paid", id)
	return paidPrefix + string(digest[:16])
}

// expire lets an ended purchase go after its lifetime, if it has one. The id of its call still never pays again.
func (p purchase) expire(tx *store.Tx, id, callID string, lifetime time.Duration) error {
	if lifetime == 0 {
		return tx.Save(purchasePrefix+id, p)
	}
	if call.NeedsNewIndex(p.Created) {
		p.index(tx, id, lifetime)
	}
	if p.Payment.Amount > 0 || p.Payment.State == escrow.Pending {
		tx.Set(paidKey(callID), nil)
	}
	value, err := json.Marshal(p)
	tx.Archive(purchasePrefix+id, value, lifetime)
	return err
}

// checkUnpaid refuses an id that has no record any more, and has paid.
func (b *Buyer) checkUnpaid(id string) error {
	_, err := b.cfg.Store.Get(paidKey(id))
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	gone := fault.New("result_expired", "the call %s was paid for, and its result and receipt are no longer kept; another id buys it again", call.OwnerOf(id).Short(id))
	gone.Charged = true
	return gone
}

func historyPrefix(account call.Account) string {
	if account == "" {
		return byTimePrefix
	}
	return byAccountPrefix + account.Prefix()
}

// purchase loads a record, with its payment as it stands now.
func (b *Buyer) purchase(id string) (purchase, error) {
	record, err := store.Load[purchase](b.cfg.Store, purchasePrefix+id)
	if err == nil {
		record.Payment, err = b.cfg.Schemes.Refresh(record.Payment)
	}
	return record, err
}

// keepUnpaid stores how a call that cost nothing ended.
func (b *Buyer) keepUnpaid(c *openCall) {
	s := c.summary()
	record := purchase{Created: s.Created, OrderHash: c.hash(), Agent: s.Agent, Capability: s.Capability, Answer: call.Answer{Status: call.Failed}}
	if c.refusal != nil {
		record.Refusal = fault.From(c.refusal)
		record.RefusalStatus = record.Refusal.Status
	} else {
		record.Answer = c.result.Answer
		record.Answer.Result = nil
	}
	err := b.cfg.Store.Update(func(tx *store.Tx) error {
		// A payment's record must stand, even one that reported a failed commit.
		if old, err := store.Load[purchase](tx, purchasePrefix+c.id); err == nil && old.Payment.Scheme != "" && c.refusal != nil {
			return nil
		}
		record.index(tx, c.id, call.KeepFree)
		if record.Answer.Status == call.Completed {
			tx.SetFor(resultPrefix+c.id, c.result.Result, call.KeepFree)
		}
		return tx.SaveFor(purchasePrefix+c.id, record, call.KeepFree)
	})
	if err != nil {
		b.cfg.Log.Warn("cannot keep a free call's result", "call", c.id, "error", err)
	}
}

func boughtName(id string) string { return identity.Digest("bought", id).String() }

// manifestPrefix holds, by hash, the manifests that open purchases were made under.
const manifestPrefix = "purchase-manifest/"

// saveDelivery stores each manifest once, under its hash, since it can be far longer than the rest of a purchase.
func (p *paidCall) saveDelivery(tx *store.Tx) error {
	d := &p.delivery
	if d.Manifest != nil {
		d.ManifestHash = sha256.Sum256(d.Manifest)
		if !p.manifests.Contains(d.ManifestHash) {
			tx.Set(manifestPrefix+d.ManifestHash.String(), d.Manifest)
		}
	}
	stored := *d
	stored.Manifest = nil
	return tx.Save(deliveryPrefix+p.id, stored)
}

func loadDelivery(r store.Reader, id string) (delivery, error) {
	d, err := store.Load[delivery](r, deliveryPrefix+id)
	if err != nil || d.ManifestHash == (identity.Hash{}) {
		return d, err
	}
	d.Manifest, err = r.Get(manifestPrefix + d.ManifestHash.String())
	if errors.Is(err, store.ErrNotFound) {
		// That error would say that the purchase has ended.
		return d, errors.New("the purchase's manifest is missing from the store")
	}
	return d, err
}

// dropUnusedManifests must come before the first call.
func dropUnusedManifests(db *store.Store) error {
	hashes, err := store.Keys(db, manifestPrefix)
	if err != nil || len(hashes) == 0 {
		return err
	}
	open, err := store.LoadAll[struct {
		Hash string `json:"manifest_hash"`
	}](db, deliveryPrefix)
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for _, d := range open {
		used[d.Hash] = true
	}
	var unused []string
	for _, hash := range hashes {
		if !used[hash] {
			unused = append(unused, manifestPrefix+hash)
		}
	}
	// What does not fit a commit waits for the next start, as all does on a full disk.
	const mostAtOnce = 4096
	_ = db.Delete(unused[:min(len(unused), mostAtOnce)]...)
	return nil
}
