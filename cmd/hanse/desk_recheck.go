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

func (c *cli) showRecheck(cmd *cobra.Command, args []string) error {
	r, err := c.recheck(cmd.Context(), args[0])
	err = report(c, r, err, func(w io.Writer, r recheck) {
		for _, recorded := range r.Recorded {
			fmt.Fprintf(w, "%s\t%s\n", recorded.Node, recorded.Decision)
		}
		fmt.Fprintf(w, "here\t%s: %s\n", r.Decision, r.Why)
	})
	return exitUnless(r.Agrees, undecided(err))
}

func (c *cli) recheck(ctx context.Context, path string) (r recheck, err error) {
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
	model, err := toploc.Open(ctx, evidence.Spec.Ref(), c.modelDir)
	if err != nil {
		return r, err
	}
	r.Verdict, err = model.Verify(ctx, evidence.Spec, payload, toploc.Strict)
	r.Agrees = !slices.ContainsFunc(r.Recorded, func(v desk.Recorded) bool { return v.Decision != r.Decision })
	return r, err
}
