package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"hanse/dht/manifest"
	"hanse/internal/fault"
)

func init() { commands = append(commands, initCommand) }

func initCommand(c *cli) *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a starter agent.json, with this node's wallet as its operator",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			path := append(args, "agent.json")[0]
			keys, err := c.folder().Keys()
			if err != nil {
				return err
			}
			if name == "" {
				whole, _ := filepath.Abs(path) // Without it, the starter gets a stock name.
				name = filepath.Base(filepath.Dir(whole))
			}
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
			if errors.Is(err, fs.ErrExist) {
				return fault.New(http.StatusConflict, "exists", "%s exists already; name another file", path)
			}
			if err != nil {
				return err
			}
			_, err = file.Write(manifest.Starter(name, keys.WalletAddress()))
			if err = errors.Join(err, file.Close()); err != nil {
				return err
			}
			return c.print(map[string]string{"file": path, "operator": keys.WalletAddress().Hex()}, func(w io.Writer) {
				fmt.Fprintf(w, "Wrote %[1]s. Edit it, then run `hanse check %[1]s` and `hanse publish %[1]s --to URL`.\n", inert(path))
			})
		},
	}
	cmd.Flags().StringVar(&name, "name", "", "the agent's name; by default, its folder's")
	return cmd
}
