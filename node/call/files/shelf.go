// Package files keeps results on disk, so that their size costs no memory.
package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"hanse/internal/fault"
)

// abandonedAfter is how long half a file waits for its download to resume.
const abandonedAfter = time.Hour

// ErrFull means that the shelf or its disk cannot take that much.
var ErrFull error = fault.New("no_room", "the node has no room for the file; its operator can raise files.capacity_mb or free the disk")

// ErrMissing means that a shelf has no finished file of that name.
var ErrMissing error = fault.New("not_found", "there is no such file, or it is no longer kept")

// Options shape a Shelf.
type Options struct {
	Dir      string
	Capacity int64
	// Keep is how long a finished file stays.
	Keep time.Duration
	// Evict makes room by dropping the oldest finished files early.
	Evict bool
	// MostFiles, unless it is zero, drops the oldest too: tiny files take far more of a disk than their size.
	MostFiles int
	// DiskRoom fails if the disk cannot spare that many bytes.
	DiskRoom func(uint64) error
}

// Shelf is a folder of files that expire. A finished file's modification time is its expiry, so the
// folder needs no index and an unfinished file is never served.
type Shelf struct {
	Options

	mu      sync.Mutex
	used    int64
	count   int
	writing map[string]bool
}

// Open makes the folder if it is missing.
func Open(options Options) (*Shelf, error) {
	s := &Shelf{Options: options, writing: map[string]bool{}}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	for _, file := range s.idle() {
		s.used += file.Size()
		s.count++
	}
	return s, nil
}

// Path is where a file is, or would be.
func (s *Shelf) Path(name string) string { return filepath.Join(s.Dir, name) }

// Get opens a finished file.
func (s *Shelf) Get(name string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	info, err := os.Stat(s.Path(name))
	if errors.Is(err, fs.ErrNotExist) || err == nil && (s.writing[name] || !info.ModTime().After(time.Now())) {
		return nil, ErrMissing
	}
	if err != nil {
		return nil, err
	}
	return os.Open(s.Path(name))
}

// HasRoom says whether a file of that size would fit now.
func (s *Shelf) HasRoom(size int64) error {
	s.mu.Lock()
	free := s.Capacity - s.used
	s.mu.Unlock()
	if size > s.Capacity || size > free && !s.Evict || s.DiskRoom(uint64(size)) != nil {
		return ErrFull
	}
	return nil
}

// Sweep deletes what has expired or been abandoned.
func (s *Shelf) Sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, file := range s.idle() {
		if time.Since(file.ModTime()) > abandonedAfter {
			s.remove(file)
		}
	}
}

// Remove deletes a file that nobody is writing.
func (s *Shelf) Remove(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file, err := os.Stat(s.Path(name)); err == nil && !s.writing[name] {
		s.remove(file)
	}
}

// create opens a file for its one writer.
func (s *Shelf) create(name string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing[name] = true
	if s.MostFiles > 0 && s.count >= s.MostFiles {
		for _, file := range s.idle() {
			if s.count >= s.MostFiles-s.MostFiles/10 {
				s.remove(file)
			}
		}
	}
	file, err := os.OpenFile(s.Path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return os.OpenFile(s.Path(name), os.O_RDWR, 0)
	} else if err == nil {
		s.count++
	}
	return file, err
}

// take counts size more bytes.
func (s *Shelf) take(size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used+size > s.Capacity && s.Evict {
		// Going a tenth further spares the next writes a listing of the folder.
		for _, file := range s.idle() {
			if s.used+size > s.Capacity-s.Capacity/10 {
				s.remove(file)
			}
		}
	}
	if s.used+size > s.Capacity {
		return ErrFull
	}
	s.used += size
	return nil
}

// idle lists the files that nobody is writing, oldest first. It needs mu.
func (s *Shelf) idle() (files []fs.FileInfo) {
	entries, _ := os.ReadDir(s.Dir) // A folder that cannot be read fails when it is written.
	for _, entry := range entries {
		if file, err := entry.Info(); err == nil && !s.writing[entry.Name()] {
			files = append(files, file)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return files
}

// remove needs mu. What cannot be deleted stays counted, for the next sweep.
func (s *Shelf) remove(file fs.FileInfo) {
	if err := os.Remove(s.Path(file.Name())); err == nil || errors.Is(err, fs.ErrNotExist) {
		s.used -= file.Size()
		s.count--
	}
}
