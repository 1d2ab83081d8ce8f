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
	"hanse/node/role/desk"
)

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
