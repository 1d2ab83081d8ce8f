package main

import (
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"hanse/node/api/native"
)

func budgetCommand(c *cli) *cobra.Command {
	show := func(cmd *cobra.Command, method string, body any) error {
		b, err := ask[native.Budget](cmd.Context(), c, method, "/v1/node/budget", body)
		if err != nil {
			return err
		}
		return c.print(b, func(w io.Writer) {
			fmt.Fprintf(w, "Per call\t%s\nPer UTC day\t%s\n", b.PerCall, b.PerDay)
			fmt.Fprintf(w, "Spent today\t%s\nReserved\t%s\nLeft\t%s\n", b.Spent, b.Reserved, b.Remaining)
			if b.Locked > 0 {
				fmt.Fprintf(w, "Locked in channels\t%s\n", b.Locked)
			}
		})
	}
	cmd := &cobra.Command{
		Use:   "budget",
		Short: "Show what the node has spent, reserved and left today",
		RunE:  func(cmd *cobra.Command, _ []string) error { return show(cmd, http.MethodGet, nil) },
	}
	var limits native.NewLimits
	set := &cobra.Command{
		Use:   "set",
		Short: "Change the spending limits",
		RunE:  func(cmd *cobra.Command, _ []string) error { return show(cmd, http.MethodPatch, limits) },
	}
	set.Flags().Var(dollarsFlag(&limits.PerCall), "per-call", "the most that one call may cost")
	set.Flags().Var(dollarsFlag(&limits.PerDay), "per-day", "the most that calls may cost in a UTC day")
	set.MarkFlagsOneRequired("per-call", "per-day")
	cmd.AddCommand(set)
	return cmd
}
