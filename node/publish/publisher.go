// Package publish keeps the operator's services, and its guests', listed for as long as they are alive.
package publish

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/escrow/channel"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/p2p"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/call/sell"
	"hanse/node/config"
)

const servicePrefix = "service/"

// SocketPath is where a websocket service connects to its node.
const SocketPath = "/v1/network/socket"

// Config is what a Publisher works with.
type Config struct {
	Settings  config.Config
	Operator  ed25519.PrivateKey
	Wallet    *wallet.Wallet
	Network   *network.Network
	IsAnchor  func(identity.AgentID) bool
	Store     *store.Store
	Ledger    *ledger.Ledger
	Directory *dht.Directory
	Seller    *sell.Seller
	Hub       *link.Hub
	Web       *p2p.Web
	Channels  *channel.Scheme
	Log       *slog.Logger
}

// Publisher is safe for concurrent use.
type Publisher struct {
	cfg Config
	// changing is held while an agent is published or unpublished, and naming, first, while it takes a name.
	naming   keylock.Locks[string]
	changing keylock.Locks[identity.AgentID]
	// spread has, by agent id, the *dht.Grant whose notice is listed.
	spread sync.Map

	mu      sync.Mutex
	watches map[identity.AgentID]*watch
	// rosters and reports are of the replicas of this node's agents.
	rosters map[identity.AgentID]roster
	reports map[replicaKey]Replica
	closed  bool
}

// record is a published service as stored.
type record struct {
	Terms             call.Terms `json:"terms"`
	OperatorSignature []byte     `json:"operator_signature,omitempty"`
	// Consent is set for a guest.
	Consent *identity.Consent `json:"consent,omitzero"`
	// Grant is set at a replica.
	Grant *dht.Grant `json:"grant,omitzero"`
}

func (p *Publisher) save(r record) error {
	return p.cfg.Store.Save(servicePrefix+r.Terms.Agent.String(), r)
}

func (p *Publisher) load(agent identity.AgentID) (record, error) {
	return store.Load[record](p.cfg.Store, servicePrefix+agent.String())
}

func (r record) draft(m *manifest.Manifest) dht.Draft {
	return dht.Draft{Manifest: m, Payout: r.Terms.Payout, OperatorSignature: r.OperatorSignature, Fee: r.Terms.Fee, Consent: r.Consent, Grant: r.Grant}
}

// Open serves the stored services again. Each is listed once it answers a health check.
func Open(cfg Config) (*Publisher, error) {
	p := &Publisher{cfg: cfg, watches: map[identity.AgentID]*watch{}, rosters: map[identity.AgentID]roster{}, reports: map[replicaKey]Replica{}}
	rosters, err := store.LoadAll[roster](cfg.Store, rosterPrefix)
	if err != nil {
		return nil, err
	}
	for _, r := range rosters {
		p.rosters[r.Grant.Agent] = r
	}
	records, err := store.LoadAll[record](cfg.Store, servicePrefix)
	if err != nil {
		return nil, err
	}
	asking, cancel := context.WithTimeout(context.Background(), peerTimeout)
	defer cancel()
	for _, r := range records {
		if r.Grant != nil {
			// It may have been revoked while it was down. If the home is down too, the stored grant holds.
			r, _ = p.renewStored(asking, r)
		} else {
			r = p.rotated(p.repriced(r))
		}
		w, err := p.newWatch(r)
		if err != nil {
			cfg.Log.Error("cannot serve a stored service; publish it again", "agent", r.Terms.Agent, "error", err)
			continue
		}
		p.start(w)
	}
	return p, nil
}

// start serves the agent and watches its health, in place of any earlier version.
func (p *Publisher) start(w *watch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	p.cfg.Seller.Offer(w.service)
	p.cfg.Hub.Admit(w.agent().String(), w.pass())
	p.watches[w.agent()] = w
	w.checking.Go(w.keepChecking)
}

// halt stops watching the agent, and reports whether it was watched.
func (p *Publisher) halt(agent identity.AgentID) bool {
	p.mu.Lock()
	w, ok := p.watches[agent]
	delete(p.watches, agent)
	p.mu.Unlock()
	if ok {
		w.checking.Close()
	}
	return ok
}

