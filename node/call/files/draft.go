package files

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"sync"
	"time"

	"hanse/internal/textfile"
)

// diskCheckEvery is how many bytes are written between looks at the disk's free space.
const diskCheckEvery = 16 << 20

// ErrTooLarge means that a file went past its limit.
var ErrTooLarge = errors.New("the file is over its limit")

// Draft is a file being written, by one goroutine. Any number may follow it as it grows.
type Draft struct {
	shelf *Shelf
	name  string
	limit int64
	file  *os.File
	hash  hash.Hash

	mu   sync.Mutex
	size int64
	// grown is closed and replaced at each write, and nil once the draft is closed.
	grown chan struct{}
}

// Draft opens a file for writing, after whatever an earlier draft of that name left.
func (s *Shelf) Draft(name string, limit int64) (d *Draft, err error) {
	d = &Draft{shelf: s, name: name, limit: limit, hash: sha256.New(), grown: make(chan struct{})}
	if d.file, err = s.create(name); err == nil {
		d.size, err = io.Copy(d.hash, d.file)
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Draft) Write(p []byte) (int, error) {
	size, more := d.Size(), int64(len(p))
	switch {
	case size+more > d.limit:
		return 0, ErrTooLarge
	case size/diskCheckEvery != (size+more)/diskCheckEvery && d.shelf.DiskRoom(diskCheckEvery) != nil:
		return 0, ErrFull
	}
	if err := d.shelf.take(more); err != nil {
		return 0, err
	}
	n, err := d.file.Write(p)
	if err != nil {
		_ = d.shelf.take(int64(n) - more) // Giving back cannot fail.
	}
	d.hash.Write(p[:n])
	d.mu.Lock()
	defer d.mu.Unlock()
	d.size += int64(n)
	close(d.grown)
	d.grown = make(chan struct{})
	return n, err
}

// Size is how much has been written.
func (d *Draft) Size() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.size
}

// SHA256 is the hash of what has been written, in hex.
func (d *Draft) SHA256() string { return hex.EncodeToString(d.hash.Sum(nil)) }

// Finish syncs the file and puts it on the shelf.
func (d *Draft) Finish() error {
	defer d.Close()
	expiry := time.Now().Add(d.shelf.Keep)
	// Windows stamps a file's last write when it is flushed.
	if err := errors.Join(d.file.Sync(), os.Chtimes(d.file.Name(), expiry, expiry), d.file.Sync()); err != nil {
		return err
	}
	textfile.SyncFolder(d.shelf.Dir)
	return nil
}

// FinishAs is Finish under another name. A file that has that name already is taken for the same, and kept anew.
func (d *Draft) FinishAs(name string) error {
	if err := d.Finish(); err != nil {
		return err
	}
	d.shelf.mu.Lock()
	defer d.shelf.mu.Unlock()
	info, err := os.Stat(d.shelf.Path(d.name))
	if err != nil {
		return ErrFull // Another file has taken its room.
	}
	if _, err := os.Stat(d.shelf.Path(name)); err != nil {
		return os.Rename(d.shelf.Path(d.name), d.shelf.Path(name))
	}
	d.shelf.remove(info)
	return os.Chtimes(d.shelf.Path(name), info.ModTime(), info.ModTime())
}

// Close leaves an unfinished file for a later draft. It may be called twice.
func (d *Draft) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.grown == nil {
		return
	}
	close(d.grown)
	d.grown = nil
	_ = d.file.Close() // Finish has synced all that counts.
	d.shelf.mu.Lock()
	defer d.shelf.mu.Unlock()
	delete(d.shelf.writing, d.name)
}

// Discard deletes the file.
func (d *Draft) Discard() {
	d.Close()
	d.shelf.Remove(d.name)
}

// Follow reads the file from its start, and waits for more until the draft is closed.
func (d *Draft) Follow(ctx context.Context) (io.ReadCloser, error) {
	file, err := os.Open(d.shelf.Path(d.name))
	return &tailReader{ctx: ctx, draft: d, file: file}, err
}

type tailReader struct {
	ctx   context.Context
	draft *Draft
	file  *os.File
	read  int64
}

func (f *tailReader) Read(p []byte) (int, error) {
	for {
		f.draft.mu.Lock()
		grown, size := f.draft.grown, f.draft.size
		f.draft.mu.Unlock()
		if f.read < size || grown == nil {
			n, err := f.file.Read(p)
			f.read += int64(n)
			return n, err
		}
		select {
		case <-grown:
		case <-f.ctx.Done():
			return 0, f.ctx.Err()
		}
	}
}

func (f *tailReader) Close() error { return f.file.Close() }
