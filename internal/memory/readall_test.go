package memory

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestReadAllGivesEveryByteAndTheReadersError(t *testing.T) {
	content := make([]byte, 3*small+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	for _, size := range []int{0, 1, small - 1, small, small + 1, 2 * small, len(content)} {
		got, err := ReadAll(iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(content[:size]))))
		require.NoError(t, err)
		require.True(t, bytes.Equal(content[:size], got), size)

		_, err = ReadAll(io.MultiReader(bytes.NewReader(content[:size]), iotest.ErrReader(io.ErrUnexpectedEOF)))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}
}
