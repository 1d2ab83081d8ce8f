//go:build !linux

package store

import "os"

const syncEachWrite = os.O_SYNC

func bypassCache(*os.File) {}
