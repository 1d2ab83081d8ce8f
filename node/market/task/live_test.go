package task_test

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/market/markettest"
	"hanse/node/market/task"
	"hanse/reputation"
)

const day = 24 * time.Hour

var founded = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newHost(short bool) *markettest.Host {
	return &markettest.Host{Node: identity.NodeKey{1}, Poster: identity.AgentID{2}, Worker: identity.AgentID{3}, Now: task.MillisOf(founded), Short: short}
}

// history is about 500 days of a host that is now and then restored, and so goes on from older versions of its tasks.
func history(t *testing.T, seed uint64, short bool) (records []ledger.Record) {
	dice, host := rand.New(rand.NewPCG(seed, 0)), newHost(short)
	var tasks, backup []task.Task
	at := ledger.Place{Node: host.Node, Position: ledger.At(1, 0)}
	write := func(s task.Step) task.Task {
		at.Position++
		entry := host.Entry(s)
		require.NoError(t, task.CheckEntry(ledgertest.Rules, host.Node, entry))
		records = append(records, ledger.Record{Entry: entry, At: at})
		return s.Task
	}
	for range 1000 {
		host.Now += task.Span(day / 2)
		switch roll := dice.IntN(200); {
		case roll == 0 && backup != nil:
			tasks, at.Position = slices.Clone(backup), ledger.At(at.Epoch()+1, 0)
		case roll < 8:
			backup = slices.Clone(tasks)
		case roll < 22 || tasks == nil:
			tasks = append(tasks, write(host.Post(dice.IntN(3) > 0)))
		default:
			i := max(0, len(tasks)-1-dice.IntN(5))
			if s, allowed := host.Any(tasks[i], dice); allowed {
				tasks[i] = write(s)
			}
		}
	}
	return records
}

func trailsOf(records []ledger.Record) map[task.ID]*task.Trail {
	trails := map[task.ID]*task.Trail{}
	for _, r := range records {
		e, _ := task.ReadEntry(r.Entry)
		if trail := trails[e.Task.ID]; trail != nil {
			trail.Add(&e, r.At.Epoch())
		} else if !e.Short() {
			trails[e.Task.ID] = task.NewTrail(&e, r.At.Epoch())
		}
	}
	return trails
}

func outcomesOf(records []ledger.Record, now time.Time) (jobs []reputation.Job) {
	for _, r := range records {
		ending := slices.Contains([]ledger.Type{task.TypeVerified, task.TypeRated, task.TypeCancelled, task.TypeExpired}, r.Type)
		if !ending || reputation.Ended(r.Time, now) {
			continue
		}
		if job, counts := task.OutcomeOf(r); counts {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

func keptOf(records []ledger.Record, now time.Time) []ledger.Record {
	live := task.Live(ledger.Past{Records: slices.Values(records), Now: now})
	return slices.DeleteFunc(slices.Clone(records), func(r ledger.Record) bool { return !live.Keeps(r) })
}

func TestShortEntriesSayWhatWholeOnesDo(t *testing.T) {
	shortened := 0
	for seed := range uint64(10) {
		whole, short := history(t, seed, false), history(t, seed, true)
		got := trailsOf(short)
		for id, want := range trailsOf(whole) {
			if deposit := want.Task.Deposit; deposit != nil {
				// A restored host learns of one arrival twice, and either time may stand.
				deposit.Decided = got[id].Task.Deposit.Decided
			}
			require.Equal(t, *want, *got[id], "seed %d", seed)
		}
		require.Equal(t, outcomesOf(whole, founded), outcomesOf(short, founded))
		for i := range whole {
			if len(short[i].Body) < len(whole[i].Body) {
				shortened++
			}
		}
	}
	require.Greater(t, shortened, 1000)
}

func TestACheckpointKeepsOpenTasksDebtsAndScores(t *testing.T) {
	for seed := range uint64(10) {
		all := history(t, seed, seed%2 == 0)
		var held []ledger.Record
		read := 0
		for now := founded; now.Before(founded.Add(1000 * day)); now = now.Add(100 * day) {
			for ; read < len(all) && all[read].Time.Before(now); read++ {
				held = append(held, all[read])
			}
			held = keptOf(held, now)
			require.Equal(t, outcomesOf(all[:read], now), outcomesOf(held, now), "seed %d", seed)
			whole, pruned := trailsOf(all[:read]), trailsOf(held)
			for id, trail := range whole {
				if !trail.Finished() {
					require.Equal(t, trail, pruned[id], "seed %d", seed)
				} else if pruned[id] != nil {
					require.True(t, pruned[id].Finished(), "seed %d", seed)
				}
			}
		}
		require.Less(t, len(held), len(all)/2, "seed %d", seed)
	}
}

func TestACheckpointLetsAFinishedTaskGoInTwoSteps(t *testing.T) {
	host := newHost(true)
	var records []ledger.Record
	for i, entry := range host.Task(true, 7) {
		records = append(records, ledger.Record{Entry: entry, At: ledger.Place{Node: host.Node, Position: ledger.At(1, 1)}, Index: i})
	}
	require.Equal(t, records, keptOf(records, founded.Add(29*day)))
	require.Equal(t, []ledger.Record{records[4], records[6]}, keptOf(records, founded.Add(31*day)), "the acceptance and the release")
	require.Empty(t, keptOf(records, founded.Add(367*day)))

	require.Equal(t, records[:6], keptOf(records[:6], founded.Add(5000*day)), "a release that has not landed")
	skipped := slices.Delete(slices.Clone(records), 3, 4)
	require.Equal(t, skipped, keptOf(skipped, founded.Add(5000*day)), "what fails an audit")
}

// A node that answers otherwise would prove every honest checkpoint false. A new rule takes a new number.
func TestTheRuleForTasksIsFrozen(t *testing.T) {
	answers := sha256.New()
	fmt.Fprintf(answers, "%d", task.AllTypes)
	for seed := range uint64(4) {
		for _, r := range keptOf(history(t, seed, seed%2 == 0), founded.Add(500*day)) {
			fmt.Fprintln(answers, uint64(r.At.Position))
		}
	}
	require.Equal(t, "a88e17fb399821c0", hex.EncodeToString(answers.Sum(nil)[:8]))
}

func TestAnUnpaidBountyIsKept(t *testing.T) {
	unpaid := task.Trail{Task: task.Task{Terms: task.Terms{Bounty: 1}, Status: task.Verified}}
	require.False(t, unpaid.Finished())
}

func TestFailedDepositsBreakNoRuleAndAreBounded(t *testing.T) {
	host := newHost(false)
	step := host.Post(true)
	trail := task.NewTrail(&task.Entry{Kind: step.Kind, Task: step.Task}, 1)
	for range 200 {
		if deposit := step.Task.Deposit; deposit.Failed() {
			step, _ = host.Next(step.Task)
		} else {
			step = step.Task.Decide(escrow.Outcome{State: escrow.Expired}, deposit.To, host.Now)
		}
		trail.Add(&task.Entry{Kind: step.Kind, Task: step.Task}, 1)
	}
	require.Zero(t, trail.Broken)
	require.Len(t, trail.Earlier, 64)
}
