package link

import (
	"context"
	"os"
	"os/exec"
	"syscall"
)

// shell passes the line as it is, because cmd.exe does not follow Go's quoting.
func shell(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd.exe")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /S /C "` + line + `"`, CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
	return cmd
}

// Probe checks that the command's folder is still there.
func (c command) Probe(context.Context) error {
	_, err := os.Stat(c.Dir)
	return err
}
