package store

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRecallSeesEachWriteAndNoFailedOne(t *testing.T) {
	s := openIn(t, t.TempDir())
	recall := func() (total int, err error) {
		err = s.Update(func(tx *Tx) error {
			total, err = OrZero(Recall[int](tx, "total"))
			return err
		})
		return total, err
	}
	refused := errors.New("refused")
	for _, step := range []struct {
		change func(*Tx) error
		want   int
	}{
		{func(tx *Tx) error { return tx.Remember("total", 1) }, 1},
		{func(tx *Tx) error { return errors.Join(tx.Remember("total", 2), refused) }, 1},
		{func(tx *Tx) error { return tx.Save("total", 3) }, 3},
		{func(tx *Tx) error { return errors.Join(tx.Remember("total", 4), tx.Save("total", 5)) }, 5},
		{func(tx *Tx) error { return tx.Remember("total", 6) }, 6},
		{func(tx *Tx) error { tx.Delete("total"); return nil }, 0},
	} {
		if err := s.Update(step.change); !errors.Is(err, refused) {
			require.NoError(t, err)
		}
		recalled, err := recall()
		require.NoError(t, err)
		stored, err := OrZero(Load[int](s, "total"))
		require.NoError(t, err)
		require.Equal(t, []int{step.want, step.want}, []int{recalled, stored})
	}
}
