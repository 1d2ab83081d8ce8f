package console

import (
	"context"
	"net/http"

	"golang.org/x/sync/errgroup"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/market/host"
	"hanse/node/market/houses"
	"hanse/node/role/desk"
)

type housePage struct {
	host.Status
	// Short is what the wallet lacks of what the house owes.
	Short money.Amount
}

func (c *Console) house(r *http.Request) (page, error) {
	status, err := get[host.Status](r.Context(), c, "/v1/node/house")
	p := housePage{Status: status}
	if status.Balance != nil {
		p.Short = status.Owed.Minus(*status.Balance)
	}
	return page{Template: "house", Title: "House", Section: "house", Data: p}, err
}

// audit is the one that any other node makes before it trusts this house.
func (c *Console) audit(r *http.Request) (page, error) {
	audit, err := get[houses.Audit](r.Context(), c, "/v1/node/houses/"+c.Node.String()+"/audit")
	return page{Template: "audit", Part: true, Data: audit}, err
}

func (c *Console) pause(r *http.Request, f form) (string, error) {
	return "", c.send(r.Context(), http.MethodPatch, "/v1/node/house", map[string]bool{"paused": f["paused"] == "true"})
}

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
		ctx, cancel := context.WithTimeout(r.Context(), chainPatience)
		defer cancel()
		if into(ctx, c, &p.Standing, "/v1/node/desk")() != nil {
			p.Standing.Problem = "the Xahau ledger does not answer; check xahau.url"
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
	return page{Template: "desk", Title: "Desk", Section: "desk", Data: p}, err
}
