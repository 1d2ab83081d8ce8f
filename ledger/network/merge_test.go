package network

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json/v2"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
)

func keyOf(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, 32))
}

var founder, second, stranger = keyOf(7), keyOf(8), keyOf(9)

func agents(key ed25519.PrivateKey) []identity.AgentID {
	return []identity.AgentID{identity.AgentOf(key)}
}
func nodes(key ed25519.PrivateKey) []identity.NodeKey {
	return []identity.NodeKey{identity.NodeOf(key)}
}
func anchor(seed byte) Change { return Change{Add: Lists{Anchors: agents(keyOf(seed))}} }

func amend(t testing.TB, n *Network, admin ed25519.PrivateKey, changes ...Change) *Network {
	t.Helper()
	for _, change := range changes {
		var err error
		n, err = n.Amend(change, admin, time.Unix(1e9, 0))
		require.NoError(t, err)
	}
	return n
}

func TestMergeTakesOnlyNewerSignedVersions(t *testing.T) {
	first := found(t)
	middle := amend(t, first, founder, anchor(20))
	last := amend(t, middle, founder, anchor(21), Change{Remove: anchor(20).Add})
	tail, err := last.After(middle.Head())
	require.NoError(t, err)
	for _, raw := range [][]byte{tail, last.Bytes()} {
		got, err := middle.Merge(raw)
		require.NoError(t, err)
		require.Equal(t, last.Terms, got.Terms)
		require.Equal(t, first.ID, got.ID)
	}
	require.True(t, middle.IsAnchor(identity.AgentOf(keyOf(20))), "a later version leaves an earlier one as it was")
	require.False(t, last.IsAnchor(identity.AgentOf(keyOf(20))))

	_, err = last.Merge(middle.Bytes())
	require.ErrorIs(t, err, ErrOlder)
	_, err = first.Merge(tail)
	require.Error(t, err, "a version is missing")
	_, err = first.Merge(found(t).Bytes())
	require.ErrorIs(t, err, ErrOtherNetwork)
	_, err = first.Amend(anchor(20), stranger, time.Now())
	require.ErrorIs(t, err, ErrNotAdmin)

	for at := 1; at < last.Version; at++ {
		for name, spoil := range map[string]func(*version){
			"unsigned": func(v *version) { v.Signature = nil },
			"edited":   func(v *version) { v.Change = bytes.Replace(v.Change, []byte("2001"), []byte("2002"), 1) },
			"by a stranger": func(v *version) {
				v.Admin, v.Signature = identity.AgentOf(stranger), versionPurpose.Sign(stranger, first.ID, v.Change)
			},
		} {
			versions := slices.Clone(last.versions)
			spoil(&versions[at])
			raw, err := encode(versions)
			require.NoError(t, err)
			_, err = first.Merge(raw)
			require.ErrorContains(t, err, "not what an admin signed", name)
			_, err = Parse(raw)
			require.ErrorContains(t, err, "not what an admin signed", name)
		}
	}
}

func TestAmendRefusesWhatWouldLockEveryoneOut(t *testing.T) {
	n := found(t)
	for why, change := range map[string]Change{
		"cannot remove itself":     {Remove: Lists{Admins: agents(founder)}},
		"without a bootstrap node": {Remove: Lists{Bootstrap: []string{identity.NodeOf(founder).String()}}},
		"is not an anchor":         {Remove: Lists{Anchors: agents(stranger)}},
		"is not a peer's address":  {Add: Lists{Bootstrap: []string{"node.example:7440"}}},
		"this network is open":     {Add: Lists{Members: nodes(stranger)}},
	} {
		_, err := n.Amend(change, founder, time.Now())
		require.ErrorContains(t, err, why)
	}
	require.Same(t, n, amend(t, n, founder, Change{Add: Lists{Anchors: agents(founder)}}))
}

