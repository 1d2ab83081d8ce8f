package houses

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/house"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/env"
	"hanse/node/market/task"
	"hanse/node/market/wire"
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

func (hs *Houses) depositsOf(node identity.NodeKey) *deposits {
	fresh := &deposits{read: map[uint32]ledger.Position{}, tasks: map[task.ID]*auditedTask{}}
	if known, ok, _ := hs.deposits.PeekOrAdd(node, fresh); ok {
		return known
	}
	return fresh
}

// deposits is a house's chain, as far as it is about deposits.
type deposits struct {
	mu     sync.Mutex
	read   map[uint32]ledger.Position
	tasks  map[task.ID]*auditedTask
	broken []house.Finding

	// verdict is the latest, and stands until then.
	verdict Audit
	until   time.Time
}

// auditedTask is one task on a house's chain.
type auditedTask struct {
	// task is the best version of it, and epoch that of the entry.
	task  task.Task
	epoch uint32
	// born is the epoch of its posting, in which no restore can have skipped a version.
	born uint32
	// earlier holds its other deposits.
	earlier []task.Leg
	// frozen means that an entry broke a rule, so that none after it can be believed.
	frozen bool
}

// update needs mu.
func (hs *Houses) update(ctx context.Context, node identity.NodeKey, b *deposits) error {
	return hs.env.Board.ReadChain(ctx, node, b.read, func(block *ledger.Block, e ledger.Entry, body *task.Entry) {
		t := &body.Task
		known := b.tasks[t.ID]
		if known == nil && (t.Deposit == nil || hs.env.CheckChain(t) != nil) || known != nil && known.frozen {
			return
		}
		adjacent := known != nil && known.epoch == block.Epoch() && (known.born == known.epoch || t.Version == known.task.Version+1)
		if known == nil {
			if known = (&auditedTask{task: *t, epoch: block.Epoch()}); e.Type == task.TypePosted {
				known.born = known.epoch
			}
			b.tasks[t.ID] = known
		}
		old := &known.task
		if task.CheckEntry(hs.env.Ledger.Rules(), node, e) != nil || old.TermsHash() != t.TermsHash() || !old.PostedBy(&t.Poster) || old.Poster.Home != t.Poster.Home ||
			adjacent && !(&task.Step{Kind: e.Type, Task: *t}).Follows(old) {
			known.frozen = true
			b.broken = append(b.broken, house.Finding{
				Code: "broken_rule", Task: t.ID.String(), Message: "its " + e.Type.String() + " entry lacks a party's signature, or cannot follow the one before",
			})
			return
		}
		loser := *t
		if t.Rank().Beats(old.Rank()) {
			loser, known.task, known.epoch = *old, *t, block.Epoch()
		}
		known.earlier = slices.DeleteFunc(known.earlier, func(l task.Leg) bool {
			return old.Deposit.Carries(t.Transfer(&l)) || loser.Deposit.Carries(t.Transfer(&l)) && l.Is(escrow.Pending)
		})
		if deposit := t.Transfer(loser.Deposit); !old.Deposit.Carries(deposit) && !slices.ContainsFunc(known.earlier, func(l task.Leg) bool { return l.Carries(deposit) }) {
			known.earlier = append(known.earlier, *loser.Deposit)
		}
	})
}

// debts says where the task lets each of its deposits go. vouched tells whether a proof's node was its agent's home.
func (a *auditedTask) debts(vouched func(*task.Proof) bool) []house.Debt {
	t := &a.task
	debt := func(l *task.Leg) house.Debt {
		return house.Debt{For: t.ID.String(), Deposit: t.Transfer(l), Since: l.Since, Arrival: l.Outcome(), Refundable: true}
	}
	current := debt(t.Deposit)
	if t.Payout != nil {
		current.Exit = t.Payout.Outcome()
	}
	byPoster := func(p *task.Proof) bool { return p == nil || p.Home == t.Poster.Home || vouched(p) }
	honest := byPoster(t.Review) && byPoster(t.Dispute)
	for _, p := range []*task.Proof{t.Contest, t.Ruling, t.Released} {
		honest = honest && (p == nil || vouched(p))
	}
	current.Refundable = honest && t.Status > task.Verified
	if honest && t.Status == task.Verified && (t.Job != nil || vouched(t.Worker)) {
		current.Payee = t.Payee()
		switch {
		case !t.Automatic, t.Ruling != nil:
		case t.Contest != nil:
			current.Wait = t.Judging.RulingWindow.Duration()
		default:
			current.Wait = t.TimeToReview().Duration()
		}
	}
	debts := []house.Debt{current}
	for i := range a.earlier {
		debts = append(debts, debt(&a.earlier[i]))
	}
	return debts
}

// Audit sets what a house owes, by its own chain, against the payment chain. Any node can run it.
func (hs *Houses) Audit(ctx context.Context, node identity.NodeKey) (Audit, error) {
	return hs.auditBy(ctx, node, house.Audit)
}

// FullAudit also reads every transfer that the house ever made, and not a sample.
func (hs *Houses) FullAudit(ctx context.Context, node identity.NodeKey) (Audit, error) {
	return hs.auditBy(ctx, node, house.FullAudit)
}

// check is house.Audit or house.FullAudit.
type check func(context.Context, escrow.View, *store.Store, common.Address, []house.Debt) (house.Report, error)

