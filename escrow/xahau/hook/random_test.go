package hook_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/escrow/xahau/xahautest"
	"hanse/internal/dev/standin"
)

var seeds = flag.Int("seeds", 8, "how many random histories TestHookAgainstModel plays")

// history plays random moves against the hook's bytes, and checks each ledger against the model.
type history struct {
	*bench
	rng   *rand.Rand
	model model
	// calm stops payouts from expiring.
	calm bool
	// Every account may be an agent, a provider, an issuer or a stranger.
	people []*xahau.Key
	crefs  []xahau.Hash

	moves    map[xahau.Hash]move
	hookFees map[xahau.Hash]xahau.Drops
	flights  map[xahau.Hash]*flight
	paid     map[xahau.Hash]bool
	// supply is what all accounts should hold: what was minted, less every fee.
	supply xahau.Drops
	seen   map[string]int
}

func TestHookAgainstModel(t *testing.T) {
	seen := map[string]int{}
	for seed := range *seeds {
		if testing.Short() && seed > 0 {
			return
		}
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			h := newHistory(t, uint64(seed), seen)
			for range 250 {
				for range h.rng.IntN(6) {
					h.randomMove()
				}
				h.tick()
			}
			h.windUp()
		})
	}
	t.Log(seen)
	for _, event := range []string{
		"released/none", "returned/timeout", "returned/bad_proofs", "returned/payout_failed_timeout", "blocked_by_cap/per_job_cap",
		"blocked_by_cap/per_day_cap", "withdrawn/none", "tecDST_TAG_NEEDED", "tecNO_PERMISSION", "tecHOOK_REJECTED", "EmitFailure",
		"desk: not the worker", "desk: not the worker or the provider", "desk: not the agent or its issuer", "desk: a payout is on its way",
		"desk: the deadline has passed", "desk: the deadline has not passed", "desk: its fee balance is at the floor", "payee paid a fee",
	} {
		require.Positive(t, seen[event], "no history reached %q", event)
	}
}

