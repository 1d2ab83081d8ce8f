package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/textfile"
	"hanse/internal/work"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/upkeep/backup"
)

type backedUp struct {
	File      string `json:"file"`
	Encrypted bool   `json:"encrypted"`
	// StoreLost says that a salvage saved only the keys and settings.
	StoreLost bool `json:"store_lost,omitzero"`
	backup.Summary
}

type backupFlags struct {
	move, salvage  bool
	encryptTo      []string
	passphraseFile string
}

func backupCommand(c *cli) *cobra.Command {
	var flags backupFlags
	cmd := &cobra.Command{
		Use:   "backup [FILE]",
		Short: "Save the node's keys, settings and data in one file, while it runs",
		Long: "Save the node's keys, settings and data in one file, whether or not it runs.\n" +
			"Unless you encrypt the file, whoever reads it can spend the node's money.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			recipients, err := c.recipients(flags)
			if err != nil {
				return err
			}
			done := backedUp{Encrypted: len(recipients) > 0}
			done.File = "hanse-" + backup.FileName(time.Now(), done.Encrypted)
			if len(args) == 1 {
				done.File = args[0]
			}
			draft, err := backup.Begin(c.folder(), done.File)
			if err != nil {
				return err
			}
			defer draft.Discard()
			draft.Recipients = recipients
			if flags.salvage {
				var lost error
				done.Summary, lost, err = draft.Salvage(cmd.Context())
				done.StoreLost = lost != nil
			} else {
				done.Summary, err = c.backUp(cmd.Context(), draft, flags.move)
			}
			return report(c, done, err, writeBackedUp)
		},
	}
	cmd.Flags().BoolVar(&flags.move, "move", false, "stop the node first and retire this folder, for a move to another machine")
	cmd.Flags().BoolVar(&flags.salvage, "salvage", false, "save what is still sound of a damaged store")
	cmd.Flags().StringSliceVar(&flags.encryptTo, "encrypt-to", nil, "encrypt for this age public `KEY`; the default is backup.encrypt_to")
	cmd.Flags().StringVar(&flags.passphraseFile, "passphrase-file", "", "encrypt with the passphrase in this `FILE`")
	cmd.MarkFlagsMutuallyExclusive("move", "salvage")
	cmd.MarkFlagsMutuallyExclusive("encrypt-to", "passphrase-file")
	return cmd
}

func writeBackedUp(w io.Writer, b backedUp) {
	care := "It holds the keys, unencrypted: keep it as you would keep money."
	if b.Encrypted {
		care = "It is encrypted: keep its key or passphrase somewhere else."
	}
	fmt.Fprintf(w, "Saved %s in %s. %s\n", b.Peer, b.File, care)
	switch {
	case b.Moved:
		fmt.Fprintln(w, "The node is retired here. On the other machine, run `hanse restore` with that file.")
	case b.StoreLost:
		fmt.Fprintln(w, "The store is too damaged to use, so the file has only the keys and settings. Any earlier backup is better.")
	case b.Salvaged:
		fmt.Fprintln(w, "It has the store as it was before the damage, and may lack the latest records. Restore it into a new --dir.")
	}
}

func (c *cli) recipients(flags backupFlags) ([]age.Recipient, error) {
	if flags.passphraseFile != "" {
		passphrase, err := readPassphrase(flags.passphraseFile)
		if err != nil {
			return nil, err
		}
		recipient, err := age.NewScryptRecipient(passphrase)
		return []age.Recipient{recipient}, err
	}
	if len(flags.encryptTo) > 0 {
		recipients, err := config.Backup{EncryptTo: flags.encryptTo}.Recipients()
		if err != nil {
			return nil, badUsage(fmt.Errorf("--encrypt-to: %w", err))
		}
		return recipients, nil
	}
	if _, err := os.Stat(c.folder().ConfigPath()); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	// Settings that cannot be read may ask for encryption.
	settings, err := c.folder().Config()
	if err != nil {
		return nil, err
	}
	return settings.Backup.Recipients()
}

// readPassphrase leaves out the line's end, which editors and echo add.
func readPassphrase(path string) (string, error) {
	text, err := textfile.Read(path, 4<<10)
	return strings.TrimRight(string(text), "\r\n"), err
}

func (c *cli) backUp(ctx context.Context, draft *backup.Draft, move bool) (summary backup.Summary, err error) {
	dump := func(to io.Writer) error {
		if c.folder().Running() {
			return c.download(ctx, to, http.MethodGet, "/v1/node/store", nil)
		}
		return c.readStore(ctx, func(s *store.Store) error { return s.Dump(ctx, to) })
	}
	if !move {
		return draft.Finish(false, dump)
	}
	// Retiring comes first, so that a supervisor cannot start the node again.
	undo, err := backup.Retire(c.folder())
	if err != nil {
		return summary, err
	}
	if err = c.stopNode(ctx); err == nil {
		summary, err = draft.Finish(true, dump)
	}
	if err != nil {
		undo()
		return summary, fmt.Errorf("%w; nothing was moved, and `hanse run` starts the node here again", err)
	}
	return summary, nil
}

// readStore opens a stopped node's store. One that has never run has none, and its keys are worth saving all the same.
func (c *cli) readStore(ctx context.Context, read func(*store.Store) error) error {
	err := backup.ReadStore(ctx, c.folder(), read)
	if fault.Is(err, "never_run") {
		return nil
	}
	return err
}

// stopNode waits as long as the node lets its open calls finish.
func (c *cli) stopNode(ctx context.Context) error {
	if !c.folder().Running() {
		return nil
	}
	c.note("Stopping the node once its open calls have finished.")
	if _, err := ask[struct{}](ctx, c, http.MethodPost, "/v1/node/stop", nil); err != nil && !fault.Is(err, native.LostNode) && !fault.Is(err, "not_running") {
		return err
	}
	settings, err := c.folder().Config()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, settings.ShutdownWait.Duration+time.Minute)
	defer cancel()
	for c.folder().Running() {
		if err := work.Sleep(ctx, 20*time.Millisecond); err != nil {
			return fmt.Errorf("the node has not stopped: %w", err)
		}
	}
	return nil
}
