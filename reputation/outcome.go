package reputation

import (
	"math"
	"slices"
	"time"

	"hanse/internal/money"
	"hanse/ledger/identity"
)

// Outcome is one call or probe that this node made.
type Outcome struct {
	Target identity.AgentID
	Result Result
	// Probe says that the node made it by itself.
	Probe bool
	// Price is zero for a free call.
	Price money.Amount
	// Started is when the request left. Where it is zero, the call overlaps no other.
	Started time.Time
	// Took is how long the answer took, or zero if that is not known.
	Took time.Duration
	// Unrefunded marks a second failure of one call, whose refund never came.
	Unrefunded bool
	// Confirmed is the capability that worked. It is published, so it is empty for an unlisted agent.
	Confirmed string
}

// refundsTogether is how far apart the missing refunds of one incident may be noticed.
const refundsTogether = time.Minute

// total is one day's calls to one agent, or probes of it.
type total struct {
	Kind Kind      `json:"kind"`
	Now  statement `json:"now"`
	// Published is what the chain last had of it.
	Published statement `json:"published"`
	// Timed counts the passes whose time is known, and LogMillis sums the logarithms of those times.
	Timed     int     `json:"timed,omitzero"`
	LogMillis float64 `json:"log_millis,omitzero"`

	// lastIncident and lastUnrefunded are when a failure of each kind was last counted.
	lastIncident, lastUnrefunded time.Time
}

func (t *total) add(o Outcome, now time.Time) {
	s := &t.Now
	s.Time = max(s.Time, now.UnixMilli())
	if max(s.Passed, s.Failed, s.TimedOut, s.Overlapped, s.Rejected) == math.MaxUint16 {
		s.halve()
	}
	switch {
	case o.Result == Pass:
		s.addPass(o)
		t.addLatency(o.Took)
	case o.Result == Rejection:
		s.Rejected++
	case o.Unrefunded:
		if now.Sub(t.lastUnrefunded) > refundsTogether {
			s.addFailure(o)
			t.lastUnrefunded = now
		}
	case s.Streak > 0 && !o.Started.IsZero() && o.Started.Before(t.lastIncident):
		// A pass in between ends an incident, or a seller could fail most of a busy buyer's calls for the price of a few.
		s.Overlapped++
	default:
		s.addFailure(o)
		t.lastIncident = now
	}
}

// addLatency keeps the geometric mean, which a few slow calls hardly move.
func (t *total) addLatency(took time.Duration) {
	if took <= 0 {
		return
	}
	t.Timed++
	t.LogMillis += math.Log(max(1, took.Seconds()*1000))
	t.Now.LatencyMillis = uint32(min(math.Round(math.Exp(t.LogMillis/float64(t.Timed))), math.MaxUint32))
}

func (s *statement) addPass(o Outcome) {
	s.Passed++
	s.Streak, s.Run = 0, min(s.Run+1, verdictCalls)
	if o.Price > 0 {
		s.Paid++
		s.Earned += o.Price
	}
	if o.Confirmed != "" && len(o.Confirmed) <= maxName && len(s.Confirmed) < maxConfirmed && !slices.Contains(s.Confirmed, o.Confirmed) {
		s.Confirmed = append(slices.Clip(s.Confirmed), o.Confirmed)
	}
}

func (s *statement) addFailure(o Outcome) {
	one := o.Result.tally()
	s.Failed += one.Failed
	s.TimedOut += one.TimedOut
	s.Streak, s.Run = min(s.Streak, math.MaxUint8-1)+1, 0
	s.Lost += o.Price
}

// halve makes room in the counts. It keeps their proportions, and the later time keeps the order.
func (s *statement) halve() {
	s.Tally = Tally{s.Passed / 2, s.Paid / 2, s.Failed - s.Failed/2, s.TimedOut / 2}
	s.Overlapped, s.Rejected = s.Overlapped/2, s.Rejected/2
	s.Streak = uint8(min(int(s.Streak), s.missed()))
	s.Time++
}
