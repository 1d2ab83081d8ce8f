package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"hanse/internal/coldstart"
	"hanse/node"
	"hanse/node/config"
	"hanse/node/publish"
)

func runCommand(c *cli) *cobra.Command {
	var ticket, file string
	var service serviceFlags
	var roles []string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run a node until interrupted",
		Long: "Run a node until interrupted. A first run makes its keys and config.toml.\n" +
			"An interrupt lets open calls finish; a second one stops the node at once.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			coldstart.End()
			settings, err := c.folder().Config()
			if err != nil {
				return err
			}
			settings.Roles = append(settings.Roles, roles...)
			if err := settings.Validate(); err != nil {
				return fmt.Errorf("--role: %w", err)
			}
			var request publish.Request
			publishes := file != "" || service.grant != ""
			if publishes {
				if request, err = service.request(file); err != nil {
					return err
				}
			} else if len(service.to) > 0 || service.Exec != "" || service.MCP != "" || service.A2A != "" || service.OpenAI != "" {
				return errors.New("--to, --exec, --mcp and --a2a go with --publish FILE or --grant FILE")
			}
			running, err := node.Start(cmd.Context(), node.Options{
				Folder: c.folder(), Settings: settings, Ticket: ticket, Log: newLog(c.stderr, settings.Log),
			})
			if err != nil {
				return err
			}
			if publishes {
				if err := running.PublishWhenUp(request); err != nil {
					return errors.Join(err, running.Stop())
				}
			}
			<-running.Wanted.Done()
			return running.Stop()
		},
	}
	cmd.Flags().StringVar(&ticket, "join", "", "the `TICKET` of the network to join; only a first run needs it")
	cmd.Flags().StringSliceVar(&roles, "role", nil, "`ROLES` to take besides those in config.toml")
	cmd.Flags().StringVar(&file, "publish", "", "list the service in this manifest `FILE` as soon as it answers; the flags of publish apply")
	service.addTo(cmd)
	settings(cmd.Flags(), "join", "role", "publish", "grant", "to", "header", "health", "exec", "mcp", "a2a", "payout")
	return cmd
}

func newLog(w io.Writer, settings config.Log) *slog.Logger {
	options := &slog.HandlerOptions{Level: settings.Level}
	if settings.Format == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
