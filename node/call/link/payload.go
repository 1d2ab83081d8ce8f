package link

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"strings"
	"sync/atomic"

	"hanse/dht/manifest"
)

// payload is the body of a request, which can be sent again.
type payload struct {
	mediaType string
	// bytes is set where it is all in memory.
	bytes []byte
	size  int64
	open  func() io.Reader
}

func bytesPayload(mediaType string, content []byte) *payload {
	return &payload{mediaType: mediaType, bytes: content, size: int64(len(content)), open: func() io.Reader { return bytes.NewReader(content) }}
}

func (p *payload) attach(request *http.Request) {
	if p.mediaType != "" {
		request.Header.Set("Content-Type", p.mediaType)
	}
	request.ContentLength, request.Body = p.size, http.NoBody
	if p.size > 0 {
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(p.open()), nil }
		request.Body = io.NopCloser(p.open())
	}
}

// OpenFile fetches a buyer's file from the node that holds it. The reader lasts as long as ctx.
type OpenFile func(ctx context.Context, file manifest.File) (io.Reader, error)

// payload is nil for no content.
func (u *uploads) payload(content *manifest.Content) *payload {
	switch {
	case content == nil:
		return nil
	case content.File != nil:
		return &payload{mediaType: content.Type, size: content.File.Size, open: func() io.Reader { return u.open(*content.File) }}
	case content.Parts != nil:
		return u.multipart(content)
	}
	return bytesPayload(content.Type, content.Bytes)
}

// multipart writes all but the files ahead, so that its length is known: many servers take no chunks.
func (u *uploads) multipart(content *manifest.Content) *payload {
	var written bytes.Buffer
	var pieces []*payload
	flush := func() {
		pieces = append(pieces, bytesPayload("", bytes.Clone(written.Bytes())))
		written.Reset()
	}
	form := multipart.NewWriter(&written)
	for _, part := range content.Parts {
		w, _ := form.CreatePart(partHeader(part)) // A buffer takes every write.
		_, _ = w.Write(part.Bytes)
		if part.File != nil {
			flush()
			pieces = append(pieces, u.payload(&part))
		}
	}
	_ = form.Close()
	flush()
	whole := &payload{mediaType: manifest.BaseType(content.Type) + "; boundary=" + form.Boundary()}
	for _, piece := range pieces {
		whole.size += piece.size
	}
	whole.open = func() io.Reader {
		readers := make([]io.Reader, len(pieces))
		for i, piece := range pieces {
			readers[i] = piece.open()
		}
		return io.MultiReader(readers...)
	}
	return whole
}

var quoteEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func partHeader(part manifest.Content) textproto.MIMEHeader {
	disposition := `form-data; name="` + quoteEscapes.Replace(part.Name) + `"`
	if part.File != nil {
		disposition = multipart.FileContentDisposition(part.Name, cmp.Or(part.File.Name, "file"))
	}
	header := textproto.MIMEHeader{"Content-Disposition": {disposition}}
	if part.Type != "" {
		header.Set("Content-Type", part.Type)
	}
	return header
}

// uploads streams one job's files from the buyer to the service, and knows whose fault a failure is.
type uploads struct {
	ctx   context.Context
	fetch OpenFile
	// abort, if set, is called before a reader reports a failure.
	abort func()

	failure atomic.Pointer[Failure]
	// waiting is true while the service waits for the buyer's bytes.
	waiting atomic.Bool
}

// blame turns the job's error into a rejection if a file was the cause.
func (u *uploads) blame(err error) error {
	if failure := u.failure.Load(); failure != nil && err != nil {
		return failure
	}
	if err != nil && u.ctx.Err() != nil && u.waiting.Load() {
		return errFileLost
	}
	return err
}

var (
	errFileLost  = &Failure{Code: Rejected, Message: "the file did not arrive in time from the node that holds it"}
	errFileWrong = &Failure{Code: Rejected, Message: "the file does not have the hash that the input gives"}
)

// open returns a reader that fetches nothing until it is read.
func (u *uploads) open(file manifest.File) io.Reader {
	return &upload{uploads: u, file: file, left: file.Size, hash: sha256.New()}
}

type upload struct {
	*uploads
	file   manifest.File
	source io.Reader
	left   int64
	hash   hash.Hash
}

// Read holds back the last bytes of a file whose hash is wrong, so that no service gets all of one.
func (f *upload) Read(p []byte) (int, error) {
	if f.left == 0 {
		return 0, io.EOF
	}
	f.waiting.Store(true)
	n, err := f.next(p[:min(int64(len(p)), f.left)])
	f.hash.Write(p[:n])
	f.left -= int64(n)
	switch {
	case f.left == 0 && hex.EncodeToString(f.hash.Sum(nil)) != f.file.SHA256:
		return 0, f.fail(errFileWrong)
	case f.left > 0 && err != nil:
		return 0, f.fail(errFileLost)
	}
	f.waiting.Store(false)
	return n, nil
}

func (f *upload) next(p []byte) (n int, err error) {
	if f.fetch == nil {
		return 0, errors.ErrUnsupported
	}
	if f.source == nil {
		if f.source, err = f.fetch(f.ctx, f.file); err != nil {
			return 0, err
		}
	}
	return f.source.Read(p)
}

func (u *uploads) fail(why *Failure) error {
	u.failure.CompareAndSwap(nil, why)
	if u.abort != nil {
		u.abort()
	}
	return why
}