func (hs *Houses) auditBy(ctx context.Context, node identity.NodeKey, check check) (Audit, error) {
	if hs.env.Token == nil {
		return Audit{}, wire.ErrNoPayments
	}
	b := hs.depositsOf(node)
	began := time.Now()
	verdict, err := hs.audit(ctx, node, b, check)
	if err != nil {
		return verdict, hs.errChainUnread(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.verdict, b.until = verdict, time.Now().Add(min(reuseFactor*time.Since(began), longestReuse))
	return verdict, nil
}

func (hs *Houses) audit(ctx context.Context, node identity.NodeKey, b *deposits, check check) (Audit, error) {
	// The block comes first: a house puts each transfer on its chain before it can be in a block.
	view, err := hs.env.Token.View(ctx)
	if err != nil {
		return Audit{}, err
	}
	verdict := Audit{House: node}
	var wallet common.Address
	offer, silent := hs.ask(ctx, node)
	verdict.Answered = silent == nil
	if verdict.Answered {
		wallet = offer.Wallet
	}
	if node != hs.env.Self {
		hs.env.Peers.Fetch(ctx, node)
	}
	if verdict.Answered {
		err = hs.checkHead(node, offer.Head)
	} else if len(hs.env.Ledger.Chain(node).Heads) == 0 {
		err = silent
	}
	chain := hs.env.Ledger.Chain(node)
	if err != nil && chain.Fork == 0 {
		return verdict, err
	}
	debts, broken, err := hs.debtsOf(ctx, node, b)
	if err != nil {
		return verdict, err
	}
	if verdict.Report, err = check(ctx, view, hs.env.Store, wallet, debts); err != nil {
		return verdict, err
	}
	verdict.Findings = append(verdict.Findings, broken...)
	if chain.Fork != 0 {
		verdict.Fail("forked", "", "it signed two blocks at height %d of epoch %d, so its chain may hide debts", chain.Fork.Height(), chain.Fork.Epoch())
	}
	verdict.OK = len(verdict.Findings) == 0
	return verdict, nil
}

// checkHead holds the block that a house calls its latest against this node's copy. A house that has
// rewound to a shorter branch would otherwise never be asked for it.
func (hs *Houses) checkHead(node identity.NodeKey, theirs []byte) error {
	if theirs == nil && len(hs.env.Ledger.Chain(node).Heads) == 0 {
		return nil
	}
	rules := hs.env.Ledger.Rules()
	head, err := rules.VerifyHeader(theirs)
	if err != nil || head.Node != node {
		return wire.ErrBadAnswer(node)
	}
	ours, err := hs.env.BlockHeader(head.Place)
	if ours == nil {
		return cmp.Or(err, error(fault.New("chain_incomplete", "this node does not yet hold all of the chain of the house %s; try again", node)))
	}
	if fork, err := rules.VerifyFork(slices.Concat(ours, theirs)); err == nil {
		return hs.env.Ledger.AcceptFork(fork)
	}
	return nil
}

func (hs *Houses) debtsOf(ctx context.Context, node identity.NodeKey, b *deposits) (debts []house.Debt, broken []house.Finding, err error) {
	b.mu.Lock()
	err = hs.update(ctx, node, b)
	accounts := make([]auditedTask, 0, len(b.tasks))
	for a := range maps.Values(b.tasks) {
		accounts = append(accounts, auditedTask{task: a.task, earlier: slices.Clone(a.earlier)})
	}
	broken = slices.Clone(b.broken)
	b.mu.Unlock()

	fetched := map[identity.NodeKey]bool{}
	for _, a := range accounts {
		debts = append(debts, a.debts(func(p *task.Proof) bool {
			id := a.task.ID
			if home := p.HomeOf(id); !hs.env.Board.LivedAt(p, id) && !fetched[home] && len(fetched) < mostFetches {
				fetched[home] = true
				hs.env.Peers.Fetch(ctx, home)
			}
			return hs.env.Board.LivedAt(p, id)
		})...)
	}
	slices.SortFunc(debts, func(a, b house.Debt) int { return strings.Compare(a.For, b.For) })
	return debts, broken, err
}

// requireSound refuses a house that fails its audit. Concurrent callers share one, which outlives them.
func (hs *Houses) requireSound(ctx context.Context, node identity.NodeKey) error {
	b := hs.depositsOf(node)
	b.mu.Lock()
	verdict, fresh := b.verdict, time.Now().Before(b.until)
	b.mu.Unlock()
	if !fresh || !verdict.Answered || hs.env.Ledger.Chain(node).Fork != 0 && verdict.OK {
		ctx, cancel := hs.env.Waiting(ctx, env.LongestSettleWait)
		defer cancel()
		select {
		case done := <-hs.audits.DoChan(string(node[:]), func() (any, error) {
			ctx, cancel := context.WithTimeout(hs.env.Life, auditTimeout)
			defer cancel()
			return hs.Audit(ctx, node)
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
		return wire.NoEscrow("the house %s fails its audit: %s", node, verdict.Findings[0].Message)
	}
	return nil
}

// listed reports whether the house's chain names the task's deposit, for this task alone.
func (hs *Houses) listed(ctx context.Context, t *task.Task) (bool, error) {
	node, deposit := t.ID.Host(), t.Transfer(t.Deposit)
	b := hs.depositsOf(node)
	look := func() (found, alone bool, err error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		err = hs.update(ctx, node, b)
		own := b.tasks[t.ID]
		// A posting's deposit gives the task its id, so only a later one could be another's.
		if t.ID != task.DepositID(node, deposit) {
			for id, other := range b.tasks {
				if id != t.ID && other.task.Deposit.Carries(deposit) {
					return true, false, err
				}
			}
		}
		return own != nil && own.task.Deposit.Carries(deposit) && own.task.TermsHash() == t.TermsHash(), true, err
	}
	found, alone, err := look()
	if !found && err == nil {
		hs.env.Peers.Fetch(ctx, node)
		found, alone, err = look()
	}
	return found && alone, err
}
