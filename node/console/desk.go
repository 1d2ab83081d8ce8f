package console

import (
	"context"
	"net/http"

	"golang.org/x/sync/errgroup"

	"hanse/escrow/xahau/hook"
	"hanse/node/config"
	"hanse/node/role/desk"
)

type deskPage struct {
	Standing desk.Standing
	Asks     []desk.Ask
	// Docket is nil on a node without the desk role.
	Docket *desk.Docket
}

func (c *Console) desk(r *http.Request) (page, error) {
	var p deskPage
	var reads errgroup.Group
	reads.Go(func() error {
		ctx, cancel := context.WithTimeout(r.Context(), chainTimeout)
		defer cancel()
		if into(ctx, c, &p.Standing, "/v1/node/desk")() != nil {
			p.Standing.Problem = "the Xahau ledger does not answer; check `xahau.url`"
		}
		return nil
	})
	reads.Go(into(r.Context(), c, &p.Asks, "/v1/node/desk/jobs"))
	if c.HasRole(config.DeskRole) {
		reads.Go(into(r.Context(), c, &p.Docket, "/v1/node/desk/docket"))
	}
	err := reads.Wait()
	p.Asks = p.Asks[:min(len(p.Asks), pageSize)]
	return page{Template: "desk", Live: true, Title: "Desk", Section: "desk", Data: p}, err
}

// jobState is a job's stage and tone, as a task has them, and where its price is. Void means that the asker has it.
type jobState struct {
	Stage, Tone, Custody string
	Void                 bool
}

func stateOfJob(j desk.Ask) jobState {
	switch j.Status {
	case desk.Opening, desk.Open:
		return jobState{Stage: "In progress", Tone: "busy", Custody: "held until there is a proof"}
	case desk.NotOpened:
		return jobState{Stage: "Not opened", Tone: "fail", Custody: "not paid", Void: true}
	case hook.Returned:
		return jobState{Stage: "Failed", Tone: "fail", Custody: "returned to you", Void: true}
	case hook.Blocked:
		return jobState{Stage: "Over your cap", Tone: "warn", Custody: "returned to you", Void: true}
	}
	state := jobState{Stage: "Answered", Tone: "ok", Custody: "paid to the provider"}
	if j.Output == nil {
		state.Stage, state.Tone = "No answer yet", "warn"
	}
	if j.Status == desk.Closed {
		state.Custody = "may have been paid; the job ended while this node was away"
	}
	return state
}
