package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node"
	"hanse/node/upkeep/backup"
	"hanse/node/upkeep/doctor"
)

func (c *cli) examine(cmd *cobra.Command, _ []string) error {
	found, err := ask[doctor.Report](cmd.Context(), c, http.MethodGet, "/v1/node/doctor", nil)
	if fault.Is(err, "not_running") {
		found, err = doctor.Report{Findings: []doctor.Finding{c.whyNotRunning(cmd.Context(), err)}}, nil
	}
	err = report(c, found, err, func(w io.Writer, found doctor.Report) {
		for _, f := range found.Findings {
			fmt.Fprintf(w, "%s\t%s\t%s\n", f.Level, f.Area, inert(f.Says))
			if f.Advice != "" {
				fmt.Fprintf(w, "\t\t%s\n", inert(f.Advice))
			}
		}
	})
	return exitUnless(found.Healthy, err)
}

// whyNotRunning finds what would stop `hanse run`, and makes no folder in looking.
func (c *cli) whyNotRunning(ctx context.Context, notRunning error) doctor.Finding {
	finding := doctor.Finding{Area: "running", Level: doctor.Fail, Says: notRunning.Error()}
	_, err := c.folder().Network()
	if _, missing := os.Stat(c.folder().ConfigPath()); err == nil && missing == nil {
		if _, err = c.folder().Config(); err == nil {
			_, err = c.folder().Keys()
		}
	}
	if err == nil {
		err = errors.Join(backup.CheckWritable(c.folder()), c.readStore(ctx, func(s *store.Store) error { return s.Check(ctx) }))
	}
	if err != nil {
		finding.Advice = "It would not start: " + strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	return finding
}

func (c *cli) checkReady(cmd *cobra.Command, _ []string) error {
	return c.download(cmd.Context(), io.Discard, http.MethodGet, "/readyz", nil)
}

func (c *cli) showVersion(*cobra.Command, []string) error {
	return c.printf(map[string]string{"version": node.Version()}, "%s\n", node.Version())
}
