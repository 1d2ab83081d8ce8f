// Package desk holds the three parties to inference that is paid on proof: the agent that asks, the
// provider that runs the model, and the desk's worker that checks it. The money is the hook's.
package desk

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
)

// Site is the desk that a node deals with, and what each party needs to do so.
type Site struct {
	Desk    hook.Desk
	Ledger  *xahau.Client
	API     Client
	Store   *store.Store
	Monitor *work.Monitor
	Log     *slog.Logger
}

// keep is how long prompts, proofs and answers are stored after a job's last change.
const keep = 30 * 24 * time.Hour

var errNoJob = fault.New("not_found", "unknown or closed job")

// key keeps apart the records of different desks, since a node's settings may change.
func (s Site) key(kind string) string { return "desk/" + s.Desk.String() + "/" + kind + "/" }

// job reads a job from the newest validated ledger, or fails with errNoJob.
func (s Site) job(ctx context.Context, cref xahau.Hash) (hook.Job, xahau.Ledger, error) {
	latest, err := s.Ledger.Latest(ctx)
	if err != nil {
		return hook.Job{}, latest, err
	}
	job, err := s.Desk.Job(ctx, s.Ledger, cref, latest.Index)
	if errors.Is(err, xahau.ErrNoEntry) {
		err = errNoJob
	}
	return job, latest, err
}

// send is Sender.Send, with a refusal by the desk as an error.
func (s Site) send(ctx context.Context, sender *xahau.Sender, name string, tx xahau.Object) (*xahau.Transaction, error) {
	sent, err := sender.Send(ctx, s.Desk.String()+"/"+name, tx)
	if err != nil {
		return nil, err
	}
	return sent, s.Desk.Accepted(sent)
}

// retryUpTo paces the retries of one loop.
func retryUpTo(longest time.Duration) *work.Backoff {
	return &work.Backoff{First: 20 * time.Millisecond, Max: longest}
}

func status(err error) int {
	if err == nil {
		return http.StatusOK
	}
	return fault.From(err).Status
}

// passing reports whether the desk's API may answer otherwise next time.
func passing(err error) bool {
	return status(err) == http.StatusTooManyRequests || status(err) >= http.StatusInternalServerError
}
