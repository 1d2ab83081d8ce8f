package call

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/catalog"
)

const (
	// mostSellers bounds how many homes one call asks.
	mostSellers = 8
	// askTimeout is how long a home may take over a 402, and what a free call gets beyond its own limit.
	askTimeout = 12 * time.Second
)

// Buyer makes this node's calls.
type Buyer struct {
	cfg         Config
	catalog     catalog.Catalog
	homes       Homes
	purchases   *workers
	keys        keylock.Locks[string]
	nonceSecret []byte
}

// NewBuyer takes up the paid calls that the last run left open.
func NewBuyer(cfg Config, catalog catalog.Catalog, homes Homes) (*Buyer, error) {
	secret, err := loadNonceSecret(cfg.Store)
	if err != nil {
		return nil, err
	}
	b := &Buyer{nonceSecret: secret, cfg: cfg, catalog: catalog, homes: homes, purchases: newWorkers()}
	open, err := store.LoadAll[delivery](cfg.Store, deliveryPrefix)
	for _, d := range open {
		b.collect(d)
	}
	return b, err
}

// Refuse turns away new calls, for a shutdown.
func (b *Buyer) Refuse() { b.purchases.refuse() }

// Close interrupts the open calls. The next start takes them up.
func (b *Buyer) Close() { b.purchases.close() }

// Order asks for one call.
type Order struct {
	// ID names a paid call. An order with the same ID gets the first one's answer, and pays nothing.
	ID string `json:"id,omitempty"`
	// Target is a capability, an agent id or an agent's name.
	Target string `json:"target"`
	// Capability chooses among an agent's capabilities.
	Capability string         `json:"capability,omitempty"`
	Input      jsontext.Value `json:"input"`
	MaxPrice   *money.Amount  `json:"max_price_atomic,omitzero"`
}

// Result is an answer as the buyer's node checked it.
type Result struct {
	ID    string           `json:"id,omitempty"`
	Agent identity.AgentID `json:"agent_id"`
	Answer
}

var orderID = regexp.MustCompile(`^[[:graph:]]{1,200}$`)

// Call picks a seller, pays and returns the answer. An error means that no payment was signed, unless
// it says that it charged.
func (b *Buyer) Call(ctx context.Context, o Order) (*Result, error) {
	o.ID = cmp.Or(o.ID, NewID())
	if !orderID.MatchString(o.ID) {
		return nil, fault.New(http.StatusBadRequest, "bad_request", "a call's id is 1 to 200 ASCII characters without spaces")
	}
	if !o.Input.IsValid() {
		return nil, fault.New(http.StatusBadRequest, "invalid_input", "the input is missing or is not valid JSON")
	}
	unlock, err := b.keys.Lock(ctx, o.ID)
	if err != nil {
		return nil, err
	}
	free, err := b.place(ctx, o)
	unlock()
	if free != nil || err != nil {
		return free, err
	}
	return b.Await(ctx, o.ID)
}

// NewID makes an id for a caller that gave none.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }

func (o Order) hash() string {
	return digest(o.Target, o.Capability, contentHash("", o.Input)).String()
}

