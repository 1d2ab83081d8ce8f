package ledger

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// ErrUnknownAgent means that no held block shows the agent joining.
var ErrUnknownAgent = errors.New("no chain that this node holds shows that agent")

// Agent is what the chains say of an agent. Nobody may change one. Times are its homes' word.
type Agent struct {
	ID identity.AgentID
	Standing
	// Joined is when it first joined any home, and Arrived when it joined the present one.
	Joined, Arrived time.Time

	Profile  Profile
	Revision uint32
	Updated  time.Time
	// Wallet is nil if it has none. It does not follow a move, so a past home cannot steer payments.
	Wallet    *Wallet
	WalletSet time.Time
}

// Agent looks an agent up, or returns ErrUnknownAgent.
func (l *Ledger) Agent(id identity.AgentID) (*Agent, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.lookUp(l.store, l.store, id)
}

// lookUp needs mu, which keeps what the two readers show of held blocks from changing.
func (l *Ledger) lookUp(lines, facts store.Reader, id identity.AgentID) (*Agent, error) {
	if agent, ok := l.agents.Get(id); ok {
		return agent, nil
	}
	standing, err := l.standing(lines, id)
	if err != nil {
		return nil, err
	}
	if !standing.Known() {
		return nil, ErrUnknownAgent
	}
	agent := &Agent{ID: id, Standing: standing}
	if err := l.describe(facts, agent); err != nil {
		return nil, err
	}
	l.agents.Add(id, agent)
	return agent, nil
}

// fact is a join, profile or wallet entry that counts. Of two on one chain, the later has the lower order.
type fact struct {
	Entry
	order string
}

func (l *Ledger) describe(r store.Reader, a *Agent) error {
	var profile, wallet *fact
	var joined []time.Time
	for _, join := range a.Line {
		var latest [TypeWallet + 1]*fact
		for t := TypeJoin; t <= TypeWallet; t++ {
			err := l.eachFact(r, a, t, join.Home, func(f *fact) bool {
				if latest[t] == nil {
					latest[t] = f
				}
				if t == TypeJoin {
					joined = append(joined, f.Time)
				}
				return t == TypeJoin && len(joined) < 4*identity.MaxLine
			})
			if err != nil {
				return err
			}
		}
		if here := later(latest[TypeJoin], latest[TypeProfile]); here != nil {
			profile = here
		}
		if latest[TypeJoin] != nil {
			a.Arrived = latest[TypeJoin].Time
		}
		wallet = later(latest[TypeJoin], latest[TypeWallet])
	}
	a.Joined = a.seen
	if joined != nil {
		a.Joined = slices.MinFunc(joined, time.Time.Compare)
	}
	a.Updated = a.Joined
	if profile != nil {
		_, change, err := ReadChange(profile.Entry)
		if err != nil {
			return err
		}
		a.Profile, a.Revision, a.Updated = *change.Profile, change.Revision, profile.Time
	}
	// A fork may have voided a later change, so no wallet of a forked home is safe to pay.
	if wallet == nil || a.Stranded {
		return nil
	}
	_, change, err := ReadChange(wallet.Entry)
	a.Wallet, a.WalletSet = change.Wallet, wallet.Time
	return err
}

func later(a, b *fact) *fact {
	if a == nil || b != nil && b.order < a.order {
		return b
	}
	return a
}

// eachFact visits the agent's entries of one type on one chain, latest first, while visit returns true.
func (l *Ledger) eachFact(r store.Reader, a *Agent, t Type, node identity.NodeKey, visit func(*fact) bool) error {
	prefix := facts(a.ID, t, node)
	return r.Scan(prefix, "", func(key string, value []byte) error {
		if at := fallingAtEnd(key); !l.chains[node].Holds(at) || !a.Counts(Place{node, at}) {
			return nil
		}
		f := &fact{order: key[len(prefix):]}
		if entry := cryptobyte.String(bytes.Clone(value)); !f.read(&entry) {
			return errChangeForm
		}
		if !visit(f) {
			return store.Stop
		}
		return nil
	})
}

// Declaring returns the agents whose profiles declare a capability, in id order. Only those that pass
// among are read; nil lets all pass.
func (l *Ledger) Declaring(capability string, among func(identity.AgentID) bool) ([]*Agent, error) {
	return l.search(capabilityPrefix+term(unversioned(capability)), among, func(a *Agent) bool { return a.Profile.Declares(capability) })
}

// Named returns the agents that have a name, in any case. Names are unique only within a home.
func (l *Ledger) Named(name string) ([]*Agent, error) {
	return l.search(namePrefix+term(name), nil, func(a *Agent) bool { return strings.EqualFold(a.Profile.Name, name) })
}

// search checks each candidate, because the index also lists what agents once said, or never did.
func (l *Ledger) search(prefix string, among func(identity.AgentID) bool, matches func(*Agent) bool) (agents []*Agent, err error) {
	var candidates []identity.AgentID
	err = l.store.Scan(prefix, "", func(key string, _ []byte) error {
		candidates = append(candidates, identity.AgentID([]byte(key[len(prefix):])))
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, id := range slices.Compact(candidates) {
		if among != nil && !among(id) {
			continue
		}
		agent, err := l.Agent(id)
		if err != nil && !errors.Is(err, ErrUnknownAgent) {
			return nil, err
		}
		if err == nil && matches(agent) {
			agents = append(agents, agent)
		}
	}
	return agents, nil
}
