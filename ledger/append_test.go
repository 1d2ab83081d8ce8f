package ledger_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

func links(t *testing.T, n *lt.Node, of identity.NodeKey, first, last uint64) (texts []string) {
	found, err := n.Links(of, n.Chain(of).Last().Position.Epoch(), first, last)
	require.NoError(t, err)
	for i, link := range found {
		require.Equal(t, first+uint64(i), link.Tip.Sequence)
		require.Equal(t, link.After(link.Previous), link.Tip.Hash)
		if i > 0 {
			require.Equal(t, found[i-1].Tip.Hash, link.Previous)
		}
		if link.Type == lt.Note {
			texts = append(texts, string(link.Body))
		}
	}
	return texts
}

// backup returns a node with a copy of n's store.
func backup(t *testing.T, n *lt.Node, name string) *lt.Node {
	other := lt.New(t, name)
	rows := dump(t, n.Config.Store)
	require.NoError(t, other.Config.Store.Update(func(tx *store.Tx) error {
		for key, value := range rows {
			tx.Set(key, []byte(value))
		}
		return nil
	}))
	other.Restart()
	return other
}

func TestConcurrentAppendsShareBlocks(t *testing.T) {
	n := lt.New(t, "node")
	tips := make([]ledger.Tip, 300)
	var writers errgroup.Group
	for i := range tips {
		writers.Go(func() (err error) {
			tips[i], err = n.Append(t.Context(), lt.NoteBy("ann", fmt.Sprint(i)))
			return err
		})
	}
	require.NoError(t, writers.Wait())
	all, err := n.Links(n.Self(), n.Chain(n.Self()).Last().Position.Epoch(), 1, 1000)
	require.NoError(t, err)
	require.Len(t, all, len(tips))
	for i, tip := range tips {
		require.Equal(t, tip, all[tip.Sequence-1].Tip)
		require.Equal(t, fmt.Sprint(i), string(all[tip.Sequence-1].Body))
	}
}

func TestStagedEntriesShareTheirUpdatesFate(t *testing.T) {
	n := lt.New(t, "node")
	stage := func(text string, outcome error) error {
		return n.Config.Store.Update(func(tx *store.Tx) error {
			_, err := n.Stage(tx, lt.NoteBy("ann", text))
			return errors.Join(err, outcome)
		})
	}
	require.Error(t, stage("failed", errors.New("lost the race")))
	require.NoError(t, stage("kept", nil))
	require.ErrorIs(t, stage(string(make([]byte, ledger.MaxBody+1)), nil), ledger.ErrEntrySize)
	n.Restart()
	require.NoError(t, n.Maintain(t.Context()))
	require.Equal(t, []string{"kept"}, links(t, n, n.Self(), 1, 9))
}

func TestAWriterKeepsToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, reader := lt.New(t, "node"), lt.New(t, "reader")
		start := time.Now()
		for range 600 {
			n.Write(ledger.Entry{Type: lt.Note})
		}
		require.Equal(t, 599*ledger.MinInterval-10*time.Second, time.Since(start))
		reader.Learn(n)
		require.Equal(t, n.Digest(nil), reader.Digest(nil))
	})
}

func TestARestoredNodeNeverForks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, peer := lt.New(t, "node"), lt.New(t, "peer")
		n.Join("ann")
		n.Write(lt.NoteBy("ann", "backed up"))
		first, second, copied := backup(t, n, "node"), backup(t, n, "node"), backup(t, n, "node")
		lost := n.Write(lt.NoteBy("ann", "since the backup"))
		peer.Learn(n)

		time.Sleep(time.Second)
		copied.Learn(peer)
		require.NotEqual(t, lost.Epoch(), copied.Write(lt.NoteBy("ann", "from a copied folder")).Epoch())
		peer.Learn(copied)
		for _, restored := range []*lt.Node{first, second} {
			time.Sleep(time.Second)
			require.NoError(t, ledger.NewEpoch(restored.Config.Store))
			restored.Restart()
			restored.Write(lt.NoteBy("ann", "restored"))
			restored.Learn(peer)
			require.NoError(t, restored.Maintain(t.Context()))
			peer.Learn(restored)
		}
		chain := peer.Chain(n.Self())
		require.Zero(t, chain.Fork)
		require.Len(t, chain.Heads, 4)
		require.Equal(t, []string{"backed up", "restored"}, links(t, peer, n.Self(), 1, 99))

		require.NoError(t, second.Maintain(t.Context()))
		require.Equal(t, chain.Heads, second.Chain(n.Self()).Heads, "it lists its epochs once")
		peer.Join("ann")
		require.True(t, agent(t, peer, "ann").Counts(lost), "earlier epochs stand after a move")
	})
}

func TestAWrongClockCostsAnEpochAndNoMore(t *testing.T) {
	now := time.Now()
	n := lt.New(t, "node", func(c *ledger.Config) { c.Now = func() time.Time { return now } })
	now = now.Add(time.Hour)
	ahead := n.Write(lt.NoteBy("ann", "ahead"))
	now = now.Add(-time.Hour)
	corrected := n.Write(lt.NoteBy("ann", "corrected"))
	peer := lt.New(t, "peer")
	peer.Learn(n)
	require.False(t, peer.Chain(n.Self()).Holds(ahead.Position))
	require.True(t, peer.Chain(n.Self()).Holds(corrected.Position))
}

func TestAForkedNodeStopsWriting(t *testing.T) {
	n := lt.New(t, "node")
	n.Write(lt.NoteBy("ann", "one"))
	twin := backup(t, n, "node")
	n.Write(lt.NoteBy("ann", "two"))
	twin.Write(lt.NoteBy("ann", "too"))
	n.Learn(twin)
	_, err := n.Append(t.Context(), lt.NoteBy("ann", "three"))
	require.ErrorIs(t, err, ledger.ErrOwnFork)
}
