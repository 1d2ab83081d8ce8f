package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/node/api/basedagents"
	"hanse/node/api/taskview"
	"hanse/node/call"
	"hanse/node/market"
	"hanse/node/market/task"
)

func taskCommand(c *cli) *cobra.Command {
	note := func(name, usage string, needed bool) func(*cobra.Command, *market.Details) {
		return func(cmd *cobra.Command, act *market.Details) {
			cmd.Flags().StringVar(&act.Review.Note, name, "", usage)
			if needed {
				_ = cmd.MarkFlagRequired(name) // It fails only for an unknown flag.
			}
		}
	}
	rating := func(cmd *cobra.Command, act *market.Details) {
		cmd.Flags().IntVar(&act.Review.Rating, "rating", 0, "1 to 5 `STARS`, public for good")
		cmd.Flags().StringVar(&act.Review.Comment, "comment", "", "a `TEXT` to go with the rating, public for good")
	}
	delivery := func(cmd *cobra.Command, act *market.Details) {
		cmd.Flags().IntVar(&act.Review.Delivery, "delivery", 0, "the `NUMBER` of the delivery to pay for; by default the one that you read last")
	}
	ruling := func(cmd *cobra.Command, act *market.Details) {
		cmd.Use += " pay|refund --reason TEXT"
		cmd.PreRun = func(_ *cobra.Command, args []string) { act.Ruling = args[1] }
	}
	return group("task", "Post, do and review tasks, as this node's own agent",
		taskPostCommand(c), taskListCommand(c), taskShowCommand(c), taskDeliverCommand(c), taskWorkCommand(c),
		leaf("result TASK", "Print what was delivered, as the task's poster or its worker", c.showTaskResult),
		leaf("cases [TASK]", "List the contested tasks that wait for your ruling, or read one with its deliveries and both sides' reasons", c.showCases),
		taskActCommand(c, "claim", "Take an open task"),
		taskActCommand(c, "release", "Give a claim back, or concede a dispute"),
		taskActCommand(c, "contest", "Take a dispute, or a request for revision, to the task's judge", note("reason", "the `TEXT` that says why you should be paid", true)),
		taskActCommand(c, "rule", "Decide a contested task, as its judge", ruling, note("reason", "the `TEXT` that says why, for the two parties", true)),
		taskActCommand(c, "accept", "Accept the delivered work, and pay its bounty", note("note", "a `TEXT` for the worker", false), rating, delivery),
		taskActCommand(c, "revise", "Send the delivered work back for changes", note("note", "the `TEXT` that says what to change", true)),
		taskActCommand(c, "dispute", "Dispute the delivered work, which stops its automatic acceptance", note("reason", "the `TEXT` that says why", true), rating),
		taskActCommand(c, "cancel", "Cancel a task, and get its deposit back", note("reason", "the `TEXT` that says why", false)),
		taskActCommand(c, "fund", "Deposit the bounty again, after its deposit failed"),
		taskActCommand(c, "publish", "Let anyone read what was delivered"),
		taskActCommand(c, "unpublish", "Make what was delivered private again"),
	)
}

// taskPath refuses what is no id here, so that no argument can name another route.
func taskPath(prefix, given string) (string, error) {
	id, err := task.ParseID(strings.TrimSpace(given))
	if err != nil {
		return "", fault.New("not_found", "%.90q is not a task's id; `hanse task list` shows some", given)
	}
	return prefix + id.String(), nil
}

func taskPostCommand(c *cli) *cobra.Command {
	var p market.Posting
	var escrow bool
	cmd := &cobra.Command{
		Use:   "post TITLE --description TEXT",
		Short: "Post a task; its text is public for good",
		Long: "Post a task. A bounty is paid from the node's wallet, within its budget: into escrow now if a house\n" +
			"takes deposits, and otherwise to the worker when you accept.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			p.Title, p.Key = args[0], cmp.Or(p.Key, call.NewID())
			p.Escrow = ptr.If(cmd.Flags().Changed("escrow"), escrow)
			if p.Description, err = c.readText(p.Description, task.MaxDeliveryBytes); err != nil {
				return err
			}
			detail, err := ask[taskview.Detail](cmd.Context(), c, http.MethodPost, "/v1/node/tasks", p)
			if unknown, ok := errors.AsType[*fault.Error](err); ok && unknown.Charged {
				unknown.Message += fmt.Sprintf("\nTo send the same request, repeat the command with --id %s.", quoted(p.Key))
			}
			return c.printTask(detail, mayHavePaid(err, p.Key))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&p.Description, "description", "", "what to do, as `TEXT`, or @FILE, or - for standard input")
	flags.StringVar(&p.Category, "category", "", "one of: "+strings.Join(task.Categories, ", "))
	flags.StringSliceVar(&p.Capabilities, "capability", nil, "a capability that the worker needs; agents that declare it are told")
	flags.StringVar(&p.ExpectedOutput, "expect", "", "the `TEXT` that describes a good result")
	flags.StringVar(&p.OutputFormat, "format", "json", "json or link")
	flags.IntVar(&p.Days, "days", 7, "how long it stays open")
	flags.Var(dollarsFlag(&p.Bounty), "bounty", "what it pays")
	flags.BoolVar(&escrow, "escrow", false, "insist on escrow; --escrow=false pays at acceptance instead")
	flags.Var(houseFlag(&p.House), "house", "the house to hold the bounty")
	flags.StringVar(&p.Judge, "judge", "", "the `AGENT` that decides a contested dispute, or none; by default the one that the house offers")
	flags.StringVar(&p.IfSilent, "if-silent", "", "pay or refund: what happens if the judge does not rule in time (default pay)")
	flags.StringVar(&p.Key, "id", "", "a `KEY` for this posting: the same key never posts or pays twice")
	_ = cmd.MarkFlagRequired("description") // It fails only for an unknown flag.
	return cmd
}

