// Package blocklist says with whom a node starts no new dealings. It is asked before anything is paid
// or promised, and never on the way to a refund or a payout.
package blocklist

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
)

const (
	choicePrefix = "blocklist/"
	// MaxChoices bounds the operator's own entries, and MaxReason the note on each.
	MaxChoices = 100_000
	MaxReason  = 200
	// payersFresh is how late a blocked agent's new wallet is noticed.
	payersFresh = 10 * time.Second

	// Code is that of every refusal.
	Code = "blocked"
)

// Source says who decided an Entry.
type Source string

const (
	// Operator blocked it, and Excepted means that the operator lifted the network's block.
	Operator Source = "operator"
	Excepted Source = "excepted"
	// Network is the network file's list.
	Network Source = "network"
	// Removed is a node that a closed network has put out. No operator can lift that.
	Removed Source = "removed"
)

// Entry is how one party stands.
type Entry struct {
	Party   network.Party `json:"id"`
	Kind    string        `json:"kind"`
	Blocked bool          `json:"blocked"`
	Source  Source        `json:"source,omitzero"`
	Reason  string        `json:"reason,omitzero"`
	Since   time.Time     `json:"since,omitzero"`
}

// Config is what a List works with.
type Config struct {
	Store  *store.Store
	Ledger *ledger.Ledger
	// Own are the node, its operator and its wallet, which are never blocked here.
	Own []network.Party
	// IgnoreNetwork leaves out the network file's list.
	IgnoreNetwork bool
}

// List is safe for concurrent use. A nil List blocks nobody.
type List struct {
	cfg     Config
	blocked atomic.Pointer[blocked]

	mu      sync.Mutex
	choices map[network.Party]Entry
	shared  map[network.Party]Entry
}

// blocked is the parties that are refused now.
type blocked struct {
	parties map[network.Party]Source

	mu         sync.Mutex
	payers     map[common.Address]bool
	payersRead time.Time
}

// Open reads the operator's choices, and lays them over the file's.
func Open(cfg Config, file *network.Network) (*List, error) {
	stored, err := store.LoadAll[Entry](cfg.Store, choicePrefix)
	if err != nil {
		return nil, err
	}
	l := &List{cfg: cfg, choices: map[network.Party]Entry{}}
	for _, entry := range stored {
		l.choices[entry.Party] = entry
	}
	l.Follow(file)
	return l, nil
}

// Follow takes a new network file's list.
func (l *List) Follow(file *network.Network) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shared = map[network.Party]Entry{}
	add := func(party network.Party, source Source) {
		l.shared[party] = Entry{Party: party, Kind: party.Kind(), Blocked: true, Source: source}
	}
	if !l.cfg.IgnoreNetwork {
		for _, party := range file.Blocked {
			add(party, Network)
		}
	}
	for _, node := range file.Removed {
		add(network.Node(node), Removed)
	}
	l.publish()
}

// entries needs mu.
func (l *List) entries() map[network.Party]Entry {
	all := maps.Clone(l.shared)
	for party, choice := range l.choices {
		if all[party].Source != Removed {
			all[party] = choice
		}
	}
	for _, own := range l.cfg.Own {
		delete(all, own)
	}
	return all
}

func (l *List) publish() {
	next := &blocked{parties: map[network.Party]Source{}}
	for party, entry := range l.entries() {
		if entry.Blocked {
			next.parties[party] = entry.Source
		}
	}
	l.blocked.Store(next)
}

// Entries lists the blocks and the exceptions, the operator's latest first.
func (l *List) Entries() []Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := slices.AppendSeq([]Entry{}, maps.Values(l.entries()))
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(b.Since.Compare(a.Since), a.Party.Compare(b.Party)) })
	return entries
}

