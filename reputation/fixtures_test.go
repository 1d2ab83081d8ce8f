package reputation

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
)

var noon = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)

const days = 24 * time.Hour

var id = ledgertest.Agent

func numbered(n int) identity.AgentID { return sha256.Sum256(binary.AppendUvarint(nil, uint64(n))) }

// story is a Book that is told in names. The anchor is its only pre-trust.
type story struct {
	*Book
	now time.Time
}

func newStory() *story { return &story{NewBook(), noon} }

func (s *story) say(author, target string, o Observation) *story {
	s.now = s.now.Add(time.Millisecond)
	o.Author, o.Target, o.Time = id(author), id(target), s.now
	s.Add(o)
	return s
}

func (s *story) rate(author, target string, result Result) *story {
	return s.say(author, target, Observation{Kind: Verdict, Tally: result.tally()})
}

func (s *story) buy(author, target string, total Tally) *story {
	return s.say(author, target, Observation{Kind: Calls, Tally: total})
}

func (s *story) hire(author, target string, job Job) *story {
	return s.say(author, target, job.Observation(s.now))
}

func (s *story) view() *View { return s.Compute([]identity.AgentID{id("anchor")}, s.now) }

func (s *story) score(name string) Score { return s.view().Score(id(name)) }

// anyObservations are of every kind and age, with many ties.
func anyObservations(random *rand.Rand, agents, count int) (all []Observation) {
	for range count {
		o := Observation{Kind: Kind(random.IntN(5)), Tally: Pass.tally()}
		switch o.Kind {
		case Verdict:
			o.Tally = []Result{Pass, Pass, Pass, Pass, Pass, Pass, Fail, Timeout}[random.IntN(8)].tally()
			o.Coherence, o.Unsafe = new(random.Float64()), random.IntN(30) == 0
		case Calls, Probes:
			o.Tally = Tally{Passed: uint16(10 + random.IntN(30)), Paid: uint16(random.IntN(10)), Failed: uint16(random.IntN(2))}
			o.Usage = Usage{Rejected: uint16(random.IntN(20)), Run: uint8(random.IntN(3)), LatencyMillis: random.Uint32N(500), Earned: money.Amount(random.IntN(900))}
		case task:
			o = Job{ID: fmt.Sprint(random.IntN(2)), Ending: Ending(1 + random.IntN(5)), Rating: random.IntN(6)}.Observation(noon)
		}
		o.Author, o.Target = numbered(random.IntN(agents)), numbered(random.IntN(agents))
		o.Time = noon.Add(-time.Duration(random.IntN(3)*random.IntN(40)) * days)
		o.Confirmed = []string{fmt.Sprint("c", random.IntN(3))}
		all = append(all, o)
	}
	return all
}

func bookOf(agents int, observations []Observation) *Book {
	b := NewBook()
	for _, o := range observations {
		b.Add(o)
	}
	for n := range agents {
		b.Declare(numbered(n), ledger.Profile{Capabilities: []string{"c0", "c1"}, Skills: []ledger.Skill{{Name: "zod"}}})
	}
	return b
}
