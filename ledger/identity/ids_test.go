package identity

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

func TestANodesPeerIDIsTheOneThatLibp2pGivesItsKey(t *testing.T) {
	key, err := crypto.UnmarshalEd25519PrivateKey(keyFromByte(7))
	require.NoError(t, err)
	want, err := peer.IDFromPrivateKey(key)
	require.NoError(t, err)
	require.Equal(t, want, NodeOf(keyFromByte(7)).Peer())
}
