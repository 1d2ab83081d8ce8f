// Package reputation turns what agents report of each other into one node's view of whom to trust.
//
// A Book holds observations and computes a View from them, with no network, disk or clock. An Engine
// keeps a Book in step with the ledger. docs/internals/scores.md explains the mechanism.
//
// Scores must not depend on the CPU. So products are converted before they are added, which stops
// the compiler from fusing the two, and decay comes from a table.
package reputation

import (
	"time"

	"hanse/internal/money"
	"hanse/ledger/identity"
)

// Kind says how an author came to know of a target, and so what its word may do.
type Kind uint8

const (
	// Pin is a standing vote that does not fade. A newer one with no pass withdraws it.
	Pin Kind = iota
	// Verdict is a deliberate report. An author's newest pass or failure replaces its earlier ones.
	Verdict
	// Calls is the running total of one UTC day's calls. A newer total for the day replaces it.
	Calls
	// Probes is such a total for automatic probes. It feeds uptime and capability confirmation only.
	Probes
	// task is how a Job ended. A newer word on the same job replaces it.
	task
)

// Tally counts outcomes. Calls that fail together count as one.
type Tally struct {
	Passed uint16 `json:"passed"`
	// Paid is how many of the passes cost money.
	Paid     uint16 `json:"paid"`
	Failed   uint16 `json:"failed"`
	TimedOut uint16 `json:"timed_out"`
}

func (t Tally) missed() int { return int(t.Failed) + int(t.TimedOut) }

func (t Tally) count() int { return int(t.Passed) + t.missed() }

// Result is a pass if there is any, and otherwise the commoner fault.
func (t Tally) Result() Result {
	switch {
	case t.Passed > 0:
		return Pass
	case t.Failed > t.TimedOut:
		return Fail
	}
	return Timeout
}

// Usage is what a total says beyond its Tally. None of it changes a score.
type Usage struct {
	// Overlapped counts the failed calls that were under way when another failed, and Rejected those whose input was refused.
	Overlapped uint16 `json:"overlapped,omitzero"`
	Rejected   uint16 `json:"rejected,omitzero"`
	// Run is how many of the last outcomes in a row were passes, up to ten.
	Run uint8 `json:"run,omitzero"`
	// LatencyMillis is the typical time of a pass.
	LatencyMillis uint32 `json:"latency_ms,omitzero"`
	// Earned is the price of all passes, and Lost that of the failures in the Tally.
	Earned money.Amount `json:"earned_atomic,omitzero"`
	Lost   money.Amount `json:"lost_atomic,omitzero"`
}

// Observation is what one agent says of another. A Pin or a Verdict has one outcome.
type Observation struct {
	Author, Target identity.AgentID
	Kind           Kind
	Time           time.Time
	Tally
	Usage
	// Streak is how many of a total's last outcomes in a row were not passes.
	Streak uint8
	// Coherence is from 0 to 1, where the author judged it.
	Coherence *float64
	// Unsafe reports a safety issue or an unauthorised action.
	Unsafe bool
	// Confirmed names the capabilities that were seen to work.
	Confirmed []string

	job   uint32
	marks marks
}

const (
	// horizon is the age in days at which an observation stops counting.
	horizon = 365
	// dailyDecay is exp(-1/60).
	dailyDecay = 0.9834714538216175

	dayMilliseconds = 24 * 60 * 60 * 1000
)

var decayByAge = func() (table [horizon]float32) {
	left := 1.0
	for age := range table {
		table[age] = float32(left)
		left *= dailyDecay
	}
	return table
}()

// day counts UTC days. Ages are whole days, so scores change only with evidence and at midnight.
type day int64

func dayOf(t time.Time) day { return day(t.UnixMilli() / dayMilliseconds) }

// decay is what is left today of something seen on another day. Tomorrow is allowed for, because
// clocks differ. Anything later waits, or it would never fade.
func (today day) decay(seen day) float32 {
	age := today - seen
	if age < -1 || age >= horizon {
		return 0
	}
	return decayByAge[max(age, 0)]
}
