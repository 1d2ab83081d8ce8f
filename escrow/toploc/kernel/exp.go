//go:build amd64 || arm64

package kernel

import "math"

// expTable serves the vector exponential, which is 2^n times a Taylor series in x - n ln 2. At the
// lowest x, 2^n comes out as exactly zero, so masked attention scores carry no weight.
// ln 2 comes in two parts, the first of so few bits that n times it is exact.
//
//nolint:unused // The assembly reads it.
var expTable = [...]float32{
	-88, 88, math.Log2E, 355.0 / 512, math.Ln2 - 355.0/512,
	1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1,
}
