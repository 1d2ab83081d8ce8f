package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/market/host"
	"hanse/node/market/houses"
)

func houseCommand(c *cli) *cobra.Command {
	status := func(method string, body any) action {
		return shows(c, method, "/v1/node/house", body, writeHouseStatus)
	}
	return group("house", "Audit any house, or run this one", houseAuditCommand(c),
		leaf("withdraw", "Move money that was sent to this house's wallet by mistake to the node's wallet; no deposit is touched", c.withdrawSurplus),
		leaf("status", "Show what this house holds, and each stuck payment with what to do about it", status(http.MethodGet, nil)),
		leaf("pause", "Take no new deposits; releases and refunds go on", status(http.MethodPatch, native.HousePause{Paused: true})),
		leaf("resume", "Take deposits again", status(http.MethodPatch, native.HousePause{})),
	)
}

func (c *cli) withdrawSurplus(cmd *cobra.Command, _ []string) error {
	surplus, err := ask[houses.Surplus](cmd.Context(), c, http.MethodPost, "/v1/node/house/withdrawals", nil)
	if err != nil {
		return err
	}
	if surplus.State != escrow.Settled {
		return fault.New("outcome_unknown", "the transfer of %s is %s; run this again", surplus.Amount, surplus.State)
	}
	return c.printf(surplus,
		"Moved %s to the node's wallet in %s. `hanse wallet send` can return it.\n", surplus.Amount, surplus.Transaction)
}

// namedHouses reads peer ids, where "self" is the folder's node.
func (c *cli) namedHouses(given []string) ([]identity.NodeKey, error) {
	if i := slices.Index(given, "self"); i >= 0 {
		keys, err := c.folder().Keys()
		if err != nil {
			return nil, err
		}
		given[i] = identity.NodeOf(keys.Node).String()
	}
	return config.Tasks{Houses: given}.HousesOr(nil)
}

func writeHouseStatus(w io.Writer, s host.Status) {
	deposits, balance := "taken", "unknown: the chain cannot be read"
	if s.Closed != "" {
		deposits = "not taken: " + s.Closed
	}
	if s.Balance != nil {
		balance = s.Balance.String()
	}
	fmt.Fprintf(w, "Deposits\t%s\nWallet\t%s\nBalance\t%s\nOwed\t%s, for %s\nUnder way\t%d\nStuck\t%d\n",
		deposits, s.Wallet, balance, s.Owed, counted(s.Held, "task"), s.Moving, len(s.Stuck))
	for _, stuck := range s.Stuck {
		fmt.Fprintf(w, "\n%s of %s for %s, since %s (%s)\n  %s\n", stuck.Leg, stuck.Amount, stuck.Task, stuck.Since.Format(time.RFC3339), stuck.Code, inert(stuck.Advice))
	}
}

func houseAuditCommand(c *cli) *cobra.Command {
	var full bool
	cmd := &cobra.Command{
		Use:   "audit [HOUSE]",
		Short: "Set what a house owes against what it holds, and check its payouts; exit 1 if it fails",
		Long:  "Audit the house with this peer id, or else the first that this node trusts. The house need not be running.",
		RunE: func(cmd *cobra.Command, args []string) error {
			path := "/v1/node/houses/" + url.PathEscape(cmp.Or(append(args, "default")...)) + "/audit?full=" + strconv.FormatBool(full)
			a, err := ask[houses.Audit](cmd.Context(), c, http.MethodGet, path, nil)
			if err == nil && !a.Answered {
				c.note("The house does not answer, so this covers its chain as far as peers hold it.")
			}
			err = report(c, a, err, func(w io.Writer, a houses.Audit) {
				fmt.Fprintf(w, "House\t%s\nWallet\t%s\nAt block\t%d\nBalance\t%s\nOwed\t%s\nDeposits\t%d held, %d released, %d refunded\n",
					a.House, a.Wallet, a.Block, a.Balance, a.Owed, a.Held, a.Released, a.Refunded)
				advice := "Add --full to read them all."
				if full {
					advice = "Its RPC lags, or has pruned them."
				}
				if a.Untraced > 0 {
					fmt.Fprintf(w, "Untraced\t%s, whose transfers this node has not read. %s\n", counted(a.Untraced, "deposit"), advice)
				}
				if a.OK {
					fmt.Fprintln(w, "Audit\tpassed")
				}
				for _, finding := range a.Findings {
					fmt.Fprintf(w, "FAILED\t%s: %s %s\n", finding.Code, finding.Message, finding.Task)
				}
			})
			return exitUnless(a.OK, err)
		},
	}
	cmd.Flags().BoolVar(&full, "full", false, "read every transfer that the house ever made, not a sample; it takes four RPC calls for each deposit, and keeps its progress")
	return cmd
}
