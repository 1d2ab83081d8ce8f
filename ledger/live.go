package ledger

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"hanse/ledger/identity"
)

// Past is what a checkpoint sums up.
type Past struct {
	// Records yields the entries of the rule's types that passed their Check: what the last checkpoint
	// kept, and then those of later blocks. It may be read more than once. Keeping a Body keeps its block.
	Records iter.Seq[Record]
	// Now is the checkpoint's time, which is not in the reader's future.
	Now time.Time
	// Agent signs the checkpoint. Only its own entries may be replaced by totals.
	Agent identity.AgentID
}

// Live is the part of a Past that can still matter.
type Live struct {
	// Keeps is asked about each of the records.
	Keeps func(Record) bool
	// Totals stand for entries of Past.Agent that are not kept. They reach feeds, and the next Past, at position zero.
	Totals []Entry
}

// Rule says what is live. Author, reader and prover all run it, so it must depend on its argument alone.
type Rule func(Past) Live

type rule struct {
	live  Rule
	types []Type
}

var liveRules = map[uint8]rule{}

// DefineRule lets checkpoints leave out entries of some types. Those of a type with no rule, and those
// that fail their Check, are kept for ever. Checkpoints name rules by number, so once a rule is released,
// neither it nor its types' Checks may change their answers: a new rule takes a new number.
// Call it to initialise a package-level variable.
func DefineRule(number uint8, live Rule, types ...Type) Rule {
	for taken, other := range liveRules {
		shared := slices.ContainsFunc(types, func(t Type) bool { return slices.Contains(other.types, t) })
		if taken == number || shared {
			panic(fmt.Sprintf("the rules %d and %d overlap", taken, number))
		}
	}
	liveRules[number] = rule{live, types}
	return live
}
