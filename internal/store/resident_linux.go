package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
	"golang.org/x/sys/unix"
)

const (
	// residentSlack is how much more of mapped files may be resident before some is given back.
	residentSlack = 16 << 20
	// A store that has made no commit for idleAfter also gives back its write-ahead log.
	idleAfter = 10 * time.Second
	// These are between looks. A compaction maps over 100 MB in a second.
	busyPause, idlePause = 100 * time.Millisecond, time.Second
)

// limitResident keeps the process from growing to the size of its data: Badger maps its files, and
// every page that it has ever touched counts as ours.
func (s *Store) limitResident() {
	dir, err := filepath.Abs(s.db.Opts().Dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	pause, idle := busyPause, time.Duration(0)
	for least, commits := 0, uint64(0); err == nil; {
		select {
		case <-s.closing:
			return
		case <-s.readMuch:
			pageOut(dir, valueLogExt)
			s.unmapTables(dir)
			continue
		case <-time.After(pause):
		}
		idle += pause
		if latest := s.Commits(); latest != commits {
			pause, idle, commits = busyPause, 0, latest
		}
		if idle == idleAfter {
			pause = idlePause
			pageOut(dir, writeAheadExt)
		}
		if residentFiles() > least+residentSlack || idle == idleAfter {
			pageOut(dir, valueLogExt)
			s.unmapTables(dir)
			least = residentFiles()
		}
	}
}

func residentFiles() int {
	text, _ := os.ReadFile("/proc/self/statm") // Without it, nothing seems resident and nothing is done.
	var size, resident, files int
	_, _ = fmt.Sscan(string(text), &size, &resident, &files)
	return files * os.Getpagesize()
}

// pageOut is advice that changes no data, so it is safe even if Badger has unmapped a file meanwhile.
// The pages also leave the kernel's cache, which suits logs: they are seldom read twice.
func pageOut(dir, ext string) {
	advise(dir, unix.MADV_PAGEOUT, func(name string) bool { return filepath.Ext(name) == ext })
}

// unmapTables leaves the pages in the kernel's cache. Its advice would wipe other memory, so it is given only
// for tables that cannot be unmapped meanwhile: an iterator holds each that was there before and after it began.
func (s *Store) unmapTables(dir string) {
	_ = s.View(func(r Reader) error { // A store that is closing unmaps everything.
		before := s.tableNames()
		holder := r.(snapshot).base.txn.NewIterator(badger.IteratorOptions{})
		defer holder.Close()
		after := s.tableNames()
		advise(dir, unix.MADV_DONTNEED, func(name string) bool { return before[name] && after[name] })
		return nil
	})
}

func (s *Store) tableNames() map[string]bool {
	names := map[string]bool{}
	for _, info := range s.db.Tables() {
		names[table.IDToFilename(info.ID)] = true
	}
	return names
}

// advise tells the kernel about the mapped files in dir that are chosen.
func advise(dir string, advice uintptr, chosen func(name string) bool) {
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		_, name, ours := strings.Cut(strings.TrimSpace(line), " "+dir+"/")
		if !ours || !chosen(name) {
			continue
		}
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, advice) // Kernels before 5.4 refuse to page out.
		}
	}
}
