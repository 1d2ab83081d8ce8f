package link

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"sync/atomic"

	"hanse/dht/manifest"
)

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
