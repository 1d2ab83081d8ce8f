package store

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// residentSlack is how much more of mapped files may be resident before some is given back.
	residentSlack = 16 << 20
	// A store with fewer reads a second than quietReads, for quietSeconds, is idle.
	quietReads, quietSeconds = 200, 10
)

// limitResident keeps the process from growing to the size of its data: Badger maps its files, and
// every page that it has ever touched counts as ours. Large values are seldom read twice, so the value
// log goes at once; tables go when the store falls idle.
func (s *Store) limitResident() {
	dir, err := filepath.Abs(s.db.Opts().Dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for last, quiet, settled := 0, 0, 0; err == nil; {
		select {
		case <-s.closing:
			return
		case <-ticker.C:
		}
		quiet++
		if s.reads.Swap(0) >= quietReads {
			quiet = 0
		}
		switch now := residentFiles(); {
		case now > last+residentSlack:
			pageOut(dir, ".vlog")
			last, quiet = residentFiles(), 0
		case quiet >= quietSeconds && now > settled+residentSlack/4:
			pageOut(dir, ".vlog", ".sst", ".mem")
			last = residentFiles()
			settled = last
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
func pageOut(dir string, kinds ...string) {
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		_, name, ours := strings.Cut(strings.TrimSpace(line), " "+dir+"/")
		if !ours || !slices.Contains(kinds, filepath.Ext(name)) {
			continue
		}
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_PAGEOUT) // Kernels before 5.4 refuse.
		}
	}
}
