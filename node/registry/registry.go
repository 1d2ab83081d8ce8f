// Package registry hosts agents that hold their own keys, and searches all the agents on the ledger.
package registry

import (
	"cmp"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/internal/fault"
	"hanse/internal/guard"
	"hanse/internal/keylock"
	"hanse/internal/pace"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/blocklist"
)

// Config is what a Registry works with.
type Config struct {
	Store  *store.Store
	Ledger *ledger.Ledger
	Guard  *guard.Guard
	// Blocks, which may be nil, are left out of searches and get no messages.
	Blocks *blocklist.List
	// Gateway lets strangers register here, until MaxAgents live here.
	Gateway   bool
	MaxAgents int
	// ChangesPerMinute bounds each client's registrations and each agent's updates. Zero lifts it.
	ChangesPerMinute int
	// Contracts checks contract wallets. Lookups, by registry, is nil on a node that asks none about skills.
	Contracts Contracts
	Lookups   map[string]Lookups
	// Now and Log have defaults.
	Now func() time.Time
	Log *slog.Logger
}

// Registry is safe for concurrent use.
type Registry struct {
	Config
	follower
	challenges *lru.Cache[string, Challenge]
	rates      pace.Limits[string]
	// agents comes before names.
	agents   keylock.Locks[identity.AgentID]
	names    keylock.Locks[string]
	packages keylock.Locks[string]
	ratings  atomic.Pointer[Ratings]
	used     usedSignatures
}

// New makes a Registry. Run must follow, for searches.
func New(config Config) *Registry {
	r := &Registry{Config: config, follower: newFollower(), rates: pace.New[string](pacedClients)}
	r.Log = cmp.Or(r.Log, slog.New(slog.DiscardHandler))
	if r.Now == nil {
		r.Now = time.Now
	}
	r.challenges, _ = lru.New[string, Challenge](openChallenges) // Only a size below 1 fails.
	r.used = usedSignatures{store: r.Store, periods: map[int64]map[fingerprint]struct{}{}}
	r.SetRatings(func(identity.AgentID) Rating { return Rating{} })
	return r
}

// Agent looks up an agent of any home.
func (r *Registry) Agent(id identity.AgentID) (*ledger.Agent, error) {
	agent, err := r.Ledger.Agent(id)
	if errors.Is(err, ledger.ErrUnknownAgent) {
		return nil, noAgent(id.String())
	}
	return agent, err
}

// Resolve takes an agent's id, or a name that only one agent has.
func (r *Registry) Resolve(idOrName string) (*ledger.Agent, error) {
	if id, err := identity.ParseAgentID(idOrName); err == nil {
		return r.Agent(id)
	}
	if len(idOrName) > 4*maxName {
		return nil, noAgent(idOrName)
	}
	agents, err := r.Ledger.Named(idOrName)
	switch {
	case err != nil:
		return nil, err
	case len(agents) == 0:
		return nil, noAgent(idOrName)
	case len(agents) == 1:
		return agents[0], nil
	}
	const shown = 10
	var candidates []string
	for _, agent := range agents[:min(len(agents), shown)] {
		candidates = append(candidates, agent.ID.String())
	}
	ambiguous := fault.New("ambiguous_name", "%d agents are named %.100q; use an id, such as one of %s",
		len(agents), idOrName, strings.Join(candidates, ", "))
	ambiguous.Details = map[string]any{"candidates": candidates}
	return nil, ambiguous
}

func noAgent(idOrName string) error {
	return fault.New("not_found", "this node knows no agent %.100q", idOrName)
}

// Name is an agent's name, or empty if that is unknown. It may be called inside a store update.
func (r *Registry) Name(id identity.AgentID) string {
	if agent, err := r.Ledger.Agent(id); err == nil {
		return agent.Profile.Name
	}
	return ""
}

// Hosts reports whether this node is the agent's home.
func (r *Registry) Hosts(agent *ledger.Agent) bool { return agent.Home() == r.Ledger.Self() }

// Misdirected refuses a request that belongs at another node, and names that node.
func Misdirected(home identity.NodeKey) error {
	refusal := fault.New("wrong_home",
		"this agent's home is the node %s; send its signed requests there, or register here to move it", home)
	refusal.Details = map[string]any{"home": home}
	return refusal
}

// RequireSelf refuses a caller that asks for what is another agent's own.
func RequireSelf(caller identity.AgentID, id string) error {
	if id != caller.String() {
		return fault.New("forbidden", "only the agent itself may do this; the request was signed by %s", caller)
	}
	return nil
}
