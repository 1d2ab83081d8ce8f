package reputation

import (
	"fmt"
	"strings"
)

var hearingReasons = map[Hearing]string{
	Circular:            "praise ignored: it is trusted only through this agent",
	NoPath:              "ignored: nobody you trust vouches for it",
	FailedPreTrust:      "ignored: it failed you or an agent you pre-trust",
	ContradictsPreTrust: "ignored: it keeps contradicting you or the agents you pre-trust",
	VouchesForCheats:    "ignored: it keeps vouching for agents that turn out bad",
}

// Reason tells the operator why a word does not count. It is empty for one that does.
func (h Hearing) Reason() string { return hearingReasons[h] }

// Summary is the word in a few phrases.
func (w Word) Summary() string {
	var parts []string
	if w.Pinned {
		parts = append(parts, "pinned")
	}
	if w.Verdict != "" {
		parts = append(parts, "rated "+string(w.Verdict))
	}
	if w.Unsafe {
		parts = append(parts, "reported unsafe")
	}
	for i, counts := range []Counts{w.Calls, w.Jobs, w.Probes} {
		if all := counts.Passed + counts.Failed; all > 0 {
			parts = append(parts, fmt.Sprintf("%d of %d %s passed", counts.Passed, all, []string{"calls", "tasks", "probes"}[i]))
		}
	}
	return strings.Join(parts, ", ")
}
