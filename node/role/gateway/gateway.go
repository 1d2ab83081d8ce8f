// Package gateway is the gateway: it takes in the agents of strangers who have only a wallet.
package gateway

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/guard"
	"hanse/internal/keylock"
	"hanse/internal/onetime"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/config"
	"hanse/node/publish"
)

const (
	openChallenges = 32 << 10
	// All clients together may add accounts and joins this fast. Each join costs the gateway a proof of work.
	accountEvery, accountBurst = time.Second, 1000
	joinEvery, joinBurst       = 10 * time.Second, 100
)

// Config is what a Gateway works with.
type Config struct {
	Settings config.Hosting
	// Open is true on a node with the gateway role.
	Open bool
	// Secret derives agents' ids and tokens, and must outlive a restore.
	Secret    []byte
	Store     *store.Store
	Ledger    *ledger.Ledger
	Publisher *publish.Publisher
	Guard     *guard.Guard
	// Pace counts an act against one client. Unpaced lifts the limits on all clients together.
	Pace    func(client, what string) error
	Unpaced bool
	// FetchAgent asks peers for an agent's joins.
	FetchAgent func(context.Context, identity.AgentID)
	Log        *slog.Logger
}

// Gateway is safe for concurrent use.
type Gateway struct {
	cfg     Config
	network identity.NetworkID
	// Challenges live in memory, so that asking for one writes nothing.
	signIns         *onetime.Box[SignIn]
	consents        *onetime.Box[*openConsent]
	accounts, joins *rate.Limiter
	// owners is held while a wallet's agents change, and working while a join is worked on.
	owners  keylock.Locks[common.Address]
	working *semaphore.Weighted
	pending *lru.Cache[identity.AgentID, waiting]

	mu sync.Mutex
	// arriving counts the new agents that have a place and are not yet the Publisher's.
	arriving int
}

// Open takes up the registrations that await their proof.
func Open(cfg Config) (*Gateway, error) {
	pending, _ := lru.New[identity.AgentID, waiting](mostPending) // Only a size below 1 fails.
	g := &Gateway{
		cfg: cfg, network: cfg.Ledger.Rules().Network, working: semaphore.NewWeighted(1), pending: pending,
		accounts: rate.NewLimiter(rate.Every(accountEvery), accountBurst), joins: rate.NewLimiter(rate.Every(joinEvery), joinBurst),
		signIns: onetime.New[SignIn](openChallenges, signInTime), consents: onetime.New[*openConsent](openChallenges, identity.ConsentLifetime),
	}
	return g, g.loadPending()
}

func (g *Gateway) admit(client, what string) error {
	if !g.cfg.Open {
		return fault.New("not_a_gateway", "this node hosts no other people's agents; register at a gateway, or run it with --role gateway")
	}
	return g.cfg.Pace(client, what)
}

func (g *Gateway) allow(limit *rate.Limiter, what string) error {
	if g.cfg.Unpaced || limit.Allow() {
		return nil
	}
	return fault.New("rate_limited", "this gateway is taking too many new %s; try again in a minute", what)
}

// derive makes a value that only this gateway can work out.
func (g *Gateway) derive(purpose string, owner common.Address, subject string) []byte {
	mac := hmac.New(sha256.New, g.cfg.Secret)
	fmt.Fprintf(mac, "hanse/hosted/%s\x00%s%x%s", purpose, g.network, owner[:], subject)
	return mac.Sum(nil)
}

func errChallenge(route string) error {
	return fault.WithStatus(http.StatusUnauthorized, "challenge_expired", "the nonce is used, expired or not this wallet's; ask POST /v1/network/%s/challenge for another", route)
}

// PendingListing shows, by its id, an agent that awaits its proof here. It is nil for any other.
func (g *Gateway) PendingListing(id string) *dht.Listing {
	parsed, err := identity.ParseAgentID(id)
	if err != nil {
		return nil
	}
	agent, err := g.Agent(parsed)
	if err != nil || agent.Status != Pending || agent.Draft.Manifest.Visibility == manifest.Private {
		return nil
	}
	return &dht.Listing{Draft: agent.Draft, Agent: parsed, Home: g.cfg.Ledger.Self()}
}
