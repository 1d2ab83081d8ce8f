package market

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/internal/dev/devchain"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/internal/store/storetest"
	"hanse/ledger"
	"hanse/node/market/env"
	"hanse/node/market/host"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

var (
	modelBounties = flag.Int("bounties", 60, "how many bounties the model test runs")
	modelSeed     = flag.Uint64("seed", 1, "the seed of the model test's scripts and faults")
)

// model runs bounties through three nodes while everything that may fail does. The seed fixes each
// bounty's script and each fault's odds; the scheduler decides the interleaving.
type model struct {
	*world
	poster, worker party
	// plaintiff posts the judged tasks, from a node that gives it time to object on a busy machine.
	plaintiff, judge party
	// calm ends the faults.
	calm atomic.Bool

	mu     sync.Mutex
	random *rand.Rand
	// writes counts each kind of write, and crashes how often a node died before and after one.
	writes  map[string]int
	crashes map[string]*[2]int
	// swallowed holds the amounts whose next authorization the facilitator never sends, and doomed those authorizations.
	swallowed map[money.Amount]bool
	doomed    map[string]bool
	tally     map[string]int
	lateOnes  sync.WaitGroup
}

// story is what one bounty's parties were told. Its amount is its own, so the token's log shows its money.
type story struct {
	id                    task.ID
	amount                money.Amount
	escrowed, judged, job bool
	accepted, cancelled   atomic.Bool
}

func (m *model) chance(one int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.calm.Load() && m.random.IntN(one) == 0
}

func (m *model) note(what string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tally[what]++
}

// kindOf names a write by the records that it touches and the entries that it stages.
func kindOf(writes map[string][]byte) string {
	parts := map[string]bool{}
	for key, value := range writes {
		family := strings.SplitN(key, "/", 3)
		switch {
		case strings.HasPrefix(key, "ledger/queue/") && value != nil:
			parts[ledger.Type(binary.BigEndian.Uint16(value)).String()] = true
		case family[0] == "market" && family[1] != "live" && family[1] != "notice", family[0] == "payment":
			parts[family[0]+"/"+family[1]] = true
		default:
			parts[family[0]] = true
		}
	}
	if parts["market/task"] {
		delete(parts, "market")
		delete(parts, "ledger")
	}
	return strings.Join(slices.Sorted(maps.Keys(parts)), " ")
}

// fate kills a node just before the first write of each kind, just after the next, and at random later.
func (m *model) fate(s *site, writes map[string][]byte) storetest.Outcome {
	if m.calm.Load() {
		return storetest.Commits
	}
	kind, again := kindOf(writes), m.chance(1500)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.writes[kind]++; m.crashes[kind] == nil {
		m.crashes[kind] = new([2]int)
	}
	count := m.crashes[kind]
	if count[1] > 0 && !again {
		return storetest.Commits
	}
	m.tally["crashes of "+s.name]++
	if count[0] <= count[1] {
		count[0]++
		return storetest.CrashesBefore
	}
	count[1]++
	return storetest.CrashesAfter
}

var errSilence = errors.New("the facilitator did not answer")

func (m *model) facilitator(t escrow.Transfer, submit func() error) error {
	m.mu.Lock()
	signature := string(t.Signature)
	if m.swallowed[t.Amount] {
		m.swallowed[t.Amount], m.doomed[signature] = false, true
	}
	doomed, delay := m.doomed[signature], time.Duration(m.random.IntN(3000))*time.Millisecond
	m.mu.Unlock()
	switch {
	case doomed:
		return nil
	case m.chance(8):
		m.note("lost requests to the facilitator")
		return errSilence
	case m.chance(7):
		m.note("lost replies from the facilitator")
		return errors.Join(submit(), errSilence)
	case m.chance(6):
		m.note("late submissions and replies")
		m.lateOnes.Go(func() {
			time.Sleep(delay)
			_ = submit()
		})
		return errSilence
	}
	return submit()
}

func (m *model) swallowNext(amount money.Amount) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.swallowed[amount] = true
}

