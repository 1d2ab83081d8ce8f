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
	"slices"
	"strings"
	"sync"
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

// jobCommand leaves the node's own settings out of the environment, since they can hold secrets.
func jobCommand(ctx context.Context, line, id string, input []byte) *exec.Cmd {
	cmd := shell(ctx, line)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "HANSE_") })
	cmd.Env = append(cmd.Env, "HANSE_REQUEST_ID="+id)
	cmd.Stdin = io.MultiReader(bytes.NewReader(input), strings.NewReader("\n"))
	cmd.WaitDelay = stragglerWait
	return cmd
}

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
	cmd := jobCommand(ctx, c.Exec, job.RequestID, job.Input)
	cmd.Dir = c.Dir
	cmd.Env = append(cmd.Env, "HANSE_CAPABILITY="+job.Capability, "HANSE_PAYER="+job.Payer)
	// The command must not take half a file for a whole one, so it ends before its input does.
	sending := &uploads{ctx: ctx, fetch: c.files, abort: func() { _ = cmd.Cancel() }}
	out := &output{pipe: pipe, stop: stop, exited: make(chan struct{}), spec: c.Spec, sending: sending}
	if len(files) == 1 {
		const longestVariable = 64 << 10
		if len(job.Input) <= longestVariable {
			cmd.Env = append(cmd.Env, "HANSE_INPUT="+string(job.Input))
		}
		cmd.Stdin = sending.open(files[0])
	}
	cmd.Stdout, cmd.Stderr = stdout, &out.complaints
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
		return secretsOf(o.spec).reject(o.complaints.String())
	case ended:
		return &Failure{Code: "service_failed", Message: fmt.Sprintf("the service ended with %v", exit), Detail: o.complaints.String()}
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
type head struct {
	mu   sync.Mutex
	text []byte
}

func (h *head) Write(p []byte) (int, error) {
	const kept = 2048
	h.mu.Lock()
	defer h.mu.Unlock()
	h.text = append(h.text, p[:min(len(p), kept-len(h.text))]...)
	return len(p), nil
}

func (h *head) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return string(h.text)
}
