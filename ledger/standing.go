package ledger

import (
	"bytes"
	"slices"
	"time"
	"unique"

	"golang.org/x/crypto/cryptobyte"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// Standing says where an agent lives and which blocks speak for it. The zero Standing is that of an
// unknown agent, for which none do. Nobody may change one.
type Standing struct {
	// Line is the agent's winning line of joins.
	Line identity.Line
	// Stranded is true when the agent's home has forked, so that it must join another.
	Stranded bool

	// seen is when some chain says that it got the line.
	seen time.Time
	// ended has the blocks that speak for the agent, for each stay that is over.
	ended []past
}

// Known reports whether a held block shows the agent joining.
func (s Standing) Known() bool { return s.Line != nil }

// Home is the home of a known agent.
func (s Standing) Home() identity.NodeKey { return s.Line.Last().Home }

// Counts reports whether an entry at this place is the agent's act: the chain was its home, the block
// is not past the height at which it moved away, and no fork proof has voided it.
func (s Standing) Counts(at Place) bool {
	if s.Known() && !s.Stranded && s.Home() == at.Node {
		return true
	}
	return slices.ContainsFunc(s.ended, func(p past) bool { return p.reaches(at) })
}

// Standing looks an agent up. A Feed tells when the answer may have changed.
func (l *Ledger) Standing(agent identity.AgentID) (Standing, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.standing(l.store, agent)
}

func (l *Ledger) standing(lines store.Reader, agent identity.AgentID) (Standing, error) {
	s, ok := l.standings.Get(agent)
	if ok {
		return s, nil
	}
	err := lines.Scan(linePrefix+string(agent[:]), "", func(key string, value []byte) (err error) {
		if at := placeAtEnd(key); !l.chains[at.Node].Holds(at.Position) {
			return nil
		}
		joins := cryptobyte.String(bytes.Clone(value))
		readTime(&joins, &s.seen)
		if s.Line, err = identity.ParseLine(joins); err != nil {
			return err
		}
		return store.Stop
	})
	for i := 0; err == nil && i < len(s.Line); i++ {
		if end, ended := l.endOfStay(s.Line, i); ended {
			var p past
			p, err = l.history(end)
			s.ended = append(s.ended, p)
		}
	}
	if err != nil {
		return Standing{}, err
	}
	s.Stranded = s.Known() && l.chains[s.Home()].Fork != 0
	l.standings.Add(agent, s)
	return s, nil
}

// EverJoined reports whether a held block shows the agent choosing this home, also in a line that lost.
// Unlike a Standing, the agent cannot take that back.
func (l *Ledger) EverJoined(agent identity.AgentID, home identity.NodeKey) (joined bool, err error) {
	err = l.store.Scan(linePrefix+string(agent[:]), "", func(_ string, value []byte) error {
		joins := cryptobyte.String(bytes.Clone(value))
		readTime(&joins, new(time.Time))
		line, err := identity.ParseLine(joins)
		if joined = slices.ContainsFunc(line, func(j identity.Join) bool { return j.Home == home }); joined {
			return store.Stop
		}
		return err
	})
	return joined, err
}

// EachJoin visits the agent and the chain of every join and witness entry that is stored, in the order of the agents.
// visit must not call the Ledger.
func (l *Ledger) EachJoin(visit func(identity.AgentID, identity.NodeKey)) error {
	return l.store.Scan(linePrefix, "", func(key string, _ []byte) error {
		visit(identity.AgentID([]byte(key[len(linePrefix):])), placeAtEnd(key).Node)
		return nil
	})
}

// endOfStay returns where the agent's i-th home stopped speaking for it, if it has.
func (l *Ledger) endOfStay(line identity.Line, i int) (end Place, ended bool) {
	home := line[i].Home
	var limits []Position
	if i+1 < len(line) {
		limits = append(limits, Position(line[i+1].OldHeight))
	}
	if fork := l.chains[home].Fork; fork != 0 {
		limits = append(limits, fork-1)
	}
	if limits == nil {
		return end, false
	}
	return Place{home, slices.Min(limits)}, true
}

// past is a chain up to end, with its earlier epochs as far as it had listed them by then. Counting
// those whole would let a node add to them after an agent has left.
type past struct {
	end Place
	// listed is the body of an epochs entry. It can be 2 KB for each join of each agent, so they share it.
	listed unique.Handle[string]
}

func (p past) reaches(at Place) bool {
	switch {
	case at.Node != p.end.Node || at.Position > p.end.Position:
		return false
	case at.Epoch() == p.end.Epoch():
		return true
	}
	heads, _ := parseEpochs([]byte(p.listed.Value())) // It has passed its check.
	return slices.ContainsFunc(heads, func(head Position) bool { return head.Epoch() == at.Epoch() && at.Position <= head })
}

func (l *Ledger) history(end Place) (past, error) {
	p := past{end, unique.Make("")}
	prefix := epochsPrefix + string(end.Node[:])
	err := l.store.Scan(prefix, prefix+falling(end.Position, MaxEntries), func(key string, value []byte) error {
		at := fallingAtEnd(key)
		if at.Epoch() != end.Epoch() {
			return store.Stop
		}
		if !l.chains[end.Node].Holds(at) {
			return nil
		}
		p.listed = unique.Make(string(value))
		return store.Stop
	})
	return p, err
}

// NextJoin returns the agent's line so far and the join, still to be salted and signed, that would
// bring it to this node. It keeps all that this node holds of the old home's chain.
func (l *Ledger) NextJoin(agent identity.AgentID) (identity.Line, identity.Join, error) {
	join := identity.Join{Agent: agent, Home: l.self}
	s, err := l.Standing(agent)
	if s.Known() {
		join.Replaces, join.OldHeight = s.Line.Last().ID(l.rules.Network), uint64(l.Chain(s.Home()).Last().Position)
	}
	return slices.Clone(s.Line), join, err
}
