package network

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json/jsontext"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
)

func found(t testing.TB) *Network {
	key := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{7}, 32))
	node := identity.NodeOf(key).String()
	n, err := Found(Terms{Name: "guild", WorkBits: 8, Bootstrap: []string{
		"/ip4/127.0.0.1/tcp/7440/p2p/" + node, "/dns/node.example/udp/7440/quic-v1/p2p/" + node,
	}}, key)
	require.NoError(t, err)
	return n
}

func TestFileSurvivesReformattingButNotEditing(t *testing.T) {
	n := found(t)
	require.True(t, n.IsAnchor(n.Admins[0]))
	require.NotEqual(t, n.ID, found(t).ID)

	compact := jsontext.Value(bytes.Clone(n.Bytes()))
	require.NoError(t, compact.Compact())
	again, err := Parse(compact)
	require.NoError(t, err)
	require.Equal(t, n.ID, again.ID)

	_, err = Parse(bytes.Replace(n.Bytes(), []byte("7440"), []byte("7441"), 1))
	require.ErrorContains(t, err, "not what an admin signed")
}

func TestTicket(t *testing.T) {
	ticket := found(t).Ticket()
	require.Len(t, ticket.Bootstrap, 1)
	require.Len(t, ticket.Bootstrap[0].Addrs, 2)
	text := ticket.String()
	for _, typed := range []string{text, " " + text[:70] + "\r\n" + text[70:] + "\n", strings.ToUpper(text)} {
		got, err := ParseTicket(typed)
		require.NoError(t, err)
		require.Equal(t, ticket, got)
	}
	for end := range len(text) {
		_, err := ParseTicket(text[:end])
		require.ErrorIs(t, err, ErrTicket)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(found(f).Bytes())
	f.Add([]byte(`{"versions":[{}]}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if n, err := Parse(raw); err == nil {
			ticket, err := ParseTicket(n.Ticket().String())
			require.NoError(t, err)
			require.Equal(t, n.ID, ticket.Network)
		}
	})
}
