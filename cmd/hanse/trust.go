package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/trust"
	"hanse/reputation"
)

func trustPath(agent string) string { return "/v1/node/trust/" + url.PathEscape(agent) }

func trustCommand(c *cli) *cobra.Command {
	return group("trust", "Choose whom trust starts at, and see what lies behind a score",
		leaf("add AGENT", "Pin an agent: trust it as you trust the network's anchors, in public", c.aboutAgent(http.MethodPut, writePinned)),
		leaf("remove AGENT", "Unpin an agent, or stop trusting one of the network's anchors", c.aboutAgent(http.MethodDelete, writeUnpinned)),
		leaf("why AGENT", "Show the paths and reports behind an agent's score", c.aboutAgent(http.MethodGet, writeWhy)),
		leaf("list", "List the agents that trust starts at", shows(c, http.MethodGet, "/v1/node/trust", nil, writePreTrust)),
	)
}

func (c *cli) aboutAgent(method string, write func(io.Writer, trust.Why)) action {
	return func(cmd *cobra.Command, args []string) error {
		why, err := ask[trust.Why](cmd.Context(), c, method, trustPath(args[0]), nil)
		if _, known := why.Names[why.Agent]; err == nil && !known {
			c.note("No chain that this node holds shows that agent. Check the id.")
		}
		return report(c, why, err, write)
	}
}

func writePinned(w io.Writer, why trust.Why) {
	fmt.Fprintf(w, "Pinned %s. Its reports now count here as much as your own, and you vouch for it in public.\n", fullName(why, why.Agent))
}

func writeUnpinned(w io.Writer, why trust.Why) {
	fmt.Fprintf(w, "Unpinned %s. Its score here is now %s.\n", fullName(why, why.Agent), scoreText(why.Shown()))
}

func writePreTrust(w io.Writer, list trust.PreTrust) {
	fmt.Fprintln(w, "WHY\tAGENT\tNAME")
	for _, root := range list.Agents {
		fmt.Fprintf(w, "%s\t%s\t%s\n", root.Reason, root.Agent, inert(root.Name))
	}
}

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

func writeStanding(w io.Writer, s reputation.Score, p reputation.Performance) {
	text := scoreText(s.Shown())
	if s.SafetyFlags > 0 {
		text += fmt.Sprintf(", reported unsafe by %d", s.SafetyFlags)
	}
	if s.Suspended {
		text += ", suspended"
	}
	fmt.Fprintf(w, "Record\t%s\nScore\t%s\n", p.Summary(), text)
}

// nameOf quotes a name beside the id, since anyone can take any name, even "you".
func nameOf(why trust.Why, id identity.AgentID, idText string) string {
	switch {
	case id == why.Self:
		return "you"
	case why.Names[id] == "":
		return idText
	}
	return fmt.Sprintf("%.40q %s", inert(why.Names[id]), idText)
}

func fullName(why trust.Why, id identity.AgentID) string { return nameOf(why, id, id.String()) }

func shortName(why trust.Why, id identity.AgentID) string {
	return nameOf(why, id, id.String()[:len(identity.AgentPrefix)+8])
}

func writeWhy(w io.Writer, why trust.Why) {
	fmt.Fprintf(w, "Agent\t%s\n", fullName(why, why.Agent))
	writeStanding(w, why.Score, why.Performance)
	if parts := why.Breakdown; why.Rated {
		fmt.Fprintf(w, "Made of\traw %.3f × confidence %.3f + %.2f × tasks %.3f\n", why.Raw, why.Confidence, reputation.Weights.TaskCompletion, parts.TaskCompletion)
		fmt.Fprintf(w, "Raw\tpass rate %.2f, coherence %.2f, uptime %.2f, capabilities %.2f, contribution %.2f, penalty %.2f\n",
			parts.PassRate, parts.Coherence, parts.Uptime, parts.Confirmation, parts.Contribution, why.Penalty)
	}
	fmt.Fprintf(w, "Its reports\t%s\n", voiceText(why))
	writeHeading(w, len(why.Path), "\nStrongest path")
	for _, step := range why.Path {
		fmt.Fprintf(w, "  %s → %s\t%s\n", shortName(why, step.Author), shortName(why, step.Target), step.Summary())
	}
	writeReports(w, why)
	fmt.Fprintf(w, "\n%s\n", why.Advice)
}

func voiceText(why trust.Why) string {
	switch {
	case why.PreTrusted:
		return "count in full: it is pre-trusted"
	case why.Voice == reputation.Counted:
		return fmt.Sprintf("count %.3g times as much as yours", why.Trust)
	}
	return why.Voice.Reason()
}

func writeReports(w io.Writer, why trust.Why) {
	writeHeading(w, len(why.Reports), "\nReports on it")
	for _, report := range why.Reports {
		fmt.Fprintf(w, "  %s: %s, last on %s\n    %s\n", fullName(why, report.Author), report.Summary(), report.Last.Format(time.DateOnly), weightText(why, report))
	}
	unlisted := -len(why.Reports)
	for _, count := range why.Authors {
		unlisted += count
	}
	if unlisted > 0 {
		fmt.Fprintf(w, "  and %d more authors; of all of them, %d count\n", unlisted, why.Authors[reputation.Counted])
	}
}

func weightText(why trust.Why, report reputation.Testimonial) string {
	if report.Hearing != reputation.Counted {
		return report.Hearing.Reason()
	}
	weight := fmt.Sprintf("%.1f%% of the weight", 100*report.Share)
	if !report.Pinned && report.Verdict == "" && report.Calls == report.Jobs && report.Jobs == (reputation.Counts{}) {
		weight = "probes count for uptime and capabilities only"
	}
	if len(report.Through) == 0 {
		return weight + "; pre-trusted"
	}
	var path []string
	for _, id := range report.Through {
		path = append(path, shortName(why, id))
	}
	return weight + "; trusted through " + strings.Join(path, " → ")
}
