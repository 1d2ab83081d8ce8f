package houses

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/house"
	"hanse/internal/fault"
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

// Audit sets what a house owes, by its own chain, against the payment chain. Any node can run it.
func (hs *Houses) Audit(ctx context.Context, node identity.NodeKey) (Audit, error) {
	return hs.keepVerdict(ctx, node, false)
}

// FullAudit reads the house's chain anew, and every transfer that it ever made, and not a sample.
func (hs *Houses) FullAudit(ctx context.Context, node identity.NodeKey) (Audit, error) {
	return hs.keepVerdict(ctx, node, true)
}

func (hs *Houses) keepVerdict(ctx context.Context, node identity.NodeKey, full bool) (Audit, error) {
	if hs.env.Token == nil {
		return Audit{}, wire.ErrNoPayments
	}
	a := hs.auditedOf(node)
	began := time.Now()
	verdict, err := hs.audit(ctx, a, full)
	if err != nil {
		return verdict, hs.errChainUnread(err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.verdict, a.until = verdict, time.Now().Add(min(reuseFactor*time.Since(began), longestReuse))
	return verdict, nil
}

func (hs *Houses) audit(ctx context.Context, a *audited, full bool) (Audit, error) {
	node := a.node
	// The block comes first: a house puts each transfer on its chain before it can be in a block.
	view, err := hs.env.Token.View(ctx)
	if err != nil {
		return Audit{}, err
	}
	verdict := Audit{House: node}
	offer, silent := hs.ask(ctx, node)
	if node != hs.env.Self {
		hs.env.Peers.Fetch(ctx, node)
	}
	var wallet common.Address
	if silent == nil {
		verdict.Answered, wallet = true, offer.Wallet
		err = hs.checkHead(node, offer.Head)
	} else if len(hs.env.Ledger.Chain(node).Heads) == 0 {
		err = silent
	}
	chain := hs.env.Ledger.Chain(node)
	if err != nil && chain.Fork == 0 {
		return verdict, err
	}
	check := hs.checkOpen
	if full {
		check = hs.checkAll
	}
	if verdict.Report, err = check(ctx, a, view, wallet); err != nil {
		return verdict, err
	}
	if chain.Fork != 0 {
		verdict.Fail("forked", "", "it signed two blocks at height %d of epoch %d, so its chain may hide debts", chain.Fork.Height(), chain.Fork.Epoch())
	}
	if chain.False != 0 {
		verdict.Fail("false_checkpoint", "", "its checkpoint at %s is proven false, so its chain may hide debts", chain.False)
	}
	verdict.OK = len(verdict.Findings) == 0
	return verdict, nil
}

// checkOpen goes on from where the last audit stopped.
func (hs *Houses) checkOpen(ctx context.Context, a *audited, view escrow.View, wallet common.Address) (house.Report, error) {
	var trails []task.Trail
	var cleared house.Cleared
	err := hs.withDeposits(ctx, a, func(d *deposits) { trails, cleared = d.copyTrails(), d.Cleared })
	if err != nil {
		return house.Report{}, err
	}
	report, err := house.Audit{View: view, Memory: hs.env.Store}.Run(ctx, wallet, hs.debtsOf(ctx, trails))
	report.Include(cleared)
	addBroken(&report, trails)
	return report, err
}

// checkAll hands what it has read to the ordinary audits, which then never forget what it found.
func (hs *Houses) checkAll(ctx context.Context, a *audited, view escrow.View, wallet common.Address) (house.Report, error) {
	d := newDeposits()
	if err := hs.env.Board.ReadChain(ctx, a.node, d.Read, func(r ledger.Record, passed bool) { hs.add(d, r, passed) }); err != nil {
		return house.Report{}, err
	}
	trails := d.copyTrails()
	report, err := house.Audit{View: view, Memory: hs.env.Store, Full: true}.Run(ctx, wallet, hs.debtsOf(ctx, trails))
	if err != nil {
		return report, err
	}
	addBroken(&report, trails)
	a.mu.Lock()
	defer a.mu.Unlock()
	hs.clear(d)
	a.deposits = d
	hs.save(a)
	return report, nil
}

func addBroken(report *house.Report, trails []task.Trail) {
	for i := range trails {
		if kind := trails[i].Broken; kind != 0 {
			report.Fail("broken_rule", trails[i].Task.ID.String(), "its %s entry lacks a party's signature, or cannot follow the one before", kind)
		}
	}
}

// debtsOf first asks for the chains of the homes that it has not seen their agents join.
func (hs *Houses) debtsOf(ctx context.Context, trails []task.Trail) (debts []house.Debt) {
	fetched := map[identity.NodeKey]bool{}
	vouched := func(p *task.Proof, id task.ID) bool {
		if home := p.HomeOf(id); !hs.env.Board.LivedAt(p, id) && !fetched[home] && len(fetched) < mostFetches {
			fetched[home] = true
			hs.env.Peers.Fetch(ctx, home)
		}
		return hs.env.Board.LivedAt(p, id)
	}
	for i := range trails {
		debts = append(debts, debtsOfTask(&trails[i], vouched)...)
	}
	return debts
}

// debtsOfTask says where a task lets each of its deposits go. vouched tells whether a proof's node was its agent's home.
func debtsOfTask(trail *task.Trail, vouched func(*task.Proof, task.ID) bool) []house.Debt {
	t := &trail.Task
	debt := func(l *task.Leg) house.Debt {
		return house.Debt{For: t.ID.String(), Deposit: t.Transfer(l), Since: l.Since, Arrival: l.Outcome(), Refundable: true}
	}
	current := debt(t.Deposit)
	if t.Payout != nil {
		current.Exit = t.Payout.Outcome()
	}
	byPoster := func(p *task.Proof) bool { return p == nil || p.Home == t.Poster.Home || vouched(p, t.ID) }
	honest := byPoster(t.Review) && byPoster(t.Dispute)
	for _, p := range []*task.Proof{t.Contest, t.Ruling, t.Released} {
		honest = honest && (p == nil || vouched(p, t.ID))
	}
	current.Refundable = honest && t.Status > task.Verified
	if honest && t.Status == task.Verified && (t.Job != nil || t.Worker != nil && vouched(t.Worker, t.ID)) {
		current.Payee = t.Payee()
		switch {
		case !t.Automatic, t.Ruling != nil:
		case t.Contest != nil && t.Judging != nil:
			current.Wait = t.Judging.RulingWindow.Duration()
		default:
			current.Wait = t.TimeToReview().Duration()
		}
	}
	debts := []house.Debt{current}
	for i := range trail.Earlier {
		debts = append(debts, debt(&trail.Earlier[i]))
	}
	return debts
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

// requireSound refuses a house that fails its audit. Concurrent callers share one, which outlives them.
func (hs *Houses) requireSound(ctx context.Context, node identity.NodeKey) error {
	a := hs.auditedOf(node)
	a.mu.Lock()
	verdict, fresh := a.verdict, time.Now().Before(a.until)
	a.mu.Unlock()
	chain := hs.env.Ledger.Chain(node)
	disproven := verdict.OK && (chain.Fork != 0 || chain.False != 0)
	if !fresh || !verdict.Answered || disproven {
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
