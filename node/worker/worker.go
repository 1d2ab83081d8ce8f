// Package worker claims, runs and delivers tasks unattended. It is a client of a running node.
package worker

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/internal/work"
	"hanse/node/api/native"
	"hanse/node/call/link"
	"hanse/node/config"
)

// rescanEvery is how often the worker reads the whole board again, since trust and records change.
const rescanEvery = time.Minute

// Config is what a worker works with.
type Config struct {
	Folder     config.Folder
	Capability string
	Program    link.Program
	// TimeLimit bounds one run of the program, and Most the tasks that are claimed and not yet delivered.
	TimeLimit time.Duration
	Most      int

	// Anyone takes tasks that the node does not call trusted.
	Anyone    bool
	MinBounty money.Amount
	// MostRefused is the greatest share of a poster's reviewed tasks that it may have left unpaid.
	MostRefused float64

	// Tell reports what became of a task, or with no task, of the worker.
	Tell func(Event)
}

// Event is one thing that a worker did.
type Event struct {
	Task string `json:"task_id,omitzero"`
	// What is claimed, delivered, contested, released, skipped, waiting, or the status in which a task ended.
	What string `json:"event"`
	Why  string `json:"reason,omitzero"`
}

type worker struct {
	Config
	self  string
	notes notes
	tasks *work.Queue[string]
	// wanted holds the tasks that are to be claimed, until a claim is granted or refused for good.
	wanted sync.Map
	// places counts the tasks in hand.
	places *semaphore.Weighted
}

// Run works until ctx ends. The next Run for the same capability takes up the tasks that this one holds.
func Run(ctx context.Context, cfg Config) error {
	w := &worker{Config: cfg, places: semaphore.NewWeighted(int64(cfg.Most))}
	status, err := native.Ask[native.Status](ctx, w.Folder, http.MethodGet, "/v1/node/status", nil)
	if err != nil {
		return err
	}
	w.self = status.Agent.String()
	if w.notes, err = openNotes(cfg.Folder, cfg.Capability); err != nil {
		return err
	}
	defer w.notes.close()
	w.tasks = work.New(work.Options{Kind: "task", Backoff: work.Backoff{Max: 10 * time.Second}}, w.attempt)
	defer w.tasks.Close()
	for _, id := range w.notes.list() {
		w.tasks.Start(id)
	}
	w.watch(ctx)
	return nil
}

func (w *worker) watch(ctx context.Context) {
	backoff := work.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}
	var cursor uint64
	var scanned time.Time
	for failing := false; ; {
		if time.Since(scanned) > rescanEvery {
			cursor, scanned = 0, time.Now()
		}
		query := url.Values{"capability": {w.Capability}, "after": {strconv.FormatUint(cursor, 10)}, "wait": {"30"}}
		changes, err := native.Ask[native.TaskChanges](ctx, w.Folder, http.MethodGet, "/v1/node/task-changes?"+query.Encode(), nil)
		if ctx.Err() != nil {
			return
		}
		if err != nil && !failing {
			w.Tell(Event{What: "waiting", Why: err.Error()})
		}
		failing = err != nil
		// A node that is stopping answers at once, with nothing.
		if failing || cursor == changes.Cursor {
			_ = backoff.Wait(ctx) // The next request reads why it ended.
			continue
		}
		backoff.Reset()
		if cursor == 0 {
			w.wanted.Clear() // The whole board leaves out what has ended.
		}
		cursor = changes.Cursor
		for _, t := range changes.Tasks {
			if w.wants(t) {
				w.wanted.Store(t.TaskID, true)
			} else {
				w.wanted.Delete(t.TaskID)
			}
			if w.wants(t) || w.notes.has(t.TaskID) {
				w.tasks.Wake(t.TaskID)
			}
		}
	}
}

func (w *worker) wants(t native.ListedTask) bool {
	bounty, _ := money.ParseAtomic(ptr.OrZero(t.Bounty).Atomic) // With none, it is zero.
	r := t.PosterRecord
	refused := r.DisputeCancels + r.CancelsAfterRevision + r.Unpaid + r.RulingsLost
	isParty := *ptr.OrZero(t.CreatorAgentID) == w.self || ptr.OrZero(t.Judge).ID == w.self
	asks := slices.ContainsFunc(t.Capabilities, func(c string) bool { return strings.EqualFold(c, w.Capability) })
	return t.Claimable && asks && !w.notes.gaveUp(t.TaskID) && !isParty && (t.Trusted || w.Anyone) && bounty >= w.MinBounty &&
		float64(refused) <= w.MostRefused*float64(r.Reviewed)
}
