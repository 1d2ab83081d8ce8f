//go:build !linux

package devnet

import "syscall"

// detached leaves a node in the devnet's process group, so that it ends with the terminal.
func detached() *syscall.SysProcAttr { return nil }