// place returns a result if no payment was needed. With neither result nor error, a purchase is on disk.
func (b *Buyer) place(ctx context.Context, o Order) (*Result, error) {
	switch earlier, payment, err := b.purchase(o.ID); {
	case errors.Is(err, store.ErrNotFound):
	case err != nil:
		return nil, err
	case earlier.OrderHash != o.hash():
		return nil, fault.New(http.StatusConflict, "id_reused", "the id %s belongs to a call with another target or input", o.ID)
	case mayCost(payment):
		return nil, nil
	default:
		// Its payment can never land, so the id is free for another try once its worker has said so.
		if b.purchases.wait(ctx, o.ID); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	if err := b.purchases.accepting(); err != nil {
		return nil, err
	}
	offers, err := b.offers(ctx, o)
	if err != nil {
		return nil, err
	}
	var refusals []error
	asked := 0
	for _, offer := range offers {
		err := b.suits(o, offer)
		if err == nil {
			var result *Result
			var done bool
			if result, done, err = b.try(ctx, o, offer); done {
				return result, err
			}
			b.catalog.Directory.Forget(offer.Agent)
			asked++
		}
		b.cfg.Log.Debug("passed over a seller", "agent", offer.Agent, "why", err)
		if refusals = append(refusals, err); asked == mostSellers || ctx.Err() != nil {
			break
		}
	}
	return nil, noSeller(refusals)
}

func mayCost(p escrow.Payment) bool {
	return p.Outcome.State == escrow.Pending || p.Outcome.State == escrow.Settled
}

// offers takes the target as a capability first, and then as an agent.
func (b *Buyer) offers(ctx context.Context, o Order) ([]catalog.Offer, error) {
	byID := strings.HasPrefix(o.Target, identity.AgentPrefix)
	if !byID && o.Capability == "" {
		offers, err := b.catalog.Search(ctx, catalog.Query{Capability: o.Target})
		if len(offers) > 0 || (err != nil && !fault.Is(err, "bad_capability")) {
			return offers, err
		}
	}
	// A capability that nobody offers must not fall to an agent whose name merely resembles it.
	listing, err := b.catalog.Resolve(ctx, o.Target)
	if !byID && (fault.Is(err, "not_found") || (err == nil && o.Target != listing.Manifest.Slug() && !strings.EqualFold(o.Target, listing.Manifest.Name))) {
		err = fault.New(http.StatusNotFound, "not_found", "no agent offers or is named %.80q; its service or its node may be down", o.Target)
	}
	if err != nil {
		return nil, err
	}
	capability, err := Choose(listing.Manifest, o.Capability)
	return []catalog.Offer{{Listing: listing, Capability: capability}}, err
}

// suits makes the refusals that need no word with the seller.
func (b *Buyer) suits(o Order, offer catalog.Offer) error {
	if _, err := Fit(offer.Manifest, offer.Capability.ID, o.Input); err != nil {
		return err
	}
	price := offer.Capability.Price
	switch {
	case price == 0:
		return nil
	case o.MaxPrice != nil && price > *o.MaxPrice:
		return fault.New(http.StatusConflict, "price_above_max", "%s costs %s, which is over the maximum of %s", offer.Manifest.Name, price, *o.MaxPrice)
	case b.cfg.Rail == nil:
		return ErrNoChain
	}
	budget, err := b.cfg.Book.Budget()
	if err != nil {
		return err
	}
	return budget.Allows(price)
}

// noSeller reports the best seller's refusal, preferring one that is not about the input: a seller
// whose schema does not fit was never a candidate.
func noSeller(refusals []error) error {
	best := refusals[0]
	for _, refusal := range refusals {
		if !fault.Is(refusal, "invalid_input") {
			best = refusal
			break
		}
	}
	report := *fault.From(best)
	if len(refusals) > 1 {
		report.Message = fmt.Sprintf("none of %d sellers could take the call; the best said: %s", len(refusals), report.Message)
	}
	return &report
}

// try asks one seller. Unless done, it refused and nothing was signed, so another can be asked.
func (b *Buyer) try(ctx context.Context, o Order, offer catalog.Offer) (result *Result, done bool, err error) {
	d := delivery{
		ID: o.ID, Home: Home{offer.Home, offer.Addrs}, Agent: offer.Agent, Manifest: offer.Manifest.Raw,
		Request: Request{Capability: offer.Capability.ID, Input: o.Input},
	}
	patience := askTimeout
	if offer.Capability.Price == 0 {
		patience += offer.Capability.Timeout
	}
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := b.send(asking, d)
	switch {
	case err != nil:
		return nil, false, err
	case reply.Status == http.StatusOK:
		answer, err := b.check(d, offer.Capability, reply.Body, nil)
		if err != nil {
			return nil, false, err
		}
		return &Result{Agent: offer.Agent, Answer: answer}, true, nil
	case reply.Status != http.StatusPaymentRequired:
		return nil, false, reply.refusal()
	}
	terms, err := b.agree(offer, reply.Challenge)
	if err != nil {
		return nil, false, err
	}
	return nil, true, b.pay(ctx, o, d, offer, terms)
}

// agree holds a 402 to the signed listing.
func (b *Buyer) agree(offer catalog.Offer, challenge string) (terms x402.Offer, err error) {
	if offer.Capability.Price > 0 {
		if terms, err = x402.ReadChallenge(challenge, *b.cfg.Chain); err != nil {
			return terms, fault.New(http.StatusConflict, "bad_challenge", "%s cannot be paid from this node: %v", offer.Manifest.Name, err)
		}
	}
	if terms.Amount == 0 || terms.Amount > offer.Capability.Price || terms.PayTo != offer.Payout {
		changed := fault.New(http.StatusConflict, "bad_challenge", "%s asks for another price or wallet than its listing shows", offer.Manifest.Name)
		changed.Retryable = true
		return terms, changed
	}
	return terms, nil
}

func (b *Buyer) send(ctx context.Context, d delivery) (Reply, error) {
	body, err := json.Marshal(d.Request)
	if err != nil {
		return Reply{}, err
	}
	return b.homes.Execute(ctx, d.Home, d.Agent, body, d.Payment, "")
}