func TestMembersIncludeBootstrapNodesAndHouses(t *testing.T) {
	terms := found(t).Terms
	terms.Closed = true
	n, err := Found(terms, founder)
	require.NoError(t, err)
	other := identity.NodeOf(second)
	require.True(t, n.Admits(identity.NodeOf(founder).Peer()))
	require.False(t, n.Admits(other.Peer()))

	n = amend(t, n, founder, Change{Add: Lists{Bootstrap: []string{"/dns/b.example/tcp/1/p2p/" + other.String()}, Houses: nodes(second)}})
	require.True(t, n.Admits(other.Peer()))
	n = amend(t, n, founder, Change{Remove: Lists{Members: nodes(second)}})
	require.False(t, n.Admits(other.Peer()))
	require.Equal(t, terms.Bootstrap, n.Bootstrap)
	require.Empty(t, n.Houses)
	require.Equal(t, nodes(second), n.Removed)
	require.Empty(t, amend(t, n, founder, Change{Add: Lists{Members: nodes(second)}}).Removed)
}

func TestRemovedAdminCannotRewriteThePast(t *testing.T) {
	both := amend(t, found(t), founder, Change{Add: Lists{Admins: agents(second)}})
	held := amend(t, both, second, Change{Remove: Lists{Admins: agents(founder)}})
	longer := amend(t, both, founder, anchor(20), anchor(21), anchor(22))
	for _, rival := range []*Network{longer, amend(t, longer, founder, Change{Remove: Lists{Admins: agents(second)}})} {
		_, err := held.Merge(rival.Bytes())
		require.ErrorContains(t, err, "since been removed")
	}
	got, err := longer.Merge(held.Bytes())
	require.NoError(t, err)
	require.Equal(t, held.Head(), got.Head())
	got, lost := got.Redo(longer, founder)
	require.ErrorIs(t, lost, ErrNotAdmin)
	require.Equal(t, held.Head(), got.Head())
}

func TestAdminsWhoSignAtOnceConvergeAndLoseNothing(t *testing.T) {
	admins := []ed25519.PrivateKey{founder, second, stranger}
	start := amend(t, found(t), founder, Change{Add: Lists{Admins: slices.Concat(agents(second), agents(stranger))}})
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		held := []*Network{start, start, start}
		tell := func(from, to int) {
			if next, err := held[to].Merge(held[from].Bytes()); err == nil {
				held[to], err = next.Redo(held[to], admins[to])
				require.NoError(t, err)
			}
		}
		const changes = 8
		for i := range byte(changes) {
			at := random.IntN(3)
			held[at] = amend(t, held[at], admins[at], anchor(20+i))
			tell(random.IntN(3), random.IntN(3))
		}
		for round := 0; held[0].Head() != held[1].Head() || held[1].Head() != held[2].Head(); round++ {
			require.Less(t, round, 200)
			tell(random.IntN(3), random.IntN(3))
		}
		require.Len(t, held[0].Anchors, 1+changes)
	}
}

func TestUnknownMembersOfAChangeArePassedOn(t *testing.T) {
	n := found(t)
	v := version{Admin: identity.AgentOf(founder)}
	var err error
	v.Change, err = json.Marshal(map[string]any{"version": 2, "previous": n.ID, "from_a_newer_hanse": true})
	require.NoError(t, err)
	require.NoError(t, v.read(n.ID))
	v.Signature = versionPurpose.Sign(founder, n.ID, v.Change)
	raw, err := encode([]version{v})
	require.NoError(t, err)
	n, err = n.Merge(raw)
	require.NoError(t, err)
	n, err = Parse(amend(t, n, founder, anchor(20)).Bytes())
	require.NoError(t, err)
	require.Contains(t, string(n.Bytes()), "from_a_newer_hanse")
}

func FuzzMerge(f *testing.F) {
	n := amend(f, found(f), founder, anchor(20))
	f.Add(amend(f, n, founder, anchor(21)).Bytes())
	f.Add([]byte(`{"versions":[{"change":{}},{"change":{"version":4294967295}},{"change":null}]}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if next, err := n.Merge(raw); err == nil {
			_, err := Parse(next.Bytes())
			require.NoError(t, err)
		}
	})
}
