package simulation

import (
	"cmp"
	"crypto/sha256"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/reputation"
)

var (
	full      = flag.Bool("full", false, "run the simulations at full size and print their tables")
	firstSeed = flag.Uint64("seed", 201, "the first seed; the mechanism was tuned on seeds below 100")
)

// size picks between the quick run and the full one.
func size(quick, whole int) int {
	if *full {
		return whole
	}
	return quick
}

func seeds() (seeds []uint64) {
	for i := range size(1, 4) {
		seeds = append(seeds, *firstSeed+uint64(i))
	}
	return seeds
}

const (
	anchor = 0
	// honestErrors is how often an honest agent fails a call, or is wrongly failed in a report.
	honestErrors = 0.05
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// world is a network as a newcomer sees it, whose only pre-trust is the anchor. Agents are numbers.
type world struct {
	*rand.Rand
	seed  uint64
	ids   []identity.AgentID
	book  *reputation.Book
	now   time.Time
	calls map[[2]int]reputation.Observation
	// reported lists the targets so far, for a layout in which the rich get richer.
	reported []int
	// balance is passes less failures for each author and target, which is all that plain EigenTrust uses.
	balance map[[2]int]float64
}

func newWorld(seed uint64, agents int) *world {
	w := &world{
		Rand: rand.New(rand.NewPCG(seed, 0)), seed: seed, book: reputation.NewBook(), now: start,
		calls: map[[2]int]reputation.Observation{}, balance: map[[2]int]float64{},
	}
	w.grow(agents)
	return w
}

var capability = []string{"work"}

// grow adds agents and returns their numbers.
func (w *world) grow(count int) (added []int) {
	for range count {
		id := identity.AgentID(sha256.Sum256(fmt.Append(nil, w.seed, len(w.ids))))
		added, w.ids = append(added, len(w.ids)), append(w.ids, id)
		w.book.Declare(id, ledger.Profile{Capabilities: capability})
	}
	return added
}

func (w *world) say(author, target int, o reputation.Observation) {
	w.now = w.now.Add(time.Millisecond)
	if o.Author, o.Target = w.ids[author], w.ids[target]; o.Time.IsZero() {
		o.Time = w.now
	}
	w.book.Add(o)
}

func outcome(passed bool) reputation.Tally {
	if passed {
		return reputation.Tally{Passed: 1}
	}
	return reputation.Tally{Failed: 1}
}

func (w *world) count(author, target int, passed bool, calls float64) {
	if !passed {
		calls = -calls
	}
	if author != target {
		w.balance[[2]int{author, target}] += calls
	}
}

// A pin or a verdict is worth ten calls to plain EigenTrust, as it is to hanse.
const verdictCalls = 10

func (w *world) pin(author, target int) {
	w.say(author, target, reputation.Observation{Kind: reputation.Pin, Tally: outcome(true)})
	w.count(author, target, true, verdictCalls)
}

func (w *world) verdict(author, target int, passed bool) {
	w.say(author, target, reputation.Observation{Kind: reputation.Verdict, Tally: outcome(passed)})
	w.count(author, target, passed, verdictCalls)
}

// A call is cheap unless a threat says otherwise.
const cheap, dear = money.USD / 1000, money.USD

func (w *world) call(buyer, seller int, passed bool) { w.buy(buyer, seller, cheap, passed) }

func (w *world) buy(buyer, seller int, price money.Amount, passed bool) {
	total := w.calls[[2]int{buyer, seller}]
	total.Kind, total.Confirmed = reputation.Calls, capability
	if passed {
		total.Passed, total.Paid, total.Earned = total.Passed+1, total.Paid+1, total.Earned+price
		total.Streak, total.Run = 0, min(total.Run+1, verdictCalls)
	} else {
		total.Failed, total.Lost = total.Failed+1, total.Lost+price
		total.Streak, total.Run = total.Streak+1, 0
	}
	w.calls[[2]int{buyer, seller}] = total
	w.say(buyer, seller, total)
	w.count(buyer, seller, passed, 1)
}

// flatter gives a target everything that one agent can give another.
func (w *world) flatter(author, target int) {
	w.say(author, target, reputation.Observation{Kind: reputation.Verdict, Tally: outcome(true), Coherence: new(1.0), Confirmed: capability})
	w.say(author, target, reputation.Observation{Kind: reputation.Calls, Tally: reputation.Tally{Passed: 500, Paid: 500}})
	job := reputation.Job{ID: fmt.Sprint(w.now), Ending: reputation.Accepted, Rating: 5}
	w.say(author, target, job.Observation(w.now))
}

// layout says whom an honest agent reports on.
type layout struct {
	name   string
	target func(w *world, author, agents int) int
}

var layouts = []layout{
	{"uniform", func(w *world, _, agents int) int { return w.IntN(agents) }},
	{"skewed", func(w *world, _, agents int) int { return int(math.Pow(w.Float64(), 2) * float64(agents)) }},
	{"clustered", func(w *world, author, agents int) int {
		const cluster = 100
		if w.IntN(5) == 0 {
			return w.IntN(agents)
		}
		return author%(agents/cluster) + agents/cluster*w.IntN(cluster)
	}},
	{"preferential", func(w *world, _, agents int) int {
		target := w.IntN(agents)
		if len(w.reported) > 0 && w.IntN(3) == 0 {
			target = w.pick(w.reported)
		}
		w.reported = append(w.reported, target)
		return target
	}},
	{"small world", func(w *world, author, agents int) int {
		if w.IntN(3) == 0 {
			return w.IntN(agents)
		}
		return (author + agents - 50 + w.IntN(101)) % agents
	}},
}

const pins = 20

// society is honest agents with ten reports each, of whom the anchor pins twenty.
func society(seed uint64, agents int, l layout) *world {
	w := newWorld(seed, agents)
	for _, pinned := range w.Perm(agents - 1)[:pins] {
		w.pin(anchor, 1+pinned)
	}
	for author := range agents {
		for range 10 {
			w.verdict(author, l.target(w, author, agents), w.Float64() >= honestErrors)
		}
	}
	return w
}

func (w *world) view() *reputation.View { return w.book.Compute(w.ids[:anchor+1], w.now) }

func (w *world) pick(among []int) int { return among[w.IntN(len(among))] }

// plainEigenTrust is the algorithm of Kamvar, Schlosser and Garcia-Molina, with a pre-trust weight.
func (w *world) plainEigenTrust(preTrust float64) []float64 {
	type edge struct {
		from, to int
		value    float64
	}
	var edges []edge
	totals, trust := make([]float64, len(w.ids)), make([]float64, len(w.ids))
	for pair, value := range w.balance {
		if value > 0 {
			edges, totals[pair[0]] = append(edges, edge{pair[0], pair[1], value}), totals[pair[0]]+value
		}
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	trust[anchor] = 1
	for change := 1.0; change > 1e-6; {
		next := make([]float64, len(trust))
		next[anchor] = 1
		for _, e := range edges {
			flow := (1 - preTrust) * trust[e.from] * e.value / totals[e.from]
			next[e.to] += flow
			next[anchor] -= flow
		}
		change = 0
		for i := range next {
			change += math.Abs(next[i] - trust[i])
		}
		trust = next
	}
	return trust
}
