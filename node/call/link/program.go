package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
)

// Program is the operator's own shell command or URL, for work that is no call. It takes JSON and gives text.
type Program struct{ Exec, To string }

// Run gives the program a stranger's text only as its input. It fails if the output is over limit bytes.
func (p Program) Run(ctx context.Context, id string, input []byte, limit int) ([]byte, error) {
	out := &bounded{limit: limit}
	var err error
	if p.Exec != "" {
		err = p.runCommand(ctx, id, input, out)
	} else {
		err = p.post(ctx, id, input, out)
	}
	return out.text, cmp.Or(out.err, ctx.Err(), err)
}

func (p Program) runCommand(ctx context.Context, id string, input []byte, out io.Writer) error {
	var complaints head
	cmd := jobCommand(ctx, p.Exec, id, input)
	cmd.Stdout, cmd.Stderr = out, &complaints
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("the command ended with %w: %s", err, strings.TrimSpace(complaints.String()))
	}
	return nil
}

func (p Program) post(ctx context.Context, id string, input []byte, out io.Writer) error {
	// A redirect would turn the POST into a GET, whose page would be taken for the work.
	c := caller{client: &http.Client{CheckRedirect: followNone}}
	response, err := c.send(ctx, http.MethodPost, p.To, http.Header{requestIDHeader: {id}}, bytesPayload(jsonType, input))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the service answered %s", response.Status)
	}
	_, err = io.Copy(out, response.Body)
	return err
}

type bounded struct {
	limit int
	text  []byte
	err   error
}

func (b *bounded) Write(p []byte) (int, error) {
	if len(b.text)+len(p) > b.limit {
		b.err = fmt.Errorf("the output is over %d bytes", b.limit)
		return 0, b.err
	}
	b.text = append(b.text, p...)
	return len(p), nil
}
