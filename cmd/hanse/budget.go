package main

import (
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"hanse/node/api/native"
)

const budgetPath = "/v1/node/budget"

func budgetCommand(c *cli) *cobra.Command {
	var limits native.NewLimits
	set := leaf("set", "Change the spending limits", shows(c, http.MethodPatch, budgetPath, &limits, writeBudget))
	set.Flags().Var(dollarsFlag(&limits.PerCall), "per-call", "the most that one call may cost")
	set.Flags().Var(dollarsFlag(&limits.PerDay), "per-day", "the most that calls may cost in a UTC day")
	set.MarkFlagsOneRequired("per-call", "per-day")
	cmd := leaf("budget", "Show what the node has spent, reserved and left today", shows(c, http.MethodGet, budgetPath, nil, writeBudget))
	cmd.AddCommand(set)
	return cmd
}

func writeBudget(w io.Writer, b native.Budget) {
	fmt.Fprintf(w, "Per call\t%s\nPer UTC day\t%s\n", b.PerCall, b.PerDay)
	fmt.Fprintf(w, "Spent today\t%s\nReserved\t%s\nLeft\t%s\n", b.Spent, b.Reserved, b.Remaining)
	if b.Locked > 0 {
		fmt.Fprintf(w, "Locked in channels\t%s\n", b.Locked)
	}
}
