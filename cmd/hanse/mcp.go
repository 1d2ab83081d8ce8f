package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"hanse/internal/keylock"
	"hanse/node"
	"hanse/node/api/mcp"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/tokens"
)

func mcpCommand(c *cli) *cobra.Command {
	var name string
	var remote native.Client
	folder := &downloads{}
	var uploads uploadsFolder
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Let an assistant find, buy and rate services, over MCP on standard input and output",
		Long: "Serve the Model Context Protocol to the assistant that runs this command. It buys through the running\n" +
			"node, with the budget of the token \"mcp\", which `hanse token set mcp` changes.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			remote.URL, remote.Token = strings.TrimSuffix(remote.URL, "/"), strings.TrimSpace(remote.Token)
			switch {
			case remote.Token != "" && !strings.HasPrefix(remote.Token, tokens.Prefix):
				return errors.New("--token takes a buying token, which `hanse token create` makes; the node's own would let the assistant do anything")
			case remote.URL != "" && remote.Token == "":
				return errors.New("--url needs --token, or HANSE_TOKEN")
			}
			server := mcp.NewServer(mcp.Options{Version: node.Version(), Save: folder.save, Open: uploads.open, Connect: func(ctx context.Context) (native.Client, error) {
				if remote.URL != "" {
					return remote, nil
				}
				client, err := native.Connect(ctx, c.folder())
				client.Token = tokens.Borrow(client.Token, name)
				if remote.Token != "" {
					client.Token = remote.Token
				}
				return client, err
			}})
			err := server.Run(cmd.Context(), &sdk.IOTransport{Reader: io.NopCloser(c.stdin), Writer: unclosed{c.stdout}})
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		},
	}
	cache, _ := os.UserCacheDir() // Without one, the folder is here.
	flags := cmd.Flags()
	flags.StringVar(&name, "as", tokens.Assistant, "buy as the token with this `NAME`")
	flags.StringVar(&remote.Token, "token", "", "buy with this token's `SECRET`")
	flags.StringVar(&remote.URL, "url", "", "the `URL` of a node whose folder this command cannot read")
	flags.StringVar(&folder.dir, "downloads", filepath.Join(cache, "hanse", "downloads"), "the only `FOLDER` in which the assistant can save results")
	flags.StringVar((*string)(&uploads), "uploads", filepath.Join(cache, "hanse", "uploads"), "the only `FOLDER` from which the assistant can send files")
	settings(flags, "token", "url", "downloads", "uploads")
	cmd.MarkFlagsMutuallyExclusive("as", "token")
	return cmd
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

// downloads names each file by its content, so that neither a seller nor an assistant chooses a path.
type downloads struct {
	dir   string
	names keylock.Locks[string]
}

func (d *downloads) save(ctx context.Context, client native.Client, result call.Result) (string, error) {
	ending := ".json"
	if file, ok := result.File(); ok {
		ending = file.Extension()
	}
	path, err := filepath.Abs(filepath.Join(d.dir, fmt.Sprintf("%.8x%s", sha256.Sum256(result.Result), ending)))
	if err = errors.Join(err, os.MkdirAll(d.dir, 0o700)); err != nil {
		return "", err
	}
	unlock, err := d.names.Lock(ctx, path)
	if err != nil {
		return "", err
	}
	defer unlock()
	file, err := startSaving(path)
	if err != nil {
		return "", err
	}
	defer file.close()
	return path, file.finish(ctx, client, result)
}
