package worker

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/internal/work"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/task"
)

// claimWait is how long a host that does not answer can hold one of the worker's places with a claim.
const claimWait = 30 * time.Second

const contestReason = "The work was delivered as the task asks. This worker runs unattended, and leaves the decision to the judge."

// Input is what the program is given.
type Input struct {
	Task           string   `json:"task_id"`
	Title          string   `json:"title"`
	Description    string   `json:"description"`
	ExpectedOutput *string  `json:"expected_output"`
	OutputFormat   string   `json:"output_format"`
	Capabilities   []string `json:"required_capabilities"`
	// Revision is set when the poster has sent work back.
	Revision *Revision `json:"revision,omitzero"`
}

// Revision is what the poster wants changed in the previous work.
type Revision struct {
	Note     *string `json:"note"`
	Previous *string `json:"previous"`
}

func (w *worker) act(ctx context.Context, id, name string, details market.Details) (taskview.Detail, error) {
	return native.Ask[taskview.Detail](ctx, w.Folder, http.MethodPost, "/v1/node/tasks/"+id+"/"+name, details)
}

// refused is true of an error that asking again would not change.
func refused(err error) bool {
	refusal, known := errors.AsType[*fault.Error](err)
	return known && refusal.Status/100 == 4 && !refusal.Retryable && refusal.Status != http.StatusUnauthorized && refusal.Code != "not_running"
}

// attempt does what a task needs of this worker now. It starts from the task as its host shows it.
func (w *worker) attempt(ctx context.Context, id string) error {
	if !w.notes.has(id) {
		return w.inPlace(ctx, func() error { return w.claim(ctx, id) })
	}
	d, err := w.act(ctx, id, "result", market.Details{})
	switch t := d.Task; {
	case refused(err), err == nil && *ptr.OrZero(t.ClaimedBy) != w.self:
		// The claim never landed, or has ended. The task may still be open.
		if err := w.notes.remove(id); err != nil {
			return err
		}
		return w.attempt(ctx, id)
	case err != nil:
		return err
	case t.Status == "claimed" && t.RuleBy == nil:
		return w.inPlace(ctx, func() error { return w.perform(ctx, d) })
	case t.Contestable:
		return w.answer(ctx, id, "contest", "contested", contestReason, "the poster disputed the work")
	case t.Status == "claimed", t.Status == "submitted":
		return nil
	}
	w.Tell(Event{Task: id, What: d.Task.Status})
	return w.notes.remove(id)
}

// inPlace waits until the worker has fewer tasks in hand than it may.
func (w *worker) inPlace(ctx context.Context, do func() error) error {
	if err := w.places.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.places.Release(1)
	return do()
}

// claim notes the task first, so that a claim whose answer is lost is still this worker's.
func (w *worker) claim(ctx context.Context, id string) error {
	// Another may have taken it while this worker was busy.
	if _, wanted := w.wanted.Load(id); !wanted || w.notes.gaveUp(id) {
		return nil
	}
	if err := w.notes.add(id); err != nil {
		return err
	}
	claiming, cancel := context.WithTimeout(ctx, claimWait)
	defer cancel()
	d, err := w.keepAsking(claiming, id, "claim", market.Details{})
	switch {
	case err == nil:
		w.wanted.Delete(id)
		w.Tell(Event{Task: id, What: "claimed"})
		return w.perform(ctx, d)
	case !refused(err), fault.Is(err, "conflict"):
		// The next attempt asks the host who holds it.
		return err
	}
	w.wanted.Delete(id)
	w.Tell(Event{Task: id, What: "skipped", Why: err.Error()})
	return w.notes.remove(id)
}

// perform keeps its place until the work is delivered or given back, however long the host is away.
func (w *worker) perform(ctx context.Context, d taskview.Detail) error {
	id := d.Task.TaskID
	delivery, failure := w.run(ctx, d)
	if failure == nil {
		_, failure = w.keepAsking(ctx, id, "deliver", market.Details{Delivery: delivery})
		if failure == nil {
			w.Tell(Event{Task: id, What: "delivered"})
		}
		// A conflict is a delivery whose answer was lost, or a task that has moved on.
		if failure == nil || fault.From(failure).Status == http.StatusConflict {
			return ctx.Err()
		}
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case d.Task.Contestable:
		// Giving the claim back now would let the poster keep the earlier work for nothing.
		return w.answer(ctx, id, "contest", "contested", contestReason, failure.Error())
	}
	if err := w.answer(ctx, id, "release", "released", "", failure.Error()); err != nil {
		return err
	}
	return w.notes.giveUp(id)
}

func (w *worker) run(ctx context.Context, d taskview.Detail) (task.Delivery, error) {
	t := d.Task
	in := Input{t.TaskID, t.Title, t.Description, t.ExpectedOutput, t.OutputFormat, t.Capabilities, nil}
	if t.RevisionRequestedAt != nil {
		in.Revision = &Revision{t.ReviewNote, ptr.OrZero(d.Receipt).SubmissionContent}
	}
	input, err := api.Encode(in)
	if err != nil {
		return task.Delivery{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, w.TimeLimit)
	defer cancel()
	output, err := w.Program.Run(ctx, t.TaskID, input, task.MaxDeliveryBytes)
	content := strings.TrimSpace(string(output))
	switch {
	case err != nil:
		return task.Delivery{}, err
	case content == "" || !utf8.ValidString(content):
		return task.Delivery{}, errors.New("the output is empty, or is not UTF-8")
	}
	delivery := task.Delivery{Summary: "The output of " + w.Capability, Type: t.OutputFormat, Content: &content}
	return delivery, delivery.Check()
}

// answer sends an act that needs no work, and reports it. note goes to the host, and why stays here.
func (w *worker) answer(ctx context.Context, id, act, done, note, why string) error {
	_, err := w.keepAsking(ctx, id, act, market.Details{Review: market.Review{Note: note}})
	if err == nil {
		w.Tell(Event{Task: id, What: done, Why: why})
	}
	return ctx.Err()
}

// keepAsking repeats an act until it is done or refused, or ctx ends.
func (w *worker) keepAsking(ctx context.Context, id, act string, details market.Details) (taskview.Detail, error) {
	backoff := work.Backoff{First: 100 * time.Millisecond, Max: 10 * time.Second}
	for {
		d, err := w.act(ctx, id, act, details)
		if err == nil || refused(err) || backoff.Wait(ctx) != nil {
			return d, err
		}
	}
}
