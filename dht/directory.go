// Package dht announces agents' listings and finds them, with no registry.
//
// A listing is kept by the peers nearest each of its keys, and anyone can check it with nothing
// else. docs/internals/listings.md has the behaviour, the wire format and the limits.
package dht

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	kad "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"hanse/internal/pace"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

// A listing's lifetime is how long it outlives a crash of its home. At each third of that it is renewed, unless it is settled.
const (
	DefaultLifetime = 2 * time.Minute
	MinLifetime     = 10 * time.Second
	MaxLifetime     = 10 * time.Minute
	// MaxSkew is how far a home's clock may be from a holder's or a reader's.
	MaxSkew = time.Minute

	upkeepInterval = 10 * time.Second
	closeTimeout   = 3 * time.Second
)

// The errors that callers may want to tell apart.
var (
	ErrNotFound    = errors.New("the agent has no live listing")
	ErrUnreachable = errors.New("too few peers answered: check this node's connection to the network")
	ErrBusy        = errors.New("too many searches are waiting: try again shortly")
	ErrRefused     = errors.New("the peers refused the listing")
	ErrMoved       = errors.New("the agent's home is another node")
	ErrNotAnchor   = errors.New("only the network's anchors may list an audit.* capability")
	ErrClosed      = errors.New("the directory is closed")
)

// Mode says whether a node holds listings for others.
type Mode uint8

const (
	// Automatic serves unless the node is known to be unreachable.
	Automatic Mode = iota
	Server
	Client
)

// Config sets up a Directory. Its functions are called often, from many goroutines.
type Config struct {
	Host host.Host
	// Key is the host's key.
	Key      ed25519.PrivateKey
	Network  identity.NetworkID
	WorkBits int
	Mode     Mode
	// Lifetime is DefaultLifetime if zero.
	Lifetime time.Duration
	// Anchor says who may be listed under audit.*. If it is nil, nobody may.
	Anchor func(identity.AgentID) bool
	// Trusted, if set, names the agents that a search also fetches by id, the most trusted first.
	Trusted func(capability string) []identity.AgentID
	// LatestLine, if set, returns the agent's best known line, or nil. Listings under a worse one are
	// dropped, and an agent that its holders do not show is asked for at the line's home.
	LatestLine func(identity.AgentID) identity.Line
	// Bootstrap, if set, returns the network's bootstrap nodes, which decide every claim.
	Bootstrap func() []peer.AddrInfo
	Log       *slog.Logger
}

// Directory is a node's part in the DHT. It is safe for concurrent use.
type Directory struct {
	rules
	config   Config
	host     host.Host
	log      *slog.Logger
	protocol protocol.ID
	kad      *kad.IpfsDHT
	contacts *contacts
	shelf    *shelf
	seen     *seen
	limiters pace.Limits[source]
	searches *semaphore.Weighted
	serving  atomic.Bool
	// answered counts the requests of peers.
	answered atomic.Int64
	renewNow chan struct{}
	close    func() error

	// tiedProtocol is protocol with a grace in the request.
	tiedProtocol protocol.ID
	// used says when a request last went to or came from each peer.
	used *lru.Cache[peer.ID, time.Time]

	claimProtocol protocol.ID
	claims        *lru.Cache[claimKey, claim]

	// ctx is the life of tasks.
	ctx   context.Context
	tasks *work.Group

	// mu makes signing and shelving one step, so that versions rise in the order of the calls.
	mu        sync.Mutex
	published map[listingID]*publication
	// welcoming has the peers being welcomed, and whether to do it again.
	welcoming map[peer.ID]bool

	flightsMu sync.Mutex
	// flights has the keys being searched, and the next search of each if anyone is waiting for one.
	flights map[key]*flight

	outboxMu sync.Mutex
	outbox   map[peer.ID]*batch
}

// New starts a directory on the host. It dials nobody until it is given peers or the host connects to some.
func New(config Config) (*Directory, error) {
	d, err := newDirectory(config)
	if err == nil {
		d.spawn(d.keepContacts)
	}
	return d, err
}

