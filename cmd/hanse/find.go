package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/reputation"
)

func findCommand(c *cli) *cobra.Command {
	var maxPrice *money.Amount
	var minScore, minSuccess float64
	var maxLatency time.Duration
	cmd := &cobra.Command{
		Use:   "find [CAPABILITY | WORDS...]",
		Short: "Search the network, best first; with nothing, list the capabilities on offer",
		RunE: func(cmd *cobra.Command, args []string) error {
			query := queryOf(cmd, "limit", "offset")
			query.Set("q", strings.Join(args, " "))
			query.Set("min_score", fmt.Sprint(minScore))
			query.Set("min_success", fmt.Sprint(minSuccess))
			query.Set("max_latency_ms", fmt.Sprint(ceilMillis(maxLatency)))
			if maxPrice != nil {
				query.Set("max_price_usd", maxPrice.Dollars())
			}
			page, err := ask[native.Page](cmd.Context(), c, http.MethodGet, "/v1/network/discover?"+query.Encode(), nil)
			if err := report(c, page, err, writePage); err != nil {
				return err
			}
			for _, failure := range page.OutsideErrors {
				c.note("A catalogue was left out: %s", inert(failure))
			}
			switch next := page.Offset + len(page.Agents) + len(page.Capabilities); {
			case page.Total == 0 && len(page.Outside) > 0:
			case len(page.Suggestions) > 0:
				c.note("No live agent matches. Try: %s", inert(strings.Join(page.Suggestions, ", ")))
			case page.Total == 0 && (maxPrice != nil || minScore > 0 || minSuccess > 0 || maxLatency > 0):
				c.note("No live agent matches within those bounds. Search without them to see each agent's figures.")
			case page.Total == 0 && len(args) == 0:
				c.note("Nothing is on offer yet.")
			case page.Total == 0:
				c.note("No live agent matches. `hanse find` alone lists the capabilities on offer.")
			case next < page.Total:
				c.note("There are more; add --offset %d.", next)
			}
			return nil
		},
	}
	cmd.Flags().Var(dollarsFlag(&maxPrice), "max-price", "leave out what costs more than this")
	cmd.Flags().Var(parsedFlag("SCORE", &minScore, reputation.ParseScore), "min-score", "leave out the unrated, and those below this score from 0 to 1")
	cmd.Flags().Var(parsedFlag("SHARE", &minSuccess, reputation.ParseShare), "min-success", "leave out the untried, and those with a smaller share of good calls, such as 95%")
	cmd.Flags().DurationVar(&maxLatency, "max-latency", 0, "leave out the untried, and those that typically take longer, such as 500ms")
	cmd.Flags().Int("limit", 20, "how many to show, up to 100")
	cmd.Flags().Int("offset", 0, "how many to skip")
	return cmd
}

// ceilMillis rounds up, since zero would mean no bound.
func ceilMillis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func writePage(w io.Writer, page native.Page) {
	writeHeading(w, len(page.Agents), "NAME\tCAPABILITY\tPRICE\tSUCCESS\tSOURCES\tLATENCY\tUPTIME\tSCORE\tAGENT\tDESCRIPTION")
	for _, hit := range page.Agents {
		p := hit.Performance
		fmt.Fprintf(w, "%s\t%s\t%s\t", inert(hit.Name), hit.Capability, offerPriceText(hit.Priced))
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t", p.SuccessText(), p.Sources, p.LatencyText(), p.UptimeText())
		fmt.Fprintf(w, "%s\t%s\t%.80s\n", scoreText(hit.Score), hit.Agent, inert(hit.Description))
	}
	writeHeading(w, len(page.Capabilities), "CAPABILITY\tAGENTS")
	for _, offer := range page.Capabilities {
		fmt.Fprintf(w, "%.100s\t%d\n", inert(offer.Capability), offer.Agents)
	}
	writeHeading(w, len(page.Outside), "\nOUTSIDE, UNRATED\tPRICE\tDESCRIPTION")
	for _, hit := range page.Outside {
		fmt.Fprintf(w, "%s %s\t%s\t%.80s\n", inert(hit.Method), inert(hit.URL), hit.Price, inert(hit.Description))
	}
}

func offerPriceText(p native.Priced) string {
	if p.Model != nil && p.Price > 0 {
		return tokenPriceText(p.Model)
	}
	if p.Ceiling && p.Price > 0 {
		return "up to " + p.Price.String()
	}
	return priceText(p.Price)
}

func priceText(price money.Amount) string {
	if price == 0 {
		return "free"
	}
	return price.String()
}

func scoreText(score *float64) string {
	if score == nil {
		return "unrated"
	}
	return fmt.Sprintf("%.3f", *score)
}

func (c *cli) showAgent(cmd *cobra.Command, args []string) error {
	only := append(args, "")[1]
	agent, err := ask[native.Agent](cmd.Context(), c, http.MethodGet, "/v1/network/agents/"+url.PathEscape(args[0])+"?capability="+url.QueryEscape(only), nil)
	if only != "" {
		agent.Capabilities = slices.DeleteFunc(agent.Capabilities, func(c native.Capability) bool { return !strings.HasPrefix(c.Capability+"@", only+"@") })
	}
	return report(c, agent, err, writeAgent)
}

func writeAgent(w io.Writer, a native.Agent) {
	fmt.Fprintf(w, "Name\t%s %s\nAbout\t%s\n", inert(a.Name), inert(a.Version), inert(a.Description))
	fmt.Fprintf(w, "Agent\t%s\nNode\t%s\nPay to\t%s\n", a.Agent, a.Node, a.PayTo)
	writeStanding(w, a.Reputation, a.Performance)
	for _, c := range a.Capabilities {
		fmt.Fprintf(w, "\n%s\n  About\t%s\n  Price\t%s\n", c.Capability, inert(c.Description), offerPriceText(c.Priced))
		fmt.Fprintf(w, "  Limits\t%s, %d at once, %d bytes of input\n", time.Duration(c.TimeoutMillis)*time.Millisecond, c.MaxConcurrent, c.MaxInputBytes)
		if c.Outlined {
			fmt.Fprintf(w, "  Schemas\thanse show %s %s\n", a.Agent, c.Capability)
			continue
		}
		writeRow(w, "  Input", cmp.Or(string(c.Input), "any JSON"))
		writeRow(w, "  Output", cmp.Or(string(c.Output), "any JSON"))
	}
}
