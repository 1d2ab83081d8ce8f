package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"hanse/escrow/wallet"
	"hanse/internal/dev/devchain"
	"hanse/internal/dev/devnet"
	"hanse/internal/fault"
	"hanse/node"
)

func devnetCommand(c *cli) *cobra.Command {
	var options devnet.Options
	cmd := &cobra.Command{
		Use:   "devnet",
		Short: "Run a local network with play money until interrupted",
		Long: "Run node processes and a chain with play money, on loopback, until interrupted.\n" +
			"The nodes live in --dir, by default ./devnet. Each start makes them anew.",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.Dir = "devnet"
			if cmd.Flags().Changed("dir") {
				options.Dir = c.dir
			}
			if options.Program, err = os.Executable(); err != nil {
				return err
			}
			d, err := devnet.Start(cmd.Context(), options)
			if err != nil {
				return err
			}
			if err = c.print(d, func(w io.Writer) { writeDevnet(w, d, options.Dir) }); err == nil {
				<-cmd.Context().Done()
			}
			return errors.Join(err, d.Stop())
		},
	}
	cmd.Flags().IntVar(&options.Nodes, "nodes", 3, "how many nodes to run")
	cmd.Flags().DurationVar(&options.BlockTime, "block-time", 0, "the time between blocks, such as 2s; by default each payment is sealed at once")
	cmd.Flags().BoolVar(&options.Provider, "provider", false, "make node1 a provider for the desk; it downloads the model if need be")
	settings(cmd.Flags(), "nodes", "block-time")
	return cmd
}

func writeDevnet(w io.Writer, d *devnet.Devnet, dir string) {
	fmt.Fprintf(w, "The devnet is up; Ctrl-C stops it. Each node's wallet holds %s of play money.\n\n", devnet.Funds)
	for _, n := range d.Nodes {
		fmt.Fprintf(w, "--dir %s\t%s\n", quoted(filepath.Join(dir, filepath.Base(n.Dir))), n.API)
	}
	fmt.Fprintf(w, "stand-in Xahau ledger\t%s\ndesk\t%s\n", d.Xahau.WS, d.Xahau.API)
	fmt.Fprintf(w, "chain\t%s\n\nSpare accounts are in %s. To add a node by hand:\n", d.EVM.RPC, filepath.Join(dir, devnet.InfoFile))
	fmt.Fprintf(w, "  hanse run --dir mine --join %s\n  hanse faucet --dir mine\n", d.Ticket)
}

func faucetCommand(c *cli) *cobra.Command {
	amount := new(devnet.Funds)
	cmd := &cobra.Command{
		Use:   "faucet [ADDRESS]",
		Short: "Give play money and gas to a node that joined a devnet, or to any address there",
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := c.folder().Network(); err != nil {
				return err
			}
			settings, badSettings := c.folder().Config()
			keys, badKeys := c.folder().Keys()
			chain, badChain := node.ChainOf(c.folder(), settings.Payments)
			if err := errors.Join(badSettings, badKeys, badChain); err != nil {
				return err
			}
			if chain == nil {
				return wallet.ErrNoChain
			}
			grants := devnet.Grants(keys, *amount)
			if len(args) == 1 {
				to, err := wallet.ParseRecipient(args[0], chain)
				if err != nil {
					return err
				}
				grants = []devchain.Grant{{Address: to, USDC: *amount, Gas: true}}
			}
			if err := devchain.Fund(cmd.Context(), *chain, grants...); err != nil {
				return fault.New("no_faucet", "%v", err)
			}
			return c.printf(map[string]any{"address": grants[0].Address.Hex(), "amount_atomic": amount},
				"Gave %s of play money to %s, and gas.\n", amount, grants[0].Address)
		},
	}
	cmd.Flags().Var(dollarsFlag(&amount), "amount", "how much play money")
	return cmd
}
