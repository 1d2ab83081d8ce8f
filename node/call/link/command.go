package link

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"hanse/dht/manifest"
)

// stragglerWait is how long a child that the command left behind can keep its pipes open.
const stragglerWait = time.Second

// command runs the operator's shell command once for each call. A buyer's text reaches it only on
// standard input.
type command struct {
	Spec
	manifest *manifest.Manifest
	files    OpenFile
}

// exitRejected is sysexits.h's EX_DATAERR: the input was wrong, and standard error says why.
const exitRejected = 65

func (c command) Run(ctx context.Context, job Job) (Reply, error) {
	capability, _ := c.manifest.Capability(job.Capability)
	files, err := capability.Uploads(job.Input)
	if err != nil || len(files) > 1 {
		return Reply{}, &Failure{Code: Rejected, Message: "the service takes one file"}
	}
	pipe, stdout, err := os.Pipe()
	if err != nil {
		return Reply{}, err
	}
	defer stdout.Close()
	ctx, stop := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = pipe.Close() })
	out := &output{pipe: pipe, stop: stop, exited: make(chan struct{}), spec: c.Spec, sending: newUploads(ctx, c.files)}
	cmd := shell(ctx, c.Exec)
	cmd.Dir = c.Dir
	cmd.Env = append(commandEnv(), "HANSE_REQUEST_ID="+job.RequestID, "HANSE_CAPABILITY="+job.Capability, "HANSE_PAYER="+job.Payer)
	cmd.Stdin = io.MultiReader(bytes.NewReader(job.Input), strings.NewReader("\n"))
	if len(files) == 1 {
		const longestVariable = 64 << 10
		if len(job.Input) <= longestVariable {
			cmd.Env = append(cmd.Env, "HANSE_INPUT="+string(job.Input))
		}
		// The command must not take half a file for a whole one, so it ends before its input does.
		out.sending.abort = func() { _ = cmd.Cancel() }
		cmd.Stdin = out.sending.open(files[0])
	}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdout, &out.complaints, stragglerWait
	if err := cmd.Start(); err != nil {
		stop()
		return Reply{}, err
	}
	go func() {
		out.exit = cmd.Wait()
		close(out.exited)
		_ = pipe.SetReadDeadline(time.Now().Add(stragglerWait)) // Without deadlines, the call's own time limit applies.
	}()
	return Reply{Body: out}, nil
}

// output is a command's standard output. It ends well only if the command did.
type output struct {
	pipe    *os.File
	stop    context.CancelFunc
	spec    Spec
	sending *uploads
	// exited closes once exit and complaints are set.
	exited     chan struct{}
	exit       error
	complaints head
}

func (o *output) Read(p []byte) (int, error) {
	select {
	case <-o.exited:
		_ = o.pipe.SetReadDeadline(time.Now().Add(stragglerWait))
	default:
	}
	n, err := o.pipe.Read(p)
	if !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	<-o.exited
	return n, cmp.Or(o.sending.blame(o.failure()), io.EOF)
}

func (o *output) failure() error {
	exit, ended := errors.AsType[*exec.ExitError](o.exit)
	switch {
	case ended && exit.ExitCode() == exitRejected:
		return secretsOf(o.spec).reject(string(o.complaints))
	case ended:
		return &Failure{Code: "service_failed", Message: fmt.Sprintf("the service ended with %v", exit), Detail: string(o.complaints)}
	case errors.Is(o.exit, exec.ErrWaitDelay):
		return nil
	}
	return o.exit
}

func (o *output) Close() error {
	o.stop()
	<-o.exited
	return nil
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const kept = 2048
	*h = append(*h, p[:min(len(p), kept-len(*h))]...)
	return len(p), nil
}
