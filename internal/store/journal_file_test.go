package store

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAJournalFileHoldsEachCommitWhereverBlocksEnd(t *testing.T) {
	file, err := createJournalFile(t.TempDir())
	require.NoError(t, err)
	defer file.Close()
	random := rand.NewChaCha8([32]byte{})
	// The second round is as after a flush.
	for _, sizes := range [][]int{{1, diskBlock - 1, diskBlock, 100, 3 * diskBlock, bulk, 7, bulk + journalStep}, {50, diskBlock, 1}} {
		var want []byte
		for _, size := range sizes {
			commit := make([]byte, size)
			_, _ = random.Read(commit)
			require.NoError(t, file.write(commit, len(want)))
			want = append(want, commit...)
			held, err := os.ReadFile(file.Name())
			require.NoError(t, err)
			require.True(t, bytes.HasPrefix(held, want), "after %d bytes", len(want))
		}
	}
}

func TestAFailedWriteStopsTheStoreAndShows(t *testing.T) {
	s := openIn(t, t.TempDir())
	require.NoError(t, s.Set("kept", nil))
	require.NoError(t, s.Set("kept", nil))
	require.False(t, s.Failed())
	w := <-s.idleWriter
	require.NoError(t, w.journal.file.Close())
	s.returnWriter(w)
	require.ErrorContains(t, s.Set("lost", nil), "stopped writing")
	require.ErrorContains(t, s.AwaitWrites(), "stopped writing")
	require.True(t, s.Failed())
}
