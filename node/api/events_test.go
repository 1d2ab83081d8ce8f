package api

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestEventsAreReadWhereverTheStreamIsCut(t *testing.T) {
	const stream = ": a comment\n\nevent: a\r\ndata: one\r\ndata:two\r\n\r\ndata\r\revent: no data\n\ndata: 0123456789abcdefghij\n\ndata: unfinished\n"
	for _, from := range []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream))} {
		var got []Event
		_, err := io.Copy(&Events{Limit: 16, Each: func(e Event) error {
			got = append(got, e)
			return nil
		}}, from)
		require.NoError(t, err)
		require.Equal(t, []Event{{Name: "a", Data: "one\ntwo"}, {}, {Data: "0123456789", Cut: true}}, got)
	}
}
