package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"hanse/escrow/toploc"
	"hanse/internal/fault"
	"hanse/internal/textfile"
)

const (
	undecidedStatus = 2
	maxToplocFile   = 16 << 20
)

// undecided gives an error the exit status of a check that could not be made.
func undecided(err error) error {
	if err == nil {
		return nil
	}
	return exitError{undecidedStatus, err}
}

func toplocCommand(c *cli) *cobra.Command {
	return group("toploc", "Prove and verify that a language model ran a job", toplocVerifyCommand(c),
		c.withModelDir(leaf("prove JOB.json", "Run a job and print its output with the proofs", c.prove)))
}

func (c *cli) prove(cmd *cobra.Command, args []string) error {
	job, err := readToplocFile(args[0], toploc.ParseJob)
	if err != nil {
		return err
	}
	model, err := toploc.Open(cmd.Context(), job.Ref(), c.modelDir)
	if err != nil {
		return err
	}
	payload, err := model.Prove(cmd.Context(), job)
	if err != nil {
		return err
	}
	return writeJSON(c.stdout, payload)
}

func toplocVerifyCommand(c *cli) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify JOB.json PAYLOAD.json",
		Short: "Check a job's output and proofs",
		Long:  "Check a job's output and proofs. Exits 0 for match, 1 for bad_proofs and 2 when it could not decide.",
	}
	limit, flags := toploc.Strict, cmd.Flags()
	flags.IntVar(&limit.Mismatches, "max-mismatches", limit.Mismatches, "the most differing exponents in a proof")
	flags.Float64Var(&limit.Mean, "max-mean", limit.Mean, "the largest mean mantissa error in a proof")
	flags.Float64Var(&limit.Median, "max-median", limit.Median, "the largest median mantissa error in a proof")
	flags.Float64Var(&limit.Shortfall, "max-shortfall", limit.Shortfall, "how far a token's logit may lie below the top one")
	settings(flags, "max-mismatches", "max-mean", "max-median", "max-shortfall")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		verdict, err := verifyToplocFiles(cmd.Context(), args[0], args[1], c.modelDir, limit)
		if err == nil {
			err = c.printf(verdict, "%s: %s\n", verdict.Decision, verdict.Why)
		}
		return exitUnless(verdict.Decision != toploc.BadProofs, undecided(err))
	}
	return c.withModelDir(cmd)
}

func verifyToplocFiles(ctx context.Context, jobPath, payloadPath, folder string, limit toploc.Distance) (toploc.Verdict, error) {
	job, err := readToplocFile(jobPath, toploc.ParseJob)
	if err != nil {
		return toploc.Verdict{}, err
	}
	payload, err := readToplocFile(payloadPath, toploc.ParsePayload)
	if err != nil {
		return toploc.Verdict{}, err
	}
	model, err := toploc.Open(ctx, job.Ref(), folder)
	if err != nil {
		return toploc.Verdict{}, err
	}
	return model.Verify(ctx, job, payload, limit)
}

func readToplocFile[T any](path string, parse func([]byte) (T, error)) (value T, err error) {
	text, err := textfile.Read(path, maxToplocFile)
	if err != nil {
		return value, fault.New("bad_file", "%v", err)
	}
	if value, err = parse(text); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return value, err
}
