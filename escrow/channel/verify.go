package channel

import (
	"bytes"
	"errors"
	"sync"

	"github.com/consensys/gnark-crypto/ecc/secp256k1"
	"github.com/consensys/gnark-crypto/ecc/secp256k1/fr"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"hanse/internal/digits"
)

// firstV is the last byte of a signature whose point R has an even y. One more means an odd y.
const firstV = 27

// signature has passed the checks of form that the contract makes.
type signature struct {
	r, s fr.Element
	oddY bool
}

// parseSignature is as strict as the contract, since a voucher that it would refuse is worth nothing.
func parseSignature(raw []byte) (sig signature, ok bool) {
	if len(raw) != crypto.SignatureLength {
		return sig, false
	}
	v := raw[crypto.RecoveryIDOffset]
	sig.oddY = v == firstV+1
	overflow := errors.Join(sig.r.SetBytesCanonical(raw[:32]), sig.s.SetBytesCanonical(raw[32:64]))
	inRange := overflow == nil && !sig.r.IsZero() && !sig.s.IsZero()
	overHalfOrder := sig.s.LexicographicallyLargest()
	return sig, inRange && !overHalfOrder && (v == firstV || sig.oddY)
}

// recoverKey returns the signer's public key, if the signature is good and theirs.
func recoverKey(signer common.Address, digest common.Hash, raw []byte) (key []byte, ok bool) {
	if _, ok := parseSignature(raw); !ok {
		return nil, false
	}
	plain := bytes.Clone(raw)
	plain[crypto.RecoveryIDOffset] -= firstV
	key, err := crypto.Ecrecover(digest[:], plain)
	return key, err == nil && common.BytesToAddress(crypto.Keccak256(key[1:])) == signer
}

func signedBy(signer common.Address, digest common.Hash, raw []byte) bool {
	_, ok := recoverKey(signer, digest, raw)
	return ok
}

// multiples lets one point be multiplied with no doublings. The factor is cut into digits of so many bits,
// and each digit has a row that holds what every value of it adds. Digits may be negative, which halves the rows.
type multiples struct {
	bits int
	rows [][]secp256k1.G1Affine
}

func newMultiples(point secp256k1.G1Affine, bits int) multiples {
	m := multiples{bits: bits}
	// The last row has room for a carry.
	for range fr.Bits/bits + 1 {
		row := make([]secp256k1.G1Jac, 1<<(bits-1))
		row[0].FromAffine(&point)
		for n := 1; n < len(row); n++ {
			row[n].Set(&row[n-1]).AddMixed(&point)
		}
		affine := secp256k1.BatchJacobianToAffineG1(row)
		m.rows = append(m.rows, affine)
		point.Double(&affine[len(affine)-1])
	}
	return m
}

// addTo adds factor times the point to sum.
func (m multiples) addTo(sum *secp256k1.G1Jac, factor *fr.Element) {
	var littleEndian [fr.Bytes]byte
	fr.LittleEndian.PutElement(&littleEndian, *factor)
	var parts [64]int
	digits.Signed(parts[:len(m.rows)], littleEndian, m.bits)
	// The table is seldom in the processor's cache. Fetching all terms first lets those waits overlap.
	terms := make([]secp256k1.G1Affine, 0, len(parts))
	for i, row := range m.rows {
		switch digit := parts[i]; {
		case digit > 0:
			terms = append(terms, row[digit-1])
		case digit < 0:
			terms = append(terms, *new(secp256k1.G1Affine).Neg(&row[-digit-1]))
		}
	}
	for i := range terms {
		sum.AddMixed(&terms[i])
	}
}

// generator takes 850 KB, once.
var generator = sync.OnceValue(func() multiples {
	_, point := secp256k1.Generators()
	return newMultiples(point, 10)
})

// keyTable holds multiples of one public key. A check against it costs a fraction of a recovery. It takes 88 KB.
type keyTable struct{ key multiples }

// newKeyTable takes a key as recoverKey returns it.
func newKeyTable(key []byte) *keyTable {
	var point secp256k1.G1Affine
	point.X.SetBytes(key[1:33])
	point.Y.SetBytes(key[33:])
	return &keyTable{newMultiples(point, 6)}
}

// verify accepts exactly the signatures from which the contract would recover this key.
func (table *keyTable) verify(digest common.Hash, raw []byte) bool {
	sig, ok := parseSignature(raw)
	if !ok {
		return false
	}
	// R = (digest / s) * generator + (r / s) * key.
	var inverse, ofGenerator, ofKey fr.Element
	inverse.Inverse(&sig.s)
	ofGenerator.SetBytes(digest[:]).Mul(&ofGenerator, &inverse)
	ofKey.Mul(&sig.r, &inverse)

	var sum secp256k1.G1Jac
	generator().addTo(&sum, &ofGenerator)
	table.key.addTo(&sum, &ofKey)
	if sum.Z.IsZero() {
		return false
	}
	var point secp256k1.G1Affine
	point.FromJacobian(&sum)
	// Plain ECDSA would also take the other y, and an x that only equals r modulo the order.
	oddY := point.Y.Bits()[0]%2 == 1
	return point.X.Bytes() == sig.r.Bytes() && oddY == sig.oddY
}