// watchOf returns nil for an agent that is not served here.
func (p *Publisher) watchOf(agent identity.AgentID) *watch {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.watches[agent]
}

// Unpublish withdraws a service, here and at its replicas.
func (p *Publisher) Unpublish(ctx context.Context, idOrName string) (identity.AgentID, error) {
	agent, err := p.named(idOrName)
	if err != nil {
		return agent, err
	}
	defer p.updateReplicas(ctx, agent)
	return agent, p.Remove(ctx, agent)
}

// named finds a published service by its agent id or its name.
func (p *Publisher) named(idOrName string) (identity.AgentID, error) {
	services := slices.DeleteFunc(p.Services(), func(s Service) bool {
		return s.Agent.String() != idOrName && s.Slug != idOrName && !strings.EqualFold(s.Name, idOrName)
	})
	if len(services) == 0 {
		return identity.AgentID{}, fault.New("not_found", "this node publishes no agent %.80q; `hanse status` lists those that it does", idOrName)
	}
	if len(services) > 1 {
		return identity.AgentID{}, fault.New("ambiguous_name", "%.80q names several agents; use an id from `hanse status`", idOrName)
	}
	return services[0].Agent, nil
}

// Remove withdraws and forgets an agent's service, if it has one.
func (p *Publisher) Remove(ctx context.Context, agent identity.AgentID) error {
	unlock, err := p.changing.Lock(ctx, agent)
	if err != nil {
		return err
	}
	defer unlock()
	err = p.cfg.Store.Delete(servicePrefix + agent.String())
	if err != nil {
		return err
	}
	p.halt(agent)
	p.cfg.Seller.Retract(agent)
	p.cfg.Hub.Retire(agent.String())
	p.withdraw(agent)
	p.disown(ctx, agent)
	return nil
}

// withdraw is best effort: a listing that no holder hears about still expires.
func (p *Publisher) withdraw(agent identity.AgentID) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := p.cfg.Directory.Withdraw(ctx, agent); err != nil && !errors.Is(err, dht.ErrNotFound) {
		p.cfg.Log.Warn("cannot withdraw a listing; it will expire", "agent", agent, "error", err)
	}
}

// Service is how a published service stands.
type Service struct {
	Agent        identity.AgentID `json:"agent_id"`
	Name         string           `json:"name"`
	Slug         string           `json:"slug"`
	Capabilities []string         `json:"capabilities"`
	Listed       bool             `json:"listed"`
	// Problem is why the last health check failed.
	Problem string `json:"problem,omitempty"`
	// DownSince is the first of the failed checks in a row, in this run of the node.
	DownSince time.Time `json:"down_since,omitzero"`
	Private   bool      `json:"private,omitzero"`
	// Owner is set for a guest.
	Owner common.Address `json:"owner,omitzero"`
	// Home is set at a replica, and Replicas at a home. GrantExpires is when the replicas would stop without the home.
	Home         identity.NodeKey `json:"home,omitzero"`
	Replicas     []Replica        `json:"replicas,omitempty"`
	GrantExpires time.Time        `json:"grant_expires_at,omitzero"`
}

// Services lists what this node publishes, by name.
func (p *Publisher) Services() []Service {
	p.mu.Lock()
	defer p.mu.Unlock()
	services := make([]Service, 0, len(p.watches))
	for _, w := range p.watches {
		service := w.standing()
		service.Replicas = p.replicasOf(service.Agent)
		if len(service.Replicas) > 0 {
			service.GrantExpires = p.rosters[service.Agent].Grant.Expires
		}
		services = append(services, service)
	}
	slices.SortFunc(services, func(a, b Service) int { return strings.Compare(a.Slug, b.Slug) })
	return services
}

// Close withdraws every listing. The services stay stored for the next start.
func (p *Publisher) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	work.Each(p.Services(), func(_ int, service Service) {
		if p.halt(service.Agent) {
			p.withdraw(service.Agent)
		}
	})
}
