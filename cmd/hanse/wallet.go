package main

import (
	"cmp"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"os"

	"github.com/ethereum/go-ethereum/params"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/call"
)

func walletCommand(c *cli) *cobra.Command {
	importing := leaf("import [FILE]", "Use a private key of your own as the wallet", c.importWallet,
		"Read a private key, as hex, from a file or standard input. The node must be stopped.",
		"The key that it replaces is kept in the node's keys folder.")
	rotating := leaf("rotate [FILE]", "Replace the wallet, and move its money and services to the new one", c.rotateWallet,
		"Replace the wallet with a new key, or with the one in FILE (- for standard input). The node must be stopped.",
		"From its next start it is paid at the new address, pays from the old one what that owes,",
		"and moves the rest across, with whatever arrives there later.")
	importing.PostRunE, rotating.PostRunE = c.showWallet, c.showWallet
	cmd := leaf("wallet", "Show the node's wallet and balance", c.showWallet)
	cmd.AddCommand(importing, rotating, walletSendCommand(c),
		leaf("sweep", "Move what is free in retired wallets to the wallet now, however little", shows(c, http.MethodPost, "/v1/node/wallet/sweep", nil, writeWallet)))
	return cmd
}

func (c *cli) showWallet(cmd *cobra.Command, _ []string) error {
	wallet, err := ask[native.Wallet](cmd.Context(), c, http.MethodGet, "/v1/node/wallet", nil)
	if fault.Is(err, "not_running") {
		wallet, err = node.Wallet(cmd.Context(), c.folder())
	}
	return report(c, wallet, err, writeWallet)
}

func writeWallet(w io.Writer, wallet native.Wallet) {
	fmt.Fprintf(w, "Address\t%s\n", wallet.Address)
	if wallet.Balance != nil {
		fmt.Fprintf(w, "Balance\t%s on %s\n", wallet.Balance, inert(wallet.Chain))
	} else {
		fmt.Fprintf(w, "Balance\tunknown: %s\n", inert(wallet.Problem))
	}
	for _, old := range wallet.Retired {
		fmt.Fprintf(w, "Retired\t%s holds %s, and owes or has promised %s\n", old.Address, old.Balance, old.Held)
	}
	writeRow(w, "Gas address", wallet.GasAddress)
	if wallet.GasBalance != nil {
		wei, _ := new(big.Rat).SetString(*wallet.GasBalance)
		fmt.Fprintf(w, "Gas\t%s ETH\n", wei.Quo(wei, big.NewRat(params.Ether, 1)).FloatString(6))
	}
}

func (c *cli) importWallet(cmd *cobra.Command, args []string) error {
	unlock, err := c.folder().Lock(cmd.Context())
	if err != nil {
		return err
	}
	defer unlock()
	key, err := c.readKey(args)
	if err != nil {
		return err
	}
	keptAt, err := c.folder().ImportWallet(string(key))
	if err == nil && keptAt != "" {
		c.note("The old wallet's key is kept in %s. Its services are paid there until you publish them again.", keptAt)
	}
	return err
}

func (c *cli) rotateWallet(cmd *cobra.Command, args []string) error {
	// A mistyped --dir must not pass for a rotation.
	if _, err := c.folder().Network(); fault.Is(err, "no_network") {
		return fault.New("never_run", "no node has run in %s; name its folder with --dir", c.folder())
	}
	unlock, err := c.folder().Lock(cmd.Context())
	if err != nil {
		return err
	}
	defer unlock()
	var key []byte
	if len(args) == 1 {
		if key, err = c.readKey(args); err != nil {
			return err
		}
		key = append([]byte{}, key...)
	}
	old, err := c.folder().RotateWallet(key)
	if err == nil {
		c.note("Retired %s. Its key stays in the keys folder, and the next `hanse run` moves its money.", old)
		c.note("Run `hanse backup` first: no earlier backup holds the new key.")
	}
	return err
}

// readKey takes no key as an argument, where shell history and process lists would keep it.
func (c *cli) readKey(args []string) ([]byte, error) {
	const limit = 1024
	if len(args) == 1 && args[0] != "-" {
		key, err := textfile.Read(args[0], limit)
		if err != nil {
			return nil, fault.New("bad_key", "cannot read that file; give the key in a file or on standard input, never as an argument")
		}
		return key, nil
	}
	if keyboard, ok := c.stdin.(*os.File); ok && term.IsTerminal(int(keyboard.Fd())) {
		c.note("Paste the private key, which is not shown, and press Enter.")
		return term.ReadPassword(int(keyboard.Fd()))
	}
	return textfile.ReadFrom(c.stdin, "the key", limit)
}

func walletSendCommand(c *cli) *cobra.Command {
	var id string
	cmd := &cobra.Command{
		Use:   "send ADDRESS USD",
		Short: "Send USDC out of the wallet",
		RunE: func(cmd *cobra.Command, args []string) error {
			amount, err := parseDollars(args[1])
			if err != nil {
				return fault.New("bad_request", "%v", err)
			}
			transfer := native.Transfer{ID: cmp.Or(id, call.NewID()), To: args[0], Amount: amount}
			sent, err := ask[native.Sent](cmd.Context(), c, http.MethodPost, "/v1/node/wallet/transfers", transfer)
			if err == nil && sent.State == escrow.Pending {
				err = fault.New(native.LostNode, "the chain has not confirmed the transfer yet")
			}
			switch {
			case err != nil:
				return mayHavePaid(err, transfer.ID)
			case sent.State != escrow.Settled:
				return fault.New("payment_"+string(sent.State), "nothing was sent: the transfer is %s; the node's log says why", sent.State)
			}
			return c.printf(sent, "Sent %s to %s in transaction %s.\n", sent.Amount, sent.To, sent.Transaction)
		},
	}
	cmd.Flags().StringVar(&id, "id", "", "a `KEY` for this transfer: the same key, address and amount are sent once")
	return cmd
}
