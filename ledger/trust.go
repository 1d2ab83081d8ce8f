package ledger

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"hanse/ledger/identity"
)

// trust says which chains no flood can push out: the homes, past and present, of trusted agents.
type trust struct {
	// setting is held through each call of Trust.
	setting sync.Mutex
	anchors []identity.AgentID
	keep    []identity.NodeKey
	homes   map[identity.AgentID][]identity.NodeKey
	// agents counts the trusted agents of each home, and one more for a node that is always kept.
	agents map[identity.NodeKey]int
	// saved is the homes on disk. They stay trusted after a restart until Trust is called.
	saved   map[identity.NodeKey]bool
	current bool

	untrustedLines *rate.Limiter
	demands        *lru.Cache[identity.NodeKey, time.Time]
	// spent is the size of the untrusted chains, and full says that they have no more room.
	spent        int64
	full         bool
	wantsVersion uint64
	// total is the size of all chains, and budget the room for the trusted ones.
	total, budget int64
}

func (t *trust) reopen() { t.full, t.wantsVersion = false, t.wantsVersion+1 }

func (l *Ledger) loadTrust(config Config) error {
	t := &l.trust
	t.budget = cmp.Or(config.TrustedBudget, DefaultTrustedBudget)
	t.homes, t.agents = map[identity.AgentID][]identity.NodeKey{}, map[identity.NodeKey]int{}
	t.saved, t.untrustedLines = map[identity.NodeKey]bool{}, rate.NewLimiter(untrustedLineRate, untrustedLineBytes)
	t.demands, _ = lru.New[identity.NodeKey, time.Time](1024) // Only a size below 1 fails.
	err := l.store.Scan(trustedPrefix, "", func(key string, _ []byte) error {
		t.saved[identity.NodeKey([]byte(key[len(trustedPrefix):]))] = true
		return nil
	})
	if err != nil {
		return err
	}
	return l.Anchor(config.Anchors, config.Keep)
}

// Anchor replaces Config's Anchors, and adds to its Keep: a former house's chain still shows what it owes.
func (l *Ledger) Anchor(anchors []identity.AgentID, keep []identity.NodeKey) error {
	t := &l.trust
	t.setting.Lock()
	defer t.setting.Unlock()
	l.mu.Lock()
	t.anchors = anchors
	for _, node := range keep {
		if !slices.Contains(t.keep, node) {
			t.keep = append(t.keep, node)
			t.agents[node]++
			t.reopen()
		}
	}
	l.recount()
	l.mu.Unlock()
	return l.addTrust(anchors)
}

// Trusted reports whether this node's trust reaches a chain.
func (l *Ledger) Trusted(node identity.NodeKey) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.trusted(node)
}

func (l *Ledger) trusted(node identity.NodeKey) bool {
	return node == l.self || l.trust.agents[node] > 0 || !l.trust.current && l.trust.saved[node]
}

// untrustedLineBytes is how much of untrusted agents' voided lines a node carries on its own chain, and
// untrustedLineRate how many bytes a second it adds to that. Otherwise forks could fill every node's chain.
const untrustedLineBytes, untrustedLineRate = 1 << 20, 1

func (l *Ledger) overUntrustedLimit(line identity.Line) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, trusted := l.trust.homes[line.Last().Agent]
	return !trusted && !l.trust.untrustedLines.AllowN(l.now(), len(line.Bytes()))
}

// Trust says which agents, besides the anchors, this node's trust reaches. Their homes' chains are
// fetched and kept outside the untrusted budget, and followed through moves. The agents need not be known
// yet. Each call replaces the last, also over a restart; only new agents cost a read.
func (l *Ledger) Trust(agents []identity.AgentID) error {
	t := &l.trust
	t.setting.Lock()
	defer t.setting.Unlock()
	if err := l.addTrust(agents); err != nil {
		return err
	}
	keep := make(map[identity.AgentID]bool, len(agents))
	for _, agent := range slices.Concat(agents, t.anchors) {
		keep[agent] = true
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.write(l.keepTrust(keep)); err != nil {
		return err
	}
	return errors.Join(l.refetchPruned(), l.trim(l.budget, l.self))
}

func (l *Ledger) addTrust(agents []identity.AgentID) error {
	var added []identity.AgentID
	l.mu.Lock()
	for _, agent := range agents {
		if _, ok := l.trust.homes[agent]; !ok {
			l.trust.homes[agent], added = nil, append(added, agent)
		}
	}
	l.mu.Unlock()
	for _, agent := range added {
		standing, err := l.Standing(agent)
		if err != nil {
			return err
		}
		if standing.Known() {
			l.mu.Lock()
			l.followLines(standing.Line)
			l.mu.Unlock()
		}
	}
	return nil
}

// keepTrust forgets all other agents, and returns the rows that save the result.
func (l *Ledger) keepTrust(keep map[identity.AgentID]bool) (rows []row) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &l.trust
	for agent, homes := range t.homes {
		if !keep[agent] {
			delete(t.homes, agent)
			for _, home := range homes {
				t.agents[home]--
			}
		}
	}
	homes := len(t.agents)
	maps.DeleteFunc(t.agents, func(_ identity.NodeKey, count int) bool { return count == 0 })
	if len(t.agents) < homes {
		t.wantsVersion++ // The rest have more room.
	}
	for node := range t.saved {
		if t.agents[node] == 0 {
			delete(t.saved, node)
			rows = append(rows, row{key: trustedPrefix + string(node[:])})
		}
	}
	for node := range t.agents {
		if !t.saved[node] {
			t.saved[node], rows = true, append(rows, row{trustedPrefix + string(node[:]), []byte{}})
		}
	}
	t.current = true
	l.recount()
	return rows
}

func (l *Ledger) recount() {
	l.trust.spent, l.trust.total = 0, 0
	for node, chain := range l.chains {
		l.trust.total += chain.Bytes
		if !l.trusted(node) {
			l.trust.spent += chain.Bytes
		}
	}
}

// followLines trusts the homes in the lines of trusted agents. The caller holds mu.
func (l *Ledger) followLines(lines ...identity.Line) {
	t := &l.trust
	for _, line := range lines {
		agent := line.Last().Agent
		for _, join := range line {
			homes, trusted := t.homes[agent]
			if !trusted || len(homes) == identity.MaxLine || slices.Contains(homes, join.Home) {
				continue
			}
			if !l.trusted(join.Home) {
				t.spent -= l.chains[join.Home].Bytes
				t.reopen()
			}
			t.homes[agent] = append(homes, join.Home)
			t.agents[join.Home]++
		}
	}
}

// Sought returns up to limit trusted agents to ask peers about, most of them with no known home.
func (l *Ledger) Sought(limit int) []identity.AgentID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	// Maps are walked from a random start, so repeated calls cover everyone, and notice moves.
	var homeless, housed []identity.AgentID
	for agent, homes := range l.trust.homes {
		if homes == nil && len(homeless) < limit {
			homeless = append(homeless, agent)
		} else if len(housed) < limit/4 {
			housed = append(housed, agent)
		}
	}
	return append(homeless[:min(len(homeless), limit-len(housed))], housed...)
}

// Hint takes a line of joins from outside the chains, and verifies it if it is news.
// If its agent is trusted, so are its homes.
func (l *Ledger) Hint(line identity.Line) error {
	l.mu.RLock()
	homes, trusted := l.trust.homes[line.Last().Agent]
	l.mu.RUnlock()
	if !trusted || slices.Contains(homes, line.Last().Home) {
		return nil
	}
	if err := line.Verify(l.rules.Network, l.rules.WorkBits); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.followLines(line)
	return nil
}
