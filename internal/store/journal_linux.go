package store

import "syscall"

// syncEachWrite leaves out the file's time of change, which would cost a second write.
const syncEachWrite = syscall.O_DSYNC
