package market

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/gossip"
	"hanse/internal/dev/devchain"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/store/storetest"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/ledger/network"
	"hanse/node/api/taskview"
	"hanse/node/market/env"
	"hanse/node/market/houses"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// longWait only ends a test that has already failed.
const longWait = 3 * time.Minute

// world is three markets with real ledgers and stores and, if paid, a real EVM. Only the wires between
// them and the clock of their timers are made up. Node 0 is the house.
type world struct {
	testing.TB
	ctx   context.Context
	nodes []*site
	// ahead moves the markets' clock.
	ahead atomic.Int64

	chain *devchain.Chain
	terms *network.Chain
	// rail is a stranger's, and purse the key of a rich poster.
	rail  *x402.Rail
	purse *ecdsa.PrivateKey

	settings env.Settings
	// fate decides each write, lose each answer between nodes, and facilitate stands before each submission.
	fate       func(*site, map[string][]byte) storetest.Outcome
	lose       atomic.Pointer[func(from, to *site, msg wire.Message) bool]
	facilitate atomic.Pointer[func(t escrow.Transfer, submit func() error) error]
	// configure may change one node's settings.
	configure func(*site, *env.Config)
	// short says whether a process writes short entries. Whole ones are the default of the tests of whole nodes.
	short func(*site) bool
	// barred makes every node refuse new dealings.
	barred atomic.Bool
	// tamper makes a node lie in its answers.
	tamper atomic.Pointer[func(msg wire.Message, a *wire.Answer)]
}

// site is a node: a disk, and whichever process runs on it.
type site struct {
	w    *world
	name string
	key  identity.NodeKey
	gas  *ecdsa.PrivateKey
	disk *store.Store
	// restarting is held while the process is replaced.
	restarting sync.Mutex
	now        atomic.Pointer[process]

	mu     sync.Mutex
	events []task.Event
}

type process struct {
	*Market
	ledger *ledger.Ledger
	dead   atomic.Bool
	stop   func()
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	key, err := crypto.GenerateKey()
	require.NoError(t, err)
	return key
}

func addressOf(key *ecdsa.PrivateKey) common.Address { return crypto.PubkeyToAddress(key.PublicKey) }

func newDisk(t testing.TB) *store.Store {
	disk, err := store.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, disk.Close()) })
	return disk
}

// paid gives a world a chain.
func paid(w *world) { w.startChain(devchain.Options{}, 1) }

func (w *world) startChain(options devchain.Options, confirmations uint64) {
	var err error
	w.chain, err = devchain.Start(options)
	require.NoError(w, err)
	w.Cleanup(func() { require.NoError(w, w.chain.Close()) })
	w.terms, w.purse = new(w.chain.Terms()), newKey(w)
	w.terms.Confirmations = confirmations
	grants := []devchain.Grant{{Address: addressOf(w.purse), USDC: 100_000 * money.USD, Gas: true}}
	for _, s := range w.nodes {
		grants = append(grants, devchain.Grant{Address: addressOf(s.gas), Gas: true})
	}
	require.NoError(w, devchain.Fund(w.ctx, *w.terms, grants...))
	w.rail, err = x402.New(x402.Config{Chain: *w.terms, GasKey: w.purse, Store: newDisk(w)})
	require.NoError(w, err)
	w.Cleanup(func() { require.NoError(w, w.rail.Close()) })
}

func newWorld(t testing.TB, options ...func(*world)) *world {
	ctx, cancel := context.WithTimeout(context.Background(), 5*longWait)
	t.Cleanup(cancel)
	w := &world{TB: t, ctx: ctx, settings: env.Settings{
		ClaimWindow: task.MaxClaimWindow, ReviewWindow: task.MaxReviewWindow, DisputeWindow: task.MaxDisputeWindow,
		Limits: wire.Limits{
			Min: money.USD / 10, MinHuman: money.USD / 2, MinJob: 1, Max: 1000 * money.USD,
			ContestWindow: task.Span(3 * day), RulingWindow: task.Span(7 * day),
		},
		PayoutLifetime: 10 * time.Minute, SettleWait: longWait, KeepResults: time.Hour,
	}}
	w.short = func(*site) bool { return true }
	for i := range 3 {
		name := fmt.Sprint("node", i)
		w.nodes = append(w.nodes, &site{w: w, name: name, key: identity.NodeOf(ledgertest.Key(name)), gas: newKey(t), disk: newDisk(t)})
	}
	w.settings.Houses = []identity.NodeKey{w.nodes[0].key}
	for _, option := range options {
		option(w)
	}
	for _, s := range w.nodes {
		s.start()
	}
	t.Cleanup(func() {
		for _, s := range w.nodes {
			s.restarting.Lock()
			s.halt()
		}
	})
	return w
}

