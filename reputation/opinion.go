package reputation

const (
	// verdictCalls is how many calls a pin or a verdict is worth, and how many make a full vote.
	verdictCalls = 10
	// reviewCalls is how many a job is worth when its buyer accepted or rejected it.
	reviewCalls = 5
	// trialCalls is how many paid calls a seller must serve a buyer before any earns a vote.
	trialCalls = 1
	// failureCost is how many passes one failure takes off a vote.
	failureCost = 4
)

// opinion is all that one author says of one target, with decay. Counts are in calls.
type opinion struct {
	target agent
	// passed and failed leave probes out. A timeout is a failure.
	passed, failed float32
	// custom is the paid passes, and vouched is what deliberate acts add to them.
	custom, vouched float32
	// up and down are all observations, probes too, by whether an answer came.
	up, down float32
	// jobs counts accepted and failed jobs, and quality the coherence and ratings that were given.
	jobs, quality ratio
	// fresh is the decay of the newest observation that is no probe, and seen that of any.
	fresh, seen float32
	// checks counts verdicts and probes.
	checks   uint32
	unsafe   bool
	confirms bool
}

func (o *opinion) rates() bool { return o.fresh > 0 }

func (o *opinion) passRate() float32 { return o.passed / (o.passed + o.failed) }

// excuse holds an author's only failure against pre-trust's whole record of the seller, if that is
// kinder than its own. Otherwise one crash would ruin a seller with each buyer whose first call it hit.
func (o *opinion) excuse(found ratio) {
	if o.failed > 0 && o.failed <= 1 {
		o.passed = max(o.passed, float32(o.failed*found.good)/max(found.bad, 1))
	}
}

// vote is the share of a full vote that the author gives the target.
func (o *opinion) vote() float32 {
	if o.unsafe {
		return 0
	}
	earned := o.vouched + max(0, o.custom-trialCalls) - float32(failureCost*o.failed)
	return min(max(earned/verdictCalls, 0), 1)
}

func (o *opinion) form(pair []record, today day) {
	*o = opinion{target: pair[0].target}
	decided := false
	eachStanding(pair, today, func(r *record, decay float32) {
		o.confirms = o.confirms || r.confirms()
		if r.kind == Verdict {
			o.checks++
			if decided {
				return
			}
			decided = r.TimedOut == 0
		}
		if r.count() > 0 {
			o.add(r, decay)
		}
	})
}

func (o *opinion) add(r *record, decay float32) {
	passed, failed, timedOut := float32(float32(r.Passed)*decay), float32(float32(r.Failed)*decay), float32(float32(r.TimedOut)*decay)
	o.seen = max(o.seen, decay)
	o.up, o.down = o.up+passed+failed, o.down+timedOut
	if r.kind == Probes {
		o.checks += uint32(r.count())
		return
	}
	o.fresh, o.unsafe = max(o.fresh, decay), o.unsafe || r.is(unsafe)
	if r.coherence != noCoherence {
		o.quality.add(float32(r.coherence)/100, weight{decay, decay})
	}
	switch r.kind {
	case Calls:
		o.custom += float32(float32(r.Paid) * decay)
	case task:
		if r.is(unreviewed) {
			passed = float32(passed / 2)
		}
		o.jobs = ratio{o.jobs.good + passed, o.jobs.bad + failed + timedOut}
		failed = float32(failed * reviewCalls)
		if r.is(deliberate) {
			passed = float32(passed * reviewCalls)
			o.vouched += passed
		}
	default:
		passed, failed = float32(passed*verdictCalls), float32(failed*verdictCalls)
		o.vouched += passed
	}
	o.passed, o.failed = o.passed+passed, o.failed+failed+timedOut
}

// opinions lists an author's opinions, reusing a buffer.
func opinions(buffer []opinion, row []record, today day) []opinion {
	buffer = buffer[:0]
	for len(row) > 0 {
		pair := firstPair(row)
		buffer = append(buffer, opinion{})
		o := &buffer[len(buffer)-1]
		o.form(pair, today)
		if o.seen == 0 {
			buffer = buffer[:len(buffer)-1]
		}
		row = row[len(pair):]
	}
	return buffer
}
