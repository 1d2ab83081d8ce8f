package identity

import (
	"crypto/ed25519"
	"crypto/sha512"
	"encoding/hex"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"filippo.io/edwards25519"
	"github.com/stretchr/testify/require"
)

func randomScalar(random *rand.ChaCha8) *edwards25519.Scalar {
	var wide [64]byte
	_, _ = random.Read(wide[:])
	scalar, _ := edwards25519.NewScalar().SetUniformBytes(wide[:])
	return scalar
}

// smallOrder returns the eight points whose order divides the cofactor.
func smallOrder(t *testing.T) (points []*edwards25519.Point) {
	raw, err := hex.DecodeString("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05")
	require.NoError(t, err)
	step, err := new(edwards25519.Point).SetBytes(raw)
	require.NoError(t, err)
	for point := edwards25519.NewIdentityPoint(); len(points) < 8; point = new(edwards25519.Point).Add(point, step) {
		points = append(points, point)
	}
	return points
}

// plusOrder is another spelling of a scalar, which a signature may not use.
func plusOrder(scalar []byte) []byte {
	order, _ := new(big.Int).SetString("7237005577332262213973186563042994240857116359379907606001950938285454250989", 10)
	bytes := slices.Clone(scalar)
	slices.Reverse(bytes)
	order.Add(order, new(big.Int).SetBytes(bytes)).FillBytes(bytes)
	slices.Reverse(bytes)
	return bytes
}

// Libraries differ on keys and nonces that have a part of small order, so those are what is tried.
func TestATableAcceptsExactlyWhatTheStandardLibraryDoes(t *testing.T) {
	random, torsion := rand.NewChaCha8([32]byte{}), smallOrder(t)
	verdicts := map[bool]int{}
	for _, secret := range []*edwards25519.Scalar{randomScalar(random), edwards25519.NewScalar()} {
		for _, inKey := range torsion {
			point := new(edwards25519.Point).ScalarBaseMult(secret)
			key, table := [32]byte(point.Add(point, inKey).Bytes()), keyMultiples(point)
			for _, inNonce := range torsion {
				nonce, message := randomScalar(random), randomScalar(random).Bytes()
				r := new(edwards25519.Point).ScalarBaseMult(nonce)
				digest := sha512.Sum512(slices.Concat(r.Add(r, inNonce).Bytes(), key[:], message))
				s, _ := edwards25519.NewScalar().SetUniformBytes(digest[:])
				good := slices.Concat(r.Bytes(), s.MultiplyAdd(s, secret, nonce).Bytes())
				flipped := slices.Clone(good)
				flipped[random.Uint64()%64] ^= 1 << (random.Uint64() % 8)
				for _, signature := range [][]byte{good, flipped, slices.Concat(good[:32], plusOrder(good[32:])), good[:63], slices.Concat(good, good[:1]), nil} {
					valid := ed25519.Verify(key[:], message, signature)
					require.Equal(t, valid, verifyByTable(table, key, message, signature))
					verdicts[valid]++
				}
			}
		}
	}
	require.Greater(t, verdicts[true], 8)
}

func TestMultiplesAgreeWithPlainMultiplication(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	point := new(edwards25519.Point).ScalarBaseMult(randomScalar(random))
	table := keyMultiples(point)
	one, err := edwards25519.NewScalar().SetCanonicalBytes(append([]byte{1}, make([]byte, 31)...))
	require.NoError(t, err)
	factors := []*edwards25519.Scalar{edwards25519.NewScalar(), one, edwards25519.NewScalar().Negate(one)}
	for range 100 {
		factors = append(factors, randomScalar(random))
	}
	for _, factor := range factors {
		require.Equal(t, new(edwards25519.Point).ScalarMult(factor, point).Bytes(), table.times(factor).Bytes())
		require.Equal(t, new(edwards25519.Point).ScalarBaseMult(factor).Bytes(), generator().times(factor).Bytes())
	}
}

func TestAFrequentSignerGetsATableAndNoForgeryPasses(t *testing.T) {
	key := ed25519.NewKeyFromSeed(randomScalar(rand.NewChaCha8([32]byte{1})).Bytes())
	agent := AgentOf(key)
	for i := range byte(tableAfter + 4) {
		signature := ed25519.Sign(key, []byte{i})
		require.True(t, agent.Signed([]byte{i}, signature))
		require.False(t, agent.Signed([]byte{i + 1}, signature))
	}
	known, _ := signers.Get(agent)
	require.NotNil(t, known.table.Load())
}

func BenchmarkFrequentSigner(b *testing.B) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	agent, signature := AgentOf(key), ed25519.Sign(key, nil)
	for b.Loop() {
		agent.Signed(nil, signature)
	}
}

func BenchmarkManySigners(b *testing.B) {
	random := rand.NewChaCha8([32]byte{})
	agents, signatures := make([]AgentID, signersKept/2), make([][]byte, 4096)
	for i := range agents {
		key := ed25519.NewKeyFromSeed(randomScalar(random).Bytes())
		agents[i] = AgentOf(key)
		for n := i; n < len(signatures); n += len(agents) {
			signatures[n] = ed25519.Sign(key, []byte(strconv.Itoa(n)))
		}
	}
	for n := 0; b.Loop(); n = (n + 1) % len(signatures) {
		agents[n%len(agents)].Signed([]byte(strconv.Itoa(n)), signatures[n])
	}
}
