package reputation

import "math"

const (
	// passedOn is the part of its trust that an agent's votes share. The rest returns to pre-trust.
	passedOn = 0.5
	// faintest is the weakest path that still reaches anyone.
	faintest = 1e-24
	// fixedOne turns fractions into integers, whose sum does not depend on the order of a row.
	fixedOne = 1 << 24

	// hopCredit is what a full vote passes on of its author's worth as a source.
	hopCredit = 0.9

	nobody agent = math.MaxUint32
)

// node is an agent's place in the web of votes. Trust and strength are in units of one pre-trusted agent.
type node struct {
	// trust came along all paths, and strength along the strongest, whose last step is from parent.
	trust, strength float32
	parent          agent
	// credit is the most that this agent adds to the number of another's sources.
	credit float32
	// found is the calls that pre-trusted agents saw pass and fail.
	found ratio
	// agreed counts the agent's opinions that pre-trust's findings bear out.
	agreed uint8
	voice  voice
}

// spread computes EigenTrust, less the votes that run back towards pre-trust: a vote counts only if
// its author's strongest path is stronger than its target's. That makes the matrix triangular, so one
// sweep in order of strength, which is Dijkstra's, gives the exact fixed point.
func (v *View) spread(roots []agent, barred map[agent]bool) {
	clear(v.nodes)
	v.order = v.order[:0]
	v.takeFindings(roots)
	frontier := frontier{ids: v.ids}
	for _, a := range roots {
		v.nodes[a].trust, v.nodes[a].strength, v.nodes[a].credit, v.nodes[a].parent = 1, 1, 1, nobody
		frontier.push(a, 1)
	}
	var row []opinion
	for len(frontier.heap) > 0 {
		done := len(v.order)
		v.settle(&frontier)
		v.warm(v.order[done:], false)
		for _, a := range v.order[done:] {
			author := &v.nodes[a]
			row = v.book.opinions(row, a, v.today)
			author.voice = v.audit(author, row)
			if barred[a] {
				author.voice = careless
			}
			if author.voice == heard {
				v.cast(a, row, &frontier)
			}
		}
	}
}

// settle moves the next few agents to the order: those so near the strongest that no vote can overtake them.
func (v *View) settle(frontier *frontier) {
	var next [warmAtOnce]candidate
	count, floor := 0, frontier.heap[0].strength()*(passedOn+0.01)
	for ; count < len(next) && len(frontier.heap) > 0 && frontier.heap[0].strength() > floor; count++ {
		next[count] = frontier.pop()
	}
	for _, c := range next[:count] {
		// The others have been reached by a stronger path since.
		if c.strength() == v.nodes[c.agent].strength {
			v.order = append(v.order, c.agent)
		}
	}
}

func (v *View) cast(a agent, row []opinion, frontier *frontier) {
	var total int64
	for i := range row {
		total += int64(row[i].vote() * fixedOne)
	}
	author, each := v.nodes[a], passedOn*fixedOne/float32(max(total, fixedOne))
	for i := range row {
		vote, target := row[i].vote(), &v.nodes[row[i].target]
		share := vote * each
		strength := author.strength * share
		if strength < faintest || target.strength >= author.strength {
			continue
		}
		target.trust += float32(author.trust * share)
		if strength > target.strength {
			target.strength, target.parent, target.credit = strength, a, author.credit*hopCredit*vote
			frontier.push(row[i].target, strength)
		}
	}
}
