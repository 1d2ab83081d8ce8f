package identity

import (
	"crypto/ed25519"
	"testing"

	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
)

func TestOnlyItsWalletMovesAnOwnedAgent(t *testing.T) {
	network := NetworkID{7}
	wallet, err := crypto.ToECDSA(crypto.Keccak256([]byte("owner")))
	require.NoError(t, err)
	other, err := crypto.ToECDSA(crypto.Keccak256([]byte("other")))
	require.NoError(t, err)
	owner := crypto.PubkeyToAddress(wallet.PublicKey)

	first := Join{Home: NodeKey{1}, Salt: [16]byte{2}}
	first.OwnedBy(owner, network)
	line := Line{first}
	require.NoError(t, line.Verify(network, 0))
	require.ErrorIs(t, line.Verify(network, 40), ErrJoinWork)
	require.Error(t, line.Verify(NetworkID{8}, 0))
	for name, change := range map[string]func(*Join){
		"owner": func(j *Join) { j.Signature[0]++ }, "padding": func(j *Join) { j.Signature[63]++ }, "home": func(j *Join) { j.Home[0]++ },
	} {
		changed := first
		change(&changed)
		require.ErrorIs(t, Line{changed}.Verify(network, 0), ErrJoinSignature, name)
	}

	// Enough moves to meet both parities of a signature.
	for home := range byte(8) {
		move := Join{Agent: first.Agent, Home: NodeKey{home}, Replaces: line.Last().ID(network)}
		forged, err := SignText(other, move.MoveText(network))
		require.NoError(t, err)
		require.False(t, move.MovedBy(owner, network, forged))
		require.True(t, move.MovedBy(crypto.PubkeyToAddress(other.PublicKey), network, forged))
		require.ErrorIs(t, append(line, move).Verify(network, 0), ErrJoinSignature)

		signature, err := SignText(wallet, move.MoveText(network))
		require.NoError(t, err)
		require.True(t, move.MovedBy(owner, network, signature))
		line, err = ParseLine(append(line, move).Bytes())
		require.NoError(t, err)
		require.NoError(t, line.Verify(network, 0))
	}
	found, owned := line.Owner(network)
	require.Equal(t, []any{owner, true}, []any{found, owned})

	var keyed Join
	require.NoError(t, keyed.Complete(t.Context(), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), network, 0))
	_, owned = Line{keyed}.Owner(network)
	require.False(t, owned)
}
