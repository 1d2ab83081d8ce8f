package channel

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/store/storetest"
)

// model is an honest pair that trades through mishaps. It keeps the receipts where no mishap reaches.
type model struct {
	t             *testing.T
	buyer, seller *party
	backups       map[*party]map[string][]byte
	// apart means that only one side knows the total, so that losing either's disk would lose money.
	apart bool
	seen  map[string]int

	mu     sync.Mutex
	random *rand.Rand
	calls  int
	// heard has the receipts that reached the buyer, and unheard those that the seller stored and that did not.
	heard, unheard map[string]money.Amount
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), backups: map[*party]map[string][]byte{}, seen: map[string]int{},
		heard: map[string]money.Amount{}, unheard: map[string]money.Amount{},
	}
	m.buyer, m.seller = newPair(t)
	m.buyer.chain.reorganises = true
	m.seller.limits.DailyAdvance = fortune
	m.seller.restart()
	return m
}

func (m *model) intN(n int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.random.IntN(n)
}

func (m *model) note(what string, change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seen[what]++
	if change != nil {
		change()
	}
}

// expect fails on an error that no death explains.
func (m *model) expect(err error) {
	if err != nil && !m.buyer.dead.Load() && !m.seller.dead.Load() {
		m.t.Errorf("after %d calls: %v", m.calls, err)
	}
}

// pursue sends a call until it has an answer. Some answers are lost, and a few of those for good.
func (m *model) pursue(call openCall) error {
	request := call.Charge.Request
	for {
		r, err := m.buyer.send(call, min(money.Amount(m.intN(3000)), call.Charge.Ceiling))
		if call.Charge.Overdue && errors.Is(err, errRefused) {
			m.note("overdue and refused", nil)
			return nil
		}
		if err != nil {
			return err
		}
		switch luck := m.intN(200); {
		case luck == 0:
			m.note("unanswered", func() { m.apart = true })
			return m.buyer.settle(call, reply{}, escrow.Pending)
		case luck < 20:
			m.note("lost answer", nil)
			continue
		}
		if err := m.buyer.settle(call, r, escrow.Settled); err != nil {
			return err
		}
		m.note("answer", func() { m.heard[request] = r.Amount })
		if call.Charge.Overdue {
			m.note("late answer", nil)
		}
		return nil
	}
}

// trade takes up the open calls beside some new ones, and then restarts whoever has died.
func (m *model) trade(count int) {
	var callers sync.WaitGroup
	var requests []string
	for request, call := range m.buyer.openCalls() {
		requests = append(requests, request)
		callers.Go(func() { m.expect(m.pursue(call)) })
	}
	for range count {
		id, ceiling := fmt.Sprint(secrets.Add(1)), money.Amount(500+m.intN(2000))
		callers.Go(func() {
			call, err := m.buyer.order(id, ceiling)
			if call.Header != "" {
				m.note("call", func() { requests, m.calls = append(requests, call.Charge.Request), m.calls+1 })
			}
			if err == nil {
				err = m.pursue(call)
			}
			m.expect(err)
		})
	}
	callers.Wait()
	m.revive()
	for _, request := range requests {
		first, _ := store.Load[reply](m.seller.disk, "answer/"+request)
		m.unheard[request] = first.Amount
	}
}

func (m *model) revive() {
	for _, p := range []*party{m.buyer, m.seller} {
		if p.dead.Load() {
			m.note(p.name+" killed", nil)
			p.restart()
		}
	}
}

// calm runs a step with no kills, after every open call has ended.
func (m *model) calm(step func()) {
	buyerFate, sellerFate := m.buyer.fate, m.seller.fate
	m.buyer.fate, m.seller.fate = nil, nil
	m.trade(0)
	step()
	m.buyer.fate, m.seller.fate = buyerFate, sellerFate
}

func (m *model) meet() {
	m.calm(func() {
		must(m.buyer.Prepare(m.t.Context(), m.buyer.intent("", price)))
		m.buyer.channel().synced.Store(false)
		require.NoError(m.t, m.buyer.sync(m.t.Context(), m.buyer.channel()))
		m.apart = false
	})
}

