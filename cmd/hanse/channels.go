package main

import (
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"hanse/escrow/channel"
	"hanse/internal/fault"
	"hanse/node/api/native"
)

func channelsCommand(c *cli) *cobra.Command {
	write := func(w io.Writer, list native.Channels) { writeChannels(w, list.Channels, "This node has no channels.") }
	cmd := leaf("channels", "List the payment channels that this node buys and sells on", shows(c, http.MethodGet, "/v1/node/channels", nil, write))
	cmd.AddCommand(closeChannelsCommand(c))
	return cmd
}

func closeChannelsCommand(c *cli) *cobra.Command {
	var asked native.Closing
	cmd := &cobra.Command{
		Use:   "close [CHANNEL]",
		Short: "Pay the seller what is owed, and return the rest of the deposit",
		RunE: func(cmd *cobra.Command, args []string) error {
			if asked.All == (len(args) == 1) {
				return fault.New("bad_request", "name one channel from `hanse channels`, or pass --all")
			}
			if len(args) == 1 {
				asked.Channel = args[0]
			}
			list, err := ask[native.Channels](cmd.Context(), c, http.MethodPost, "/v1/node/channels/close", asked)
			if err != nil {
				return err
			}
			if err := whyStillOpen(list); err != nil {
				return err
			}
			return c.print(list, func(w io.Writer) { writeChannels(w, list.Channels, "No channel is open.") })
		},
	}
	cmd.Flags().BoolVar(&asked.All, "all", false, "close every open channel")
	cmd.Flags().BoolVar(&asked.Force, "force", false, "if a seller does not answer, start a withdrawal now and not after an hour; that needs ETH")
	return cmd
}

// whyStillOpen is the error of a close that left a channel neither closed nor on its way out.
func whyStillOpen(list native.Channels) error {
	stuck := slices.DeleteFunc(slices.Clone(list.Channels), func(c channel.Summary) bool {
		return c.Problem == "" || c.Role == channel.Buyer && c.Status == channel.Withdrawing
	})
	if len(stuck) == 0 {
		return nil
	}
	next := "run this again later"
	if stuck[0].Role == channel.Buyer {
		next = "the node keeps trying, and withdraws without the seller after an hour, or at once with --force"
	}
	failure := fault.New("channel_stuck", "%d of %s did not close; %s. Channel %.12s: %s",
		len(stuck), counted(len(list.Channels), "channel"), next, stuck[0].ID.Hex(), stuck[0].Problem)
	failure.Details = list
	return failure
}

func writeChannels(w io.Writer, channels []channel.Summary, none string) {
	if len(channels) == 0 {
		fmt.Fprintln(w, none)
		return
	}
	fmt.Fprintln(w, "CHANNEL\tROLE\tWITH\tSTATUS\tDEPOSIT\tCHARGED\tCLAIMED")
	for _, c := range channels {
		other := c.PayTo
		if c.Role == channel.Seller {
			other = c.Payer
		}
		fmt.Fprintf(w, "%.12s\t%s\t%s\t%s\t%s\t%s\t%s\n", c.ID.Hex(), c.Role, other, c.Status, c.Deposit.Dollars(), c.Charged.Dollars(), c.Claimed.Dollars())
	}
	for _, c := range channels {
		if c.Problem != "" {
			fmt.Fprintf(w, "%.12s: %s\n", c.ID.Hex(), inert(c.Problem))
		}
		if c.Stolen > 0 {
			fmt.Fprintf(w, "%.12s: the seller claimed %s more than its receipts\n", c.ID.Hex(), c.Stolen)
		}
	}
}
