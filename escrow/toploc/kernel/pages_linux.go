package kernel

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// preferHugePages spares loading most of its page faults, and each token most of its TLB misses.
// It is only advice, which the system may decline.
func preferHugePages(data []float32) {
	_ = unix.Madvise(unsafe.Slice((*byte)(unsafe.Pointer(&data[0])), 4*len(data)), unix.MADV_HUGEPAGE)
}
