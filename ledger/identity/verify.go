package identity

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha512"
	"sync"
	"sync/atomic"

	"filippo.io/edwards25519"
	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/internal/digits"
)

// A node checks the signatures of a few keys again and again. A table of a key's multiples, which takes
// 33 KB and costs two checks to make, halves the cost of each.
const tableAfter, signersKept = 32, 256

// signer is a key that has signed lately.
type signer struct {
	checks atomic.Uint32
	table  atomic.Pointer[multiples]
}

var signers, _ = lru.New[[ed25519.PublicKeySize]byte, *signer](signersKept) // It fails only for a size below one.

// verify accepts exactly what ed25519.Verify does, or nodes would disagree on which blocks are valid.
func verify(key [ed25519.PublicKeySize]byte, message, signature []byte) bool {
	known, ok := signers.Get(key)
	if !ok {
		known = new(signer)
		signers.Add(key, known)
	}
	if table := known.table.Load(); table != nil {
		return verifyByTable(table, key, message, signature)
	}
	valid := ed25519.Verify(key[:], message, signature)
	if valid && known.checks.Add(1) == tableAfter {
		point, _ := new(edwards25519.Point).SetBytes(key[:]) // A key that is no point has no valid signature.
		known.table.Store(keyMultiples(point))
	}
	return valid
}

func keyMultiples(key *edwards25519.Point) *multiples { return newMultiples(key, 5, 4) }

// generator takes 650 KB, once.
var generator = sync.OnceValue(func() *multiples { return newMultiples(edwards25519.NewGeneratorPoint(), 8, 1) })

// verifyByTable checks that R = S * generator - hash * key, as in RFC 8032, without the cofactor.
func verifyByTable(table *multiples, key [ed25519.PublicKeySize]byte, message, signature []byte) bool {
	if len(signature) != ed25519.SignatureSize {
		return false
	}
	r := signature[:32]
	s, err := edwards25519.NewScalar().SetCanonicalBytes(signature[32:])
	if err != nil {
		return false
	}
	hashing := sha512.New()
	hashing.Write(r)
	hashing.Write(key[:])
	hashing.Write(message)
	hash, _ := edwards25519.NewScalar().SetUniformBytes(hashing.Sum(nil)) // It has the right length.
	return bytes.Equal(r, new(edwards25519.Point).Subtract(generator().times(s), table.times(hash)).Bytes())
}

// multiples lets one point be multiplied with few doublings. The factor is cut into digits of so many bits, and
// a row holds what each value of a digit adds. Digits may be negative, which halves the rows. One row serves
// so many neighbouring digits, each in its own pass.
type multiples struct {
	bits, passes int
	rows         [][]edwards25519.Point
}

// factorBits has room for a carry out of a scalar's 253 bits.
const factorBits = 255

func newMultiples(of *edwards25519.Point, bits, passes int) *multiples {
	m, point := &multiples{bits: bits, passes: passes}, new(edwards25519.Point).Set(of)
	for covered := 0; covered < factorBits; covered += bits * passes {
		row := make([]edwards25519.Point, 1<<(bits-1))
		row[0].Set(point)
		for n := 1; n < len(row); n++ {
			row[n].Add(&row[n-1], point)
		}
		m.rows = append(m.rows, row)
		double(point, bits*passes)
	}
	return m
}

func double(point *edwards25519.Point, times int) {
	for range times {
		point.Double(point)
	}
}

// times takes longer for some factors than for others, so it is only for public ones.
func (m *multiples) times(factor *edwards25519.Scalar) *edwards25519.Point {
	var parts [64]int
	digits.Signed(parts[:len(m.rows)*m.passes], [32]byte(factor.Bytes()), m.bits)
	// The table is seldom in the processor's cache. Fetching all terms first lets those waits overlap.
	var terms [len(parts)]edwards25519.Point
	for i, digit := range parts {
		if digit != 0 {
			terms[i] = m.rows[i/m.passes][max(digit, -digit)-1]
		}
	}
	sum := edwards25519.NewIdentityPoint()
	for pass := m.passes - 1; pass >= 0; pass-- {
		for i := pass; i < len(parts); i += m.passes {
			switch {
			case parts[i] > 0:
				sum.Add(sum, &terms[i])
			case parts[i] < 0:
				sum.Subtract(sum, &terms[i])
			}
		}
		if pass > 0 {
			double(sum, m.bits)
		}
	}
	return sum
}
