package api

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAClientThatSendsBeforeItReadsLearnsOfTheLimit(t *testing.T) {
	const limit = 8 << 20 // More than a socket buffers.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := ReadBody(r, limit); err != nil {
			http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		}
	}))
	defer server.Close()

	for _, chunked := range []bool{false, true} {
		request, err := http.NewRequest(http.MethodPost, server.URL, bytes.NewReader(make([]byte, limit+overshoot)))
		require.NoError(t, err)
		if request.Close = true; chunked {
			request.ContentLength = -1
		}
		connection, err := net.Dial("tcp", request.Host)
		require.NoError(t, err)
		require.NoError(t, request.Write(connection))
		reply, err := http.ReadResponse(bufio.NewReader(connection), request)
		require.NoError(t, err)
		require.Equal(t, http.StatusRequestEntityTooLarge, reply.StatusCode)
		require.NoError(t, reply.Body.Close())
		require.NoError(t, connection.Close())
	}
}
