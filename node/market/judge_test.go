package market

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/api/taskview"
	"hanse/node/market/task"
)

func (p party) do(id task.ID, act, note, ruling string) (*task.File, error) {
	return p.market().Do(p.w.ctx, p.Actor, id, act, Details{Review: Review{Note: note}, Ruling: ruling}, Payment{})
}

func (p party) contest(id task.ID) (*task.File, error) { return p.do(id, "contest", "It is right", "") }
func (p party) release(id task.ID) (*task.File, error) { return p.do(id, "release", "", "") }
func (p party) rulePay(id task.ID) (*task.File, error) { return p.do(id, "rule", "It counts", "pay") }
func (p party) ruleRefund(id task.ID) (*task.File, error) {
	return p.do(id, "rule", "It does not count", "refund")
}

// court is a paid world with a judge, who lives with the poster.
type court struct {
	*world
	poster, worker, judge party
}

func newCourt(t *testing.T, options ...func(*world)) court {
	w, poster, worker := cast(t, append(options, paid)...)
	return court{w, poster, worker, w.nodes[1].join("judge")}
}

func (c court) post(p Posting) task.ID {
	c.Helper()
	p.Bounty = new(bounty)
	_, err := c.poster.post(p, Payment{})
	pay, _ := c.sign(c.offer(err), time.Hour)
	return c.ok(c.poster.post(p, pay)).Task.ID
}

func (c court) delivered(ifSilent string) task.ID {
	c.Helper()
	id := c.post(Posting{Judge: c.judge.agent.String(), IfSilent: ifSilent})
	c.ok(c.worker.claim(id))
	c.ok(c.worker.deliver(id))
	return id
}

func TestAJudgeDecidesADisputeOrARevision(t *testing.T) {
	c := newCourt(t)
	for _, object := range []func(task.ID) (*task.File, error){c.poster.dispute, c.poster.revise} {
		for ruling, want := range map[string][]string{"pay": {"released", "verified"}, "refund": {"refunded", "cancelled"}} {
			id := c.delivered("")
			c.refused("invalid_state")(c.worker.contest(id))
			c.ok(object(id))
			c.refused("judged")(c.poster.cancel(id))
			c.refused("forbidden")(c.judge.do(id, "result", "", ""))
			c.refused("invalid_state")(c.judge.rulePay(id))
			c.refused("forbidden")(c.poster.contest(id))
			c.ok(c.worker.contest(id))
			c.eventually("the judge to be told", func() bool {
				return slices.ContainsFunc(c.judge.heard(id, "task.contested"), func(e task.Event) bool { return e.Agent == c.judge.agent })
			})
			c.refused("contested")(c.poster.revise(id))
			c.refused("contested")(c.worker.deliver(id))
			c.refused("forbidden")(c.poster.ruleRefund(id))
			c.refused("forbidden")(c.worker.rulePay(id))

			seen := taskview.ShowDetail(c.judge.market(), c.ok(c.judge.do(id, "result", "", "")))
			require.Equal(t, []string{"poster", "worker"}, []string{seen.Statements[0].By, seen.Statements[1].By})
			require.Equal(t, workDone.Content, seen.Deliveries[0].SubmissionContent)
			public := c.ok(c.nodes[0].market().Get(c.ctx, id))
			require.Empty(t, public.Statements)
			require.Empty(t, public.Note)

			c.ok(c.judge.do(id, "rule", "My reason", ruling))
			ended := c.awaitEscrow(id, want[0])
			require.Equal(t, []string{want[1], ruling}, []string{ended.Status, ended.Ruling})
			c.refused("invalid_state")(c.judge.ruleRefund(id))
			require.Equal(t, ruling, c.awaitEvent(c.worker, id, "task.ruled").Payload["ruling"])
		}
	}
	require.Equal(t, []money.Amount{2 * bounty, 0}, []money.Amount{c.balance(c.worker.wallet), c.balance(c.vault())})
	verdict := c.audit(c.worker.site)
	require.True(t, verdict.OK, verdict.Findings)
	c.gossip()
	record := c.worker.market().Board.Record
	require.Equal(t, []int{2, 2, 2, 2, 2, 2}, []int{
		record(c.judge.agent).RuledPay, record(c.judge.agent).RuledRefund, record(c.worker.agent).RulingsLost,
		record(c.worker.agent).Rejected, record(c.poster.agent).RulingsLost, record(c.poster.agent).RulingsWon,
	})
	for _, private := range []string{"It is right", "My reason", "Wrong"} {
		require.NotContains(t, string(c.worker.chainBytes()), private)
	}
}

