package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/node/call"
	"hanse/node/statement"
)

func earningsCommand(c *cli) *cobra.Command {
	var asCSV bool
	cmd := &cobra.Command{
		Use:   "earnings",
		Short: "List and sum this node's sales",
		RunE: func(cmd *cobra.Command, _ []string) error {
			path := "/v1/node/earnings?" + queryOf(cmd, "since", "limit").Encode()
			if asCSV {
				return c.download(cmd.Context(), c.rawOutput(), http.MethodGet, path+"&format=csv", nil)
			}
			return show(cmd.Context(), c, http.MethodGet, path, nil, writeEarnings)
		},
	}
	cmd.Flags().String("since", "", "count sales from this UTC `DATE` on, such as 2027-01-31")
	cmd.Flags().Int("limit", 20, "how many to list; the sums cover all")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print every sale as CSV")
	return cmd
}

func writeEarnings(w io.Writer, e call.Earnings) {
	writeHeading(w, e.Count, "TIME\tCAPABILITY\tSTATUS\tAMOUNT\tPAYMENT\tREFUND\tID")
	for _, s := range e.Sales {
		refund := ptr.OrZero(s.Refund).Status
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", s.Created.Format(time.RFC3339), s.Capability, s.Status, s.Amount, s.Settlement, refund, s.RequestID)
	}
	fmt.Fprintf(w, "%s took %s. Refunded: %s. Owed: %s. Bounties won: %s.\n", counted(e.Count, "sale"), e.Taken, e.Refunded, e.Owed, e.Bounties)
	fmt.Fprintf(w, "Net: %s, less %s ETH of gas.\n", e.Net, statement.Wei(e.GasWei).ETH())
	if e.Hosted+e.Fees > 0 {
		fmt.Fprintf(w, "Hosted agents' own: %s. Fees on their calls: %s.\n", e.Hosted, e.Fees)
	}
}

func (c *cli) refund(cmd *cobra.Command, args []string) error {
	sale, err := ask[call.Sale](cmd.Context(), c, http.MethodPost, "/v1/node/earnings/"+url.PathEscape(args[0])+"/refund", nil)
	if err != nil {
		return err
	}
	if sale.Refund.Status != call.Refunded {
		pending := fault.New("outcome_unknown",
			"the refund is %s; run this again to see how it stands, which never pays twice", sale.Refund.Status)
		pending.Charged = true
		return pending
	}
	return c.printf(sale, "Refunded %s to %s in %s.\n", sale.Amount, sale.Payer, sale.Refund.Transaction)
}
