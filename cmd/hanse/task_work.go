package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/worker"
)

func taskWorkCommand(c *cli) *cobra.Command {
	var cfg worker.Config
	var least *money.Amount
	cmd := &cobra.Command{
		Use:   "work --capability C (--exec CMD | --to URL)",
		Short: "Claim, run and deliver matching tasks until interrupted",
		Long: "The command reads a task as JSON on standard input, and what it prints is delivered. A URL is posted the same.\n" +
			"It runs again for a revision. If it fails, the claim is given back. A dispute is contested.\n" +
			"Only escrowed tasks are taken, and only those whose poster or judge this node trusts, unless --anyone is given.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			to, badURL := url.Parse(cfg.Program.To)
			switch {
			case strings.TrimSpace(cfg.Capability) == "":
				return fault.New("bad_request", "--capability names the tasks to take")
			case (cfg.Program.Exec == "") == (cfg.Program.To == ""):
				return fault.New("bad_request", "give either --exec or --to")
			case cfg.Program.To != "" && (badURL != nil || to.Host == "" || to.Scheme != "http" && to.Scheme != "https"):
				return fault.New("bad_request", "--to is an http or https URL")
			case cfg.Most < 1 || cfg.Most > 1000 || cfg.TimeLimit <= 0 || !(cfg.MostRefused >= 0 && cfg.MostRefused <= 1):
				return fault.New("bad_request", "--most is 1 to 1000, --timeout is above zero, and --max-refused is 0 to 1")
			}
			var printing sync.Mutex
			cfg.Folder, cfg.MinBounty, cfg.Capability = c.folder(), *ptr.OrZero(least), strings.TrimSpace(cfg.Capability)
			cfg.Tell = func(e worker.Event) {
				printing.Lock()
				defer printing.Unlock()
				// Work goes on even if nobody reads of it.
				_ = c.printLine(e, strings.TrimSpace(e.What+" "+e.Task+" "+inert(e.Why)))
			}
			c.note("Waiting for tasks that ask for %s.", cfg.Capability)
			return worker.Run(cmd.Context(), cfg)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Capability, "capability", "", "take the tasks that ask for this")
	flags.StringVar(&cfg.Program.Exec, "exec", "", "the shell `COMMAND` that does a task")
	flags.StringVar(&cfg.Program.To, "to", "", "the `URL` that does a task")
	flags.Var(dollarsFlag(&least), "min-bounty", "take only tasks that pay at least this")
	flags.Float64Var(&cfg.MostRefused, "max-refused", 0.25, "pass over a poster that refused to pay for more than this `SHARE` of the work it got")
	flags.BoolVar(&cfg.Anyone, "anyone", false, "also take tasks with no escrow, and those of strangers, who can keep the work and the money")
	flags.IntVar(&cfg.Most, "most", 4, "how many tasks to have in hand at once")
	flags.DurationVar(&cfg.TimeLimit, "timeout", 10*time.Minute, "how long one run may take")
	return cmd
}

// printLine writes one of a series of results, on one line also as JSON.
func (c *cli) printLine(result any, text string) error {
	if c.json {
		line, err := api.Encode(result)
		if err != nil {
			return err
		}
		text = string(line)
	}
	_, err := fmt.Fprintln(c.rawOutput(), text)
	return err
}

func (c *cli) printChange(t taskview.View) error {
	state := strings.TrimSpace(t.Status + " " + shown(t.ReviewState))
	return c.printLine(t, fmt.Sprintf("%s  %s  %s  %.50s", t.TaskID, state, bountyText(t), inert(t.Title)))
}

// onChanges hands over the tasks that have not ended, and then those that change, until it is interrupted or told to stop.
func (c *cli) onChanges(ctx context.Context, take func([]native.ListedTask) (stop bool, err error)) error {
	for cursor := uint64(0); ; {
		changes, err := ask[native.TaskChanges](ctx, c, http.MethodGet, fmt.Sprintf("/v1/node/task-changes?wait=30&after=%d", cursor), nil)
		stop := false
		if err == nil {
			stop, err = take(changes.Tasks)
		}
		if ctx.Err() != nil {
			return nil
		}
		if stop || err != nil {
			return err
		}
		cursor = changes.Cursor
	}
}

func (c *cli) followTasks(ctx context.Context, wanted func(taskview.View) bool) error {
	return c.onChanges(ctx, func(tasks []native.ListedTask) (_ bool, err error) {
		for _, t := range tasks {
			if err == nil && wanted(t.View) {
				err = c.printChange(t.View)
			}
		}
		return false, err
	})
}

// followTask asks the task's host first, since the task may have ended a moment ago.
func (c *cli) followTask(ctx context.Context, path, id string) error {
	var last *taskview.View
	return c.onChanges(ctx, func(tasks []native.ListedTask) (bool, error) {
		if last != nil && !slices.ContainsFunc(tasks, func(t native.ListedTask) bool { return t.TaskID == id }) {
			return false, nil
		}
		detail, err := ask[taskview.Detail](ctx, c, http.MethodGet, path, nil)
		if err != nil || reflect.DeepEqual(last, &detail.Task) {
			return false, err
		}
		last = &detail.Task
		return hasEnded(detail.Task), c.printChange(detail.Task)
	})
}

// hasEnded is true once a task can change no more, and its money has moved.
func hasEnded(t taskview.View) bool {
	final := t.Status == "verified" || t.Status == "cancelled" || t.Status == "expired"
	moving := t.Escrow != nil && slices.Contains([]string{"funded", "releasing", "refunding"}, t.Escrow.Status)
	return final && !moving
}

// matches applies the filters of `task list` to a task that has changed.
func matches(t taskview.View, filters map[string]*string, least money.Amount) bool {
	is := func(filter, value string) bool { return *filters[filter] == "" || *filters[filter] == value }
	bounty, _ := money.ParseAtomic(ptr.OrZero(t.Bounty).Atomic) // With none, it is zero.
	asks := slices.ContainsFunc(t.Capabilities, func(c string) bool { return strings.EqualFold(c, *filters["capability"]) })
	return (is("status", t.Status) || is("status", "all")) && is("category", shown(t.Category)) && (asks || *filters["capability"] == "") &&
		is("creator", shown(t.CreatorAgentID)) && is("claimer", shown(t.ClaimedBy)) && bounty >= least
}
