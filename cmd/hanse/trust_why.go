package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"hanse/ledger/identity"
	"hanse/node/trust"
	"hanse/reputation"
)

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
