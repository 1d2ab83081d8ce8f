package devnet

import "syscall"

// detached keeps the terminal's Ctrl-C from reaching a node twice, and ends the node with the devnet.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}