func (m *model) restore(p *party) {
	backup := m.backups[p]
	if backup == nil {
		return
	}
	if m.apart {
		m.meet()
	}
	m.note(p.name+" restored", nil)
	p.restore(backup)
	clear(m.backups)
	m.apart = true
}

func (m *model) withdraw() {
	m.seller.away = true
	err := m.buyer.close(true)
	m.seller.away = false
	if !fault.Is(err, "channel_withdrawing") {
		require.NoError(m.t, err)
		return
	}
	m.note("withdrawal", nil)
	require.NoError(m.t, m.seller.upkeep())
	m.buyer.chain.advance(withdrawDelay)
	m.seller.away = true
	require.NoError(m.t, m.buyer.upkeep())
	m.seller.away = false
}

// stall leaves some calls overdue, of which the seller has run only some. Their answers are sought in the next trade.
func (m *model) stall() {
	for range 1 + m.intN(4) {
		call := must(m.buyer.order(fmt.Sprint(secrets.Add(1)), price))
		m.calls++
		defer m.buyer.miss(&call)
		if m.intN(2) == 0 {
			must(m.seller.serve(must(m.buyer.Present(call.Charge, call.Header)), money.Amount(m.intN(int(price))), nil))
		}
	}
}

func (m *model) mishap() {
	if len(m.buyer.all()) == 0 {
		return
	}
	id, quiet := m.buyer.channel().id, len(m.buyer.openCalls()) == 0
	switch luck := m.intN(40); {
	case luck < 2:
		m.backups[m.buyer] = m.buyer.backUp()
	case luck < 4:
		m.backups[m.seller] = m.seller.backUp(slices.Collect(maps.Keys(m.buyer.openCalls()))...)
	case luck == 4:
		m.restore(m.buyer)
	case luck == 5:
		m.restore(m.seller)
	case luck == 6:
		m.calm(m.withdraw)
	case luck == 7:
		m.note("reorganisation", nil)
		m.buyer.chain.reorganise()
	case luck == 8 && quiet:
		m.note("close", nil)
		m.expect(m.buyer.close(false))
	case luck < 12 && m.seller.sold(id).Block != 0:
		m.note("claim", nil)
		m.expect(m.seller.upkeep())
		m.expect(m.seller.claim(m.t.Context(), []ID{id}, func(record sold) claim {
			return claim{voucher: record.Voucher, total: min(record.claimable(), record.Agreed)}
		}))
	case luck >= 36:
		m.calm(m.stall)
	case luck < 24 && quiet:
		m.expect(errors.Join(m.buyer.upkeep(), m.seller.upkeep()))
	}
	m.revive()
}

// requireEven closes the channel, and checks the wallets against the receipts.
func (m *model) requireEven() {
	m.buyer.fate, m.seller.fate = nil, nil
	m.meet()
	require.NoError(m.t, m.buyer.close(false))
	require.NoError(m.t, m.buyer.upkeep())
	var total money.Amount
	maps.Copy(m.unheard, m.heard)
	for _, amount := range m.unheard {
		total += amount
	}
	requirePaid(m.t, m.buyer, total)
	require.Zero(m.t, m.buyer.blamed)
}

func runModel(t *testing.T, seed uint64, calls int) map[string]int {
	m := newModel(t, seed)
	for _, p := range []*party{m.buyer, m.seller} {
		p.fate = func() storetest.Outcome {
			if luck := m.intN(400); luck < 2 {
				return []storetest.Outcome{storetest.CrashesBefore, storetest.CrashesAfter}[luck]
			}
			return storetest.Commits
		}
		p.restart()
	}
	for m.calls < calls && !t.Failed() {
		m.trade(1 + m.intN(12))
		m.mishap()
	}
	m.requireEven()
	return m.seen
}

func TestAnHonestPairEndsEvenThroughMishaps(t *testing.T) {
	t.Log(runModel(t, 1, 1500))
}

