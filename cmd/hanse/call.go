package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/reputation"
)

func callCommand(c *cli) *cobra.Command {
	var purchase native.Purchase
	var request requestFlags
	var output string
	var maxLatency time.Duration
	cmd := &cobra.Command{
		Use:   "call CAPABILITY|AGENT|URL --input JSON",
		Short: "Pick a seller, pay, and print the result",
		Long: "Call the best seller of a capability whose schema fits the input, or one agent by its id or name, or any x402 URL.\n" +
			"The call goes on if this command is stopped, and a paid one if the node is; `hanse calls` picks it up.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			purchase.Target = args[0]
			purchase.MaxLatencyMillis = uint32(min(max(ceilMillis(maxLatency), 0), math.MaxUint32))
			if err := request.fill(cmd.Context(), c, &purchase.Order); err != nil {
				return err
			}
			if purchase.DryRun {
				return c.plan(cmd.Context(), purchase)
			}
			var over bool
			if purchase.ID == "" {
				done := c.nameCall(&purchase.Order)
				defer func() { done(over) }()
			}
			over, err = c.receive(cmd.Context(), purchase.ID, output, http.MethodPost, "/v1/node/calls", purchase)
			return err
		},
	}
	flags := cmd.Flags()
	request.add(flags)
	flags.StringVar(&output, "output", "", outputUsage)
	flags.StringVar(&purchase.Capability, "capability", "", "which of an agent's capabilities to call")
	flags.StringVar(&purchase.ID, "id", "", "a `KEY` for this call: the same key never pays twice, and gets the first result")
	flags.Var(dollarsFlag(&purchase.MaxPrice), "max-price", "pay no more than this; the budget applies too")
	flags.Float64Var(&purchase.MinScore, "min-score", 0, "call only a rated seller with at least this `SCORE`, from 0 to 1")
	flags.Var(parsedFlag("SHARE", &purchase.MinSuccess, reputation.ParseShare), "min-success", "call only a seller with at least this share of good calls, such as 95%")
	flags.DurationVar(&maxLatency, "max-latency", 0, "call only a seller that typically answers within this, such as 500ms")
	flags.BoolVar(&purchase.Failover, "failover", false, "the call is safe to repeat: after a failure that cost nothing, try the next seller")
	flags.Var(dollarsFlag(&purchase.MaxTotal), "max-total", "as --failover, and also after paid failures, while all tries together cost at most this")
	flags.BoolVar(&purchase.Detach, "detach", false, "print the call's id once it is placed, and do not wait for its result")
	flags.BoolVar(&purchase.DryRun, "dry-run", false, "say who would be called and for how much, and pay nothing")
	flags.StringVar(&purchase.Pay, "pay", "", "the payment scheme: auto (the default), exact or channel")
	flags.BoolVar(&purchase.Escrow, "escrow", false, "have a house hold the price: it pays for a result that fits the schema in time, and else refunds")
	flags.Var(houseFlag(&purchase.House), "house", "the house to hold the price; implies --escrow")
	cmd.MarkFlagsMutuallyExclusive("input", "body")
	cmd.MarkFlagsMutuallyExclusive("detach", "output")
	return cmd
}

const outputUsage = "save the result to this `FILE`; an interrupted download goes on where it stopped"

func (c *cli) plan(ctx context.Context, purchase native.Purchase) error {
	return show(ctx, c, http.MethodPost, "/v1/node/calls", purchase, func(w io.Writer, plan call.Plan) {
		if call.IsURL(purchase.Target) {
			fmt.Fprintf(w, "Would call\t%s %s\nPrice\t%s\nNote\t%s\n", plan.Capability, inert(plan.Name), priceText(plan.Price), call.OutsideNotice)
			return
		}
		fmt.Fprintf(w, "Would call\t%s of %s\nAgent\t%s\nScore\t%s\nPrice\t%s\n", plan.Capability, inert(plan.Name), plan.Agent, scoreText(plan.Score), priceText(plan.Price))
	})
}

// mayHavePaid is for a command that lost its node while money could move.
func mayHavePaid(err error, id string) error {
	if !fault.Is(err, native.LostNode) {
		return err
	}
	unknown := fault.New("outcome_unknown",
		"%v\nMoney may have moved. Once the node is running, repeat the command with --id %s, which never pays twice.", err, quoted(id))
	unknown.Charged, unknown.Details = true, map[string]string{"id": id}
	return unknown
}

func callPath(id string) string { return "/v1/node/calls/" + url.PathEscape(id) }

func callsCommand(c *cli) *cobra.Command {
	var limit int
	var output string
	var now bool
	cmd := &cobra.Command{
		Use:   "calls [ID]",
		Short: "List this node's calls, or wait for the result of one",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				path := callPath(args[0])
				if now {
					path += "?wait=0"
				}
				_, err := c.receive(cmd.Context(), args[0], output, http.MethodGet, path, nil)
				return err
			}
			return show(cmd.Context(), c, http.MethodGet, fmt.Sprint("/v1/node/calls?limit=", limit), nil, func(w io.Writer, history native.History) {
				fmt.Fprintln(w, "ID\tTIME\tCAPABILITY\tSTATUS\tAMOUNT\tPAYMENT\tREFUND\tAGENT")
				for _, s := range history.Calls {
					fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", s.ID, s.Created.Format(time.RFC3339), s.Capability, s.Status,
						priceText(s.Amount), s.Settlement, s.Refund, api.AgentText(s.Agent))
				}
			})
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 20, "how many to list")
	cmd.Flags().StringVar(&output, "output", "", outputUsage)
	cmd.Flags().BoolVar(&now, "no-wait", false, "say how the call stands, and do not wait for it")
	return cmd
}