// insist repeats an act until it is decided, as the errors tell a client to.
func (m *model) insist(do func() (*task.File, error)) (*task.File, error) {
	for {
		file, err := do()
		if fault.Is(err, wire.CodeNoEscrow) && strings.Contains(err.Error(), "audit") || !wire.Undecided(err) && !wire.Retryable(err) || m.ctx.Err() != nil {
			return file, err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func (m *model) await(id task.ID, holds func(*task.Task) bool) (*task.Task, error) {
	for {
		file, err := m.insist(func() (*task.File, error) { return m.poster.market().env.Read(m.ctx, wire.Inquiry{ID: id}) })
		if err != nil || holds(&file.Task) {
			return &ptr.OrZero(file).Task, err
		}
		time.Sleep(300 * time.Millisecond)
	}
}

// pay signs what an act asks for and sends it, and signs again if the first had expired by then.
func (m *model) pay(lifetime time.Duration, do func(Payment) (*task.File, error)) (*task.File, error) {
	file, err := m.insist(func() (*task.File, error) { return do(Payment{}) })
	for challenge := (*Challenge)(nil); errors.As(err, &challenge); {
		pay, _ := m.sign(m.offer(challenge), lifetime)
		file, err = m.insist(func() (*task.File, error) { return do(pay) })
	}
	return file, err
}

// lost is true of a refusal that losing a race explains.
func lost(err error) bool {
	return err != nil && (fault.From(err).Status == 409 || fault.Is(err, "forbidden"))
}

func (m *model) play(s *story, dice *rand.Rand) error {
	ctx, poster, worker := m.ctx, m.poster, m.worker
	lifetime := func() time.Duration {
		if dice.IntN(12) > 0 {
			return time.Hour
		}
		m.swallowNext(s.amount)
		return shortLife
	}
	if s.job {
		return m.playJob(s, dice)
	}
	posting := Posting{Bounty: &s.amount, Escrow: &s.escrowed, Key: s.amount.Atomic()}
	if s.judged {
		poster = m.plaintiff
		posting.Judge, posting.IfSilent = m.judge.agent.String(), []string{"pay", "refund"}[dice.IntN(2)]
	}
	file, err := m.pay(lifetime(), func(pay Payment) (*task.File, error) {
		return poster.post(posting, pay)
	})
	if err != nil {
		return fmt.Errorf("post: %w", err)
	}
	s.id = file.Task.ID
	m.mu.Lock()
	m.swallowed[s.amount] = m.swallowed[s.amount] && s.escrowed
	m.mu.Unlock()
	act := func(do func(task.ID) (*task.File, error), told *atomic.Bool) error {
		_, err := m.insist(func() (*task.File, error) { return do(s.id) })
		if err == nil && told != nil {
			told.Store(true)
		}
		if lost(err) {
			return nil
		}
		return err
	}
	for {
		t, err := m.await(s.id, func(t *task.Task) bool { return !t.Deposit.Is(escrow.Pending) })
		if err != nil {
			return err
		}
		if !t.Deposit.Failed() {
			break
		}
		if m.note("expired deposits"); dice.IntN(4) == 0 {
			return act(poster.cancel, &s.cancelled)
		}
		if _, err := m.pay(time.Hour, func(pay Payment) (*task.File, error) { return poster.market().Fund(ctx, poster.Actor, s.id, pay) }); err != nil && !lost(err) {
			return fmt.Errorf("fund: %w", err)
		}
	}
	if s.escrowed && dice.IntN(12) == 0 {
		m.note("expired payouts")
		m.swallowNext(s.amount)
	}
	accept := func(id task.ID) (*task.File, error) {
		return m.pay(time.Hour, func(pay Payment) (*task.File, error) {
			return poster.market().Accept(ctx, poster.Actor, id, Review{}, pay)
		})
	}
	var racing errgroup.Group
	switch script := dice.IntN(10); script {
	case 0: // It stays in escrow, until it expires.
		return nil
	case 1:
		racing.Go(func() error { return act(worker.claim, nil) })
		racing.Go(func() error { return act(poster.cancel, &s.cancelled) })
	default:
		if err := errors.Join(act(worker.claim, nil), act(worker.deliver, nil)); err != nil || script == 2 {
			return err
		}
		racers := []func() error{
			func() error { return act(accept, &s.accepted) },
			func() error { return errors.Join(act(poster.dispute, nil), act(poster.cancel, &s.cancelled)) },
		}
		if s.judged {
			object := []func(task.ID) (*task.File, error){poster.dispute, poster.revise}[dice.IntN(2)]
			if err := errors.Join(act(object, nil), act(worker.contest, nil)); err != nil {
				return err
			}
			racers = append(racers, func() error { return act(m.judge.rulePay, &s.accepted) }, func() error { return act(m.judge.ruleRefund, &s.cancelled) })
		}
		t, err := m.await(s.id, func(*task.Task) bool { return true })
		if err != nil {
			return err
		}
		// All aim at the moment when the timer decides, or just before it.
		early := time.Duration(dice.IntN(3)*dice.IntN(400)) * time.Millisecond
		for _, racer := range racers {
			at := t.Due().Time().Add(time.Duration(dice.IntN(60)-40)*time.Millisecond - early)
			racing.Go(func() error {
				time.Sleep(min(time.Until(at), m.settings.Limits.RulingWindow.Duration()))
				return racer()
			})
		}
	}
	return racing.Wait()
}

// playJob makes the acts of an escrowed call, with a result or a failure that races the deadline.
func (m *model) playJob(s *story, dice *rand.Rand) error {
	terms := task.Terms{Bounty: s.amount, Chain: m.terms.Network, Token: m.terms.Token, Vault: m.vault(), Job: &task.Job{
		Seller: m.worker.agent, Home: m.worker.site.key, PayTo: m.worker.wallet, Within: task.Millis(2000 + dice.IntN(6000)), Service: echo.Hash(),
	}}
	pay, deposit := m.sign(escrow.Offer{PayTo: terms.Vault, Amount: s.amount}, time.Hour)
	s.id = task.DepositID(m.nodes[0].key, deposit)
	_, err := m.insist(func() (*task.File, error) {
		return m.poster.market().sendPost(m.ctx, m.poster.Actor, s.id, terms, wire.Act{Proof: task.Proof{Verb: task.Post}, Payment: pay.Header})
	})
	if err != nil {
		return fmt.Errorf("order: %w", err)
	}
	t, err := m.await(s.id, func(t *task.Task) bool { return !t.Deposit.Is(escrow.Pending) })
	if err != nil {
		return err
	}
	tell := func(verb task.Verb, a wire.Act, told *atomic.Bool) error {
		a.Proof = task.Proof{Verb: verb, Wallet: m.worker.wallet}
		_, err := m.insist(func() (*task.File, error) { return m.worker.market().send(m.ctx, m.worker.Actor, t, a) })
		told.Store(err == nil)
		if lost(err) {
			return nil
		}
		return err
	}
	if err := tell(task.Claim, wire.Act{}, new(atomic.Bool)); err != nil {
		return err
	}
	time.Sleep(time.Until(t.Due().Time()) - time.Duration(dice.IntN(3)*dice.IntN(400))*time.Millisecond)
	if dice.IntN(4) == 0 {
		return tell(task.GiveUp, wire.Act{}, &s.cancelled)
	}
	return tell(task.Deliver, wire.Act{Body: task.Canonical(workDone), Service: &echo}, &s.accepted)
}

// movement is one Transfer in the token's log.
type movement struct{ from, to common.Address }

func (m *model) movements() map[money.Amount][]movement {
	client, err := ethclient.Dial(m.terms.RPC)
	require.NoError(m, err)
	defer client.Close()
	logs, err := client.FilterLogs(m.ctx, ethereum.FilterQuery{
		FromBlock: big.NewInt(0), Addresses: []common.Address{m.terms.Token}, Topics: [][]common.Hash{{crypto.Keccak256Hash([]byte("Transfer(address,address,uint256)"))}},
	})
	require.NoError(m, err)
	moved := map[money.Amount][]movement{}
	for _, log := range logs {
		if from := common.BytesToAddress(log.Topics[1][:]); from != (common.Address{}) {
			amount := money.Amount(new(big.Int).SetBytes(log.Data).Uint64())
			moved[amount] = append(moved[amount], movement{from, common.BytesToAddress(log.Topics[2][:])})
		}
	}
	return moved
}

// check waits for all money to rest, and holds the token's log against each task and what its parties were told.
func (m *model) check(stories []*story) (owed money.Amount) {
	m.calm.Store(true)
	tasks := make([]*task.Task, len(stories))
	for i, s := range stories {
		var err error
		tasks[i], err = m.await(s.id, func(t *task.Task) bool {
			return !t.MoneyMoves() && t.Status != task.Submitted && !t.Contested() && (t.Job == nil || t.Status.Final())
		})
		require.NoError(m, err)
	}
	m.lateOnes.Wait()
	for _, s := range m.nodes {
		m.eventually("a running node", func() bool { return !s.now.Load().dead.Load() })
	}
	moved, purse, vault := m.movements(), addressOf(m.purse), m.vault()
	for i, s := range stories {
		t := tasks[i]
		require.False(m, s.accepted.Load() && t.Status != task.Verified || s.cancelled.Load() && t.ShownStatus() != task.Cancelled, "%s is %s, and its poster was told otherwise", s.id, t.Status)
		var want []movement
		switch deposit := (movement{purse, vault}); {
		case !s.escrowed && s.accepted.Load():
			want = []movement{{purse, m.worker.wallet}}
		case !t.Deposit.Is(escrow.Settled):
		case t.Status == task.Verified:
			want = []movement{deposit, {vault, m.worker.wallet}}
		case t.Status.Final():
			want = []movement{deposit, {vault, purse}}
		default:
			want, owed = []movement{deposit}, owed+s.amount
		}
		require.Equal(m, want, moved[s.amount], "%s, which is %s", s.id, t.Status)
		delete(moved, s.amount)
	}
	require.Empty(m, moved)
	require.Equal(m, owed, m.balance(vault))
	verdict := m.audit(m.worker.site)
	require.True(m, verdict.OK, verdict.Findings)
	require.Equal(m, []money.Amount{owed, owed}, []money.Amount{verdict.Owed, verdict.Balance})
	status, err := m.nodes[0].market().Host.Status(m.ctx)
	require.NoError(m, err)
	require.Len(m, status.Bounties, min(verdict.Held, 100))
	status.Bounties = nil
	require.Equal(m, host.Status{Wallet: vault.Hex(), Held: verdict.Held, Owed: owed, Balance: &owed, Stuck: []host.Stuck{}}, status)
	return owed
}

func TestModelOfBountiesUnderFaults(t *testing.T) {
	const confirmations, atOnce = 3, 150
	t.Parallel()
	m := &model{
		random: rand.New(rand.NewPCG(*modelSeed, 0)), writes: map[string]int{}, crashes: map[string]*[2]int{},
		swallowed: map[money.Amount]bool{}, doomed: map[string]bool{}, tally: map[string]int{},
	}
	m.calm.Store(true)
	m.world = newWorld(t, func(w *world) {
		w.startChain(devchain.Options{BlockTime: 150 * time.Millisecond}, confirmations)
		w.settings.ReviewWindow, w.settings.DisputeWindow, w.settings.PayoutLifetime = 1500*time.Millisecond, 1500*time.Millisecond, 5*time.Second
		w.settings.Limits.ContestWindow, w.settings.Limits.RulingWindow = task.Span(8*time.Second), task.Span(3*time.Second)
		w.configure = func(s *site, cfg *env.Config) {
			if s == w.nodes[2] {
				cfg.ReviewWindow = 8 * time.Second
			}
		}
		// Each start switches the form, so that one task has entries of both.
		var starts atomic.Int64
		w.short = func(*site) bool { return starts.Add(1)%2 == 1 }
		w.settings.SettleWait, w.fate = 2*time.Second, m.fate
	})
	m.poster, m.worker = m.nodes[1].join("poster"), m.nodes[2].join("worker")
	m.plaintiff, m.judge = m.nodes[2].join("plaintiff"), m.nodes[1].join("judge")
	m.gossip()
	m.facilitate.Store(new(m.facilitator))
	m.lose.Store(new(func(*site, *site, wire.Message) bool { return m.chance(60) }))
	m.calm.Store(false)

	stories := make([]*story, *modelBounties)
	var playing errgroup.Group
	playing.SetLimit(atOnce)
	var funded atomic.Int64
	for i := range stories {
		stories[i] = &story{amount: money.USD + money.Amount(i), escrowed: i%11 != 10, judged: i%11 < 4, job: i%11 == 4 || i%11 == 5}
		playing.Go(func() error {
			err := m.play(stories[i], rand.New(rand.NewPCG(*modelSeed, uint64(i)+1)))
			if funded.Add(1)%atOnce == 20 {
				m.note("reorganisations")
				err = errors.Join(err, m.chain.Reorganise(confirmations-1))
			}
			return err
		})
	}
	require.NoError(t, playing.Wait())
	require.NotZero(t, m.check(stories), "some deposits are still held")
	m.calm.Store(false)
	// A claim lapses first, and then its task. A restart may put a timer off by its grace.
	for range 2 {
		m.advance(8 * day)
		for _, s := range stories {
			_, err := m.await(s.id, func(t *task.Task) bool {
				over := t.Due() == 0 || t.Due() > m.poster.market().env.Now()
				if !over {
					m.advance(time.Hour)
				}
				return over
			})
			require.NoError(t, err)
		}
	}
	require.Zero(t, m.check(stories))

	for _, s := range stories {
		end := m.ok(m.poster.market().Get(m.ctx, s.id)).Task
		m.note(fmt.Sprintf("ended %s, escrowed %t, job %t, contested %t, ruled %t, automatic %t",
			end.ShownStatus(), s.escrowed, s.job, end.Contest != nil, end.Ruling != nil, end.Automatic))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, kind := range slices.Sorted(maps.Keys(m.writes)) {
		t.Logf("%6d writes, crashed before %d and after %d: %s", m.writes[kind], m.crashes[kind][0], m.crashes[kind][1], kind)
	}
	for _, what := range slices.Sorted(maps.Keys(m.tally)) {
		t.Logf("%6d %s", m.tally[what], what)
	}
}
