package call

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/lazy"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call/files"
)

// UploadsPath starts the address at which a seller fetches a buyer's file. The file's key follows.
const UploadsPath = "/v1/network/uploads/"

// Uploads holds the files that this node's buyers send, and fetches those that other nodes hold. A seller
// fetches a file only once the call is paid for, and streams it to its service, so it keeps none.
type Uploads struct {
	shelf  *files.Shelf
	self   identity.NodeKey
	secret string
	homes  Homes
}

// Uploads takes a secret of the node's, without which nobody can work out a file's key from its hash.
func (s Shelves) Uploads(self identity.NodeKey, secret []byte, homes Homes) *Uploads {
	return &Uploads{s.uploads, self, identity.Digest("uploads", string(secret)).String(), homes}
}

// Put stores a file, and returns what stands for it in an input. The same bytes give the same, so a
// repeated call is the same call. An empty mediaType is guessed from the bytes.
func (u *Uploads) Put(content io.Reader, name, mediaType string) (manifest.File, error) {
	draft, err := u.shelf.Draft("new-"+rand.Text(), manifest.MaxUploadBytes)
	if err != nil {
		return manifest.File{}, err
	}
	defer draft.Discard()
	buffered := bufio.NewReader(content)
	start, _ := buffered.Peek(512) // Copying meets the same error.
	mediaType = cmp.Or(mediaType, http.DetectContentType(start))
	_, err = io.Copy(draft, buffered)
	if errors.Is(err, files.ErrTooLarge) {
		return manifest.File{}, ErrUploadTooLarge
	}
	key := identity.Digest(u.secret, draft.SHA256()).String()
	if err == nil {
		err = draft.FinishAs(key)
	}
	return manifest.File{Source: u.self.String() + "/" + key, Name: name, Type: mediaType, Size: draft.Size(), SHA256: draft.SHA256()}, err
}

// ErrUploadTooLarge refuses a file that no capability may take.
var ErrUploadTooLarge = fault.New("input_too_large", "a file is at most %d bytes", manifest.MaxUploadBytes)

var uploadKey = lazy.Regexp(`^[0-9a-f]{64}$`)

// Get opens a file for whoever has its key.
func (u *Uploads) Get(key string) (*os.File, error) {
	if !uploadKey.MatchString(key) {
		return nil, files.ErrMissing
	}
	return u.shelf.Get(key)
}

func sourceOf(file manifest.File) (holder identity.NodeKey, key string, err error) {
	node, key, _ := strings.Cut(file.Source, "/")
	if holder.UnmarshalText([]byte(node)) != nil || !uploadKey.MatchString(key) {
		return holder, "", fault.New("invalid_input", `a file's "$file" is not one that a node gave`)
	}
	return holder, key, nil
}

func checkUploads(capability *manifest.Capability, input []byte) error {
	named, err := capability.Uploads(input)
	if err != nil {
		return fault.New("invalid_input", "the input does not fit %s: %v", capability.ID, err)
	}
	for _, file := range named {
		if _, _, err := sourceOf(file); err != nil {
			return err
		}
	}
	return nil
}

// Holds refuses, before payment, an input that names a file which this node should hold and does not.
func (u *Uploads) Holds(capability *manifest.Capability, input []byte) error {
	named, _ := capability.Uploads(input) // Fit has reported its error.
	for _, file := range named {
		holder, key, _ := sourceOf(file)
		if holder != u.self {
			continue
		}
		held, err := u.Get(key)
		if err == nil {
			_ = held.Close() // It was not even read.
		}
		if err != nil || key != identity.Digest(u.secret, file.SHA256).String() {
			return fault.New("invalid_input", "this node does not hold the file %.80q, or no longer; upload it again", file.Name)
		}
	}
	return nil
}

// Fetch reads a file from the node that holds it, and goes on where it was if the connection breaks.
func (u *Uploads) Fetch(ctx context.Context, file manifest.File) (io.Reader, error) {
	holder, key, err := sourceOf(file)
	return &download{ctx: ctx, homes: u.homes, from: Home{Node: holder}, path: UploadsPath + key, moved: time.Now()}, err
}

// uploadTimeout is how long a download may bring nothing.
const uploadTimeout = 30 * time.Second

type download struct {
	ctx   context.Context
	homes Homes
	from  Home
	path  string

	body     io.Reader
	hangUp   context.CancelFunc
	received int64
	moved    time.Time
}

func (d *download) Read(p []byte) (int, error) {
	for d.moved = time.Now(); ; {
		n, err := d.try(p)
		d.received += int64(n)
		if n > 0 || err == nil {
			return n, nil
		}
		d.hangUp()
		d.body = nil
		final := errors.Is(err, io.EOF) || fault.Is(err, "not_found") || fault.Is(err, "bad_answer")
		if final || time.Since(d.moved) > uploadTimeout || work.Sleep(d.ctx, time.Second) != nil {
			return 0, err
		}
	}
}

func (d *download) try(p []byte) (int, error) {
	ctx := d.ctx
	if d.body == nil {
		ctx, d.hangUp = context.WithCancel(ctx)
	}
	defer time.AfterFunc(uploadTimeout, d.hangUp).Stop()
	if d.body == nil {
		response, err := d.homes.File(ctx, d.from, d.path, fmt.Sprintf("bytes=%d-", d.received)) // The end of ctx closes its body.
		if err != nil {
			return 0, err
		}
		context.AfterFunc(ctx, func() { _ = response.Body.Close() })
		d.body = response.Body
	}
	return d.body.Read(p)
}
