package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"hanse/internal/fault"
)

// maxLockWait bounds the wait for another program that is downloading the same file.
const maxLockWait = time.Hour

// Pull puts a model into the folder or, if that is "", into the cache that huggingface_hub uses.
// Files that are there already are checked and kept, and a broken download goes on where it stopped.
func (c *Client) Pull(ctx context.Context, ref Ref, folder string) (*Snapshot, error) {
	if err := ref.Check(); err != nil {
		return nil, err
	}
	s := &Snapshot{ref, defaultFiles, cmp.Or(folder, snapshotFolder(ref))}
	recorded, err := readRecord(s.Folder)
	known := err == nil
	switch {
	case known && recorded.Ref != ref:
		return nil, fault.New("folder_in_use", "%s holds %s; choose another folder", s.Folder, recorded.Ref)
	case ref == Default:
	case known && (c.offline || recorded.Verify(ctx) == nil):
		s = recorded
	default:
		if s.Files, err = c.list(ctx, ref); err != nil {
			return nil, err
		}
	}
	if err := s.checkComplete(); err != nil {
		return nil, err
	}
	var lacking []File
	for _, file := range s.Files {
		path := filepath.Join(s.Folder, file.Name)
		switch err := file.verify(ctx, path); {
		case errors.Is(err, errWrongHash) && folder != "":
			// It may be somebody's only copy of a model that they trained.
			return nil, fault.New("folder_in_use", "%s is not the file of %s; remove it, or choose another folder", path, ref)
		case errors.Is(err, errWrongHash), errors.Is(err, fs.ErrNotExist):
			lacking = append(lacking, file)
		case err != nil:
			return nil, err
		}
	}
	for _, file := range lacking {
		if folder == "" {
			err = c.pullIntoCache(ctx, ref, file)
		} else {
			err = c.download(ctx, ref, file, filepath.Join(folder, file.Name), filepath.Join(folder, ".hanse-model.lock"))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name, err)
		}
	}
	if s == recorded || ref == Default && folder == "" {
		return s, nil
	}
	return s, s.writeRecord()
}

// pullIntoCache stores a file under its hash, and links to that from the revision's folder.
func (c *Client) pullIntoCache(ctx context.Context, ref Ref, file File) error {
	blob := filepath.Join(cacheFolder(), repoName(ref), "blobs", file.Hash)
	link := filepath.Join(snapshotFolder(ref), file.Name)
	if err := c.download(ctx, ref, file, blob, filepath.Join(cacheFolder(), ".locks", repoName(ref), file.Hash+".lock")); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(link), 0o777); err != nil {
		return err
	}
	_ = os.Remove(link)
	err := os.Symlink(filepath.Join("..", "..", "blobs", file.Hash), link)
	if err != nil {
		// Windows allows symbolic links only to some users.
		err = os.Link(blob, link)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil // Another pull has just made it.
	}
	return err
}

// download makes path hold the file. Nothing appears there that has not passed its hash.
func (c *Client) download(ctx context.Context, ref Ref, file File, path, lockPath string) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.MkdirAll(filepath.Dir(lockPath), 0o777)); err != nil {
		return err
	}
	lock := flock.New(lockPath, flock.SetPermissions(0o664))
	waiting, cancel := context.WithTimeout(ctx, maxLockWait)
	defer cancel()
	if _, err := lock.TryLockContext(waiting, 100*time.Millisecond); err != nil {
		return fmt.Errorf("waiting for another download: %w", err)
	}
	defer lock.Close()
	if file.verify(ctx, path) == nil {
		return nil
	}
	partial := filepath.Join(filepath.Dir(path), file.Hash+".incomplete")
	// A wrong hash may be the fault of what an earlier run left, so it earns one fresh start.
	for range 2 {
		var most int64
		err := c.retry(ctx, func() (bool, error) {
			size, err := c.extend(ctx, ref, file, partial)
			headway := size > most
			most = max(most, size)
			return headway, err
		})
		if err == nil {
			err = file.verify(ctx, partial)
		}
		if err == nil {
			return os.Rename(partial, path)
		} else if !errors.Is(err, errWrongHash) {
			return err
		}
		if err := os.Remove(partial); err != nil {
			return err
		}
	}
	return fault.New("bad_download", "the hub sent bytes whose hash is not %s; try again, or try another HF_ENDPOINT", file.Hash)
}

// extend appends what the partial file lacks, and returns how long it has become.
func (c *Client) extend(ctx context.Context, ref Ref, file File, partial string) (int64, error) {
	out, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return 0, err
	}
	defer out.Close()
	size, err := out.Seek(0, io.SeekEnd)
	if err != nil || size >= file.Size {
		return size, err
	}
	err = c.get(ctx, "/"+ref.Model+"/resolve/"+ref.Revision+"/"+file.Name, size, func(body io.Reader, offset int64) error {
		for size = offset; size < file.Size; {
			n, err := io.CopyN(io.NewOffsetWriter(out, size), body, min(file.Size-size, 1<<18))
			size += n
			c.Progress(file, size)
			if errors.Is(err, io.EOF) {
				return unavailable("the download ended after %d of %d bytes", size, file.Size)
			} else if err != nil {
				return err
			}
		}
		return out.Sync()
	})
	return size, err
}
