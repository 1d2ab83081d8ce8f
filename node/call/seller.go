package call

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json/jsontext"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/blocklist"
	"hanse/node/call/link"
)

// Free calls write nothing to disk, so that strangers cannot fill it. This many receipts stay in memory.
const freeReceipts = 4096

// Config is what both sides of a call work with.
type Config struct {
	Key     ed25519.PrivateKey
	Network identity.NetworkID
	Wallet  *ecdsa.PrivateKey
	// Retired are earlier wallets, which may still hold, owe and receive money.
	Retired []*ecdsa.PrivateKey
	Store   *store.Store
	Book    *escrow.Book
	// Chain and Rail are nil on a node that makes no payments.
	Chain *network.Chain
	Rail  *x402.Rail
	// SignFor is how long a seller has to collect this node's payments.
	SignFor time.Duration
	// SettleWait is how long a request waits for an undecided payment before it is told so.
	SettleWait  time.Duration
	KeepResults time.Duration
	// RefundWithin is how long a seller has to refund a failed call before that counts against it.
	RefundWithin time.Duration
	Files        Shelves
	Links        link.Env
	Guests       GuestLimits
	Custody      *Custody
	// Blocks may be nil.
	Blocks *blocklist.List
	// Observe, if set, hears how each of this node's calls ended. It must not block.
	Observe func(Outcome)
	// Sold, if set, hears of each call that this node served. It must not block.
	Sold func(Receipt)
	Log  *slog.Logger
}

// ErrNoChain refuses whatever needs money on a node that has no chain.
var ErrNoChain = fault.New("no_chain", "this node makes no payments; set payments.chain in its config.toml")

// Seller serves calls to the agents whose home this node is.
type Seller struct {
	cfg   Config
	node  identity.NodeKey
	sales *workers
	// refunds also pays sellers their shares.
	refunds *workers
	// undecided ends the waits for payments that the chain has not decided, early in a shutdown.
	undecided   context.Context
	stopWaiting context.CancelFunc

	claims keylock.Locks[escrow.Name]
	holds  holds
	guests guests
	free   *lru.Cache[string, jsontext.Value]

	mu       sync.RWMutex
	services map[identity.AgentID]*Service
	loads    map[identity.AgentID]*load
	// feeds holds the paid calls in progress, by request id.
	feeds map[string]*feed
}

