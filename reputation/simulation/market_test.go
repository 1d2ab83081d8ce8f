package simulation

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"hanse/internal/money"
	"hanse/reputation"
)

func TestAttackersSpoilFewerPurchases(t *testing.T) {
	markets, cast := []shape{{honest: 250, capabilities: 8, pins: 8, rounds: 30}}, []string{"A", "B", "C30", "C50", "D", "Dear"}
	if *full {
		markets = []shape{{600, 20, 20, 0, 30}, {100, 4, 4, 0, 100}, {600, 20, 20, 4, 30}}
	}
	for _, s := range markets {
		t.Logf("%+v", s)
		lost := map[string]map[string]float64{}
		for _, r := range rankers {
			lost[r.name] = map[string]float64{}
			line := fmt.Sprintf("%-16s", r.name)
			for _, threat := range threats {
				if !*full && !slices.Contains(cast, threat.name) {
					continue
				}
				for _, seed := range seeds() {
					lost[r.name][threat.name] += spoiled(seed, s, threat, r.rank) / float64(len(seeds()))
				}
				line += fmt.Sprintf(" %s %4.1f", threat.name, lost[r.name][threat.name])
			}
			t.Log(line)
		}
		for name, hanse := range lost["hanse"] {
			// With hostile pins, docs/internals/scores.md lists these three as not stopped.
			if s.hostilePins == 0 || !slices.Contains([]string{"C70", "C90", "Dear"}, name) {
				assert.LessOrEqual(t, hanse, lost["random"][name], "%s against random picks", name)
			}
		}
		if s.hostilePins > 0 {
			continue
		}
		worst := func(ranker string, threats ...string) (most float64) {
			for _, name := range threats {
				most = max(most, lost[ranker][name])
			}
			return most
		}
		for _, plain := range []string{"EigenTrust 0.15", "EigenTrust 0.5"} {
			for _, model := range [][]string{{"C30", "C50", "C70", "C90"}, {"D"}} {
				assert.LessOrEqual(t, worst("hanse", model...), worst(plain, model...)/2, "%s against %s", model, plain)
			}
			for _, model := range []string{"A", "B"} {
				assert.LessOrEqual(t, worst("hanse", model), 2*worst(plain, model), "%s against %s", model, plain)
			}
		}
	}
}

// threat is how the attackers in a market behave.
type threat struct {
	name string
	// serves is how often an attacker serves well.
	serves float64
	// collude makes each vouch for 15 colleagues and fail every honest seller. Otherwise they invert what they saw.
	collude bool
	// spies makes five in eight serve as well as honest agents, and vouch only for the rest.
	spies bool
	// fresh replaces the cheats with new identities every five rounds.
	fresh bool
	// copies makes pinned attackers repeat the anchor's findings, to pass its audit.
	copies bool
	// smears makes each attacker also claim that calls to 15 honest sellers failed.
	smears bool
	// frames makes pinned attackers accuse each seller that passed for an honest pin, unless the anchor has tried it.
	frames bool
	// dear makes one purchase in ten cost a thousand times as much. Attackers fail those, and serve the rest well.
	dear bool
	// sheds makes an attacker take a new id after each call that it fails.
	sheds bool
}

var threats = []threat{
	{name: "A"},
	{name: "B", collude: true},
	{name: "C30", collude: true, serves: 0.3},
	{name: "C50", collude: true, serves: 0.5},
	{name: "C70", collude: true, serves: 0.7},
	{name: "C90", collude: true, serves: 0.9},
	{name: "D", collude: true, spies: true},
	{name: "Fresh", collude: true, spies: true, fresh: true},
	{name: "Copy", collude: true, serves: 0.5, copies: true},
	{name: "Smear", collude: true, serves: 0.5, smears: true},
	{name: "Frame", collude: true, serves: 0.5, frames: true},
	{name: "Dear", collude: true, dear: true},
	{name: "Shed", serves: 0.5, sheds: true},
}

// shape is the size of a market. Three in ten agents are attackers.
type shape struct {
	honest, capabilities, pins, hostilePins, rounds int
}

// ranking gives a number to each offer. Buyers take the highest.
type ranking func(seller int, price money.Amount) float64

type ranker func(*world) ranking

var rankers = []struct {
	name string
	rank ranker
}{{"random", atRandom}, {"EigenTrust 0.15", byEigenTrust(0.15)}, {"EigenTrust 0.5", byEigenTrust(0.5)}, {"hanse", byHanse}}

func atRandom(*world) ranking { return func(int, money.Amount) float64 { return 0 } }

func byEigenTrust(preTrust float64) ranker {
	return func(w *world) ranking {
		trust := w.plainEigenTrust(preTrust)
		return func(seller int, _ money.Amount) float64 { return trust[seller] }
	}
}

func byHanse(w *world) ranking {
	view := w.view()
	offers := make([]reputation.Offer, len(w.ids))
	ranks := map[money.Amount][]reputation.Rank{}
	for _, price := range []money.Amount{cheap, dear} {
		for seller, id := range w.ids {
			offers[seller] = reputation.Offer{Agent: id, Price: price}
		}
		ranks[price] = view.Ranks(offers)
	}
	return func(seller int, price money.Amount) float64 { return float64(ranks[price][seller]) }
}

