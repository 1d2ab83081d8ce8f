package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"golang.org/x/term"

	"hanse/internal/fault"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
)

// receive sends a request that ends in a call's result, and shows or saves that. Unless over,
// the user may have paid for something that they do not have yet.
func (c *cli) receive(ctx context.Context, id, output, method, path string, body any) (over bool, err error) {
	client, err := native.Connect(ctx, c.folder())
	if err != nil {
		return false, err
	}
	// A place that cannot be written is found before anything is paid.
	saved, err := startSaving(output)
	if err != nil {
		return false, err
	}
	defer saved.close()
	var events io.Writer
	if !c.json && saved == nil {
		events = c.rawOutput()
	}
	stopProgress := c.showProgress(client, id, events != nil)
	result, streamed, err := client.Result(ctx, events, method, path, body)
	stopProgress()
	if ctx.Err() != nil {
		return false, fmt.Errorf("the call goes on; `hanse calls %s` picks it up", quoted(id))
	}
	if err != nil {
		err = mayHavePaid(err, id)
		return !fault.From(err).Charged, err
	}
	if result.Status == call.Completed && result.Error == nil && saved != nil {
		if err := saved.finish(ctx, client, result); err != nil {
			return false, notSaved(result, output, err)
		}
		c.note("Saved the result to %s.", output)
	}
	return result.Status != call.Pending || result.Error == nil, c.printResult(result, streamed || saved != nil)
}

// printResult puts the result alone on standard output, so that it can be piped.
func (c *cli) printResult(result call.Result, delivered bool) error {
	receipt := result.Signed()
	if result.Error != nil {
		if result.Status == call.Rejected && !c.json {
			result.Error.Message = fmt.Sprintf("the service rejected the input, in its own untrusted words: %q", result.Error.Message)
		}
		if receipt.Refund != nil {
			result.Error.Message += fmt.Sprintf("; refund of %s: %s", receipt.Amount, cmp.Or(result.Refund, receipt.Refund.Status))
		}
		if result.Error.Charged && result.Status != call.Pending {
			result.Error.Message += "; see `hanse calls " + quoted(result.ID) + "`"
		}
		if !c.json {
			return result.Error
		}
		c.note("hanse: %v", result.Error)
		return exitError{failedStatus, writeJSON(c.stdout, result)}
	}
	if c.json {
		return writeJSON(c.stdout, result)
	}
	if result.Status == call.Pending {
		c.note("The call is %s; `hanse calls %s` waits for its result.", progressText(result.Progress), quoted(result.ID))
		_, err := fmt.Fprintln(c.stdout, result.ID)
		return err
	}
	switch {
	case receipt.Amount > 0 && result.Agent == (identity.AgentID{}):
		c.note("The payment of %s to %s is %s. %s", receipt.Amount, receipt.PayTo, receipt.Settlement, call.OutsideNotice)
	case receipt.Transaction != nil:
		c.note("Paid %s to %s\n  transaction %s\n  receipt     %s", receipt.Amount, result.Agent, *receipt.Transaction, receipt.RequestID)
	case receipt.Channel != "":
		c.note("Paid %s to %s\n  channel %s\n  receipt %s", receipt.Amount, result.Agent, inert(receipt.Channel), receipt.RequestID)
	}
	if delivered {
		return nil
	}
	if result.Text != nil {
		_, err := io.WriteString(c.rawOutput(), *result.Text)
		return err
	}
	if result.FileURL != "" {
		c.note("The result is a file; `hanse calls %s --output FILE` saves it.", quoted(result.ID))
	}
	return writeJSON(c.stdout, result.Result)
}

// rawOutput passes other people's bytes on unchanged, except to a terminal.
func (c *cli) rawOutput() io.Writer {
	if file, ok := c.stdout.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return inertWriter{file}
	}
	return c.stdout
}

type inertWriter struct{ io.Writer }

func (w inertWriter) Write(p []byte) (int, error) {
	_, err := io.WriteString(w.Writer, inertLines(string(p)))
	return len(p), err
}

// showProgress reports on a call that takes more than a moment, less often as it goes on.
func (c *cli) showProgress(client native.Client, id string, showsEvents bool) (stop func()) {
	reporting := work.NewGroup()
	reporting.Go(func(ctx context.Context) {
		started := time.Now()
		for work.Sleep(ctx, min(max(time.Since(started)/2, 2*time.Second), time.Minute)) == nil {
			now, err := native.Do[call.Result](ctx, client, http.MethodGet, callPath(id)+"?wait=0", nil)
			if p := now.Progress; err == nil && p != nil && (!showsEvents || p.Received == 0 || p.Total > 0) {
				c.note("%s: the call %s is %s", time.Since(started).Round(time.Second), id, progressText(p))
			}
		}
	})
	return reporting.Close
}

func progressText(p *call.Progress) string {
	switch {
	case p == nil:
		return "pending"
	case p.Total > 0:
		return fmt.Sprintf("%s, %.1f of %.1f MB", p.Stage, float64(p.Received)/1e6, float64(p.Total)/1e6)
	}
	return p.Stage
}
