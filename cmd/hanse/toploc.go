package main

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/internal/fault"
	"hanse/internal/textfile"
	"hanse/node/role/desk"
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
	return group("toploc", "Prove and verify that a language model ran a job", toplocProveCommand(c), toplocVerifyCommand(c))
}

func toplocProveCommand(c *cli) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prove JOB.json",
		Short: "Run a job and print its output with the proofs",
	}
	folder := modelDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job, err := readToplocFile(args[0], toploc.ParseJob)
		if err != nil {
			return err
		}
		model, err := toploc.Open(cmd.Context(), job.Ref(), *folder)
		if err != nil {
			return err
		}
		payload, err := model.Prove(cmd.Context(), job)
		if err != nil {
			return err
		}
		return writeJSON(c.stdout, payload)
	}
	return cmd
}

func toplocVerifyCommand(c *cli) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify JOB.json PAYLOAD.json",
		Short: "Check a job's output and proofs",
		Long:  "Check a job's output and proofs. Exits 0 for match, 1 for bad_proofs and 2 when it could not decide.",
	}
	folder, limit, flags := modelDirFlag(cmd), toploc.Strict, cmd.Flags()
	flags.IntVar(&limit.Mismatches, "max-mismatches", limit.Mismatches, "the most differing exponents in a proof")
	flags.Float64Var(&limit.Mean, "max-mean", limit.Mean, "the largest mean mantissa error in a proof")
	flags.Float64Var(&limit.Median, "max-median", limit.Median, "the largest median mantissa error in a proof")
	flags.Float64Var(&limit.Shortfall, "max-shortfall", limit.Shortfall, "how far a token's logit may lie below the top one")
	settings(flags, "max-mismatches", "max-mean", "max-median", "max-shortfall")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		verdict, err := verifyToplocFiles(cmd.Context(), args[0], args[1], *folder, limit)
		if err == nil {
			err = c.printf(verdict, "%s: %s\n", verdict.Decision, verdict.Why)
		}
		return exitUnless(verdict.Decision != toploc.BadProofs, undecided(err))
	}
	return cmd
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

func (c *cli) showEvidence(cmd *cobra.Command, args []string) error {
	cref, err := xahau.ParseHash(args[0])
	if err != nil {
		return badUsage(err)
	}
	evidence, err := ask[desk.Evidence](cmd.Context(), c, http.MethodGet, "/v1/node/desk/evidence/"+cref.String(), nil)
	if err != nil {
		return err
	}
	return writeJSON(c.stdout, evidence)
}

// recheck is a second opinion beside the verdicts on record.
type recheck struct {
	toploc.Verdict
	Recorded []desk.Recorded `json:"recorded"`
	Agrees   bool            `json:"agrees"`
}

func deskRecheckCommand(c *cli) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recheck EVIDENCE.json",
		Short: "Check a desk's verdict again",
		Long:  "Find the verdict on a job in the chains, and check its proof again here.\nExits 0 if both agree, 1 if they do not and 2 when it could not decide.",
	}
	folder := modelDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r, err := c.recheck(cmd.Context(), args[0], *folder)
		err = report(c, r, err, func(w io.Writer, r recheck) {
			for _, recorded := range r.Recorded {
				fmt.Fprintf(w, "%s\t%s\n", recorded.Node, recorded.Decision)
			}
			fmt.Fprintf(w, "here\t%s: %s\n", r.Decision, r.Why)
		})
		return exitUnless(r.Agrees, undecided(err))
	}
	return cmd
}

func (c *cli) recheck(ctx context.Context, path, folder string) (r recheck, err error) {
	evidence, err := readToplocFile(path, func(text []byte) (e desk.Evidence, err error) {
		err = json.Unmarshal(text, &e)
		return e, err
	})
	if err != nil {
		return r, err
	}
	if r.Recorded, err = ask[[]desk.Recorded](ctx, c, http.MethodGet, "/v1/node/desk/verdicts/"+evidence.Cref.String(), nil); err != nil {
		return r, err
	}
	if r.Recorded = slices.DeleteFunc(r.Recorded, func(v desk.Recorded) bool { return !v.Covers(evidence) }); len(r.Recorded) == 0 {
		return r, fault.New("no_verdict", "no chain that this node holds has a verdict on exactly this prompt and proof")
	}
	payload, err := toploc.ParsePayload([]byte(evidence.Payload))
	if err != nil {
		return r, err
	}
	model, err := toploc.Open(ctx, evidence.Spec.Ref(), folder)
	if err != nil {
		return r, err
	}
	r.Verdict, err = model.Verify(ctx, evidence.Spec, payload, toploc.Strict)
	r.Agrees = !slices.ContainsFunc(r.Recorded, func(v desk.Recorded) bool { return v.Decision != r.Decision })
	return r, err
}