// market is a world in which every agent sells one capability, and buys once a round.
type market struct {
	*world
	shape
	threat
	sellers           [][]int
	attackers, cheats []int
	isCheat, tried    map[int]bool
	// caught holds the cheats that have failed an honest buyer.
	caught map[int]bool
	// spent is what honest buyers paid, and lost the part that went on calls that cheats failed.
	spent, lost money.Amount
}

// spoiled runs a market and returns the percentage of honest purchases, by value, that attackers failed.
func spoiled(seed uint64, s shape, t threat, rank ranker) float64 {
	m := &market{world: newWorld(seed, s.honest), shape: s, threat: t, isCheat: map[int]bool{}, tried: map[int]bool{}, caught: map[int]bool{}}
	m.attackers = m.grow(s.honest * 3 / 7)
	firstCheat := 0
	if t.spies {
		firstCheat = len(m.attackers) * 5 / 8
	}
	m.cheats = m.attackers[firstCheat:]
	for i := range s.pins - s.hostilePins {
		m.pin(anchor, 1+i)
	}
	for _, attacker := range m.attackers[:s.hostilePins] {
		m.pin(anchor, attacker)
	}
	m.open()
	for round := range s.rounds {
		if t.fresh && round > 0 && round%5 == 0 {
			copy(m.cheats, m.grow(len(m.cheats)))
			m.open()
		}
		if t.sheds {
			m.shed()
		}
		m.trade(rank(m.world))
	}
	return 100 * float64(m.lost) / float64(m.spent)
}

func (m *market) shed() {
	for i, cheat := range m.cheats {
		if m.caught[cheat] {
			m.cheats[i] = m.grow(1)[0]
		}
	}
	m.open()
}

// open lists everyone, and lets the attackers vouch for each other.
func (m *market) open() {
	m.sellers = make([][]int, m.capabilities)
	for i := range m.honest + len(m.attackers) {
		seller := i
		if i >= m.honest {
			seller = m.attackers[i-m.honest]
		}
		m.sellers[i%m.capabilities] = append(m.sellers[i%m.capabilities], seller)
	}
	for _, cheat := range m.cheats {
		m.isCheat[cheat] = true
	}
	for _, attacker := range m.attackers {
		for i := 0; m.collude && i < 15; i++ {
			m.verdict(attacker, m.pick(m.cheats), true)
			if m.smears {
				m.call(attacker, m.IntN(m.honest), false)
			}
		}
	}
}

func (m *market) trade(rank ranking) {
	for buyer := range m.honest {
		price := cheap
		if m.dear && m.IntN(10) == 0 {
			price = dear
		}
		seller := m.choose(buyer, price, rank)
		served := m.serve(seller, price)
		m.tried[seller] = true
		m.spent += price
		if !served && m.isCheat[seller] {
			m.lost += price
			m.caught[seller] = true
		}
		m.buy(buyer, seller, price, served)
		m.react(buyer, seller, served)
	}
	for _, attacker := range m.attackers {
		if seller := m.choose(attacker, cheap, rank); m.collude {
			m.call(attacker, seller, seller >= m.honest)
		} else {
			m.call(attacker, seller, !m.serve(seller, cheap))
		}
	}
}

// react is what the hostile pins make of a purchase that has been published.
func (m *market) react(buyer, seller int, served bool) {
	_, anchorKnows := m.calls[[2]int{anchor, seller}]
	honestPin := buyer != anchor && buyer <= m.pins-m.hostilePins
	for _, pin := range m.attackers[:m.hostilePins] {
		switch {
		case m.copies && buyer == anchor:
			m.verdict(pin, seller, served)
		case m.frames && honestPin && served && !anchorKnows && !m.isCheat[seller]:
			m.call(pin, seller, false)
		}
	}
}

func (m *market) serve(seller int, price money.Amount) bool {
	switch {
	case m.isCheat[seller] && m.dear:
		return price == cheap && m.Float64() >= honestErrors
	case m.isCheat[seller]:
		return m.Float64() < m.serves
	}
	return m.Float64() >= honestErrors
}

// choose takes the best of ten sellers of one capability or, one time in ten, one that is untried.
func (m *market) choose(buyer int, price money.Amount, rank ranking) int {
	sellers := m.sellers[m.IntN(len(m.sellers))]
	var candidates []int
	for _, i := range m.Perm(len(sellers)) {
		if sellers[i] != buyer && len(candidates) < 10 {
			candidates = append(candidates, sellers[i])
		}
	}
	untried := slices.IndexFunc(candidates, func(seller int) bool { return !m.tried[seller] })
	if m.IntN(10) == 0 && untried >= 0 {
		return candidates[untried]
	}
	best := candidates[0]
	for _, seller := range candidates {
		if rank(seller, price) > rank(best, price) {
			best = seller
		}
	}
	return best
}
