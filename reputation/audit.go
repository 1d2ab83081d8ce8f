package reputation

import "math"

const (
	// tolerance is the mean gap from the facts that an honest agent's claims may have.
	tolerance = fixedOne / 5
	// slack is how far its gaps may add up beyond that: more than one wrong claim, and less than two.
	slack = fixedOne
	// oneWrongClaim is what a claim that is wholly wrong uses of the slack.
	oneWrongClaim = fixedOne - tolerance
	// distrustCalls is by how many calls pre-trust's failures must outnumber its passes to shut an agent out.
	distrustCalls = 1.5
	// maxAudits bounds how often trust is spread again after careless vouchers were barred.
	maxAudits = 3
)

// voice says whether an agent's reports and votes count. Only what pre-trusted agents found for
// themselves can take it away, so nobody else can silence a critic.
type voice uint8

const (
	unreached voice = iota
	heard
	// distrusted agents have failed the pre-trusted ones.
	distrusted
	// contradicted agents keep saying the opposite of what the pre-trusted ones found.
	contradicted
	// careless agents keep bringing in others of these three kinds, or were outvoted by the jury.
	careless
)

func (found ratio) distrusts() bool { return found.bad-found.good >= distrustCalls }

// excess is by how much a claimed pass rate is further from the one found than is tolerated.
func excess(claimed float32, found ratio) int64 {
	return int64(math.Abs(float64(found.share()-claimed))*fixedOne) - tolerance
}

// compare holds opinions against facts. It counts those that the facts bear out.
func compare(row []opinion, facts func(agent) ratio) (credible bool, agreed int) {
	var sum int64
	for i := range row {
		if found := facts(row[i].target); found.known() && row[i].rates() {
			e := excess(row[i].passRate(), found)
			sum += e
			if e+tolerance < fixedOne/2 {
				agreed++
			}
		}
	}
	return sum <= slack, agreed
}

func (v *View) takeFindings(roots []agent) {
	var row []opinion
	for _, a := range roots {
		row = v.book.opinions(row, a, v.today)
		for i := range row {
			found := &v.nodes[row[i].target].found
			found.good, found.bad = found.good+row[i].passed, found.bad+row[i].failed
		}
	}
}

func (v *View) audit(author *node, row []opinion) voice {
	credible, agreed := compare(row, func(a agent) ratio { return v.nodes[a].found })
	switch {
	case author.parent == nobody:
	case author.found.distrusts():
		return distrusted
	case !credible:
		return contradicted
	}
	author.agreed = uint8(min(agreed, fullContribution))
	return heard
}

func (v *View) spreadAndAudit(roots []agent) {
	barred := map[agent]bool{}
	v.spread(roots, barred)
	for audits := 0; audits < maxAudits; audits++ {
		careless, outvoted := v.barCareless(barred), v.barOutvoted(barred)
		if !careless && !outvoted {
			return
		}
		v.spread(roots, barred)
	}
}

// barCareless holds each agent to account for all whose strongest path runs through it, and reports
// whether it barred any. All behind one vote count as one wrong claim at most, so a single cheat
// cannot sink its voucher.
func (v *View) barCareless(barred map[agent]bool) (some bool) {
	behind := map[agent]int64{}
	for i := len(v.order) - 1; i >= 0; i-- {
		a, n := v.order[i], &v.nodes[v.order[i]]
		if n.parent == nobody {
			break
		}
		blame := behind[a]
		switch {
		case blame > slack:
			barred[a], some = true, true
		case n.voice != heard:
			blame = oneWrongClaim
		case n.found.known():
			blame += excess(1, n.found)
		}
		if blame != 0 {
			behind[n.parent] += min(blame, oneWrongClaim)
		}
	}
	return some
}
