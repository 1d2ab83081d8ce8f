package market

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"hanse/escrow"
	"hanse/escrow/house"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	auditTimeout = 10 * time.Minute
	// A verdict stands for reuseFactor times as long as its audit took, up to longestReuse. So a node
	// spends a bounded share of its time on audits, and a small house is checked at nearly every deposit.
	reuseFactor  = 10
	longestReuse = time.Minute
	// mostFetches bounds the chains of workers' homes that one audit asks for.
	mostFetches = 16
)

// Audit is a verdict on a house.
type Audit struct {
	House identity.NodeKey `json:"house"`
	OK    bool             `json:"ok"`
	// Answered is false if the house was down, so that its chain is only what peers hold.
	Answered bool `json:"house_answered"`
	house.Report
}

// audits keeps what has been read of a few houses' chains.
type audits struct {
	books  *lru.Cache[identity.NodeKey, *books]
	shared singleflight.Group
}

func (a *audits) init() { a.books, _ = lru.New[identity.NodeKey, *books](16) } // Only a size below 1 fails.

func (a *audits) of(node identity.NodeKey) *books {
	fresh := &books{read: map[uint32]ledger.Position{}, accounts: map[ID]*account{}}
	if known, ok, _ := a.books.PeekOrAdd(node, fresh); ok {
		return known
	}
	return fresh
}

// books is a house's chain, as far as it is about deposits.
type books struct {
	mu       sync.Mutex
	read     map[uint32]ledger.Position
	accounts map[ID]*account
	broken   []house.Finding

	// verdict is the latest, and stands until then.
	verdict Audit
	until   time.Time
}

// account is one task in the books.
type account struct {
	// task is the best account of it, and epoch that of the entry.
	task  Task
	epoch uint32
	// born is the epoch of its posting, in which no restore can have skipped a version.
	born uint32
	// earlier holds its other deposits.
	earlier []Leg
	// frozen means that an entry broke a rule, so that none after it can be believed.
	frozen bool
}

// readChain visits the task entries of a chain that lie past read, and moves that on. Blocks that a
// fork has voided are visited too, because a fork erases no debt.
func (m *Market) readChain(ctx context.Context, node identity.NodeKey, read map[uint32]ledger.Position, visit func(*ledger.Block, ledger.Entry, *entry)) error {
	chain := m.cfg.Ledger.Chain(node)
	var epochs []uint32
	for _, head := range chain.Heads {
		epochs = append(epochs, head.Position.Epoch())
	}
	if chain.Fork != 0 {
		epochs = append(epochs, chain.Fork.Epoch())
	}
	for _, epoch := range epochs {
		for at := max(read[epoch], ledger.At(epoch, 0)) + 1; chain.Holds(at) || chain.Voids(at); at++ {
			block, err := m.cfg.Ledger.Block(ledger.Place{Node: node, Position: at})
			if errors.Is(err, store.ErrNotFound) && chain.Voids(at) {
				break
			}
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			for _, e := range block.Entries {
				if _, ours := typeNames[e.Type]; !ours {
					continue
				}
				if body, err := decode[entry](e.Body); err == nil {
					visit(block, e, &body)
				}
			}
			read[epoch] = at
		}
	}
	return nil
}

// update needs mu.
func (m *Market) update(ctx context.Context, node identity.NodeKey, b *books) error {
	return m.readChain(ctx, node, b.read, func(block *ledger.Block, e ledger.Entry, body *entry) {
		t := &body.Task
		known := b.accounts[t.ID]
		if known == nil && (t.Deposit == nil || m.checkChain(t) != nil) || known != nil && known.frozen {
			return
		}
		adjacent := known != nil && known.epoch == block.Epoch() && (known.born == known.epoch || t.Version == known.task.Version+1)
		if known == nil {
			if known = (&account{task: *t, epoch: block.Epoch()}); e.Type == TypePosted {
				known.born = known.epoch
			}
			b.accounts[t.ID] = known
		}
		old := &known.task
		if checkEntry(m.cfg.Ledger.Rules(), node, e) != nil || old.termsHash() != t.termsHash() || !old.postedBy(&t.Poster) || old.Poster.Home != t.Poster.Home ||
			adjacent && !(&step{e.Type, *t}).follows(old) {
			known.frozen = true
			b.broken = append(b.broken, house.Finding{
				Code: "broken_rule", Task: t.ID.String(), Message: "its " + e.Type.String() + " entry lacks a party's signature, or cannot follow the one before",
			})
			return
		}
		loser := *t
		if t.rank().beats(old.rank()) {
			loser, known.task, known.epoch = *old, *t, block.Epoch()
		}
		known.earlier = slices.DeleteFunc(known.earlier, func(l Leg) bool {
			return old.Deposit.carries(t.transfer(&l)) || loser.Deposit.carries(t.transfer(&l)) && l.is(escrow.Pending)
		})
		if deposit := t.transfer(loser.Deposit); !old.Deposit.carries(deposit) && !slices.ContainsFunc(known.earlier, func(l Leg) bool { return l.carries(deposit) }) {
			known.earlier = append(known.earlier, *loser.Deposit)
		}
	})
}

