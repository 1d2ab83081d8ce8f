package reputation

const (
	// failingStreak is how many failed calls in a row put a seller last, whatever its past.
	failingStreak = 3
	// suspendingStreak is how many timed-out checks in a row suspend an agent.
	suspendingStreak = 5
)

// trouble is what pre-trusted agents' latest dealings say against an agent.
type trouble uint8

const (
	// failing is a streak of failed calls, and mostlyFailed a whole record that is bad.
	failing trouble = iota + 1
	mostlyFailed
	suspended
)

// streak is the run of failures that ends one author's records of one kind.
type streak struct {
	length float32
	last   int64
	ended  bool
}

// extend takes records newest first.
func (s *streak) extend(r *record, failures, decay float32) {
	if !s.ended {
		s.length, s.last, s.ended = s.length+float32(failures*decay), max(s.last, r.time), int(failures) < r.count()
	}
}

// latest is what one author, or all of pre-trust, last saw of an agent.
type latest struct {
	// answered and served are the times of the last sign of life and of the last good work.
	answered, served int64
	// silent and failed are when a streak last grew that is long enough to matter.
	silent, failed int64
}

func (l *latest) read(pair []record, today day) {
	var calls, probes, verdicts streak
	eachStanding(pair, today, func(r *record, decay float32) {
		failures := float32(r.streak())
		if r.Passed == 0 {
			failures = float32(r.missed())
		}
		switch r.kind {
		case Calls:
			// Decay ends the streak, or a seller that is ranked last would never be tried again.
			calls.extend(r, failures, decay)
		case Probes:
			probes.extend(r, min(failures, float32(r.TimedOut)), 1)
		case Verdict:
			verdicts.extend(r, float32(r.TimedOut), 1)
		}
		if r.Passed > 0 && r.streak() == 0 {
			l.answered = max(l.answered, r.time)
			if r.kind != Probes {
				l.served = max(l.served, r.time)
			}
		}
	})
	if calls.length >= failingStreak {
		l.failed = max(l.failed, calls.last)
	}
	for _, checks := range []streak{probes, verdicts} {
		if checks.length >= suspendingStreak {
			l.silent = max(l.silent, checks.last)
		}
	}
}

func (l latest) with(other latest) latest {
	return latest{max(l.answered, other.answered), max(l.served, other.served), max(l.silent, other.silent), max(l.failed, other.failed)}
}

// findTroubles listens to pre-trust alone, so that nobody else can suspend an agent.
func (v *View) findTroubles(roots []agent) {
	seen := map[agent]latest{}
	for _, a := range roots {
		for pair := range v.book.shortPairs(a) {
			l := seen[pair[0].target]
			l.read(pair, v.today)
			seen[pair[0].target] = l
		}
		for _, p := range v.book.long[a] {
			seen[p.target] = seen[p.target].with(p.latest)
		}
	}
	v.troubles = map[agent]trouble{}
	for a, l := range seen {
		switch {
		case l.silent > l.answered:
			v.troubles[a] = suspended
		case l.failed > l.served:
			v.troubles[a] = failing
		case v.nodes[a].found.distrusts():
			v.troubles[a] = mostlyFailed
		}
	}
}
