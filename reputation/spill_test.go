package reputation

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

func TestASpillLeavesNoFileAndUsesItsSpaceAgain(t *testing.T) {
	s := &spill{dir: t.TempDir(), memory: 100}
	held := make([]stowed, 10)
	for round := range 100 {
		for i := range held {
			s.free(held[i])
			held[i] = s.put(bytes.Repeat([]byte{byte(i)}, 1+round))
		}
		for i := range held {
			s.read(held[i], func(b []byte) { require.Equal(t, bytes.Repeat([]byte{byte(i)}, 1+round), b) })
		}
	}
	require.NoError(t, s.err())
	require.LessOrEqual(t, s.end, int64(len(held)*256))
	files, err := os.ReadDir(s.dir)
	require.NoError(t, err)
	require.Empty(t, files)
}

func TestASpillThatCannotWriteKeepsAllInMemory(t *testing.T) {
	s := &spill{dir: filepath.Join(t.TempDir(), "absent")}
	s.read(s.put([]byte("kept")), func(b []byte) { require.Equal(t, "kept", string(b)) })
	require.NoError(t, s.err())
}

func TestASpillLeavesTheStoreItsRoom(t *testing.T) {
	s := &spill{dir: t.TempDir(), room: func(uint64) error { return store.ErrDiskFull }}
	s.read(s.put([]byte("kept")), func(b []byte) { require.Equal(t, "kept", string(b)) })
	require.Zero(t, s.end)
}

func TestABookSaysThatItsSpillHasChanged(t *testing.T) {
	const agents = 6
	b, roots := bookOf(agents, nil), []identity.AgentID{numbered(0)}
	b.longFrom, b.spill.dir = 2, t.TempDir()
	for _, o := range anyObservations(rand.New(rand.NewPCG(1, 0)), agents, 200) {
		b.Add(o)
	}
	b.Compute(roots, noon)
	require.NoError(t, b.spill.err())

	_, err := b.spill.file.WriteAt(make([]byte, b.spill.end), 0)
	require.NoError(t, err)
	b.Compute(roots, noon.Add(days)).Explain(numbered(1))
	require.ErrorContains(t, b.spill.err(), "the disk has changed it")
}