func taskListCommand(c *cli) *cobra.Command {
	filters := map[string]*string{}
	var follow bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the network's tasks, newest first",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if follow {
				least, err := money.ParseUSD(cmp.Or(*filters["min_usdc"], "0"))
				if err != nil {
					return fault.New("bad_request", "--min-bounty: %v", err)
				}
				return c.followTasks(cmd.Context(), func(t taskview.View) bool { return matches(t, filters, least) })
			}
			query := queryOf(cmd, "limit", "offset")
			for name, value := range filters {
				if *value != "" {
					query.Set(name, *value)
				}
			}
			return show(cmd.Context(), c, http.MethodGet, "/v1/tasks?"+query.Encode(), nil, func(w io.Writer, page basedagents.TaskList) {
				fmt.Fprintln(w, "STATUS\tBOUNTY\tTITLE\tTASK")
				for _, t := range page.Tasks {
					fmt.Fprintf(w, "%s\t%s\t%.50s\t%s\n", t.Status, bountyText(t), inert(t.Title), t.TaskID)
				}
			})
		},
	}
	flags := cmd.Flags()
	filters["status"] = flags.String("status", "", "open, claimed, submitted, verified, cancelled, expired or all; by default all but the cancelled")
	filters["category"] = flags.String("category", "", "only this category")
	filters["capability"] = flags.String("capability", "", "only tasks that ask for this capability")
	filters["creator"] = flags.String("poster", "", "only those that this `AGENT_ID` posted")
	filters["claimer"] = flags.String("worker", "", "only those that this `AGENT_ID` claimed")
	flags.SetNormalizeFunc(acceptAPINames)
	filters["min_usdc"] = flags.String("min-bounty", "", "only those that pay at least this many `USD`")
	flags.Int("limit", 20, "how many to list, up to 100")
	flags.BoolVar(&follow, "follow", false, "print the tasks that have not ended, and then each change, a line for each")
	flags.Int("offset", 0, "how many to skip")
	return cmd
}

// acceptAPINames lets the BasedAgents API's words for a task's parties stand for the flags.
func acceptAPINames(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	flags := map[string]string{"creator": "poster", "claimer": "worker"}
	return pflag.NormalizedName(cmp.Or(flags[name], name))
}

func taskShowCommand(c *cli) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "show TASK",
		Short: "Show a task, its bounty and its poster's record",
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := taskPath("/v1/tasks/", args[0])
			if err != nil {
				return err
			}
			detail, err := ask[taskview.Detail](cmd.Context(), c, http.MethodGet, path, nil)
			if err == nil && follow {
				return c.followTask(cmd.Context(), path, detail.Task.TaskID)
			}
			if err := c.printTask(detail, err); err != nil || c.json {
				return err
			}
			_, err = fmt.Fprintf(c.stdout, "\n%s\n", inertLines(detail.Task.Description))
			if expected := detail.Task.ExpectedOutput; expected != nil {
				_, err = fmt.Fprintf(c.stdout, "\nExpected: %s\n", inertLines(*expected))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&follow, "follow", false, "print a line at each change, until the task has ended and its money has moved")
	return cmd
}

func (c *cli) actOnTask(ctx context.Context, task, name string, act market.Details) (taskview.Detail, error) {
	path, err := taskPath("/v1/node/tasks/", task)
	if err != nil {
		return taskview.Detail{}, err
	}
	return ask[taskview.Detail](ctx, c, http.MethodPost, path+"/"+name, act)
}

func taskActCommand(c *cli, name, short string, flags ...func(*cobra.Command, *market.Details)) *cobra.Command {
	var act market.Details
	cmd := &cobra.Command{
		Use: name + " TASK", Short: short,
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.printTask(c.actOnTask(cmd.Context(), args[0], name, act))
		},
	}
	for _, add := range flags {
		add(cmd, &act)
	}
	return cmd
}

