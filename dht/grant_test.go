package dht

import (
	"crypto/sha256"
	"encoding/hex"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
)

const week = 7 * 24 * time.Hour

func keysOfNodes(nodes ...*node) (keys []identity.NodeKey) {
	for _, n := range nodes {
		keys = append(keys, identity.NodeOf(n.sim.Key))
	}
	return keys
}

// grant signs and spreads a grant, and returns the draft that the replicas list.
func (n *node) grant(s service, lifetime time.Duration, replicas ...*node) Draft {
	draft := s.draft(n.t, n.sim.Key)
	var err error
	draft.Grant, err = n.Grant(draft, keysOfNodes(replicas...), lifetime, nil)
	require.NoError(n.t, err)
	n.list(draft)
	return draft
}

func (n *node) list(draft Draft) {
	_, err := n.Publish(n.t.Context(), draft)
	require.NoError(n.t, err)
}

// requireServers checks a search by capability, the cached fetch by id after it, and a new fetch.
func (n *node) requireServers(name string, want ...*node) {
	n.t.Helper()
	found, err := n.Find(n.t.Context(), feed)
	require.NoError(n.t, err)
	cached, _ := n.get(name)
	n.Forget(agentNamed(name))
	fetched, _ := n.get(name)
	require.Len(n.t, found, min(len(want), 1))
	for _, l := range append(found, cached, fetched) {
		var got []identity.NodeKey
		if l != nil {
			for _, server := range l.Servers() {
				got = append(got, server.Node())
			}
		}
		require.ElementsMatch(n.t, keysOfNodes(want...), got)
	}
}

func TestReplicasShareOneListingUntilTheirGrantExpires(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		reader, alpha := w.join(), service{name: "alpha"}
		home, a, b := w.three()
		home.publish(alpha)
		draft := home.grant(alpha, 10*time.Minute, a, b)
		a.list(draft)
		b.list(draft)
		for _, n := range w.nodes {
			n.requireServers("alpha", home, a, b)
		}
		older := &query{key: reader.capabilityKey(feed), budget: maxBudget}
		require.Len(t, older.answer(reader.shelf.under(older.key, time.Now())), 1, "an older reader is shown the home alone")

		b.withdraw("alpha")
		reader.requireServers("alpha", home, a)
		require.NoError(t, home.Close())
		time.Sleep(time.Until(draft.Grant.Expires) - 10*time.Second)
		reader.requireServers("alpha", a)
		time.Sleep(10 * time.Second)
		reader.requireServers("alpha")
	})
}

func TestReadersDropAReplicaThatIgnoresItsHome(t *testing.T) {
	for name, change := range map[string]func(home, honest, deaf *node) Draft{
		"revoked": func(home, honest, _ *node) Draft { return home.grant(service{name: "alpha"}, week, honest) },
		"outdated": func(home, honest, deaf *node) Draft {
			return home.grant(service{name: "alpha", size: 900}, week, honest, deaf)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				reader := w.join()
				home, honest, deaf := w.three()
				deaf.list(home.grant(service{name: "alpha"}, week, honest, deaf))
				reader.requireServers("alpha", deaf)

				later := change(home, honest, deaf)
				reader.requireServers("alpha")

				honest.list(later)
				require.NoError(t, home.Close())
				time.Sleep(3 * DefaultLifetime)
				w.join().requireServers("alpha", honest)
			})
		})
	}
}

func TestAReplicaListsOnlyWhatWasGranted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		home, replica, stranger := w.three()
		granted := home.grant(service{name: "alpha"}, week, replica)
		verify := func(signer *node, draft Draft) error {
			raw, err := encodeContent(draft)
			require.NoError(t, err)
			signed := testRules.signLease(signer.sim.Key, draft.Line, draft.Grant, sha256.Sum256(raw), 1, time.Now(), nil)
			_, err = Verify((&Listing{record: record{&lease{raw: signed}, &content{raw: raw}}}).Bytes(), testRules.network, testRules.workBits)
			return err
		}
		require.NoError(t, verify(replica, granted))
		require.ErrorIs(t, verify(stranger, granted), ErrGrant)

		otherPayout, otherManifest := granted, service{name: "alpha", size: 900}.draft(t, home.sim.Key)
		otherPayout.Payout, otherManifest.Grant = common.Address{1}, granted.Grant
		for _, draft := range []Draft{otherPayout, otherManifest} {
			require.ErrorIs(t, verify(replica, draft), ErrGrant)
			require.ErrorIs(t, replica.CheckGrant(draft), ErrGrant)
		}
		for i := range granted.Grant.raw {
			changed := append([]byte(nil), granted.Grant.raw...)
			changed[i] ^= 1
			draft := granted
			var err error
			if draft.Grant, err = parseGrant(changed); err == nil {
				require.Error(t, verify(replica, draft), "byte %d", i)
			}
		}
	})
}

// If this fails, the change is wrong: the format is frozen.
func TestGoldenReplicaListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		home, replica := &Directory{rules: testRules, config: Config{Key: keyNamed("home")}}, keyNamed("replica")
		draft := service{name: "alpha"}.draft(t, home.config.Key)
		grant, err := home.Grant(draft, []identity.NodeKey{identity.NodeOf(replica)}, week, nil)
		require.NoError(t, err)
		signed := testRules.signLease(replica, draft.Line, grant, grant.content, 7, time.Now(), addrs("/ip4/11.0.0.1/tcp/8000"))
		require.Equal(t, hex.EncodeToString(golden(t, "replica")), hex.EncodeToString(signed))
	})
}