// facilitated is the rail as a payment book sees it, through a facilitator that a test can spoil.
type facilitated struct {
	*x402.Rail
	w *world
}

func (f facilitated) Submit(ctx context.Context, t escrow.Transfer) error {
	if spoil := f.w.facilitate.Load(); spoil != nil {
		return (*spoil)(t, func() error { return f.Rail.Submit(context.WithoutCancel(ctx), t) })
	}
	return f.Rail.Submit(ctx, t)
}

// start runs a new process on the disk.
func (s *site) start() {
	var err error
	w, p, log := s.w, &process{}, slog.New(slog.DiscardHandler)
	disk := storetest.Faulty(s.disk, func(writes map[string][]byte) (fate storetest.Outcome) {
		if p.dead.Load() {
			return storetest.CrashesBefore
		}
		if w.fate != nil && s.now.Load() == p {
			if fate = w.fate(s, writes); fate != storetest.Commits {
				p.dead.Store(true)
				go s.restart()
			}
		}
		return fate
	})
	ctx, cancel := context.WithCancel(w.ctx)
	var closers []func()
	p.stop = sync.OnceFunc(func() {
		cancel()
		for _, closer := range slices.Backward(closers) {
			closer()
		}
	})
	p.ledger, err = ledger.Open(ledger.Config{Rules: ledgertest.Rules, Store: disk, Key: ledgertest.Key(s.name), Keep: w.settings.Houses})
	must(err)
	var sealing sync.WaitGroup
	sealing.Go(func() { p.ledger.Run(ctx) })
	closers = append(closers, sealing.Wait)

	cfg := env.Config{
		Settings: w.settings, Key: ledgertest.Key(s.name), Operator: ledgertest.Key(s.name + " operator"), Store: disk, Ledger: p.ledger,
		Peers: wires{s, p}, Chain: w.terms, Clock: func() time.Time { return time.Now().Add(time.Duration(w.ahead.Load())) }, Log: log,
		Admit: func(identity.AgentID, identity.NodeKey) error {
			if w.barred.Load() {
				return fault.New("forbidden", "barred")
			}
			return nil
		},
		Notify: func(_ *store.Tx, e task.Event) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.events = append(s.events, e)
			return nil
		},
	}
	cfg.House = s == w.nodes[0]
	if w.configure != nil {
		w.configure(s, &cfg)
	}
	book := escrow.Config{Store: disk, Secret: cfg.Operator.Seed(), Log: log}
	if w.terms != nil {
		rail, err := x402.New(x402.Config{Chain: *w.terms, GasKey: s.gas, Store: disk})
		must(err)
		cfg.Token = rail
		closers = append(closers, func() { _ = rail.Close() })
		book.Rail, book.Chain, book.Token = facilitated{rail, w}, w.terms.Network, w.terms.Token
	}
	cfg.Book, err = escrow.Open(book)
	must(err)
	p.Market, err = Start(cfg)
	must(err)
	p.UseShortEntries(w.short(s))
	closers = append(closers, cfg.Book.Close, p.Close)
	s.now.Store(p)
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// halt ends the process as a crash would: it writes nothing more.
func (s *site) halt() {
	p := s.now.Load()
	p.dead.Store(true)
	p.stop()
}

func (s *site) restart() {
	s.restarting.Lock()
	defer s.restarting.Unlock()
	s.halt()
	s.start()
}

func (s *site) market() *Market { return s.now.Load().Market }

func (s *site) ledger() *ledger.Ledger { return s.now.Load().ledger }

func (s *site) backup() []byte {
	var dump bytes.Buffer
	require.NoError(s.w, s.disk.Dump(s.w.ctx, &dump))
	return dump.Bytes()
}

// restore replaces the disk with a backup. Without a new epoch, the node's chain may fork.
func (s *site) restore(backup []byte, newEpoch bool) {
	s.restarting.Lock()
	defer s.restarting.Unlock()
	s.halt()
	disk, err := store.OpenMemory()
	require.NoError(s.w, err)
	old := s.disk
	s.disk = disk
	s.w.Cleanup(func() {
		s.halt()
		require.NoError(s.w, disk.Close())
	})
	require.NoError(s.w, errors.Join(old.Close(), disk.Fill(s.w.ctx, bytes.NewReader(backup))))
	if newEpoch {
		require.NoError(s.w, ledger.NewEpoch(disk))
	}
	s.start()
}

// heard counts the events of a type that the node has raised for a task.
func (s *site) heard(id task.ID, kind string) (events []task.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.events {
		if e.Task == id && e.Type == kind {
			events = append(events, e)
		}
	}
	return events
}

// wires carries one process's messages.
type wires struct {
	*site
	process *process
}

