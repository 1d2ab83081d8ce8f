package reputation

import (
	"bytes"
	"encoding/binary"
	"math"

	"hanse/ledger/identity"
)

// frontier is a heap of agents: strongest first, then by id. container/heap would allocate for each.
type frontier struct {
	ids  []identity.AgentID
	heap []candidate
}

type candidate struct {
	// key is the strength and the start of the id, which decide nearly every comparison.
	key   uint64
	agent agent
}

func (c candidate) strength() float32 { return math.Float32frombits(uint32(c.key >> 32)) }

func (f *frontier) before(a, b candidate) bool {
	if a.key != b.key {
		return a.key > b.key
	}
	return bytes.Compare(f.ids[a.agent][:], f.ids[b.agent][:]) < 0
}

func (f *frontier) push(a agent, strength float32) {
	f.heap = append(f.heap, candidate{})
	f.raise(len(f.heap)-1, candidate{uint64(math.Float32bits(strength))<<32 | uint64(^binary.BigEndian.Uint32(f.ids[a][:])), a})
}

func (f *frontier) raise(hole int, c candidate) {
	for hole > 0 && f.before(c, f.heap[(hole-1)/2]) {
		f.heap[hole], hole = f.heap[(hole-1)/2], (hole-1)/2
	}
	f.heap[hole] = c
}

func (f *frontier) pop() candidate {
	top, last, hole := f.heap[0], len(f.heap)-1, 0
	for child := 1; child < last; child = 2*hole + 1 {
		if child+1 < last && f.before(f.heap[child+1], f.heap[child]) {
			child++
		}
		f.heap[hole], hole = f.heap[child], child
	}
	f.raise(hole, f.heap[last])
	f.heap = f.heap[:last]
	return top
}
