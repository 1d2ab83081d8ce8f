package reputation

import "slices"

const (
	// hearsayUnit turns trust into whole numbers, which add up the same in any order.
	hearsayUnit = 1 << 40
	// leastHearsay is the least trust that a word of hearsay takes. It bounds how far one informant is heard.
	leastHearsay = hearsayUnit / 1_000_000
)

// rumours is the state of one walk over the informants.
type rumours struct {
	*View
	// say is the trust of each informant, and balance what they say of each unrated agent.
	say, balance []int64
	asked        []bool
	next         []agent
	row          []opinion
}

// rankByHearsay finds the unrated agents that informants saw fail. An informant has passed for a heard
// agent or another informant, too seldom to earn a vote. Its word gives no score and moves none. It only
// puts an agent last among the unrated, which spares a young network most of its bad first purchases.
func (v *View) rankByHearsay() {
	n := len(v.nodes)
	r := rumours{View: v, say: make([]int64, n), balance: make([]int64, n), asked: make([]bool, n), next: make([]agent, 0, len(v.order))}
	for _, a := range v.order {
		if v.nodes[a].voice == heard {
			r.say[a], r.next = int64(v.nodes[a].trust*hearsayUnit), append(r.next, a)
		}
	}
	for len(r.next) > 0 {
		informants := r.next
		r.next = nil
		for _, a := range informants {
			r.asked[a] = true
		}
		for _, a := range informants {
			r.ask(a)
		}
	}
	for a, sum := range r.balance {
		if sum < 0 && v.ranks[a] == Unrated {
			v.ranks[a] = Doubted
		}
	}
}

func (r *rumours) ask(informant agent) {
	unknown := func(one record) bool { return r.nodes[one.target].voice == unreached }
	unknownPair := func(p longPair) bool { return r.nodes[p.target].voice == unreached }
	if r.say[informant] < leastHearsay || !slices.ContainsFunc(r.book.rows[informant], unknown) && !slices.ContainsFunc(r.book.long[informant], unknownPair) {
		return
	}
	r.row = r.book.opinions(r.row, informant, r.today)
	share := r.say[informant] / int64(rated(r.row))
	// An informant is held to the scores, which cover more agents than pre-trust's own findings.
	if credible, _ := compare(r.row, func(a agent) ratio { return r.evidence[a].passes }); !credible || share < leastHearsay {
		return
	}
	for i := range r.row {
		switch o := &r.row[i]; {
		case o.failed > o.passed:
			r.balance[o.target] -= failureCost * share
		case o.failed < o.passed:
			r.balance[o.target] += share
			if r.nodes[o.target].voice == unreached && !r.asked[o.target] {
				if r.say[o.target] == 0 {
					r.next = append(r.next, o.target)
				}
				r.say[o.target] += share
			}
		}
	}
}