func TestCallsGoOnAfterAReorganisationUndoesAClose(t *testing.T) {
	for name, end := range map[string]func(*model){
		"refund":     func(m *model) { m.expect(m.buyer.close(false)) },
		"withdrawal": func(m *model) { m.calm(m.withdraw) },
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, 1)
			m.trade(3)
			end(m)
			m.buyer.chain.reorganise()
			m.trade(3)
			require.Equal(t, 6, m.seen["answer"])
			m.requireEven()
		})
	}
}

func TestAKillAtAnyWriteLosesNothing(t *testing.T) {
	for _, victim := range []string{"buyer", "seller"} {
		for _, end := range []storetest.Outcome{storetest.CrashesBefore, storetest.CrashesAfter} {
			t.Run(fmt.Sprint(victim, end), func(t *testing.T) {
				// One pair lives through every kill, each a write later in the same story.
				m := newModel(t, 1)
				p := map[string]*party{"buyer": m.buyer, "seller": m.seller}[victim]
				for fatal, writes := 1, 1; writes >= fatal-1; fatal++ {
					writes = 0
					p.fate = func() storetest.Outcome {
						if writes++; writes == fatal {
							return end
						}
						return storetest.Commits
					}
					p.restart()
					m.trade(1)
					m.trade(1)
					if len(m.buyer.openCalls()) == 0 {
						m.expect(m.buyer.close(false))
					}
					m.revive()
					m.requireEven()
				}
				require.Greater(t, m.seen[victim+" killed"], 8)
			})
		}
	}
}

// runCheats has a seller claim whole vouchers and lie about its total, and a buyer withdraw what it owes.
func runCheats(t *testing.T, seed uint64) {
	const atOnce = 8
	random := rand.New(rand.NewPCG(seed, 0))
	victim, cheat := newPair(t)
	for round := 0; round < 50 && (round == 0 || !victim.bought().Disputed); round++ {
		var calls []openCall
		for range 1 + random.IntN(atOnce) {
			if call, err := victim.order(fmt.Sprint(secrets.Add(1)), price); err == nil {
				calls = append(calls, call)
			}
		}
		var callers sync.WaitGroup
		for _, call := range calls {
			used := money.Amount(random.IntN(int(price)))
			callers.Go(func() {
				if r, err := victim.send(call, used); err == nil {
					assert.NoError(t, victim.settle(call, r, escrow.Settled))
				}
			})
		}
		callers.Wait()
		switch random.IntN(8) {
		case 0:
			cheat.steal(victim.channel().id)
		case 1:
			cheat.lie = func(s *Standing) { s.Charged = s.Voucher.Ceiling }
		case 2:
			victim.restart()
		}
	}
	cheat.steal(victim.channel().id)
	require.NoError(t, victim.close(true))
	require.NoError(t, victim.upkeep())
	lost := fortune - victim.chain.balance(victim.Address()) - must(store.OrZero(store.Load[money.Amount](victim.disk, receiptsKey)))
	require.LessOrEqual(t, lost, atOnce*price)
	require.Equal(t, lost, victim.blamed)

	thief, seller := newPair(t)
	thief.buyMany(1, 1)
	served := price
	for leaving := false; served < thief.bought().Balance; {
		r, err := seller.serve(thief.forge(served+money.Amount(random.IntN(3))*price, func(t *ticket) { t.Owed = money.Amount(random.IntN(int(served))) }), price, nil)
		require.NoError(t, err)
		served += r.Amount
		if !leaving && random.IntN(20) == 0 {
			leaving = true
			thief.leave()
		}
		if leaving && random.IntN(10) == 0 {
			require.NoError(t, seller.upkeep())
			thief.finishLeaving()
			break
		}
	}
	require.NoError(t, seller.CloseChannel(t.Context(), thief.channel().id, Seller, false))
	require.Equal(t, served, seller.chain.balance(seller.Address()))
}

func TestCheatsGainNoMoreThanTheLead(t *testing.T) {
	for seed := range uint64(3) {
		runCheats(t, seed)
	}
}
