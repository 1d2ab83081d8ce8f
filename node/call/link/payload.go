package link

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"strings"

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
