package api

import (
	"io"
	"log/slog"
	"net/http"
	"os"
	"time"
)

// Paced is a ResponseWriter for a body of any length. It cuts off a client that stops reading.
type Paced struct {
	http.ResponseWriter
	// Flush sends each write at once.
	Flush bool
}

func (p Paced) Write(b []byte) (int, error) {
	control := http.NewResponseController(p.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(transferTimeout))
	n, err := p.ResponseWriter.Write(b)
	if err == nil && p.Flush {
		err = control.Flush()
	}
	return n, err
}

// Private sets a reply's type, and keeps caches and browsers from doing anything with it.
func Private(w http.ResponseWriter, contentType string) {
	header := w.Header()
	header.Set("Content-Type", contentType)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "private, no-store")
}

// Stream sends a body as it is read. If reading fails the connection is broken, so that the client
// cannot take what it has for the whole.
func Stream(w http.ResponseWriter, status int, body io.Reader) {
	w.Header().Set("X-Accel-Buffering", "no")
	w.WriteHeader(status)
	_ = http.NewResponseController(w).Flush()
	if _, err := io.Copy(Paced{w, true}, body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

// Download sends what write writes, however long that takes. It returns an error only if nothing was sent. A later
// one breaks the connection, so that half a body is never taken for the whole.
func Download(log *slog.Logger, w http.ResponseWriter, r *http.Request, write func(io.Writer) error) error {
	// The server's read timeout would end the request's context in the middle of a long answer.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	body := &downloadBody{Paced: Paced{ResponseWriter: w}}
	err := write(body)
	if err != nil && body.started {
		log.Warn("a download was cut short", "route", r.Pattern, "error", err)
		panic(http.ErrAbortHandler)
	}
	return err
}

type downloadBody struct {
	Paced
	started bool
}

func (b *downloadBody) Write(p []byte) (int, error) {
	b.started = true
	return b.Paced.Write(p)
}

// Attachment marks a reply as someone else's file. Its own type could make it a page of this origin.
func Attachment(w http.ResponseWriter) {
	Private(w, "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
}

// File serves a file, or the ranges of it that a request asks for, and closes it.
func File(file *os.File) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer file.Close()
		Attachment(w)
		http.ServeContent(Paced{ResponseWriter: w}, r, "", time.Time{}, file)
	})
}
