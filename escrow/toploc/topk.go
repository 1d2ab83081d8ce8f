package toploc

import (
	"math"
	"math/bits"
)

// bfloat16 is the upper half of a float32: a sign, 8 bits of exponent and 7 of mantissa.
type bfloat16 uint16

// toBfloat16 rounds a finite value to the nearest, ties to even.
func toBfloat16(v float32) bfloat16 {
	pattern := math.Float32bits(v)
	return bfloat16((pattern + 0x7fff + pattern>>16&1) >> 16)
}

// magnitude orders values by absolute size, with every NaN equal and highest.
func (b bfloat16) magnitude() int { return min(int(b&0x7fff), 0x7f81) }
func (b bfloat16) exponent() int  { return int(b >> 7 & 0xff) }
func (b bfloat16) mantissa() int  { return int(b & 0x7f) }

// largest returns the indices of the k values of largest magnitude, in no order.
//
// Most chunks have a tie for the last place. torch leaves that to the GNU C++ library's partial_sort
// or nth_element, so this makes the same moves as they do, and proofs come out the same to the byte.
func largest(chunk []bfloat16, k int) []int {
	order := make(ranking, len(chunk))
	for i, value := range chunk {
		order[i] = entry{int32(value.magnitude()), int32(i)}
	}
	if len(chunk) >= 64*k {
		order.heapSelect(k)
	} else {
		order.quickSelect(k - 1)
	}
	indices := make([]int, k)
	for i := range indices {
		indices[i] = int(order[i].index)
	}
	return indices
}

type entry struct{ size, index int32 }

// ranking is on its way to descending order.
type ranking []entry

func (r ranking) swap(i, j int) { r[i], r[j] = r[j], r[i] }

// heapSelect gathers the k largest at the front, as a heap with their smallest on top.
func (r ranking) heapSelect(k int) {
	heap := r[:k]
	for hole := k/2 - 1; hole >= 0; hole-- {
		heap.sift(hole)
	}
	for i := k; i < len(r); i++ {
		if r[i].size > r[0].size {
			r.swap(0, i)
			heap.sift(0)
		}
	}
}

// sift sinks an entry to a leaf, taking the right child among equals, and lets it rise again.
func (r ranking) sift(top int) {
	at := top
	for child := 2*at + 1; child < len(r); at, child = child, 2*child+1 {
		if child+1 < len(r) && r[child+1].size <= r[child].size {
			child++
		}
		r.swap(at, child)
	}
	for ; at > top && r[(at-1)/2].size > r[at].size; at = (at - 1) / 2 {
		r.swap(at, (at-1)/2)
	}
}

// quickSelect puts the right entry at nth, with none smaller before it.
func (r ranking) quickSelect(nth int) {
	for rounds := 2 * (bits.Len(uint(len(r))) - 1); len(r) > 3; rounds-- {
		if rounds == 0 {
			r.heapSelect(nth + 1)
			return
		}
		if cut := r.partition(); cut <= nth {
			r, nth = r[cut:], nth-cut
		} else {
			r = r[:cut]
		}
	}
	for i := range r {
		for j := i; j > 0 && r[j].size > r[j-1].size; j-- {
			r.swap(j, j-1)
		}
	}
}

// partition splits around the median of the second, middle and last entries.
func (r ranking) partition() int {
	larger, smaller, last := len(r)/2, 1, len(r)-1
	if r[smaller].size > r[larger].size {
		larger, smaller = smaller, larger
	}
	switch {
	case r[smaller].size > r[last].size:
		r.swap(0, smaller)
	case r[larger].size > r[last].size:
		r.swap(0, last)
	default:
		r.swap(0, larger)
	}
	for pivot, i, j := r[0].size, 1, last; ; i, j = i+1, j-1 {
		for r[i].size > pivot {
			i++
		}
		for pivot > r[j].size {
			j--
		}
		if i >= j {
			return i
		}
		r.swap(i, j)
	}
}
