package main

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"hanse/internal/textfile"
	"hanse/node/upkeep/backup"
)

func restoreCommand(c *cli) *cobra.Command {
	var identityFile, passphraseFile string
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a node from a backup, in a folder that holds none",
		RunE: func(cmd *cobra.Command, args []string) error {
			identities, err := readIdentities(identityFile, passphraseFile)
			if err != nil {
				return err
			}
			summary, err := backup.Restore(cmd.Context(), c.folder(), args[0], identities...)
			return report(c, summary, err, func(w io.Writer, summary backup.Summary) {
				fmt.Fprintf(w, "Restored %s as of %s into %s. Start it with `hanse run`.\n", summary.Peer, summary.Created.Format(time.RFC3339), c.dir)
				if !summary.Moved {
					fmt.Fprintln(w, "It will fetch what peers and the token's logs know of the time since. The original must not run again.")
					fmt.Fprintln(w, "A token may have been revoked since, so keys/api.token will be new, and each buying token waits for `hanse token resume NAME`.")
				}
			})
		},
	}
	cmd.Flags().StringVar(&identityFile, "identity", "", "decrypt with the private key in this `FILE` from age-keygen")
	cmd.Flags().StringVar(&passphraseFile, "passphrase-file", "", "decrypt with the passphrase in this `FILE`")
	cmd.MarkFlagsMutuallyExclusive("identity", "passphrase-file")
	return cmd
}

func readIdentities(identityFile, passphraseFile string) ([]age.Identity, error) {
	switch {
	case identityFile != "":
		text, err := textfile.Read(identityFile, 1<<20)
		if err != nil {
			return nil, err
		}
		identities, err := age.ParseIdentities(bytes.NewReader(text))
		if err != nil {
			return nil, fmt.Errorf("%s is not a private key from age-keygen: %w", identityFile, err)
		}
		return identities, nil
	case passphraseFile != "":
		passphrase, err := readPassphrase(passphraseFile)
		if err != nil {
			return nil, err
		}
		identity, err := age.NewScryptIdentity(passphrase)
		return []age.Identity{identity}, err
	}
	return nil, nil
}
