package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// prepareLog makes later syncs of a write-ahead log cheap, and changes none of its data.
//
// Badger writes the log through a memory map. Linux caches such a file in pieces of up to megabytes, and a
// sync writes a whole piece for one changed byte. This caches the rest of the log in single pages. It also marks
// them as written, so that the file system finds their blocks once, and not at each sync.
func prepareLog(path string) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer file.Close()
	log, err := unix.Mmap(int(file.Fd()), 0, memTableSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return
	}
	// All of this is advice. Kernels before 5.14 refuse the second.
	_ = unix.Madvise(log, unix.MADV_RANDOM)
	_ = unix.Madvise(log, unix.MADV_POPULATE_WRITE)
	_ = unix.Munmap(log)
}
