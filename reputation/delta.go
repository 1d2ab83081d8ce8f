package reputation

import (
	"encoding/binary"
	"math/bits"
)

// appendChanges writes a list of numbers as its differences from the list before: a mask of those that
// changed, and then each difference, all as varints.
func appendChanges(b []byte, before, after []uint64) []byte {
	var mask uint64
	for i := range after {
		if after[i] != before[i] {
			mask |= 1 << i
		}
	}
	b = binary.AppendUvarint(b, mask)
	for ; mask != 0; mask &= mask - 1 {
		i := bits.TrailingZeros64(mask)
		b = binary.AppendVarint(b, int64(after[i]-before[i]))
	}
	return b
}

// applyChanges undoes appendChanges, and returns what follows.
func applyChanges(b []byte, numbers []uint64) (rest []byte, ok bool) {
	mask, size := binary.Uvarint(b)
	if size <= 0 || mask>>len(numbers) != 0 {
		return nil, false
	}
	for b = b[size:]; mask != 0; mask &= mask - 1 {
		difference, size := binary.Varint(b)
		if size <= 0 {
			return nil, false
		}
		numbers[bits.TrailingZeros64(mask)] += uint64(difference)
		b = b[size:]
	}
	return b, true
}
