package console

import (
	"context"
	"net/http"

	"golang.org/x/sync/errgroup"

	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/market/host"
	"hanse/node/market/houses"
	"hanse/node/role/bootstrap"
	"hanse/node/role/desk"
	"hanse/node/role/verifier"
)

type housePage struct {
	host.Status
	// Short is what the wallet lacks of what the house owes.
	Short money.Amount
	// Alone means that the node has no peer, without which it pays nothing out.
	Alone bool
}

var errNoHouse = fault.New("not_a_house", "this node has no house, so it holds no bounties; `hanse run --role house` gives it one")

// houseStatus also serves a node that has given up the role, and still holds deposits.
func (c *Console) houseStatus(ctx context.Context) (host.Status, error) {
	status, err := get[host.Status](ctx, c, "/v1/node/house")
	if err == nil && !c.HasRole(config.HouseRole) && status.Held == 0 {
		err = errNoHouse
	}
	return status, err
}

func (c *Console) house(r *http.Request) (page, error) {
	status, err := c.houseStatus(r.Context())
	if err != nil {
		return page{}, err
	}
	node, err := get[native.Status](r.Context(), c, "/v1/node/status")
	p := housePage{Status: status, Alone: node.Peers == 0}
	if status.Balance != nil {
		p.Short = status.Owed.Minus(*status.Balance)
	}
	return page{Template: "house", Title: "House", Section: "house", Data: p, Live: true}, err
}

// audit is the one that any other node makes before it trusts this house.
func (c *Console) audit(r *http.Request) (page, error) {
	if _, err := c.houseStatus(r.Context()); err != nil {
		return page{Part: true}, err
	}
	audit, err := get[houses.Audit](r.Context(), c, "/v1/node/houses/"+c.Node.String()+"/audit")
	return page{Template: "audit", Part: true, Data: audit}, err
}

func (c *Console) pause(r *http.Request, f form) (string, error) {
	return "", c.send(r.Context(), http.MethodPatch, "/v1/node/house", map[string]bool{"paused": f["paused"] == "true"})
}

func (c *Console) verifier(r *http.Request) (page, error) {
	status, err := get[verifier.Status](r.Context(), c, "/v1/node/verifier")
	return page{Template: "verifier", Title: "Verifier", Section: "verifier", Data: status, Live: true}, err
}

func (c *Console) bootstrap(r *http.Request) (page, error) {
	status, err := get[bootstrap.Status](r.Context(), c, "/v1/node/bootstrap")
	return page{Template: "bootstrap", Title: "Bootstrap", Section: "bootstrap", Data: status, Live: true}, err
}

type deskPage struct {
	Standing desk.Standing
	Asks     []deskJob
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
	reads.Go(func() error {
		if err := into(r.Context(), c, &p.Docket, "/v1/node/desk/docket")(); !fault.Is(err, "not_a_desk") {
			return err
		}
		return nil
	})
	err := reads.Wait()
	p.Asks = p.Asks[:min(len(p.Asks), pageSize)]
	return page{Template: "desk", Live: true, Title: "Desk", Section: "desk", Data: p}, err
}

// deskJob is a job that this node asked for.
type deskJob struct{ desk.Ask }

// jobState is a job's stage and tone, as a task has them, and where its price is. Void means that the asker has it.
type jobState struct {
	Stage, Tone, Custody string
	Void                 bool
}

// State says how the job stands.
func (j deskJob) State() jobState {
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
