package main

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hanse/internal/ptr"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/market"
)

func (c *cli) showCases(cmd *cobra.Command, args []string) error {
	if len(args) == 1 {
		return c.printCase(c.actOnTask(cmd.Context(), args[0], "result", market.Details{}))
	}
	return show(cmd.Context(), c, http.MethodGet, "/v1/node/cases", nil, func(w io.Writer, cases native.TaskChanges) {
		fmt.Fprintln(w, "RULE BY\tBOUNTY\tTITLE\tTASK")
		for _, t := range cases.Tasks {
			fmt.Fprintf(w, "%s\t%s\t%.50s\t%s\n", shown(t.RuleBy), bountyText(t.View), inert(t.Title), t.TaskID)
		}
	})
}

func (c *cli) printCase(d taskview.Detail, err error) error {
	if err := c.printTask(d, err); err != nil || c.json {
		return err
	}
	var text strings.Builder
	// Each part is indented, so that no party's text can pass for a heading.
	part := func(heading string, lines ...string) {
		if body := strings.TrimSpace(strings.Join(lines, "\n")); body != "" {
			fmt.Fprintf(&text, "\n%s:\n    %s\n", heading, strings.ReplaceAll(inertLines(body), "\n", "\n    "))
		}
	}
	part("The task", d.Task.Description)
	part("Expected", shown(d.Task.ExpectedOutput))
	for _, r := range slices.Backward(d.Deliveries) {
		part("Delivered at "+r.CompletedAt, append([]string{shown(r.Summary), shown(r.SubmissionContent), shown(r.PRURL), shown(r.CommitHash)}, r.ArtifactURLs...)...)
	}
	for _, s := range d.Statements {
		part(fmt.Sprintf("The %s (%s) at %s", s.By, s.Act, s.Time), s.Text)
	}
	_, err = io.WriteString(c.stdout, text.String())
	return err
}

// judgeText says who judges, how it has ruled, and what its silence would mean.
func judgeText(d taskview.Detail) string {
	j, r := d.Task.Judge, ptr.OrZero(d.JudgeRecord)
	if j == nil {
		return ""
	}
	outcome := map[string]string{"pay": "the worker is paid", "refund": "the poster is refunded"}[j.IfSilent]
	return fmt.Sprintf("%s %s; has ruled %d to pay and %d to refund, and left %d; if it is silent for %s, %s",
		j.ID, shown(j.Name), r.RuledPay, r.RuledRefund, r.RuledNever, time.Duration(j.RulingSeconds)*time.Second, outcome)
}
