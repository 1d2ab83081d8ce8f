package main

import (
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// commands makes the top-level commands.
func commands(c *cli) []*cobra.Command {
	return []*cobra.Command{
		demoCommand(c), devnetCommand(c), faucetCommand(c),
		initCommand(c), checkCommand(c), publishCommand(c), unpublishCommand(c), replicaCommand(c), earningsCommand(c), refundCommand(c),
		findCommand(c), showCommand(c), callCommand(c), callsCommand(c), budgetCommand(c), tokenCommand(c), mcpCommand(c),
		taskCommand(c), receiptCommand(c), messageCommand(c),
		walletCommand(c), channelsCommand(c), statementCommand(c),
		trustCommand(c), rateCommand(c), blockCommand(c), unblockCommand(c),
		runCommand(c), statusCommand(c), doctorCommand(c), readyCommand(c), consoleCommand(c), backupCommand(c), restoreCommand(c), versionCommand(c),
		networkCommand(c), bootstrapCommand(c), verifierCommand(c), houseCommand(c), ledgerCommand(c),
		deskCommand(c), modelCommand(c), toplocCommand(c),
	}
}

// action is what a command does.
type action = func(cmd *cobra.Command, args []string) error

// leaf is a command with no flags of its own and one line of help.
func leaf(use, short string, run action) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, RunE: run}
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
