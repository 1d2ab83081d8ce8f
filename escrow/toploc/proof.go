package toploc

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// field is the prime under which all polynomials are taken.
const field = 65497

// proof is a polynomial that maps the index of each of a chunk's largest values to that value.
type proof struct {
	// modulus brings indices into the field.
	modulus int
	// coefficients start with the constant term.
	coefficients []uint32
}

// spareCollisions is how many points a proof leaves out before it lowers its modulus. toploc 0.1.6
// lowers it at the first collision, but then ignores it when verifying and rejects the honest
// proof. Leaving a point out costs one mismatch with every verifier.
const spareCollisions = 2

// newProof fingerprints a chunk by its k largest values. With no spare collisions it gives the
// bytes that toploc 0.1.6 gives; with some, it differs only where two indices collide.
func newProof(chunk []bfloat16, k, spare int) proof {
	indices := largest(chunk, k)
	slices.Sort(indices)
	for modulus := field; ; modulus-- {
		var xs, ys []uint32
		for _, index := range indices {
			if x := uint32(index % modulus); !slices.Contains(xs, x) {
				xs, ys = append(xs, x), append(ys, uint32(chunk[index])%field)
			}
		}
		if left := k - len(xs); left <= spare {
			return proof{modulus, append(interpolate(xs, ys), make([]uint32, left)...)}
		}
	}
}

// interpolate adds one point at a time, each by a multiple of the polynomial that is zero at all
// the earlier ones.
func interpolate(xs, ys []uint32) []uint32 {
	result, zeroAtEarlier := make([]uint32, len(xs)), []uint32{1}
	for i, x := range xs {
		factor := (ys[i] + field - evaluate(result[:i], x)) % field * inverse(evaluate(zeroAtEarlier, x)) % field
		next := make([]uint32, i+2)
		for j, c := range zeroAtEarlier {
			result[j] = (result[j] + factor*c) % field
			next[j], next[j+1] = (next[j]+(field-x)*c)%field, c
		}
		zeroAtEarlier = next
	}
	return result
}

// evaluate stays within 32 bits, since the field is smaller than 2^16.
func evaluate(coefficients []uint32, x uint32) (y uint32) {
	for _, c := range slices.Backward(coefficients) {
		y = (y*x + c) % field
	}
	return y
}

// inverse is x^(field-2), by Fermat's little theorem.
func inverse(x uint32) uint32 {
	result := uint32(1)
	for power := field - 2; power > 0; power, x = power/2, x*x%field {
		if power%2 == 1 {
			result = result * x % field
		}
	}
	return result
}

// at is the value that the proof claims for an index.
func (p proof) at(index int) bfloat16 {
	return bfloat16(evaluate(p.coefficients, uint32(index%p.modulus)))
}

func (p proof) String() string {
	raw := binary.BigEndian.AppendUint16(nil, uint16(p.modulus))
	for _, c := range p.coefficients {
		raw = binary.BigEndian.AppendUint16(raw, uint16(c))
	}
	return base64.StdEncoding.EncodeToString(raw)
}

// parseProof accepts only the one spelling of a proof of k coefficients.
func parseProof(text string, k int) (proof, error) {
	size := 2 + 2*k
	raw, err := base64.StdEncoding.Strict().DecodeString(text)
	if err != nil || len(raw) != size || len(text) != base64.StdEncoding.EncodedLen(size) {
		return proof{}, fmt.Errorf("is not %d bytes in base64", size)
	}
	p := proof{modulus: int(binary.BigEndian.Uint16(raw))}
	for pair := range slices.Chunk(raw[2:], 2) {
		p.coefficients = append(p.coefficients, uint32(binary.BigEndian.Uint16(pair)))
	}
	switch {
	case p.modulus <= 1<<15 || p.modulus > field:
		return proof{}, fmt.Errorf("has the impossible modulus %d", p.modulus)
	case slices.Max(p.coefficients) >= field:
		return proof{}, errors.New("has a coefficient outside the field")
	}
	return p, nil
}

// split cuts a matrix into chunks: all the prompt's rows, then the others in batches.
func split(values []bfloat16, width, promptRows, batch int) [][]bfloat16 {
	prompt := promptRows * width
	return slices.AppendSeq([][]bfloat16{values[:prompt]}, slices.Chunk(values[prompt:], batch*width))
}
