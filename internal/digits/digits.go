// Package digits cuts a curve's scalar up for a table of a point's multiples.
package digits

import "encoding/binary"

// Signed fills digits, lowest first, with a little-endian number in digits of 5 to 16 bits. Each lies within half the
// base either side of zero, which halves a table. digits must have room for a carry out of the number.
func Signed(digits []int, number [32]byte, bits int) {
	var padded [len(number) + 4]byte
	copy(padded[:], number[:])
	carry := 0
	for i := range digits {
		first := i * bits
		digits[i] = int(binary.LittleEndian.Uint32(padded[first/8:])>>(first%8)%(1<<bits)) + carry
		carry = 0
		if digits[i] > 1<<(bits-1) {
			digits[i] -= 1 << bits
			carry = 1
		}
	}
}
