package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hanse/internal/fault"
)

// cli is what every command shares.
type cli struct {
	dir  string
	json bool
	// modelDir is set only by the commands that need a model.
	modelDir string
	stdin    io.Reader
	stdout   io.Writer
	stderr   io.Writer
}

// exitError ends the program with a chosen status. With no err, nothing more is printed.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }
func (e exitError) Unwrap() error { return e.err }

// The exit statuses of a failure, and of a wrong command line.
const failedStatus, usageStatus = 1, 2

func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	c := &cli{stdin: stdin, stdout: stdout, stderr: stderr}
	understood := false
	root := &cobra.Command{
		Use:           "hanse",
		Short:         "Sell and buy agent services on a peer-to-peer network",
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(flagsFromEnvironment(cmd.Flags()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			understood = err == nil
			return err
		},
	}
	root.PersistentFlags().StringVar(&c.dir, "dir", defaultDir(), "the node's folder")
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print the result as JSON")
	settings(root.PersistentFlags(), "dir", "json")
	root.AddCommand(commands(c)...)
	requireArguments(root)
	arrangeHelp(root)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit := exitError{failedStatus, err}
	if !understood {
		c.json = c.json || slices.Contains(args, "--json")
		exit = exitError{usageStatus, fault.New("usage", "%v; see `%s --help`", err, cmd.CommandPath())}
	}
	errors.As(err, &exit)
	if exit.err != nil {
		if c.json {
			_ = writeJSON(c.stdout, map[string]any{"error": fault.From(exit.err)})
		}
		c.note("hanse: %v", exit.err)
	}
	return exit.status
}

const settingAnnotation = "setting"

// settings lets the named flags come from the environment: --max-price from HANSE_MAX_PRICE.
func settings(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flag := flags.Lookup(name)
		variable := "HANSE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flag.Annotations = map[string][]string{settingAnnotation: {variable}}
		flag.Usage += " [$" + variable + "]"
	}
}

func flagsFromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[settingAnnotation] {
			if value := os.Getenv(variable); value != "" && !flag.Changed {
				if bad := flags.Set(flag.Name, value); bad != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", variable, bad))
				}
			}
		}
	})
	return err
}

// defaultDir follows each platform's convention for an application's data.
func defaultDir() string {
	base, _ := os.UserConfigDir()
	if runtime.GOOS != "darwin" && runtime.GOOS != "windows" {
		if base = os.Getenv("XDG_DATA_HOME"); base == "" {
			home, _ := os.UserHomeDir()
			base = filepath.Join(home, ".local", "share")
		}
	}
	return filepath.Join(base, "hanse")
}

// exitUnless ends a command that checks something. If all else went well, it exits 1 unless the check holds.
func exitUnless(holds bool, err error) error {
	if err == nil && !holds {
		return exitError{status: failedStatus}
	}
	return err
}

func badUsage(err error) error {
	return exitError{usageStatus, fault.New("usage", "%v", err)}
}
