package channel

import (
	"bytes"

	secp "github.com/decred/dcrd/dcrec/secp256k1/v4"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

// firstV is the last byte of a signature whose point R has an even y. One more means an odd y.
const firstV = 27

// signature has passed the checks of form that the contract makes.
type signature struct {
	r, s secp.ModNScalar
	oddY bool
}

// parseSignature is as strict as the contract, since a voucher that it would refuse is worth nothing.
func parseSignature(raw []byte) (sig signature, ok bool) {
	if len(raw) != crypto.SignatureLength {
		return sig, false
	}
	v := raw[crypto.RecoveryIDOffset]
	sig.oddY = v == firstV+1
	rOverflows := sig.r.SetByteSlice(raw[:32])
	sOverflows := sig.s.SetByteSlice(raw[32:64])
	inRange := !rOverflows && !sOverflows && !sig.r.IsZero() && !sig.s.IsZero()
	return sig, inRange && !sig.s.IsOverHalfOrder() && (v == firstV || sig.oddY)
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

// keyTable holds multiples of one public key: table[i][n-1] is n * 16^i times it. A check against it needs
// no doublings and no square root, so it costs under half of a recovery. It takes 115 KB.
type keyTable [64][15]secp.JacobianPoint

func newKeyTable(key []byte) (*keyTable, error) {
	public, err := secp.ParsePubKey(key)
	if err != nil {
		return nil, err
	}
	table := new(keyTable)
	var base secp.JacobianPoint
	public.AsJacobian(&base)
	for i := range table {
		row := &table[i]
		row[0] = base
		for n := 1; n < len(row); n++ {
			secp.AddNonConst(&row[n-1], &base, &row[n])
		}
		secp.DoubleNonConst(&row[7], &base)
	}
	return table, nil
}

// verify accepts exactly the signatures from which the contract would recover this key.
func (table *keyTable) verify(digest common.Hash, raw []byte) bool {
	sig, ok := parseSignature(raw)
	if !ok {
		return false
	}
	// R = (digest / s) * G + (r / s) * key.
	var inverse, ofBase, ofKey secp.ModNScalar
	inverse.InverseValNonConst(&sig.s)
	ofBase.SetByteSlice(digest[:])
	ofBase.Mul(&inverse)
	ofKey.Mul2(&sig.r, &inverse)

	var point, sum secp.JacobianPoint
	secp.ScalarBaseMultNonConst(&ofBase, &point)
	digits := ofKey.Bytes()
	for i := range table {
		if digit := digits[31-i/2] >> (4 * (i % 2)) & 15; digit > 0 {
			secp.AddNonConst(&point, &table[i][digit-1], &sum)
			point = sum
		}
	}
	if point.Z.Normalize().IsZero() {
		return false
	}
	point.ToAffine()
	// Plain ECDSA would also take the other y, and an x that only equals r modulo the order.
	return *point.X.Bytes() == sig.r.Bytes() && point.Y.IsOdd() == sig.oddY
}
