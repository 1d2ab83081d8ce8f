//go:build unix

package link

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"syscall"
)

// shell gives the command its own process group: a time-out then ends its children too, and Ctrl-C
// at the node's terminal lets a paid call finish.
func shell(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", line)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

var plainFirstWord = regexp.MustCompile(`^\s*([\w./+-]+)(\s|$)`)

// Probe checks that the folder and the program that the command starts with are still there.
func (c command) Probe(ctx context.Context) error {
	program := "true"
	if match := plainFirstWord.FindStringSubmatch(c.Exec); match != nil {
		program = match[1]
	}
	cmd := shell(ctx, `case $0 in */*) test -x "$0";; *) command -v -- "$0";; esac`)
	cmd.Args, cmd.Dir = append(cmd.Args, program), c.Dir
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the node cannot run %q in %s: %w", program, c.Dir, err)
	}
	return nil
}