// NewSeller takes up the paid calls and refunds that the last run left open.
func NewSeller(cfg Config) (*Seller, error) {
	s := &Seller{
		cfg: cfg, node: identity.NodeOf(cfg.Key), sales: newWorkers(), refunds: newWorkers(),
		services: map[identity.AgentID]*Service{}, loads: map[identity.AgentID]*load{}, feeds: map[string]*feed{},
	}
	s.undecided, s.stopWaiting = context.WithCancel(s.sales.ctx)
	s.free, _ = lru.New[string, jsontext.Value](freeReceipts) // It fails only for a size below one.
	if err := s.resume(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Drain refuses new calls and waits, until ctx ends, for the paid ones to finish. It waits less for a
// payment that has not landed, because the next start loses nothing by taking that up.
func (s *Seller) Drain(ctx context.Context) {
	defer time.AfterFunc(20*time.Second, s.stopWaiting).Stop()
	s.sales.drain(ctx)
}

// Close interrupts what is left. The next start takes it up.
func (s *Seller) Close() {
	s.sales.close()
	s.refunds.close()
}

// Offer starts serving an agent, or replaces its service.
func (s *Seller) Offer(service *Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.services[service.Terms.Agent] = service
}

// Service returns an agent's service, or nil if it is not on offer here.
func (s *Seller) Service(agent identity.AgentID) *Service {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.services[agent]
}

// Retract stops serving an agent. Calls that were paid for still run.
func (s *Seller) Retract(agent identity.AgentID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.services, agent)
}

func (s *Seller) loadOf(agent identity.AgentID) *load {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loads[agent] == nil {
		s.loads[agent] = newLoad()
	}
	return s.loads[agent]
}

// Incoming is a request to execute, as it reached the home.
type Incoming struct {
	Agent   identity.AgentID
	Request Request
	// Payment is the x402 payment header, if there is one.
	Payment string
	// Resource is the URL that the caller used, which a 402 repeats.
	Resource string
	// Peer is the node that sent the request, or empty.
	Peer string
	// Owner is true if the caller may reach a private agent.
	Owner bool
}

// Reply is a home's HTTP answer.
type Reply struct {
	Status int
	// Body is JSON. Where Stream is set instead, it holds server-sent events that end with the answer.
	Body   []byte
	Stream io.ReadCloser
	// Challenge and Settled are the x402 headers of a 402 and of a paid answer.
	Challenge, Settled string
}

// Close lets go of the stream, if there is one.
func (r Reply) Close() {
	if r.Stream != nil {
		_ = r.Stream.Close()
	}
}

// Execute answers a request. An error is a refusal that cost the caller nothing.
func (s *Seller) Execute(ctx context.Context, in Incoming) (Reply, error) {
	if err := in.Request.check(); err != nil {
		return Reply{}, err
	}
	if !in.Request.executes() {
		return s.inform(ctx, in)
	}
	if in.Payment != "" {
		return s.executePaid(ctx, in)
	}
	w, err := s.accept(in)
	switch {
	case err != nil:
		return Reply{}, err
	case w.capability.Price == 0:
		return s.executeFree(ctx, w)
	}
	if err := s.ready(ctx, w); err != nil {
		return Reply{}, err
	}
	return s.challenge(ctx, w, "payment required")
}

// wanted is a request that fits a service.
type wanted struct {
	Incoming
	service    *Service
	capability *manifest.Capability
	load       *load
}

// accept makes the refusals that need no network.
func (s *Seller) accept(in Incoming) (w wanted, err error) {
	if w, err = s.find(in); err != nil {
		return w, err
	}
	if w.capability, err = Fit(w.service.Manifest, in.Request.Capability, in.Request.Input); err != nil {
		return w, err
	}
	if !w.quoted() && !in.Request.affords(w.capability.Price) {
		code := "price_above_max"
		if w.capability.Quoted() {
			code = PriceAboveMax
		}
		return w, fault.New(code, "the price of %s is over the request's budget", w.capability.Price)
	}
	return w, cmp.Or(w.load.hasRoom(w.service.Manifest, w.capability), s.guests.hasRoom(w, s.cfg.Guests))
}

// find leaves the capability to be chosen.
func (s *Seller) find(in Incoming) (w wanted, err error) {
	if err := s.sales.accepting(); err != nil {
		return w, err
	}
	service := s.Service(in.Agent)
	if service == nil || service.Manifest.Visibility == manifest.Private && !in.Owner {
		return w, fault.New("not_found", "%s is not on offer at this node", in.Agent)
	}
	return wanted{Incoming: in, service: service, load: s.loadOf(in.Agent)}, s.checkBlocks(in, service.Terms)
}

// checkBlocks is never asked about a request whose payment is on record.
func (s *Seller) checkBlocks(in Incoming, terms Terms) error {
	if s.cfg.Blocks.Empty() {
		return nil
	}
	parties := []network.Party{network.Agent(in.Agent), network.Wallet(terms.Payout)}
	if terms.Fee != nil {
		parties = append(parties, network.Wallet(terms.Fee.Seller))
	}
	if caller := (identity.NodeKey{}); caller.UnmarshalText([]byte(in.Peer)) == nil {
		parties = append(parties, network.Node(caller))
	}
	return s.cfg.Blocks.Check(parties...)
}

// admit takes the call's place. leave gives it back, and may be called twice.
func (s *Seller) admit(w wanted) (leave func(), err error) {
	own, err := w.load.admit(w.service.Manifest, w.capability)
	if err != nil {
		return nil, err
	}
	shared, err := s.guests.admit(w, s.cfg.Guests)
	if err != nil {
		own()
		return nil, err
	}
	return func() {
		own()
		shared()
	}, nil
}

func (s *Seller) probe(w wanted) error {
	if err := w.service.Probe(); err != nil {
		s.cfg.Log.Warn("refused a call because the service is down", "agent", w.Agent, "error", err)
		return fault.New("service_down", "the service behind %s is not answering", w.service.Manifest.Name)
	}
	return nil
}

// ready makes the refusals that keep a caller from paying for a call that cannot go through.
func (s *Seller) ready(ctx context.Context, w wanted) error {
	if err := s.probe(w); err != nil {
		return err
	}
	if s.cfg.roomFor(w.capability) != nil {
		s.cfg.Log.Warn("refused a call because its file might not fit; raise files.capacity_mb or free the disk", "agent", w.Agent)
		return fault.WithStatus(http.StatusServiceUnavailable, "no_room", "the seller's node has no room for the file just now")
	}
	if s.cfg.Rail == nil {
		return s.cannotSettle(ErrNoChain)
	}
	_, err := s.cfg.Rail.Ready(ctx)
	if err = cmp.Or(err, s.cfg.Store.HasRoom(uint64(len(w.Request.Input)))); err != nil {
		return s.cannotSettle(err)
	}
	return nil
}

// cannotSettle keeps the cause, which is about the operator's set-up, in the log.
func (s *Seller) cannotSettle(cause error) error {
	s.cfg.Log.Warn("refused a call because payments cannot be settled", "error", cause)
	return fault.New("cannot_settle", "the seller's node cannot settle payments just now")
}

// offerLifetime is how long stock clients sign for.
const offerLifetime = 2 * time.Minute

func (s *Seller) challenge(ctx context.Context, w wanted, reason string) (reply Reply, err error) {
	offer := x402.Offer{
		PayTo: w.service.Terms.Payout, Amount: w.capability.Price, Lifetime: offerLifetime,
		Extra: map[string]string{secretMember: rand.Text(), homeMember: s.node.String()},
	}
	if w.quoted() {
		if offer.Amount, err = s.quote(ctx, w); err != nil {
			return Reply{}, err
		}
		offer.Extra[quoteMember] = s.sealQuote(w, offer.Amount, time.Now().Add(offerLifetime).Unix())
	}
	header, body := x402.Challenge(*s.cfg.Chain, offer, w.Resource, w.capability.ID, reason)
	return Reply{Status: http.StatusPaymentRequired, Body: body, Challenge: header}, nil
}

// receipt starts the account of a call.
func (w wanted) receipt(id, salt string) Receipt {
	return Receipt{
		RequestID: id, TraceID: cmp.Or(w.Request.TraceID, id), Payee: w.Agent, Capability: w.capability.ID,
		Status: Pending, InputHash: contentHash(salt, w.Request.Input),
	}
}

func (r *Receipt) job(input jsontext.Value) link.Job {
	return link.Job{
		RequestID: r.RequestID, TraceID: r.TraceID, Agent: r.Payee.String(), Capability: r.Capability,
		Payer: r.Payer, PriceUSD: USD(r.Amount), Input: input,
	}
}

func (s *Seller) spool(receipt *Receipt, salt string, feed *feed) spool {
	return spool{s.cfg.Files.at(receipt.Amount), soldName(receipt.RequestID, fileKey(salt)), feed}
}

// conclude writes the outcome into the receipt, and returns the answer that carries it.
func (s *Seller) conclude(receipt *Receipt, salt string, made product, failure *link.Failure) (answer Answer, err error) {
	receipt.Status, receipt.ResultHash = Completed, contentHash(salt, made.result)
	if made.file != nil {
		receipt.ResultKind, answer.FileURL = FileResult, filePath(receipt.RequestID, salt)
	}
	receipt.FinishedAt = time.Now().UTC().Truncate(time.Millisecond)
	if failure != nil {
		s.cfg.Log.Warn("a call failed", "request", receipt.RequestID, "agent", receipt.Payee, "why", failure.Message, "detail", failure.Detail)
		receipt.Status, receipt.ErrorCode = Failed, failure.Code
		answer.Error = &fault.Error{
			Code: failure.Code, Message: failure.Message, RequestID: receipt.RequestID,
			Charged: receipt.Settlement == string(escrow.Settled),
		}
	}
	answer.ProtocolVersion, answer.RequestID, answer.TraceID = protocolVersion, receipt.RequestID, receipt.TraceID
	answer.Status, answer.Result, answer.Salt = receipt.Status, made.result, salt
	if s.cfg.Sold != nil {
		s.cfg.Sold(*receipt)
	}
	answer.Receipt, err = receipt.sign(s.cfg.Key, s.cfg.Network)
	return answer, err
}