// newDirectory starts all but the search for contacts.
func newDirectory(config Config, options ...kad.Option) (*Directory, error) {
	config.Lifetime = cmp.Or(config.Lifetime, DefaultLifetime)
	switch {
	case config.Lifetime < MinLifetime || config.Lifetime > MaxLifetime:
		return nil, fmt.Errorf("a listing's lifetime must be from %s to %s, not %s", MinLifetime, MaxLifetime, config.Lifetime)
	case config.Host == nil || len(config.Key) != ed25519.PrivateKeySize || identity.NodeOf(config.Key).Peer() != config.Host.ID():
		return nil, errors.New("the directory needs a host and that host's key")
	case config.Mode > Client:
		return nil, fmt.Errorf("there is no DHT mode %d", config.Mode)
	}
	r, prefix := rules{config.Network, config.WorkBits}, protocol.ID("/hanse/"+config.Network.String())
	tasks := work.NewGroup()
	d := &Directory{
		rules: r, config: config, host: config.Host, protocol: prefix + "/listings/1", claimProtocol: prefix + "/claims/1", ctx: tasks.Life, tasks: tasks,
		log:      cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		contacts: newContacts(config.Host.ID()), shelf: newShelf(r, defaultLimits), seen: newSeen(r),
		searches: semaphore.NewWeighted(maxSearches), renewNow: make(chan struct{}, 1),
		published: map[listingID]*publication{}, welcoming: map[peer.ID]bool{},
		flights: map[key]*flight{}, outbox: map[peer.ID]*batch{},
	}
	d.tiedProtocol = prefix + "/listings/2"
	d.used, _ = lru.New[peer.ID, time.Time](connectionsTracked) // It fails only for a size below one.
	d.limiters = pace.New[source](4096)
	d.claims, _ = lru.New[claimKey, claim](claimsKept) // It fails only for a size below one.
	events, err := d.host.EventBus().Subscribe([]any{
		new(event.EvtPeerIdentificationCompleted), new(event.EvtLocalAddressesUpdated), new(event.EvtLocalReachabilityChanged),
	}, eventbus.BufSize(256))
	if err != nil {
		tasks.Close()
		return nil, err
	}
	if d.kad, err = d.newKad(prefix, options); err != nil {
		tasks.Close()
		return nil, errors.Join(err, events.Close())
	}
	d.close = sync.OnceValue(func() error {
		d.withdrawAll()
		err := events.Close()
		tasks.Close()
		d.setServing(false)
		return errors.Join(err, d.kad.Close())
	})
	d.setServing(config.Mode != Client)
	d.meetConnected()
	d.spawn(func() { d.watch(events) })
	d.spawn(d.keepRenewing)
	d.spawn(d.keepSweeping)
	return d, nil
}

// Close withdraws this node's listings, waiting up to three seconds for their holders, and stops.
// Call it before closing the host.
func (d *Directory) Close() error { return d.close() }

func (d *Directory) withdrawAll() {
	ctx, cancel := context.WithTimeout(d.ctx, closeTimeout)
	defer cancel()
	d.eachPublication(func(p *publication) {
		d.mu.Lock()
		e := p.current
		d.mu.Unlock()
		if e.content != nil && !e.lease.isNotice() && ctx.Err() == nil {
			_ = d.Withdraw(ctx, e.lease.agent) // What is left runs out by itself.
		}
	})
}

// spawn runs a task that Close waits for. It reports false if the directory has closed.
func (d *Directory) spawn(task func()) bool { return d.tasks.Go(func(context.Context) { task() }) }

func (d *Directory) setServing(serve bool) {
	switch was := d.serving.Swap(serve); {
	case serve && !was:
		d.host.SetStreamHandler(d.claimProtocol, d.serveClaim)
		d.host.SetStreamHandler(d.tiedProtocol, d.serve)
		d.host.SetStreamHandler(d.protocol, d.serve)
	case was && !serve:
		d.host.RemoveStreamHandler(d.protocol)
		d.host.RemoveStreamHandler(d.tiedProtocol)
		d.host.RemoveStreamHandler(d.claimProtocol)
	}
}

func (d *Directory) renewSoon() { work.Signal(d.renewNow) }

func (d *Directory) keepRenewing() {
	ticker := time.NewTicker(d.config.Lifetime / 3)
	defer ticker.Stop()
	prompt := rate.NewLimiter(1, 3)
	for {
		select {
		case <-ticker.C:
			d.eachPublication(func(p *publication) {
				if !d.settled(p) {
					d.renew(p)
				}
			})
		case <-d.renewNow:
			if prompt.Wait(d.ctx) != nil {
				return
			}
			d.eachPublication(d.renew)
		case <-d.ctx.Done():
			return
		}
	}
}

// keepSweeping frees expired listings.
func (d *Directory) keepSweeping() {
	for work.Sleep(d.ctx, upkeepInterval) == nil {
		d.shelf.sweep(time.Now())
	}
}

// keepContacts gathers contacts, and rejoins the network when cut off.
func (d *Directory) keepContacts() {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for age := time.Duration(0); ; age += upkeepInterval {
		select {
		case <-ticker.C:
		case <-d.ctx.Done():
			return
		}
		switch {
		case len(d.connectedContacts(1)) == 0:
			d.forgetBackoffs()
			if err := d.Refresh(d.ctx); err != nil {
				d.log.Debug("could not rejoin the network", "error", err)
			}
		case age%laterSurveyEvery == 0, age < settlingTime && age%time.Minute == 0:
			d.survey(d.ctx, laterSurvey)
		}
		if age > 0 && age%visitEvery == 0 {
			d.visit()
			d.revisitNeighbours()
			d.tendKad()
		}
	}
}
