// Package calltest joins a real buyer to real sellers in memory, with no network or chain, so that
// calls can be tested on virtual time.
package calltest

import (
	"context"
	"crypto/ed25519"
	"encoding/json/jsontext"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/dht"
	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/files"
	"hanse/node/call/link"
	"hanse/node/call/sell"
)

// Capability is what every Shop sells, at up to Ceiling a call and UnitPrice a unit.
const (
	Capability                      = "data.count@1"
	Ceiling, UnitPrice money.Amount = 10_000, 100
)

const manifestForm = `{"name": "counter", "version": "1.0.0", "description": "Counts.",
	"operator": "0x70997970C51812dc3A010C7d01b50e0d17dc79C8", "endpoint": {"transport": "websocket"},
	"capabilities": [{"id": "data.count@1", "description": "Counts.", "input": {"type": "string"}, "output": {"type": "string"},
		"pricing": {"model": "fixed", "price": "0.01", "unitPrice": "0.0001"}, "sla": {"deliverWithin": "30s", "maxConcurrent": %d}}]}`

// Node is the parts that a buyer and a seller both have.
type Node struct {
	Store  *store.Store
	Wallet *wallet.Wallet
	Tab    *Tab
	Files  call.Shelves
	Log    *slog.Logger
}

// NewNode has a budget of 1 USD a call and 5 a day.
func NewNode(t testing.TB) Node {
	db, err := store.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	log := slog.New(slog.DiscardHandler)
	book, err := escrow.Open(escrow.Config{Store: db, Limits: escrow.Limits{PerCall: money.USD, PerDay: 5 * money.USD}, Log: log})
	require.NoError(t, err)
	t.Cleanup(book.Close)
	key, err := crypto.GenerateKey()
	require.NoError(t, err)
	purse, err := wallet.Open(wallet.Config{Store: db, Book: book, SignFor: time.Minute, SettleWait: time.Minute, Log: log}, key)
	require.NoError(t, err)
	shelves, err := call.OpenShelves(files.Options{Dir: t.TempDir(), Capacity: 1 << 30, Keep: time.Hour, DiskRoom: db.HasRoom})
	require.NoError(t, err)
	return Node{Store: db, Wallet: purse, Tab: &Tab{Store: db, Address: purse.Address()}, Files: shelves, Log: log}
}

// Shop is a seller's node with one agent.
type Shop struct {
	Node
	*sell.Seller
	Listing *dht.Listing
	// Serve is the service. By default it is Count.
	Serve func(context.Context, link.Job) (link.Reply, error)
	Runs  atomic.Int32

	t     testing.TB
	key   ed25519.PrivateKey
	terms call.Terms
}

// Count repeats its input, a string, and reports one unit for each character.
func Count(_ context.Context, job link.Job) (link.Reply, error) {
	return link.JSON(job.Input).Counted(strconv.Itoa(len(job.Input) - len(`""`))), nil
}

// NewShop's service runs that many calls at once. rule may be nil.
func NewShop(t testing.TB, places int, rule *fee.Fee) *Shop {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	s := &Shop{Node: NewNode(t), Serve: Count, t: t, key: key}
	s.terms = call.Terms{Agent: identity.AgentOf(key), Manifest: fmt.Appendf(nil, manifestForm, places), Payout: s.Wallet.Address(), Fee: rule}
	m, err := manifest.Parse(s.terms.Manifest)
	require.NoError(t, err)
	s.Listing = &dht.Listing{Draft: dht.Draft{Manifest: m, Payout: s.terms.Payout, Fee: rule}, Agent: s.terms.Agent, Home: identity.NodeOf(key)}
	s.Start()
	t.Cleanup(func() { s.Close() })
	return s
}

// Start makes a new Seller on the same store.
func (s *Shop) Start() {
	var err error
	s.Seller, err = sell.New(sell.Config{
		Key: s.key, Store: s.Store, Wallet: s.Wallet, Schemes: escrow.Schemes{s.Tab}, KeepResults: time.Hour, Files: s.Files, Log: s.Log,
	})
	require.NoError(s.t, err)
	service, err := sell.ServiceBehind(s, s.terms, s.Listing.Manifest)
	require.NoError(s.t, err)
	s.Offer(service)
}

// Run implements link.Link.
func (s *Shop) Run(ctx context.Context, job link.Job) (link.Reply, error) {
	s.Runs.Add(1)
	return s.Serve(ctx, job)
}

// Sell replaces the shop's manifest.
func (s *Shop) Sell(text string) {
	m, err := manifest.Parse([]byte(text))
	require.NoError(s.t, err)
	s.terms.Manifest, s.Listing.Manifest = m.Raw, m
	s.Close()
	s.Start()
}

// Quote implements link.Quoter.
func (s *Shop) Quote(context.Context, link.Job) (money.Amount, error) { return Ceiling, nil }

// Probe implements link.Link.
func (s *Shop) Probe(context.Context) error { return nil }

// Resign signs a receipt as the shop's node, for a test of a seller that lies.
func (s *Shop) Resign(receipt call.Receipt) jsontext.Value {
	receipt.Signature = nil
	signed, err := receipt.Sign(s.key, identity.NetworkID{})
	require.NoError(s.t, err)
	return signed
}