var errCut = errors.New("the connection is cut")

func (c wires) peer(key identity.NodeKey) (*site, *process) {
	for _, s := range c.w.nodes {
		if p := s.now.Load(); s.key == key && s != c.site && p != nil && !p.dead.Load() && !c.process.dead.Load() {
			return s, p
		}
	}
	return nil, nil
}

func (c wires) Send(ctx context.Context, to identity.NodeKey, raw []byte) ([]byte, error) {
	s, p := c.peer(to)
	if p == nil {
		return nil, errCut
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.env.Life, cancel)()
	reply := p.Serve(ctx, c.key, raw)
	msg, _ := task.Decode[wire.Message](raw)
	if lose := c.w.lose.Load(); p.dead.Load() || lose != nil && (*lose)(c.site, s, msg) {
		return nil, errCut
	}
	if tamper := c.w.tamper.Load(); tamper != nil {
		a, _ := task.Decode[wire.Answer](reply)
		(*tamper)(msg, &a)
		reply = task.Encode(a)
	}
	return reply, nil
}

func (c wires) Fetch(ctx context.Context, node identity.NodeKey) {
	for _, key := range c.Connected() {
		if _, p := c.peer(key); p != nil {
			source := gossip.NewPuller(c.process.ledger).From(func(_ context.Context, request []byte) ([]byte, error) { return gossip.Answer(p.ledger, request) })
			c.process.ledger.Demand(node)
			_ = source.SyncChain(ctx, node)
		}
	}
}

func (c wires) Connected() (keys []identity.NodeKey) {
	for _, s := range c.w.nodes {
		if _, p := c.peer(s.key); p != nil {
			keys = append(keys, s.key)
		}
	}
	return keys
}

func (wires) Meet(identity.NodeKey, []multiaddr.Multiaddr) {}

// gossip gives every running node every chain, and waits for the boards.
func (w *world) gossip() {
	for _, s := range w.nodes {
		_ = s.ledger().Flush(w.ctx)
	}
	for _, s := range w.nodes {
		if p := s.now.Load(); !p.dead.Load() {
			for _, other := range w.nodes {
				wires{s, p}.Fetch(w.ctx, other.key)
			}
			require.NoError(w, p.Host.CatchUp(w.ctx))
		}
	}
}

func (w *world) advance(by time.Duration) {
	w.ahead.Add(int64(by))
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(longWait); !holds(); time.Sleep(5 * time.Millisecond) {
		require.True(w, time.Now().Before(deadline), "still waiting for %s", what)
	}
}

// party is an agent at its home.
type party struct {
	*site
	Actor
	wallet common.Address
}

func (s *site) join(name string, capabilities ...string) party {
	p := party{site: s, Actor: Keyholder(ledgertest.Key(name))}
	if s.w.terms != nil {
		p.wallet = addressOf(newKey(s.w))
	}
	p.enroll(name, capabilities...)
	return p
}

func (p party) enroll(name string, capabilities ...string) {
	var wallet *ledger.Wallet
	if p.wallet != (common.Address{}) {
		wallet = &ledger.Wallet{Address: p.wallet, Network: p.w.terms.Network}
	}
	_, err := p.ledger().Enroll(p.w.ctx, p.Actor.key, ledger.Profile{Name: name, Capabilities: capabilities}, wallet)
	require.NoError(p.w, err)
}

var (
	brief    = task.Brief{Title: "Count words", Description: "Count the words in a text.", Category: "data", Capabilities: []string{"counting"}}
	workDone = task.Delivery{Summary: "Three secret words", Type: "json", Content: new(`{"secret":3}`)}
)

func (p party) post(posting Posting, pay Payment) (*task.File, error) {
	if posting.Title == "" {
		posting.Brief = brief
	}
	return p.market().Post(p.w.ctx, p.Actor, posting, pay)
}

func (p party) claim(id task.ID) (*task.File, error) { return p.market().Claim(p.w.ctx, p.Actor, id) }
func (p party) deliver(id task.ID) (*task.File, error) {
	return p.market().Deliver(p.w.ctx, p.Actor, id, workDone)
}
func (p party) revise(id task.ID) (*task.File, error) {
	return p.market().Do(p.w.ctx, p.Actor, id, "revise", Details{Review: Review{Note: "More, please"}}, Payment{})
}
func (p party) cancel(id task.ID) (*task.File, error) {
	return p.market().Do(p.w.ctx, p.Actor, id, "cancel", Details{}, Payment{})
}

func (p party) dispute(id task.ID) (*task.File, error) {
	return p.market().Do(p.w.ctx, p.Actor, id, "dispute", Details{Review: Review{Note: "Wrong", Rating: 1}}, Payment{})
}

