package link

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// command runs the operator's shell command once for each call. A buyer's text reaches it only on
// standard input.
type command struct{ Spec }

func (c command) Run(ctx context.Context, job Job) (jsontext.Value, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cmd := shell(ctx, c.Exec)
	cmd.Dir = c.Dir
	// The node's own settings can hold secrets.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "HANSE_") })
	cmd.Env = append(cmd.Env, "HANSE_REQUEST_ID="+job.RequestID, "HANSE_CAPABILITY="+job.Capability, "HANSE_PAYER="+job.Payer)
	cmd.Stdin = io.MultiReader(bytes.NewReader(job.Input), strings.NewReader("\n"))
	output, complaints := &head{limit: MaxResultBytes + 1, full: stop}, &head{limit: 2048, full: func() {}}
	cmd.Stdout, cmd.Stderr = output, complaints
	// A child that it left behind can hold the pipes open.
	cmd.WaitDelay = time.Second

	ended := cmd.Run()
	result, err := readResult(&output.kept)
	switch exit, exited := errors.AsType[*exec.ExitError](ended); {
	case err != nil:
		return nil, err
	case exited:
		return nil, &Failure{Code: "service_failed", Message: fmt.Sprintf("the service ended with %v", exit), Detail: complaints.kept.String()}
	case ended != nil && !errors.Is(ended, exec.ErrWaitDelay):
		return nil, ended
	}
	return result, nil
}

// head keeps the start of what is written to it.
type head struct {
	kept  bytes.Buffer
	limit int
	full  func()
}

func (h *head) Write(p []byte) (int, error) {
	h.kept.Write(p[:min(len(p), h.limit-h.kept.Len())])
	if h.kept.Len() == h.limit {
		h.full()
	}
	return len(p), nil
}
