// Package textfile reads files that people write, and writes files whole.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the file's text without its byte-order mark. A file over limit bytes is refused.
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadFrom(file, path, limit)
}

// ReadFrom is Read for a stream, which errors call by name.
func ReadFrom(r io.Reader, name string, limit int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	if err == nil && int64(len(text)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %d bytes", name, limit)
	}
	return text, err
}

// Write replaces the file in one step, synced to disk and readable by its owner only.
func Write(path string, content []byte) error { return place(path, content, os.Rename) }

// Create is Write for a file that must not exist yet; if it does, the error is fs.ErrExist.
func Create(path string, content []byte) error { return place(path, content, os.Link) }

func place(path string, content []byte, put func(from, to string) error) error {
	folder := filepath.Dir(path)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(folder, ".draft-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err = put(draft.Name(), path); err != nil {
		return err
	}
	SyncFolder(folder)
	return nil
}

// SyncFolder makes a file's new name outlive a power cut.
func SyncFolder(folder string) {
	if dir, err := os.Open(folder); err == nil {
		_ = dir.Sync() // Windows cannot sync a folder.
		_ = dir.Close()
	}
}