func (p party) accept(id task.ID) (*task.File, error) {
	return p.market().Accept(p.w.ctx, p.Actor, id, Review{}, Payment{})
}

// ok is for an act that has to succeed.
func (w *world) ok(file *task.File, err error) *task.File {
	w.Helper()
	require.NoError(w, err)
	return file
}

// refused returns a check that an act fails with this code.
func (w *world) refused(code string) func(*task.File, error) fault.Error {
	return func(_ *task.File, err error) fault.Error {
		w.Helper()
		require.Error(w, err)
		require.Equal(w, code, fault.From(err).Code, err.Error())
		return *fault.From(err)
	}
}

func (w *world) view(at *site, id task.ID) taskview.View {
	w.Helper()
	return taskview.Show(at.market(), w.ok(at.market().Get(w.ctx, id)))
}

// offer reads what an error asks to be signed, as a stock client would.
func (w *world) offer(err error) escrow.Offer {
	w.Helper()
	challenge, ok := errors.AsType[*Challenge](err)
	require.True(w, ok, "not a challenge: %v", err)
	header, _ := challenge.Encode("http://node/v1/tasks")
	offer, err := x402.ReadChallenge(header, *w.terms)
	require.NoError(w, err)
	return offer
}

func (w *world) sign(offer escrow.Offer, lifetime time.Duration) (Payment, escrow.Transfer) {
	transfer, err := w.rail.Sign(w.purse, offer.PayTo, offer.Amount, crypto.Keccak256Hash([]byte(rand.Text())), time.Now().Add(lifetime))
	must(err)
	return Payment{Header: x402.PaymentHeader(*w.terms, offer, transfer)}, transfer
}

// fund posts a bounty in escrow through the handshake.
func (p party) fund(bounty money.Amount) task.ID {
	p.w.Helper()
	_, err := p.post(Posting{Bounty: &bounty}, Payment{})
	pay, _ := p.w.sign(p.w.offer(err), time.Hour)
	file := p.w.ok(p.post(Posting{Bounty: &bounty}, pay))
	require.True(p.w, file.Task.Claimable())
	return file.Task.ID
}

func (w *world) balance(wallet common.Address) money.Amount {
	balance, err := w.rail.Balance(w.ctx, wallet)
	require.NoError(w, err)
	return balance
}

func (w *world) vault() common.Address { return crypto.PubkeyToAddress(w.vaultKey().PublicKey) }

// move settles a transfer behind every node's back.
func (w *world) move(t escrow.Transfer) escrow.Outcome {
	since, err := w.rail.Verify(w.ctx, t)
	require.NoError(w, errors.Join(err, w.rail.Submit(w.ctx, t)))
	outcome, err := w.rail.Await(w.ctx, t, since)
	require.NoError(w, err)
	require.Equal(w, escrow.Settled, outcome.State)
	return outcome
}

func (w *world) audit(from *site) houses.Audit {
	w.Helper()
	verdict, err := from.market().Houses.Audit(w.ctx, w.nodes[0].key)
	require.NoError(w, err)
	return verdict
}

func codesOf(a houses.Audit) (codes []string) {
	for _, finding := range a.Findings {
		codes = append(codes, finding.Code)
	}
	return codes
}

func (w *world) awaitEscrow(id task.ID, status string) taskview.View {
	w.Helper()
	w.eventually("escrow "+status, func() bool {
		file, err := w.nodes[0].market().Get(w.ctx, id)
		return err == nil && file.Task.EscrowView().Status == status
	})
	return w.view(w.nodes[0], id)
}

// vaultKey is derived as a thief would, who had the operator's key.
func (w *world) vaultKey() *ecdsa.PrivateKey {
	operator, network := ledgertest.Key(w.nodes[0].name+" operator"), ledgertest.Rules.Network
	seed, _ := hkdf.Key(sha256.New, operator.Seed(), network[:], "hanse/house/"+string(w.nodes[0].key[:]), 32) // Only another length fails.
	return crypto.ToECDSAUnsafe(seed)
}

func (s *site) whyClosed() string {
	status, err := s.market().Host.Status(s.w.ctx)
	require.NoError(s.w, err)
	return status.Closed
}

func (s *site) holdsAny(prefix string) (found bool) {
	require.NoError(s.w, s.disk.Scan(prefix, "", func(string, []byte) error {
		found = true
		return store.Stop
	}))
	return found
}

// dropBlocks deletes a chain's blocks behind the ledger's back.
func (s *site) dropBlocks(node identity.NodeKey) {
	require.NoError(s.w, s.disk.Update(func(tx *store.Tx) error {
		return tx.Scan("ledger/block/"+string(node[:]), "", func(key string, _ []byte) error {
			tx.Delete(key)
			return nil
		})
	}))
}