func newHistory(t *testing.T, seed uint64, seen map[string]int) *history {
	h := &history{
		rng: rand.New(rand.NewPCG(seed, 0)), seen: seen,
		moves: map[xahau.Hash]move{}, hookFees: map[xahau.Hash]xahau.Drops{}, flights: map[xahau.Hash]*flight{}, paid: map[xahau.Hash]bool{},
	}
	// Every other desk lives near its fee floor.
	spare := []xahau.Drops{50 * xahau.XAH, 3 * xahau.XAH}[seed%2]
	h.bench = newBench(t, spare, func(xahau.Object) standin.Fate {
		if h.calm || h.rng.IntN(4) > 0 {
			return pick(h.rng, standin.ApplyFirst, standin.ApplyLast)
		}
		return pick(h.rng, standin.ExpireAndCallBack, standin.Expire)
	})
	h.people = []*xahau.Key{agent, provider, issuer, stranger}
	h.model = model{
		worker: worker.Account, spare: int64(spare),
		agents: map[xahau.Account]*modelAgent{}, jobs: map[xahau.Hash]*modelJob{}, hookFees: map[xahau.Account]xahau.Drops{},
	}
	h.supply = h.allMoney()
	return h
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func (h *history) anyone() *xahau.Key { return pick(h.rng, h.people...) }

func (h *history) make(signer *xahau.Key, mv move, tx xahau.Object) xahau.Hash {
	mv.signer = signer.Account
	hash := h.submit(signer, tx)
	h.moves[hash] = mv
	return hash
}

func (h *history) end(signer *xahau.Key, act byte, cref xahau.Hash) {
	h.make(signer, move{act: act, cref: cref}, h.desk.End(act, cref))
}

func (h *history) randomTerms() hook.Terms {
	terms := hook.Terms{
		JobCap: pick(h.rng, hook.NoCap, hook.NoCap, 600_000), DayCap: pick(h.rng, hook.NoCap, 1_000_000),
		Issuer: pick(h.rng, xahau.Account{}, issuer.Account),
	}
	for range 1 + h.rng.IntN(hook.MaxProviders) {
		terms.Providers = append(terms.Providers, pick(h.rng, provider, h.anyone()).Account)
	}
	return terms
}

// randomCref is mostly a job that is still there.
func (h *history) randomCref() xahau.Hash {
	live := slices.DeleteFunc(slices.Clone(h.crefs), func(cref xahau.Hash) bool { return h.model.jobs[cref] == nil })
	if len(live) > 0 && h.rng.IntN(10) > 0 {
		return pick(h.rng, live...)
	}
	return pick(h.rng, append(h.crefs, xahau.Hash{}, xahau.StateKey(agent.Account[:]), xahau.StateKey([]byte(hook.DeskKey)))...)
}

func (h *history) randomMove() {
	mostly := func(key *xahau.Key) *xahau.Key { return pick(h.rng, key, key, key, h.anyone()) }
	switch n := h.rng.IntN(100); {
	case n < 10:
		mv := move{amount: xahau.Drops(1 + h.rng.IntN(6_000_000)), terms: h.randomTerms()}
		h.make(mostly(agent), mv, h.desk.Fund(mv.amount, mv.terms))
	case n < 13:
		mv := move{act: hook.ActTerms, terms: h.randomTerms()}
		h.make(mostly(agent), mv, h.desk.SetTerms(mv.terms))
	case n < 42:
		mv := move{act: hook.ActOpen, order: hook.Order{
			Provider: mostly(provider).Account, Amount: xahau.Drops(150_000 + h.rng.IntN(700_000)), Deadline: h.now() + xahau.Time(h.rng.IntN(40)),
			JobHash: xahau.Hash{byte(n)}, Proofs: hook.ProofToploc, Agent: pick(h.rng, xahau.Account{}, agent.Account),
		}}
		h.crefs = append(h.crefs, h.make(pick(h.rng, agent, agent, issuer, h.anyone()), mv, h.desk.Open(mv.order)))
	case n < 58:
		h.end(mostly(worker), hook.ActRelease, h.randomCref())
	case n < 62:
		h.end(mostly(worker), hook.ActReturn, h.randomCref())
	case n < 70:
		h.end(h.anyone(), hook.ActTimeout, h.randomCref())
	case n < 76:
		// A release and a timeout race in one ledger, in either order.
		cref, acts := h.randomCref(), []byte{hook.ActRelease, hook.ActTimeout, hook.ActRelease}
		for _, act := range acts[h.rng.IntN(2):] {
			h.end(worker, act, cref)
		}
	case n < 85:
		h.end(pick(h.rng, worker, h.anyone()), hook.ActResend, h.randomCref())
	case n < 89:
		h.make(pick(h.rng, worker, h.anyone(), agent), move{act: hook.ActWithdraw}, h.desk.Withdraw())
	case n < 90:
		h.make(stranger, move{act: hook.ActTopUp, amount: 1000}, h.desk.TopUp(1000))
	case n < 97:
		h.submit(pick(h.rng, agent, provider), xahautest.Flag(pick(h.rng, xahau.SetRequireTag, xahau.SetDepositAuth), h.rng.IntN(4) == 0))
	default:
		h.setHook(provider, pick(h.rng, nil, nil, costlyHook, refusingHook))
	}
}

var (
	costlyHook   = xahautest.Module(xahautest.Guard, xahautest.Nops(3000), xahautest.Accept)
	refusingHook = xahautest.Module(xahautest.Guard, xahautest.Nops(2000), xahautest.Rollback)
)

func (h *history) setHook(key *xahau.Key, code []byte) {
	counts, _ := standin.CheckGuards(code) // No code counts nothing.
	h.hookFees[h.submit(key, xahautest.Install(code))] = xahau.Drops(counts.Hook)
}

// tick closes a ledger and replays it on the model.
func (h *history) tick() {
	h.model.now = h.now()
	h.clock.Advance(pick[time.Duration](h.rng, 0, 1, 1, 2, 3, 5) * time.Second)
	if h.rng.IntN(80) == 0 {
		h.clock.Advance(9 * time.Hour)
	}
	for _, shown := range h.ledger.Close() {
		h.supply -= xahau.Get[xahau.Drops](shown, "Fee")
		h.replay(new(xahautest.As[xahau.Transaction](h, shown)))
	}
	books := h.books()
	require.NoError(h, books.Check(h.model.ledger))
	h.model.matches(h, books)
	require.Equal(h, h.supply, h.allMoney(), "a drop was lost or made")
	require.Equal(h, h.model.spare, h.feeBalance(), "the desk holds other than its debts, its reserve and its fee balance")
	require.GreaterOrEqual(h, h.model.spare, int64(hook.FeeSpare))
}

func (h *history) replay(tx *xahau.Transaction) {
	h.model.ledger = tx.Ledger
	if fee, ok := h.hookFees[tx.Hash]; ok {
		h.model.hookFees[tx.Account] = fee
	}
	if tx.TransactionType == "EmitFailure" {
		h.seen["EmitFailure"]++
	}
	if tx.Account == h.desk.Account() {
		h.replayPayout(tx)
	}
	run, ran := tx.Meta.Execution(h.desk.Account())
	// The signer's own hook may have refused first.
	if mv, ok := h.moves[tx.Hash]; ok && ran {
		accepted, payout := h.model.play(tx.Hash, mv)
		require.Equal(h, accepted, tx.Meta.TransactionResult == xahau.Success, "%+v: %s", mv, run.Text())
		hash, emitted := tx.Meta.Emission(h.desk.Account())
		require.Equal(h, payout != nil, emitted)
		if h.flights[hash] = payout; !accepted {
			h.seen[run.Text()]++
		}
	}
}

func (h *history) replayPayout(tx *xahau.Transaction) {
	payment, ok := h.desk.PaymentOf(tx)
	require.True(h, ok)
	expected, paid := h.flights[tx.Hash], payment.Result == xahau.Success
	require.NotNil(h, expected, "a payout that nothing asked for")
	delete(h.flights, tx.Hash)
	expected.receipt.Desk = h.desk.Account()
	require.Equal(h, expected.receipt, payment.Receipt)
	require.Equal(h, expected.receipt.PaidTo, tx.Destination)
	h.model.land(expected, paid)
	if h.seen[payment.Result]++; !paid {
		return
	}
	require.Equal(h, expected.receipt.Amount-expected.payeeFee, payment.Paid)
	if cref := payment.Receipt.Cref; cref != (xahau.Hash{}) {
		require.False(h, h.paid[cref], "a job paid twice")
		h.paid[cref] = true
	}
	if h.seen[payment.Receipt.Status+"/"+payment.Receipt.Reason]++; expected.payeeFee > 0 {
		h.seen["payee paid a fee"]++
	}
}

// windUp shows that, whatever happened, everyone gets all their money out without the worker.
func (h *history) windUp() {
	h.calm = true
	for _, person := range h.people {
		h.submit(person, xahautest.Flag(xahau.SetRequireTag, false))
		h.submit(person, xahautest.Flag(xahau.SetDepositAuth, false))
		h.setHook(person, nil)
	}
	h.clock.Advance(time.Hour)
	wait := func() {
		for range hook.PayoutWindow + 2 {
			h.tick()
		}
	}
	wait()
	for _, cref := range h.crefs {
		if h.model.jobs[cref] != nil {
			h.end(stranger, hook.ActTimeout, cref)
		}
	}
	wait()
	for _, person := range h.people {
		h.make(person, move{act: hook.ActWithdraw}, h.desk.Withdraw())
	}
	wait()
	books := h.books()
	require.Zero(h, books.Owed)
	require.Empty(h, slices.Collect(maps.Keys(books.Agents)))
	require.Empty(h, slices.Collect(maps.Keys(books.Jobs)))
}
