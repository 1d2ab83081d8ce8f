package identity

import (
	"bytes"
	"crypto/ed25519"
	"testing"

	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
)

const joinTestBits = 10

func keyFromByte(b byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{b}, 32))
}

func extendLine(t testing.TB, line Line, home byte) Line {
	join := Join{Home: NodeOf(keyFromByte(home))}
	if len(line) > 0 {
		join.Replaces = line.Last().ID(NetworkID{1})
	}
	require.NoError(t, join.Complete(t.Context(), keyFromByte(1), NetworkID{1}, joinTestBits))
	return append(line[:len(line):len(line)], join)
}

func TestLineBindsNetworkHomeAndOrder(t *testing.T) {
	first := extendLine(t, nil, 2)
	moved := extendLine(t, first, 3)
	require.NoError(t, moved.Verify(NetworkID{1}, joinTestBits))
	require.ErrorIs(t, moved.Verify(NetworkID{2}, 0), ErrJoinSignature)
	require.ErrorIs(t, moved.Verify(NetworkID{1}, 40), ErrJoinWork)
	require.ErrorIs(t, moved[1:].Verify(NetworkID{1}, 0), ErrJoinLine)

	stolen := Line{first[0]}
	stolen[0].Home = NodeOf(keyFromByte(4))
	require.ErrorIs(t, stolen.Verify(NetworkID{1}, 0), ErrJoinSignature)

	rival := extendLine(t, first, 4)
	require.Positive(t, moved.Compare(first, NetworkID{1}))
	require.NotZero(t, moved.Compare(rival, NetworkID{1}))
	require.Equal(t, -moved.Compare(rival, NetworkID{1}), rival.Compare(moved, NetworkID{1}))
}

func FuzzParseLine(f *testing.F) {
	f.Add(extendLine(f, extendLine(f, nil, 2), 3).Bytes())
	f.Fuzz(func(t *testing.T, raw []byte) {
		if line, err := ParseLine(raw); err == nil {
			require.Equal(t, raw, line.Bytes())
		}
	})
}

func TestWalletText(t *testing.T) {
	key, err := crypto.ToECDSA(bytes.Repeat([]byte{0x44}, 32))
	require.NoError(t, err)
	wallet, err := ParseAddress("0x7564105E977516C53bE337314c7E53838967bDaC")
	require.NoError(t, err)
	signature, err := SignText(key, "hello")
	require.NoError(t, err)
	require.True(t, SignedText(wallet, "hello", signature))
	require.False(t, SignedText(wallet, "hullo", signature))

	_, err = ParseAddress("0x7564105E977516C53bE337314c7E53838967bDaD")
	require.ErrorContains(t, err, "checksum")
}
