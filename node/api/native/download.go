package native

import (
	"io"
	"net/http"
	"time"

	"hanse/node/api"
)

// download serves a body of any length. A failure after its first byte breaks the connection, so that half
// a body is never taken for the whole.
func (s *Server) download(contentType string, write func(io.Writer) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		api.Private(w, contentType)
		// The server's read timeout would end the request's context in the middle of a long answer.
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		body := &downloadBody{Paced: api.Paced{ResponseWriter: w}}
		err := write(body)
		if err == nil {
			return
		}
		if body.started {
			s.Log.Warn("a download was cut short", "route", r.Pattern, "error", err)
			panic(http.ErrAbortHandler)
		}
		refusal := s.refusal(r, err)
		api.Write(w, refusal.Status, refusal.Body)
	})
}

type downloadBody struct {
	api.Paced
	started bool
}

func (b *downloadBody) Write(p []byte) (int, error) {
	b.started = true
	return b.Paced.Write(p)
}