// Set blocks or unblocks a party for this node, whatever the network's list says.
func (l *List) Set(party network.Party, block bool, reason string) (Entry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := Entry{Party: party, Kind: party.Kind(), Blocked: block}
	_, chosen := l.choices[party]
	switch shared := l.shared[party].Source; {
	case len(reason) > MaxReason:
		return entry, fault.New("bad_request", "the reason is over %d bytes", MaxReason)
	case block && slices.Contains(l.cfg.Own, party):
		return entry, fault.New("bad_request", "that is this node's own %s", party.Kind())
	case !block && shared == Removed:
		return entry, fault.New("not_admitted", "that node was removed from the network, and only an admin can admit it again")
	case block && !chosen && len(l.choices) >= MaxChoices:
		return entry, fault.New("list_full", "this node has its limit of %d blocks; block a node or a wallet in place of its agents", MaxChoices)
	case block:
		entry.Source, entry.Reason, entry.Since = Operator, reason, time.Now().UTC().Truncate(time.Second)
	case shared == Network:
		entry.Source, entry.Since = Excepted, time.Now().UTC().Truncate(time.Second)
	}
	err := l.cfg.Store.Update(func(tx *store.Tx) error {
		tx.Delete(choicePrefix + party.String())
		if entry.Source == "" {
			return nil
		}
		return tx.Save(choicePrefix+party.String(), entry)
	})
	if err != nil {
		return entry, err
	}
	l.choices[party] = entry
	if entry.Source == "" {
		delete(l.choices, party)
	}
	l.publish()
	return entry, nil
}

// Empty reports whether nobody is blocked.
func (l *List) Empty() bool { return l == nil || len(l.blocked.Load().parties) == 0 }

// Check refuses the first of the parties that is blocked.
func (l *List) Check(parties ...network.Party) error {
	if party, source := l.first(parties...); source != "" {
		return refusal(party, source)
	}
	return nil
}

func (l *List) first(parties ...network.Party) (network.Party, Source) {
	if !l.Empty() {
		now := l.blocked.Load()
		for _, party := range parties {
			if source, found := now.parties[party]; found {
				return party, source
			}
		}
	}
	return network.Party{}, ""
}

func refusal(party network.Party, source Source) error {
	why := map[Source]string{Operator: "is blocked at this node", Network: "is on the network's block list", Removed: "was removed from the network"}
	return fault.New(Code, "the %s %s %s", party.Kind(), party, why[source])
}

// Hides reports whether an agent, its home or its wallet is blocked.
func (l *List) Hides(agent *ledger.Agent) bool {
	parties := partiesOf(agent)
	_, source := l.first(parties[:]...)
	return source != ""
}

func partiesOf(agent *ledger.Agent) [3]network.Party {
	parties := [3]network.Party{network.Agent(agent.ID), network.Node(agent.Home())}
	if agent.Wallet != nil {
		parties[2] = network.Wallet(agent.Wallet.Address)
	}
	return parties
}

// CheckAgent refuses an agent that is blocked, or whose home or wallet on the ledger is.
func (l *List) CheckAgent(id identity.AgentID) error {
	if l.Empty() {
		return nil
	}
	switch agent, err := l.cfg.Ledger.Agent(id); {
	case errors.Is(err, ledger.ErrUnknownAgent):
		return l.Check(network.Agent(id))
	case err != nil:
		return err
	default:
		parties := partiesOf(agent)
		return l.Check(parties[:]...)
	}
}

// CheckPayer refuses a blocked wallet, and one that a blocked agent has proved to be its own: a call
// names no agent.
func (l *List) CheckPayer(payer common.Address) error {
	if err := l.Check(network.Wallet(payer)); err != nil || l.Empty() || slices.Contains(l.cfg.Own, network.Wallet(payer)) {
		return err
	}
	now := l.blocked.Load()
	now.mu.Lock()
	defer now.mu.Unlock()
	if time.Since(now.payersRead) > payersFresh {
		now.payers = map[common.Address]bool{}
		for party := range now.parties {
			if id, is := party.AsAgent(); is {
				if agent, err := l.cfg.Ledger.Agent(id); err == nil && agent.Wallet != nil && agent.Wallet.Proof != nil {
					now.payers[agent.Wallet.Address] = true
				}
			}
		}
		now.payersRead = time.Now()
	}
	if now.payers[payer] {
		return fault.New(Code, "the wallet %s is that of an agent that is blocked at this node", payer)
	}
	return nil
}

// Unblock lifts a party's block. It fails if that leaves an agent blocked through its home or its wallet.
func (l *List) Unblock(party network.Party) (Entry, error) {
	entry, err := l.Set(party, false, "")
	if agent, isAgent := party.AsAgent(); err == nil && isAgent {
		if still := l.CheckAgent(agent); still != nil {
			return entry, fault.New(Code, "the agent has no block of its own now, but %v; unblock that too", still)
		}
	}
	return entry, err
}
