package main

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// commands makes the top-level commands.
func commands(c *cli) []*cobra.Command {
	return []*cobra.Command{
		demoCommand(c), devnetCommand(c), faucetCommand(c),
		initCommand(c), checkCommand(c), publishCommand(c), replicaCommand(c), earningsCommand(c),
		findCommand(c), callCommand(c), callsCommand(c), budgetCommand(c), tokenCommand(c), mcpCommand(c),
		taskCommand(c), receiptCommand(c), messageCommand(c),
		walletCommand(c), channelsCommand(c), statementCommand(c),
		trustCommand(c), rateCommand(c), blockCommand(c),
		runCommand(c), backupCommand(c), restoreCommand(c),
		networkCommand(c), bootstrapCommand(c), verifierCommand(c), houseCommand(c), ledgerCommand(c),
		deskCommand(c), modelCommand(c), toplocCommand(c),
		leaf("console", "Print a one-time link that signs you in to the web console", c.showConsoleLink),
		leaf("ready", "Exit 0 if the node is ready for work, for a container's health check", c.checkReady),
		leaf("version", "Print this program's version", c.showVersion),
		leaf("unpublish AGENT", "Withdraw a service, by its agent id or name", c.unpublish),
		leaf("show AGENT [CAPABILITY]", "Show an agent's manifest, schemas and standing, by its id or name", c.showAgent),
		leaf("unblock AGENT|PEER_ID|WALLET", "Lift a block, your own or one from the network's list", c.setBlock(http.MethodDelete, nil)),
		leaf("status", "Show the node's peers, services and unsettled payments", shows(c, http.MethodGet, "/v1/node/status", nil, writeStatus)),
		leaf("doctor", "Say why the node cannot be reached, found or paid", c.examine,
			"Ask peers and the chain about this node, and say what to do. It exits 1 if a check fails."),
		leaf("refund ID", "Pay back a failed call from this node's wallet, once", c.refund,
			"A failed call is refunded by itself where the node's wallet was paid. Where --payout named another",
			"wallet the refund is owed, and this pays it. `hanse status` and `hanse earnings` show the ids."),
	}
}

// action is what a command does.
type action = func(cmd *cobra.Command, args []string) error

// leaf is a command with no flags of its own. Its own help shows the long lines, if there are any, in place of short.
func leaf(use, short string, run action, long ...string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Long: strings.Join(long, "\n"), RunE: run}
}

// group is a command that only holds others. A word that names none of them is an error.
func group(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := leaf(name, short, func(cmd *cobra.Command, _ []string) error { return cmd.Help() })
	cmd.AddCommand(children...)
	return cmd
}

// usageWord is an optional argument in brackets, or any other word.
var usageWord = regexp.MustCompile(`\[.*?\]|\S+`)

// requireArguments holds each command under parent to the arguments in its usage line, unless it has a rule of its own.
func requireArguments(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Args == nil {
			cmd.Args = func(_ *cobra.Command, args []string) error { return argumentsOf(cmd.Use)(cmd, args) }
		}
		requireArguments(cmd)
	}
}

// argumentsOf reads a usage line such as "add AGENT [PEER_ID...] --flag VALUE".
func argumentsOf(use string) cobra.PositionalArgs {
	use, _, _ = strings.Cut(use, " --")
	most := len(usageWord.FindAllString(use, -1)) - 1
	least := most - strings.Count(use, "[")
	switch {
	case strings.Contains(use, "..."):
		return cobra.MinimumNArgs(least)
	case most == 0:
		return cobra.NoArgs
	case least == most:
		return cobra.ExactArgs(most)
	case least == 0:
		return cobra.MaximumNArgs(most)
	}
	return cobra.RangeArgs(least, most)
}
