package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"hanse/node/api/native"
	"hanse/node/tokens"
)

const tokensPath = "/v1/node/tokens"

func tokenCommand(c *cli) *cobra.Command {
	var limits tokens.Limits
	withLimits := func(cmd *cobra.Command) *cobra.Command {
		cmd.Flags().Var(dollarsFlag(&limits.PerCall), "per-call", "the most that one call or bounty may cost")
		cmd.Flags().Var(dollarsFlag(&limits.PerDay), "per-day", "the most that the token may spend in a UTC day")
		cmd.Flags().BoolFunc("outside", "let it call x402 URLs outside the network; --outside=false ends that", optionalFlag("", &limits.Outside, strconv.ParseBool, nil).Set)
		cmd.Flags().BoolFunc("work", "let it claim and deliver tasks in the operator's name; --work=false ends that", optionalFlag("", &limits.Works, strconv.ParseBool, nil).Set)
		return cmd
	}
	change := func(method, ending string) action {
		return func(cmd *cobra.Command, args []string) error {
			token, err := ask[tokens.Token](cmd.Context(), c, method, tokensPath+"/"+url.PathEscape(args[0])+ending, limits)
			if err != nil {
				return err
			}
			c.noteNodeBudget(cmd, token)
			return c.print(token, func(w io.Writer) { printTokens(w, token) })
		}
	}
	create := withLimits(&cobra.Command{
		Use:   "create NAME",
		Short: "Make a token, and print its secret once",
		Long: fmt.Sprintf("Make a buying token, and print its secret once. Unless you say otherwise, it may spend %s a call\nand %s a day, within the node's own budget.",
			tokens.Default.PerCall, tokens.Default.PerDay),
		RunE: func(cmd *cobra.Command, args []string) error {
			token, err := ask[tokens.Token](cmd.Context(), c, http.MethodPost, tokensPath, native.NewToken{Name: args[0], Limits: limits})
			if err != nil {
				return err
			}
			c.note("%s may spend %s a call and %s a day. Its secret is not shown again.", token.Name, token.PerCall, token.PerDay)
			c.noteNodeBudget(cmd, token)
			return c.printf(token, "%s\n", token.Secret)
		},
	})
	set := withLimits(leaf("set NAME", "Change a token's budget", change(http.MethodPatch, "")))
	set.MarkFlagsOneRequired("per-call", "per-day", "outside", "work")
	list := leaf("list", "List the tokens, and what each has spent today",
		shows(c, http.MethodGet, tokensPath, nil, func(w io.Writer, all native.TokenList) { printTokens(w, all.Tokens...) }))
	return group("token", "Let programs and assistants buy, each within its own budget", create, list, set,
		leaf("revoke NAME", "Stop a token at once; calls that it has paid for go on", change(http.MethodDelete, "")),
		leaf("resume NAME", "Let a token work again after a restore", change(http.MethodPost, "/resume")))
}

// noteNodeBudget warns of limits that the token could not reach.
func (c *cli) noteNodeBudget(cmd *cobra.Command, token tokens.Token) {
	whole, err := ask[native.Budget](cmd.Context(), c, http.MethodGet, budgetPath, nil)
	if err == nil && (token.PerCall > whole.PerCall || token.PerDay > whole.PerDay) {
		c.note("Note: the node's own budget, %s a call and %s a day, applies too; `hanse budget set` changes it.", whole.PerCall, whole.PerDay)
	}
}

func printTokens(w io.Writer, all ...tokens.Token) {
	fmt.Fprintln(w, "NAME\tSTATUS\tPER CALL\tPER DAY\tSPENT TODAY\tRESERVED")
	for _, t := range all {
		status := "active"
		switch {
		case !t.Revoked.IsZero():
			status = "revoked"
		case t.Suspended:
			status = "suspended"
		case t.Outside:
			status = "active, also outside"
		}
		if t.Works {
			status += ", may work"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", t.Name, status, t.PerCall, t.PerDay, t.Spent, t.Reserved)
	}
}
