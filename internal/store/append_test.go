package store

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAppendGrowsAValueUnderItsReadersAndLeavesNoTraceOfAFailure(t *testing.T) {
	dir := t.TempDir()
	s := openIn(t, dir)
	add := func(more string, outcome error) {
		err := s.Update(func(tx *Tx) error {
			_, err := tx.Append("list", []byte(more[:1]), 0)
			if len(more) > 1 {
				_, err = tx.Append("list", []byte(more[1:]), 0)
			}
			return errors.Join(err, outcome)
		})
		require.ErrorIs(t, err, outcome)
	}
	requireList := func(r Reader, want string) {
		list, err := r.Get("list")
		require.NoError(t, err)
		require.Equal(t, want, string(list))
	}
	add("a", nil)
	earlier := s.latest.hold()
	add("x", errors.New("refused"))
	requireList(s, "a")
	add("b", nil)
	add("cd", nil)
	requireList(earlier, "a")
	earlier.base.release()
	require.NoError(t, s.Update(flushAfter))
	add("e", nil)
	requireList(s, "abcde")

	require.NoError(t, s.Delete("list"))
	add("f", nil)
	require.NoError(t, s.Close())
	requireList(openIn(t, dir), "f")
}