// debts says where the task lets each of its deposits go. vouched tells whether a proof's node was its agent's home.
func (a *account) debts(vouched func(*Proof) bool) []house.Debt {
	t := &a.task
	debt := func(l *Leg) house.Debt {
		return house.Debt{For: t.ID.String(), Deposit: t.transfer(l), Since: l.Since, Arrival: l.outcome(), Refundable: true}
	}
	current := debt(t.Deposit)
	if t.Payout != nil {
		current.Exit = t.Payout.outcome()
	}
	byPoster := func(p *Proof) bool { return p == nil || p.Home == t.Poster.Home || vouched(p) }
	honest := byPoster(t.Review) && byPoster(t.Dispute)
	current.Refundable = honest && t.Status > Verified
	if honest && t.Status == Verified && (t.Job != nil || vouched(t.Worker)) {
		if current.Payee = t.Payee(); t.Automatic {
			current.Wait = t.ReviewWindow.Duration()
		}
	}
	debts := []house.Debt{current}
	for i := range a.earlier {
		debts = append(debts, debt(&a.earlier[i]))
	}
	return debts
}

// Audit sets what a house owes, by its own chain, against the payment chain. Any node can run it.
func (m *Market) Audit(ctx context.Context, node identity.NodeKey) (Audit, error) {
	if m.cfg.Rail == nil {
		return Audit{}, errNoPayments
	}
	b := m.audits.of(node)
	began := time.Now()
	verdict, err := m.audit(ctx, node, b)
	// The block may have been replaced, or this RPC server may not have seen it yet.
	for tries := 1; err != nil && !isFault(err) && tries < 3 && pause(ctx, quickestRetry) == nil; tries++ {
		verdict, err = m.audit(ctx, node, b)
	}
	if err != nil {
		return verdict, m.errChainUnread(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.verdict, b.until = verdict, time.Now().Add(min(reuseFactor*time.Since(began), longestReuse))
	return verdict, nil
}

func (m *Market) audit(ctx context.Context, node identity.NodeKey, b *books) (Audit, error) {
	// The block comes first: a house puts each transfer on its chain before it can be in a block.
	view, err := m.cfg.Rail.View(ctx)
	if err != nil {
		return Audit{}, err
	}
	verdict := Audit{House: node}
	var wallet common.Address
	offer, silent := m.askHouse(ctx, node)
	if verdict.Answered = silent == nil; verdict.Answered {
		wallet = offer.Wallet
	}
	if node != m.self {
		m.cfg.Peers.Fetch(ctx, node)
	}
	if verdict.Answered {
		err = m.checkHead(node, offer.Head)
	} else if len(m.cfg.Ledger.Chain(node).Heads) == 0 {
		err = silent
	}
	chain := m.cfg.Ledger.Chain(node)
	if err != nil && chain.Fork == 0 {
		return verdict, err
	}
	debts, broken, err := m.debtsOf(ctx, node, b)
	if err != nil {
		return verdict, err
	}
	if verdict.Report, err = house.Audit(ctx, view, m.cfg.Store, wallet, debts); err != nil {
		return verdict, err
	}
	if verdict.Findings = append(verdict.Findings, broken...); chain.Fork != 0 {
		verdict.Fail("forked", "", "it signed two blocks at height %d of epoch %d, so its chain may hide debts", chain.Fork.Height(), chain.Fork.Epoch())
	}
	verdict.OK = len(verdict.Findings) == 0
	return verdict, nil
}

// checkHead holds the block that a house calls its latest against this node's copy. A house that has
// rewound to a shorter branch would otherwise never be asked for it.
func (m *Market) checkHead(node identity.NodeKey, theirs []byte) error {
	if theirs == nil && len(m.cfg.Ledger.Chain(node).Heads) == 0 {
		return nil
	}
	rules := m.cfg.Ledger.Rules()
	head, err := rules.VerifyHeader(theirs)
	if err != nil || head.Node != node {
		return errBadAnswer(node)
	}
	ours, err := m.blockHeader(head.Place)
	if ours == nil {
		return cmp.Or(err, error(fault.New("chain_incomplete", "this node does not yet hold all of the chain of the house %s; try again", node)))
	}
	if fork, err := rules.VerifyFork(slices.Concat(ours, theirs)); err == nil {
		return m.cfg.Ledger.AcceptFork(fork)
	}
	return nil
}

func (m *Market) debtsOf(ctx context.Context, node identity.NodeKey, b *books) (debts []house.Debt, broken []house.Finding, err error) {
	b.mu.Lock()
	err = m.update(ctx, node, b)
	accounts := make([]account, 0, len(b.accounts))
	for a := range maps.Values(b.accounts) {
		accounts = append(accounts, account{task: a.task, earlier: slices.Clone(a.earlier)})
	}
	broken = slices.Clone(b.broken)
	b.mu.Unlock()

	fetched := map[identity.NodeKey]bool{}
	for _, a := range accounts {
		debts = append(debts, a.debts(func(p *Proof) bool {
			id := a.task.ID
			if home := p.home(id); !m.livedAt(p, id) && !fetched[home] && len(fetched) < mostFetches {
				fetched[home] = true
				m.cfg.Peers.Fetch(ctx, home)
			}
			return m.livedAt(p, id)
		})...)
	}
	slices.SortFunc(debts, func(a, b house.Debt) int { return strings.Compare(a.For, b.For) })
	return debts, broken, err
}

// requireSound refuses a house that fails its audit. Concurrent callers share one, which outlives them.
func (m *Market) requireSound(ctx context.Context, node identity.NodeKey) error {
	b := m.audits.of(node)
	b.mu.Lock()
	verdict, fresh := b.verdict, time.Now().Before(b.until)
	b.mu.Unlock()
	if !fresh || !verdict.Answered || m.cfg.Ledger.Chain(node).Fork != 0 && verdict.OK {
		ctx, cancel := m.waiting(ctx, longestSettleWait)
		defer cancel()
		select {
		case done := <-m.audits.shared.DoChan(string(node[:]), func() (any, error) {
			ctx, cancel := context.WithTimeout(m.life, auditTimeout)
			defer cancel()
			return m.Audit(ctx, node)
		}):
			if done.Err != nil {
				return done.Err
			}
			verdict = done.Val.(Audit)
		case <-ctx.Done():
			return fault.New("audit_running", "this node is still auditing the house %s; try again", node)
		}
	}
	if !verdict.OK {
		return noEscrow("the house %s fails its audit: %s", node, verdict.Findings[0].Message)
	}
	return nil
}

// listed reports whether the house's chain names the task's deposit, for this task alone.
func (m *Market) listed(ctx context.Context, t *Task) (bool, error) {
	node, deposit := t.ID.Host(), t.transfer(t.Deposit)
	b := m.audits.of(node)
	look := func() (found, alone bool, err error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		err = m.update(ctx, node, b)
		own := b.accounts[t.ID]
		// A posting's deposit gives the task its id, so only a later one could be another's.
		if t.ID != depositID(node, deposit) {
			for id, other := range b.accounts {
				if id != t.ID && other.task.Deposit.carries(deposit) {
					return true, false, err
				}
			}
		}
		return own != nil && own.task.Deposit.carries(deposit) && own.task.termsHash() == t.termsHash(), true, err
	}
	found, alone, err := look()
	if !found && err == nil {
		m.cfg.Peers.Fetch(ctx, node)
		found, alone, err = look()
	}
	return found && alone, err
}
