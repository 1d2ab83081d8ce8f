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
	residentSlack = 32 << 20
	// A store that has made no commit for idleAfter also gives back its write-ahead log.
	idleAfter = 10 * time.Second
	// These are between looks. A compaction can map 500 MB in a second.
	busyPause, idlePause = 25 * time.Millisecond, time.Second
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
			s.giveBack(dir, false)
			continue
		case <-time.After(pause):
		}
		idle += pause
		if latest := s.Commits(); latest != commits {
			pause, idle, commits = busyPause, 0, latest
		}
		if idle == idleAfter {
			pause = idlePause
		}
		if residentFiles() > least+residentSlack || idle == idleAfter {
			s.giveBack(dir, idle == idleAfter)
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

// giveBack pages logs out. That changes no data, so it is safe even if Badger has unmapped one meanwhile, and it takes
// them from the kernel's cache, which suits what is seldom read twice.
//
// Tables stay in that cache. Their advice would wipe other memory, so it is given only for those that cannot be
// unmapped meanwhile: an iterator holds each that was there before and after it began. The others, such as those
// that a compaction is writing, are paged out.
func (s *Store) giveBack(dir string, writeAheadToo bool) {
	_ = s.View(func(r Reader) error { // A store that is closing unmaps everything.
		before := s.tableNames()
		holder := r.(snapshot).base.txn.NewIterator(badger.IteratorOptions{})
		defer holder.Close()
		after := s.tableNames()
		maps, _ := os.ReadFile("/proc/self/maps")
		for line := range strings.Lines(string(maps)) {
			_, name, _ := strings.Cut(strings.TrimSpace(line), " "+dir+"/")
			switch ext := filepath.Ext(name); {
			case before[name] && after[name]:
				advise(line, unix.MADV_DONTNEED)
			case ext == tableExt, ext == valueLogExt, ext == writeAheadExt && writeAheadToo:
				advise(line, unix.MADV_PAGEOUT)
			}
		}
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

// advise tells the kernel about one line of the process's maps.
func advise(mapping string, advice uintptr) {
	var start, end uintptr
	if _, err := fmt.Sscanf(mapping, "%x-%x", &start, &end); err == nil {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, advice) // Kernels before 5.4 refuse to page out.
	}
}
