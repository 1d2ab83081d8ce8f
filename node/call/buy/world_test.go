package buy_test

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/dev/calltest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/call/sell"
	"hanse/node/catalog"
)

// world is a buyer, and its catalog of shops and way to them.
type world struct {
	calltest.Node
	*buy.Buyer
	t     testing.TB
	shops []*calltest.Shop
	// lately, if set, is what the buyer remembers of the catalog.
	lately buy.Catalog
	// unlists makes the catalog leave out a shop that has retracted its service.
	unlists bool
	// hangs makes every shop keep its line open and say nothing.
	hangs bool
	// killed is a shop whose line stays open, though nothing is there.
	killed *calltest.Shop

	mu       sync.Mutex
	outcomes []call.Outcome
	requests int
	// network, if set, stands between the buyer and each shop.
	network func(shop *calltest.Shop, deliver func() (call.Reply, error)) (call.Reply, error)
}

func newWorld(t testing.TB, shops int) *world {
	w := &world{Node: calltest.NewNode(t), t: t}
	for range shops {
		w.shops = append(w.shops, calltest.NewShop(t, 8, nil))
	}
	w.start()
	t.Cleanup(func() { w.Close() })
	return w
}

func (w *world) start() {
	var err error
	w.Buyer, err = buy.New(buy.Config{
		Store: w.Store, Wallet: w.Wallet, Schemes: escrow.Schemes{w.Tab}, Catalog: w, Lately: w.lately, Homes: w, Files: w.Files,
		KeepResults: time.Hour, RefundWithin: time.Hour, Log: w.Log,
		Observe: func(o call.Outcome) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.outcomes = append(w.outcomes, o)
		},
	})
	require.NoError(w.t, err)
}

func order(id, text string) call.Order {
	return call.Order{ID: id, Target: calltest.Capability, Input: []byte(strconv.Quote(text))}
}

func (w *world) call(id, text string) *call.Result {
	w.t.Helper()
	result, err := w.Call(w.t.Context(), order(id, text))
	require.NoError(w.t, err)
	return result
}

// requireSpent also checks that nothing is left reserved.
func (w *world) requireSpent(amount money.Amount) {
	w.t.Helper()
	budget, err := w.Wallet.Book.Budget()
	require.NoError(w.t, err)
	require.Equal(w.t, []money.Amount{amount, 0}, []money.Amount{budget.Spent, budget.Reserved})
}

func (w *world) setNetwork(network func(*calltest.Shop, func() (call.Reply, error)) (call.Reply, error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.network = network
}

func (w *world) Search(context.Context, catalog.Query) (offers []catalog.Offer, _ error) {
	for _, shop := range w.shops {
		if shop.Service(shop.Listing.Agent) == nil && w.unlists {
			continue
		}
		offers = append(offers, catalog.Offer{Listing: shop.Listing, Capability: &shop.Listing.Manifest.Capabilities[0], Score: new(0.5)})
	}
	return offers, nil
}

func (w *world) Resolve(context.Context, string) (*dht.Listing, error) {
	return nil, fault.New("not_found", "no such agent")
}

func (w *world) Rate(_ context.Context, listing *dht.Listing, capability *manifest.Capability) (catalog.Offer, error) {
	return catalog.Offer{Listing: listing, Capability: capability}, nil
}

func (w *world) Detail(_ context.Context, offer catalog.Offer) (catalog.Offer, error) {
	return offer, nil
}

func (w *world) Allows(*dht.Listing) error { return nil }

func (w *world) Forget(identity.AgentID) {}

// Execute turns a seller's error into a reply, as its HTTP route does.
func (w *world) Execute(ctx context.Context, home call.Home, agent identity.AgentID, body []byte, payment, _ string) (call.Reply, error) {
	shop := w.shops[slices.IndexFunc(w.shops, func(s *calltest.Shop) bool { return s.Listing.Home == home.Node })]
	deliver := func() (call.Reply, error) {
		in := sell.Incoming{Agent: agent, Payment: payment}
		if err := json.Unmarshal(body, &in.Request); err != nil {
			return call.Reply{}, err
		}
		reply, err := shop.Execute(ctx, in)
		if err != nil {
			reply.Status = fault.From(err).Status
			reply.Body, err = json.Marshal(map[string]any{"error": fault.From(err)})
		}
		return reply, err
	}
	if w.hangs || shop == w.killed {
		<-ctx.Done()
		return call.Reply{}, call.Unreachable(home, ctx.Err())
	}
	w.mu.Lock()
	w.requests++
	network := w.network
	w.mu.Unlock()
	if network != nil {
		return network(shop, deliver)
	}
	return deliver()
}

func (w *world) Receipt(ctx context.Context, _ identity.NetworkID, id string) (jsontext.Value, error) {
	if home, _ := call.HomeOf(id); w.killed != nil && home == w.killed.Listing.Home {
		<-ctx.Done()
		return nil, call.Unreachable(call.Home{Node: home}, ctx.Err())
	}
	return nil, call.ErrNoReceipt
}

func (w *world) File(context.Context, call.Home, string, string) (*http.Response, error) {
	return nil, call.ErrNoReceipt
}
