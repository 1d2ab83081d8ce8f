package ledger

import (
	"cmp"
	"slices"
	"time"

	"hanse/ledger/identity"
)

const (
	// epochCost is charged for each epoch besides its bytes, so that the budget also bounds memory.
	epochCost = 16 << 10
	// shares says that an untrusted chain is pruned once it has an eighth of the budget.
	shares = 8
	// demandLifetime is how long an untrusted chain that was asked for may push others out.
	demandLifetime = 10 * time.Minute
)

// resetCost is charged for what makes every follower read a chain again, which bounds how often that happens.
func (l *Ledger) resetCost() int64 { return l.budget / 1024 }

// trustedBytes is the size of the trusted chains of other nodes. The caller holds mu.
func (l *Ledger) trustedBytes() int64 { return l.trust.total - l.trust.spent - l.chains[l.self].Bytes }

// charge counts a chain's growth. The caller holds mu.
func (l *Ledger) charge(node identity.NodeKey, growth int64) {
	t := &l.trust
	if !l.trusted(node) {
		t.spent += growth
	} else if free := t.budget/2 - l.trustedBytes(); node != l.self && free > 0 && growth >= free {
		l.log.Warn("trusted chains fill half of ledger.trusted_mb, so the largest stop growing; see `hanse ledger show`")
	}
	t.total += growth
}

// mayGrow reports whether a trusted chain has room: one served call makes a chain trusted, and must not
// buy the whole disk. Half of the budget goes to whoever comes, and half in equal shares. The caller holds mu.
func (l *Ledger) mayGrow(node identity.NodeKey) bool {
	t, used := &l.trust, l.trustedBytes()
	anchored := func(anchor identity.AgentID) bool { return slices.Contains(t.homes[anchor], node) }
	return used < t.budget/2 || used < t.budget && l.chains[node].Bytes < t.budget/2/int64(max(len(t.agents), 1)) ||
		node == l.self || slices.Contains(t.keep, node) || slices.ContainsFunc(t.anchors, anchored)
}

// Usage says how full the budget for untrusted chains is, in bytes.
func (l *Ledger) Usage() (spent, budget int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.trust.spent, l.budget
}

// Demand lets a chain in for a while, even if other untrusted chains must go.
func (l *Ledger) Demand(node identity.NodeKey) { l.trust.demands.Add(node, l.now()) }

func (l *Ledger) demanded(node identity.NodeKey) bool {
	at, ok := l.trust.demands.Peek(node)
	return ok && l.now().Sub(at) < demandLifetime
}

// Wants reports whether more of a chain is worth fetching.
func (l *Ledger) Wants(node identity.NodeKey) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.trusted(node) {
		return l.mayGrow(node)
	}
	return l.wantsUntrusted(node, false)
}

// WantsVersion changes whenever Wants may have turned true for chains that nobody demanded.
func (l *Ledger) WantsVersion() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.trust.wantsVersion
}

// pay finds room for a chain to grow by cost, with a block of some time. A flood of new chains can push out
// only what is older, and no faster than the turnover allows.
func (t *batch) pay(node identity.NodeKey, cost int64, wrote time.Time) error {
	if t.Trusted(node) {
		if t.Wants(node) {
			return nil
		}
		return ErrBudget
	}
	if err := t.fitShare(node); err != nil {
		return err
	}
	wrote = latest(wrote, t.LastHeard(node))
	// The room that old chains have left is not for other old ones.
	if t.fits(cost) && (!t.Full() || t.demanded(node) || t.isNews(node, wrote)) {
		return nil
	}
	if t.chain(node).Bytes+cost > t.budget {
		return ErrBudget
	}
	if err := t.commit(); err != nil {
		return err
	}
	if t.demanded(node) {
		return t.trim(t.budget-cost, node)
	}
	// One outsized block does not close a budget that is mostly free.
	if spent, _ := t.Usage(); spent <= t.budget-t.budget/shares {
		return ErrBudget
	}
	t.mu.Lock()
	t.trust.full = true
	t.mu.Unlock()
	if !t.isNews(node, wrote) || !t.mayMakeRoom() {
		return ErrBudget
	}
	err := t.makeRoom(node, wrote, cost)
	if err == nil && !t.fits(cost) {
		t.foundNoRoom(wrote)
		return ErrBudget
	}
	return err
}

func (t *batch) fits(cost int64) bool {
	spent, _ := t.Usage()
	return spent+t.spent+cost <= t.budget
}

// fitShare prunes a chain that has its share of the budget.
func (t *batch) fitShare(node identity.NodeKey) error {
	chain, share := t.chain(node), t.budget/shares
	if chain.Bytes < share {
		return nil
	}
	if !chain.prunable() || !t.mayMakeRoom() {
		return ErrBudget
	}
	if err := t.commit(); err != nil {
		return err
	}
	err := t.prune(chain)
	if err == nil && t.chain(node).Bytes >= share {
		return ErrBudget
	}
	return err
}

// trim drops untrusted chains until they take at most limit: first those that nobody asked for, and
// the largest of those first. The caller holds writing.
func (l *Ledger) trim(limit int64, keep identity.NodeKey) error {
	if spent, _ := l.Usage(); spent <= limit {
		return nil
	}
	asked := func(c Chain) int64 {
		at, _ := l.trust.demands.Peek(c.Node)
		return at.Unix()
	}
	victims := slices.DeleteFunc(l.Chains(), func(c Chain) bool { return c.Node == keep || l.Trusted(c.Node) })
	slices.SortStableFunc(victims, func(a, b Chain) int { return cmp.Or(cmp.Compare(asked(a), asked(b)), cmp.Compare(b.Bytes, a.Bytes)) })
	for _, victim := range victims {
		if spent, _ := l.Usage(); spent <= limit {
			break
		}
		if err := l.drop(victim.Node); err != nil {
			return err
		}
		l.reopen()
	}
	return nil
}

func (l *Ledger) reopen() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trust.reopen()
}
