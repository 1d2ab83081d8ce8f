package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/internal/money"
)

func initCommand(c *cli) *cobra.Command {
	var api apiFlags
	price := new(money.Amount)
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a starter agent.json, with this node's wallet as its operator",
		RunE: func(cmd *cobra.Command, args []string) error {
			path := append(args, "agent.json")[0]
			keys, err := c.folder().Keys()
			if err != nil {
				return err
			}
			api.Operator, api.Price = keys.WalletAddress(), *price
			draft, err := api.draft(cmd.Context(), path)
			if err == nil {
				err = writeNew(path, draft.Manifest)
			}
			if err != nil {
				return err
			}
			flags, notes := api.publishFlags(draft)
			publish := "hanse publish " + quoted(path) + " " + flags
			if cmd.Flags().Changed("dir") {
				publish += " --dir " + quoted(c.dir)
			}
			noteEach(c, "Left out %s", draft.Skipped)
			noteEach(c, "Note: %s.", notes)
			result := map[string]any{"file": path, "operator": api.Operator.Hex(), "skipped": draft.Skipped, "notes": notes, "next": publish}
			return c.print(result, func(w io.Writer) {
				for _, route := range draft.Routes {
					fmt.Fprintf(w, "%s\t%s\n", route.ID, inert(route.Request))
				}
				fmt.Fprintf(w, "Wrote %s. Anyone can call what it lists, so set its prices and remove what is not for sale. Then run:\n  %s\n", inert(path), inert(publish))
			})
		},
	}
	cmd.Flags().StringVar(&api.Name, "name", "", "the agent's name; by default, its folder's or the API's title")
	cmd.Flags().Var(dollarsFlag(&price), "price", "what each call costs")
	api.addTo(cmd)
	return cmd
}

func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fault.New("exists", "%s exists already; name another file", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
