package channel

import (
	"bytes"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/consensys/gnark-crypto/ecc/secp256k1"
	"github.com/consensys/gnark-crypto/ecc/secp256k1/fr"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/internal/money"
)

// variants are a good signature, and the ways of spoiling it that a lax check lets through.
func variants(good []byte, random *rand.Rand) [][]byte {
	changed := func(change func(signature []byte)) []byte {
		signature := bytes.Clone(good)
		change(signature)
		return signature
	}
	highS := func(signature []byte) {
		new(big.Int).Sub(crypto.S256().Params().N, new(big.Int).SetBytes(signature[32:64])).FillBytes(signature[32:64])
	}
	otherV := func(signature []byte) { signature[64] = 2*firstV + 1 - signature[64] }
	return [][]byte{
		good, nil, good[:64], append(bytes.Clone(good), 0), make([]byte, 65),
		changed(otherV), changed(highS),
		changed(func(signature []byte) { highS(signature); otherV(signature) }),
		changed(func(signature []byte) { signature[64] -= firstV }),
		changed(func(signature []byte) { signature[64] += 2 }),
		changed(func(signature []byte) { signature[random.IntN(64)] ^= 1 << random.IntN(8) }),
	}
}

func TestBothChecksAcceptExactlyWhatTheContractDoes(t *testing.T) {
	buyer, seller := newPair(t)
	buyer.buyMany(1, 1)
	s, key, random := buyer.channel(), buyer.base.GasKey, rand.New(rand.NewPCG(1, 1))
	table := newKeyTable(crypto.FromECDSAPub(&key.PublicKey))
	for total := range money.Amount(40) {
		digest := buyer.base.digests.voucher(s.id, total+1)
		for i, signature := range variants(must(sign(key, digest)), random) {
			step := must(seller.claimStep([]claim{{s.id, s.Terms, Voucher{total + 1, signature}, total + 1}}))
			_, refused := seller.chain.Simulate(t.Context(), together(step))
			require.Equal(t, i == 0, refused == nil, "the contract, on variant %d", i)
			require.Equal(t, i == 0, signedBy(s.Terms.PayerAuthorizer, digest, signature), "recovery, on variant %d", i)
			require.Equal(t, i == 0, table.verify(digest, signature), "the table, on variant %d", i)
		}
		require.False(t, table.verify(digest, must(sign(keyOf("another"), digest))))
	}
}

func TestATableMultipliesAsTheLibraryDoes(t *testing.T) {
	_, point := secp256k1.Generators()
	for _, table := range []multiples{generator(), newMultiples(point, 6)} {
		// Powers of two, their neighbours and their negatives give every digit its extremes, and long carries.
		for power := range uint(fr.Bits) {
			for _, offset := range []int64{-1, 0, 1} {
				var factor fr.Element
				factor.SetBigInt(new(big.Int).Add(new(big.Int).Lsh(big.NewInt(1), power), big.NewInt(offset)))
				if power%2 == 1 {
					factor.Neg(&factor)
				}
				var got, want secp256k1.G1Jac
				table.addTo(&got, &factor)
				want.ScalarMultiplicationBase(factor.BigInt(new(big.Int)))
				require.True(t, got.Equal(&want), "%s in digits of %d bits", &factor, table.bits)
			}
		}
	}
}

func BenchmarkVoucher(b *testing.B) {
	key, digest := keyOf("payer"), hashText("voucher")
	signature, signer := must(sign(key, digest)), crypto.PubkeyToAddress(key.PublicKey)
	table := newKeyTable(crypto.FromECDSAPub(&key.PublicKey))
	for name, step := range map[string]func(){
		"sign":    func() { must(sign(key, digest)) },
		"recover": func() { signedBy(signer, digest, signature) },
		"table":   func() { table.verify(digest, signature) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				step()
			}
		})
	}
}
