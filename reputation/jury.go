package reputation

// Pre-trust tries few sellers itself, and a hostile pin can copy what it says of those. So the agents
// that it votes for directly also audit each other, as a jury.
const (
	maxJurors = 32
	// It takes fewestJurors full votes, and over jurorQuorum of all jurors' votes, to take a voice away.
	fewestJurors = 3
	jurorQuorum  = 0.25
	// overpraiseAllowed is by how much claimed pass rates may exceed a juror's findings on average.
	overpraiseAllowed = fixedOne / 10
)

// overpraise holds, for each juror, by how much some claims exceed its findings beyond what is allowed.
// The gaps keep their sign, so that an honest buyer's luck with an unsteady seller evens out.
type overpraise [maxJurors]int64

type jury struct {
	*View
	jurors []agent
	// votes is the sum of pre-trust's votes for the jurors.
	votes float32
	// claims starts with each agent's own, and takes in those of all whose strongest path runs through it.
	claims map[agent]*overpraise
}

// barOutvoted bars each agent that, with all behind it, praises sellers that most jurors saw fail.
// It reports whether it barred any.
func (v *View) barOutvoted(barred map[agent]bool) (some bool) {
	j := jury{View: v, claims: map[agent]*overpraise{}}
	j.seat()
	if j.votes < fewestJurors {
		return false
	}
	j.compare()
	for i := len(v.order) - 1; v.nodes[v.order[i]].parent != nobody; i-- {
		a := v.order[i]
		claims := j.claims[a]
		if claims == nil {
			continue
		}
		if j.outvotes(claims) {
			// Its voucher does not answer for it as well.
			barred[a], some = true, true
			continue
		}
		vouchers := j.claimsOf(v.nodes[a].parent)
		for seat, gap := range claims {
			vouchers[seat] += gap
		}
	}
	return some
}

func (j *jury) seat() {
	for _, a := range j.order {
		n := &j.nodes[a]
		if n.parent != nobody && n.voice == heard && j.nodes[n.parent].parent == nobody {
			j.jurors = append(j.jurors, a)
			j.votes += j.voteFor(a)
		}
		if len(j.jurors) == maxJurors {
			return
		}
	}
}

func (j *jury) voteFor(juror agent) float32 { return j.nodes[juror].credit / hopCredit }

func (j *jury) claimsOf(a agent) *overpraise {
	if j.claims[a] == nil {
		j.claims[a] = new(overpraise)
	}
	return j.claims[a]
}

// finding is one juror's pass rate for one agent.
type finding struct {
	seat     int
	passRate float32
}

func (j *jury) findings() map[agent][]finding {
	findings := map[agent][]finding{}
	for seat, juror := range j.jurors {
		for _, o := range j.book.opinions(nil, juror, j.today) {
			if o.rates() {
				findings[o.target] = append(findings[o.target], finding{seat, o.passRate()})
			}
		}
	}
	return findings
}

// compare holds each claim against the findings of the jurors outside its author's branch.
func (j *jury) compare() {
	var claim opinion
	for target, findings := range j.findings() {
		for author, pair := range j.book.pairsAbout(target) {
			if n := &j.nodes[author]; n.voice != heard || n.parent == nobody {
				continue
			}
			claim.form(pair, j.today)
			if !claim.rates() {
				continue
			}
			branch, claims := j.branchOf(author), j.claimsOf(author)
			for _, f := range findings {
				if j.jurors[f.seat] != branch {
					claims[f.seat] += int64((claim.passRate()-f.passRate)*fixedOne) - overpraiseAllowed
				}
			}
		}
	}
}

func (j *jury) outvotes(claims *overpraise) bool {
	var against, with float32
	for seat, juror := range j.jurors {
		switch {
		case claims[seat] > 0:
			against += j.voteFor(juror)
		case claims[seat] < 0:
			with += j.voteFor(juror)
		}
	}
	return against > with && against > jurorQuorum*j.votes && against >= fewestJurors
}
