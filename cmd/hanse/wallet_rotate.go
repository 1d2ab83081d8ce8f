package main

import (
	"github.com/spf13/cobra"

	"hanse/internal/fault"
)

func walletRotateCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "rotate [FILE]",
		Short: "Replace the wallet, and move its money and services to the new one",
		Long: "Replace the wallet with a new key, or with the one in FILE (- for standard input). The node must be stopped.\n" +
			"From its next start it is paid at the new address, pays from the old one what that owes,\n" +
			"and moves the rest across, with whatever arrives there later.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := c.rotateWallet(cmd, args); err != nil {
				return err
			}
			return c.showWallet(cmd, nil)
		},
	}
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
