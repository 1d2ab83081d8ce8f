package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/node/trust"
	"hanse/reputation"
)

func rateCommand(c *cli) *cobra.Command {
	var report reputation.Report
	cmd := &cobra.Command{
		Use:   "rate AGENT pass|fail|timeout",
		Short: "Publish your own verdict on an agent",
		Long: "Publish a signed verdict. A pass vouches for the agent, so that its own reports count here.\n" +
			"A later pass or fail replaces it. The verdict and its notes are public for ever.",
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return fault.New("bad_request", "give a verdict too: `hanse rate %.60s pass`, or fail, or timeout", args[0])
			}
			report.Result = reputation.Result(strings.ToLower(args[1]))
			return show(cmd.Context(), c, http.MethodPost, trustPath(args[0])+"/verdicts", report, func(w io.Writer, why trust.Why) {
				fmt.Fprintf(w, "Rated %s: %s. Its score here is now %s.\n", fullName(why, why.Agent), report.Result, scoreText(why.Shown()))
			})
		},
	}
	flags := cmd.Flags()
	flags.Var(optionalFlag("SCORE", &report.Coherence, reputation.ParseScore, nil), "coherence", "how good its work was, from 0 to 1")
	flags.StringVar(&report.Notes, "notes", "", "public `TEXT` on what you saw")
	flags.StringSliceVar(&report.Findings.Confirmed, "confirm", nil, "a `CAPABILITY` that you saw work; may be repeated")
	flags.BoolVar(&report.Findings.SafetyIssues, "unsafe", false, "it did something unsafe or unauthorised")
	return cmd
}
