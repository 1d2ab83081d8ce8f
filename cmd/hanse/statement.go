package main

import (
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"hanse/node/statement"
)

// mostSums is how many services, and how many counterparties, the text of a statement lists.
const mostSums = 10

func statementCommand(c *cli) *cobra.Command {
	var asCSV bool
	cmd := &cobra.Command{
		Use:   "statement",
		Short: "List and sum every change to this node's USDC, and tie it to the chain",
		RunE: func(cmd *cobra.Command, _ []string) error {
			query := queryOf(cmd, "since", "until", "limit")
			if (asCSV || c.json) && !cmd.Flags().Changed("limit") {
				query.Del("limit")
			}
			if asCSV {
				query.Set("format", "csv")
			}
			path := "/v1/node/statement?" + query.Encode()
			if asCSV || c.json {
				return c.download(cmd.Context(), c.rawOutput(), http.MethodGet, path, nil)
			}
			s, err := ask[statement.Statement](cmd.Context(), c, http.MethodGet, path, nil)
			if s.Problem != "" {
				c.note("The statement may lack the newest transfers: %s.", s.Problem)
			}
			return report(c, s, err, writeStatement)
		},
	}
	cmd.Flags().String("since", "", "start with this UTC `DATE`, such as 2027-01-01")
	cmd.Flags().String("until", "", "end with this UTC `DATE`, which is included")
	cmd.Flags().Int("limit", 20, "how many of the newest lines to list; --json and --csv list all unless this is given")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print the lines, and each day's gas, as CSV")
	return cmd
}

func writeStatement(w io.Writer, s statement.Statement) {
	writeHeading(w, len(s.Lines), "TIME\tKIND\tUSDC\tIN\tSERVICE\tCOUNTERPARTY")
	for _, l := range s.Lines {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", l.Time.Format(time.RFC3339), l.Kind, l.Amount.Dollars(), l.Account, inert(l.Service), l.Party)
	}
	if len(s.Lines) < s.Count {
		fmt.Fprintf(w, "These are the newest of %d lines; --csv lists them all.\n", s.Count)
	}
	writeSums(w, "KIND", s.ByKind, len(s.ByKind))
	writeSums(w, "SERVICE", s.ByService, mostSums)
	writeSums(w, "COUNTERPARTY", s.ByParty, mostSums)
	fmt.Fprintf(w, "\nOpening\t%s USDC\nClosing\t%s USDC\nGas\t%s ETH\n", s.Opening.Dollars(), s.Closing.Dollars(), s.Gas.ETH())
	fmt.Fprintf(w, "Wallet\t%s USDC at block %d\n", s.Balance.Dollars(), s.Block)
	if s.Unconfirmed != 0 {
		fmt.Fprintf(w, "In later blocks\t%s USDC\n", s.Unconfirmed.Dollars())
	}
	if s.InChannels != 0 {
		fmt.Fprintf(w, "In channels\t%s USDC\n", s.InChannels.Dollars())
	}
}

// writeSums lists the sums that are furthest from zero, if there are too many.
func writeSums(w io.Writer, heading string, sums []statement.Sum, most int) {
	if len(sums) == 0 {
		return
	}
	left := len(sums) - most
	if left > 0 {
		sums = statement.Largest(sums, most)
	}
	fmt.Fprintf(w, "\n%s\tLINES\tUSDC\n", heading)
	for _, sum := range sums {
		fmt.Fprintf(w, "%s\t%d\t%s\n", inert(sum.Name), sum.Count, sum.Amount.Dollars())
	}
	if left > 0 {
		fmt.Fprintf(w, "and %d more, which --json lists\n", left)
	}
}
