package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"hanse/internal/fault"
	"hanse/node/api/native"
	"hanse/node/call"
)

// saving writes a result beside its file, and gives it the file's name once it is whole.
type saving struct {
	path string
	part *os.File
}

// startSaving returns nil for an empty path.
func startSaving(path string) (*saving, error) {
	if path == "" {
		return nil, nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fault.New("bad_output_file", "--output takes a plain file's name, and %s is not one", path)
	}
	part, err := os.OpenFile(path+".hanse-part", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, fault.New("bad_output_file", "--output cannot be written: %v", err)
	}
	return &saving{path, part}, nil
}

func (s *saving) close() {
	if s == nil {
		return
	}
	_ = s.part.Close() // finish has synced all that counts.
	if info, err := os.Stat(s.part.Name()); err == nil && info.Size() == 0 {
		_ = os.Remove(s.part.Name())
	}
}

func (s *saving) finish(ctx context.Context, client native.Client, result call.Result) (err error) {
	if file, ok := result.File(); !ok {
		err = errors.Join(s.part.Truncate(0), writeJSON(s.part, result.Result))
	} else if err = s.download(ctx, client, result.FileURL, file); errors.Is(err, errOtherFile) {
		// What was there belonged to another call.
		if err = s.part.Truncate(0); err == nil {
			err = s.download(ctx, client, result.FileURL, file)
		}
	}
	if err != nil {
		return err
	}
	if err := errors.Join(s.part.Sync(), s.part.Close()); err != nil {
		return err
	}
	return os.Rename(s.part.Name(), s.path)
}

var errOtherFile = errors.New("the file does not have the hash in its receipt")

func (s *saving) download(ctx context.Context, client native.Client, path string, file call.File) error {
	if _, err := s.part.Seek(0, io.SeekStart); err != nil {
		return err
	}
	hash := sha256.New()
	have, err := io.Copy(hash, s.part)
	if err == nil && have < file.Size {
		client.Header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", have)}}
		err = client.Copy(ctx, io.MultiWriter(s.part, hash), http.MethodGet, path, nil)
	}
	if err == nil && hex.EncodeToString(hash.Sum(nil)) != file.SHA256 {
		return errOtherFile
	}
	return err
}

func notSaved(result call.Result, path string, cause error) error {
	failure := fault.New("not_saved", "the call succeeded, but its result was not saved: %v\n`hanse calls %s --output %s` tries again, and pays nothing.",
		cause, quoted(result.ID), quoted(path))
	failure.Charged = result.Signed().Amount > 0
	return failure
}