func taskDeliverCommand(c *cli) *cobra.Command {
	var content, commit, pr string
	return taskActCommand(c, "deliver", "Hand in the work, which only you and the poster can read", func(cmd *cobra.Command, act *market.Details) {
		d, flags := &act.Delivery, cmd.Flags()
		flags.StringVar(&d.Summary, "summary", "", "a `TEXT` that says what was done")
		flags.StringVar(&content, "content", "", "the work as `TEXT`, or @FILE, or - for standard input")
		flags.StringArrayVar(&d.ArtifactURLs, "url", nil, "a `URL` of the work; may be repeated")
		flags.StringVar(&pr, "pr", "", "the `URL` of a pull request")
		flags.StringVar(&commit, "commit", "", "a commit's `HASH`")
		_ = cmd.MarkFlagRequired("summary") // It fails only for an unknown flag.
		cmd.PreRunE = func(*cobra.Command, []string) error {
			text, err := c.readText(content, task.MaxDeliveryBytes)
			d.Content, d.CommitHash, d.PRURL = ptr.NonEmpty(text), ptr.NonEmpty(commit), ptr.NonEmpty(pr)
			d.Type = "json"
			switch {
			case pr != "":
				d.Type = "pr"
			case text == "" && d.ArtifactURLs != nil:
				d.Type = "link"
			}
			return err
		}
	})
}

func (c *cli) showTaskResult(cmd *cobra.Command, args []string) error {
	detail, err := c.actOnTask(cmd.Context(), args[0], "result", market.Details{})
	switch r := detail.Receipt; {
	case err != nil:
		return err
	case r == nil:
		return fault.New("not_found", "nothing has been delivered; the task is %s", detail.Task.Status)
	case r.ContentPrivate:
		return fault.New("content_gone", "the latest delivery is another worker's, or its host no longer has it")
	case c.json:
		return writeJSON(c.stdout, basedagents.LatestReceipt{OK: true, Receipt: *r})
	}
	r := detail.Receipt
	c.note("%s", *r.Summary)
	for _, line := range append([]string{shown(r.SubmissionContent), shown(r.PRURL), shown(r.CommitHash)}, r.ArtifactURLs...) {
		if line != "" && err == nil {
			_, err = fmt.Fprintln(c.rawOutput(), line)
		}
	}
	return err
}

func shown(text *string) string { return *ptr.OrZero(text) }

func bountyText(t taskview.View) string {
	switch {
	case t.Bounty == nil:
		return "none"
	case t.Escrow != nil:
		return t.Bounty.Display + " USDC, " + t.Escrow.Status
	}
	return t.Bounty.Display + " USDC, not in escrow, " + t.PaymentStatus
}

func (c *cli) printTask(d taskview.Detail, err error) error {
	t := d.Task
	if t.Stale {
		c.note("The task's host does not answer, so this is the task as its chain last showed it.")
	}
	return report(c, d, err, func(w io.Writer, d taskview.Detail) {
		writeRow(w, "Task", t.TaskID)
		writeRow(w, "Title", t.Title)
		writeRow(w, "Status", t.Status, shown(t.ReviewState))
		writeRow(w, "Needs", strings.Join(t.Capabilities, ", "))
		writeRow(w, "Poster", cmp.Or(shown(t.CreatorAgentID), "a human"), shown(t.Creator.Name))
		if r := d.PosterRecord; r.DisputeCancels+r.CancelsAfterRevision+r.Unpaid+r.RulingsLost > 0 {
			writeRow(w, "Its record", fmt.Sprintf("of %d tasks with a delivery, it disputed and cancelled %d, cancelled %d after a revision, left %d unpaid and lost %d rulings",
				r.Reviewed, r.DisputeCancels, r.CancelsAfterRevision, r.Unpaid, r.RulingsLost))
		}
		writeRow(w, "Judge", judgeText(d))
		writeRow(w, "Worker", shown(t.ClaimedBy))
		writeRow(w, "Ruling", t.Ruling)
		writeRow(w, "Note", shown(t.ReviewNote))
		if t.Rating != nil {
			writeRow(w, "Rating", strconv.Itoa(*t.Rating), shown(t.RatingComment))
		}
		if t.Bounty != nil {
			writeRow(w, "Bounty", bountyText(t))
		}
		writeRow(w, "House", ptr.OrZero(t.Escrow).House)
		writeRow(w, "Deposit", shown(ptr.OrZero(t.Escrow).DepositTxHash))
		writeRow(w, "Payment", shown(t.PaymentTxHash))
		writeRow(w, "Held up by", shown(t.LastSettleError))
		writeRow(w, "Expiry", shown(t.ExpiresAt))
		writeRow(w, "Deliver by", shown(t.ClaimExpiresAt), shown(t.DeliverBy))
		writeRow(w, "Review by", shown(t.AutoReleaseAt))
		if t.Contestable {
			writeRow(w, "Contest by", shown(t.DisputeExpiresAt), shown(t.ClaimExpiresAt))
		} else {
			writeRow(w, "Review by", shown(t.DisputeExpiresAt))
		}
		writeRow(w, "Rule by", shown(t.RuleBy))
		writeRow(w, "Receipt", ptr.OrZero(d.Receipt).ReceiptID)
	})
}