func TestSilenceConcedesAndASilentJudgeLeavesTheStatedOutcome(t *testing.T) {
	c := newCourt(t)
	uncontested, conceded, paying, refunding := c.delivered(""), c.delivered(""), c.delivered(""), c.delivered("refund")
	for _, id := range []task.ID{uncontested, conceded, paying, refunding} {
		c.ok(c.poster.dispute(id))
	}
	c.ok(c.worker.release(conceded))
	c.awaitEscrow(conceded, "refunded")
	c.advance(2 * day)
	c.ok(c.worker.contest(paying))
	c.ok(c.worker.contest(refunding))
	c.advance(2 * day)
	c.awaitEscrow(uncontested, "refunded")
	require.Equal(t, "contested", *c.view(c.worker.site, paying).ReviewState)
	c.advance(6 * day)
	c.awaitEscrow(paying, "released")
	c.awaitEscrow(refunding, "refunded")
	c.gossip()
	require.Equal(t, 2, c.worker.market().Board.Record(c.judge.agent).RuledNever)
}

func TestOnlyAThirdAgentJudgesAndOnlyHansesOwnPostingsTakeTheHousesJudge(t *testing.T) {
	c := newCourt(t, func(w *world) { w.settings.Limits.Judge = identity.AgentOf(ledgertest.Key("node0 operator")) })
	for _, p := range []Posting{
		{Judge: c.judge.agent.String()}, {Judge: c.judge.agent.String(), Bounty: new(bounty), Escrow: new(false)},
		{Judge: c.poster.agent.String(), Bounty: new(bounty)}, {Judge: ledgertest.Agent("nobody").String(), Bounty: new(bounty)},
	} {
		c.refused("bad_request")(c.poster.post(p, Payment{}))
	}
	require.Nil(t, c.view(c.worker.site, c.post(Posting{})).Judge)
	require.Nil(t, c.view(c.worker.site, c.post(Posting{TakesHousesJudge: true, Judge: NoJudge})).Judge)
	offered := c.view(c.worker.site, c.post(Posting{TakesHousesJudge: true})).Judge
	require.Equal(t, []any{ledgertest.Agent("node0 operator").String(), "pay", 3 * 86400}, []any{offered.ID, offered.IfSilent, offered.ContestSeconds})

	id := c.post(Posting{Judge: c.judge.agent.String()})
	c.refused("forbidden")(c.judge.claim(id))
	c.ok(c.worker.claim(id))
	c.refused("forbidden")(c.poster.release(id))
	require.True(t, c.ok(c.worker.release(id)).Task.Claimable())
	c.ok(c.poster.cancel(id))
}

func TestAnAuditRefusesAnEndThatTheJudgeDidNotGive(t *testing.T) {
	c := newCourt(t)
	id := c.delivered("")
	c.ok(c.poster.dispute(id))
	contested := c.ok(c.worker.contest(id)).Task
	ruled := c.ok(c.judge.ruleRefund(id)).Task
	network := ledgertest.Rules.Network
	require.NoError(t, ruled.Verify(network))

	next := func(change func(*task.Task)) *task.Step {
		s := &task.Step{Kind: task.TypeCancelled, Task: contested}
		s.Task.Version, s.Task.Status, s.Task.Automatic = contested.Version+1, task.Cancelled, true
		change(&s.Task)
		return s
	}
	require.True(t, next(func(t *task.Task) { t.Ruling = ruled.Ruling }).Follows(&contested))
	require.False(t, next(func(*task.Task) {}).Follows(&contested), "no ruling")
	require.False(t, next(func(t *task.Task) { t.Contest = nil }).Follows(&contested), "the contest is left out")
	require.False(t, next(func(t *task.Task) { t.Updated = contested.Due() }).Follows(&contested), "the judge's silence pays the worker")

	reversed := ruled
	reversed.Status = task.Verified
	require.Error(t, reversed.Verify(network), "the ruling was to refund")
	reversed.Ruling = new(*ruled.Ruling)
	reversed.Ruling.Verb = task.RulePay
	require.Error(t, reversed.Verify(network), "the judge's home did not sign that")
}

func TestAnAcceptanceIsOfTheDeliveryThatThePosterRead(t *testing.T) {
	w, poster, worker := cast(t)
	id := w.submitted(poster, worker)
	w.ok(poster.do(id, "result", "", ""))
	w.ok(poster.revise(id))
	w.ok(worker.deliver(id))
	w.refused("task_changed")(poster.accept(id))
	w.ok(poster.do(id, "result", "", ""))
	w.ok(poster.accept(id))
}

func TestARefusedClaimUsesNoQuota(t *testing.T) {
	w, poster, worker := cast(t, func(w *world) { w.settings.PerHour = 1 })
	id := w.ok(poster.post(Posting{}, Payment{})).Task.ID
	w.barred.Store(true)
	w.refused("forbidden")(worker.claim(id))
	w.barred.Store(false)
	w.ok(worker.claim(id))
}
