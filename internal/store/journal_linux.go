package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncEachWrite leaves out the file's time of change, which would cost a second write.
const syncEachWrite = unix.O_DSYNC

// bypassCache makes each sync a little quicker, where the file system says that it takes such writes.
func bypassCache(file *os.File) {
	var about unix.Statx_t
	_ = unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &about) // A kernel that cannot tell leaves zeros.
	if about.Dio_offset_align > 0 && max(about.Dio_offset_align, about.Dio_mem_align) <= diskBlock {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT) // Writes are synced either way.
	}
}
