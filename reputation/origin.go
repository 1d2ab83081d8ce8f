package reputation

import (
	"errors"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// origin names the block that a record came from: a run of blocks in its upper bits, and the height
// within that run in the others. Zero is for what no chain holds.
type origin uint32

const heightBits = 8

// nowhere is the place in origins.nodes of no node.
const nowhere = 0

// run is some consecutive blocks of a home that spoke for records on a chain. Both are places in origins.nodes.
type run struct {
	chain, home uint32
	first       ledger.Position
}

// origins is the table behind each origin.
type origins struct {
	runs   []run
	index  map[run]uint32
	nodes  []identity.NodeKey
	places map[identity.NodeKey]uint32
	// last is the run that was asked for last.
	last uint32
}

func newOrigins() origins {
	return origins{runs: make([]run, 1), index: map[run]uint32{}, nodes: make([]identity.NodeKey, 1), places: map[identity.NodeKey]uint32{{}: 0}}
}

func (o *origins) place(node identity.NodeKey) uint32 {
	place, ok := o.places[node]
	if !ok {
		place = uint32(len(o.nodes))
		o.places[node], o.nodes = place, append(o.nodes, node)
	}
	return place
}

var errOrigins = errors.New("the chains hold evidence from more blocks than this node can tell apart")

// of takes a chain's place.
func (o *origins) of(chain uint32, vouched ledger.Place) (origin, error) {
	r := run{chain, chain, vouched.Position >> heightBits << heightBits}
	if vouched.Node != o.nodes[chain] {
		r.home = o.place(vouched.Node)
	}
	number, ok := o.last, o.runs[o.last] == r
	if !ok {
		number, ok = o.index[r]
	}
	if !ok {
		if len(o.runs) == 1<<(32-heightBits) {
			return 0, errOrigins
		}
		number = uint32(len(o.runs))
		o.index[r], o.runs = number, append(o.runs, r)
	}
	o.last = number
	return origin(number<<heightBits | uint32(vouched.Position-r.first)), nil
}

func (o *origins) home(from origin) uint32 { return o.runs[from>>heightBits].home }

func (o *origins) chain(from origin) uint32 { return o.runs[from>>heightBits].chain }

func (o *origins) vouched(from origin) ledger.Place {
	r := &o.runs[from>>heightBits]
	return ledger.Place{Node: o.nodes[r.home], Position: r.first + ledger.Position(from&(1<<heightBits-1))}
}
