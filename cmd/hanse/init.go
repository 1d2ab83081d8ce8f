package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/textfile"
	"hanse/node/call/link"
	"hanse/node/publish/openapi"
)

func init() { commands = append(commands, initCommand) }

func initCommand(c *cli) *cobra.Command {
	var options openapi.Options
	var source string
	var headers []string
	price := new(money.Amount)
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a starter agent.json, with this node's wallet as its operator",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := append(args, "agent.json")[0]
			keys, err := c.folder().Keys()
			if err != nil {
				return err
			}
			options.Operator, options.Price = keys.WalletAddress(), *price
			var draft openapi.Draft
			next := "--to URL"
			if source != "" {
				draft, next, err = fromOpenAPI(cmd.Context(), source, headers, options)
			} else {
				if options.Name == "" {
					whole, _ := filepath.Abs(path) // Without it, the starter gets a stock name.
					options.Name = filepath.Base(filepath.Dir(whole))
				}
				draft.Manifest = manifest.Starter(options.Name, options.Operator, options.Price)
			}
			if err == nil {
				err = writeNew(path, draft.Manifest)
			}
			if err != nil {
				return err
			}
			for _, skipped := range draft.Skipped {
				c.note("Left out %s", skipped)
			}
			publish := "hanse publish " + quoted(path) + " " + next
			return c.print(map[string]any{"file": path, "operator": options.Operator.Hex(), "skipped": draft.Skipped, "next": publish}, func(w io.Writer) {
				for _, route := range draft.Routes {
					id, request, _ := strings.Cut(route, "\t")
					fmt.Fprintf(w, "%s\t%s\n", id, inert(request))
				}
				fmt.Fprintf(w, "Wrote %s. Anyone can call what it lists, so set its prices and remove what is not for sale. Then run:\n  %s\n", inert(path), inert(publish))
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Name, "name", "", "the agent's name; by default, its folder's or the API's title")
	flags.Var(dollarsFlag{&price}, "price", "what each call costs")
	flags.StringVar(&source, "openapi", "", "make a capability of each route in the OpenAPI document at this `URL` or file")
	flags.StringArrayVar(&options.Paths, "path", nil, "with --openapi, keep only the routes that start with this `PATH`; may be repeated")
	flags.StringArrayVar(&headers, "header", nil, "with --openapi, a `HEADER` that fetching the document needs")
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

// fromOpenAPI also returns the flags that publish needs for the service.
func fromOpenAPI(ctx context.Context, source string, headers []string, options openapi.Options) (draft openapi.Draft, flags string, err error) {
	var text []byte
	origin, notURL := url.Parse(source)
	if notURL != nil || origin.Host == "" {
		origin = &url.URL{}
		text, err = textfile.Read(source, openapi.MaxBytes)
	} else {
		if strings.Trim(origin.Path, "/") == "" {
			origin.Path = "/openapi.json"
		}
		text, err = fetchDocument(ctx, origin.String(), headers)
	}
	if err == nil {
		draft, err = openapi.Convert(text, options)
	}
	if err != nil {
		return draft, "", fault.New("bad_openapi", "--openapi: %v", err)
	}
	base := "URL"
	if server, err := origin.Parse(strings.TrimSuffix(draft.Server, "/") + "/"); err == nil && server.Host != "" {
		base = strings.TrimSuffix(server.String(), "/")
	}
	flags = "--to " + quoted(base)
	for _, header := range draft.Headers {
		flags += " --header " + quoted(header)
	}
	if draft.Health != "" {
		flags += " --health " + quoted(base+draft.Health)
	}
	return draft, flags, nil
}

func fetchDocument(ctx context.Context, address string, headerFlags []string) ([]byte, error) {
	headers, err := parseHeaders(headerFlags)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return link.Get(ctx, address, headers)
}
