package call

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzEvents checks that whatever a service streams, the buyer gets the stored events and then the node's answer.
func FuzzEvents(f *testing.F) {
	for _, seed := range []string{"", "data: a\r\n\r\n", "data: a\n", answerMark + "data: {}\n\n", answerMark[:len(answerMark)-1], strings.Repeat("x", 4096) + answerMark} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		var stored, received bytes.Buffer
		require.NoError(t, CopyServiceEvents(&stored, bytes.NewReader(sent)))
		stream := ThenAnswer(io.NopCloser(bytes.NewReader(stored.Bytes())), func() ([]byte, error) { return []byte("42"), nil })
		answer, err := ReadEvents(&received, stream)
		require.NoError(t, err)
		require.Equal(t, "42\n\n", string(answer))
		require.Equal(t, stored.String(), received.String())
	})
}
