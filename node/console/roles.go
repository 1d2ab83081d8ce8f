package console

import (
	"context"
	"net/http"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/market/host"
	"hanse/node/market/houses"
	"hanse/node/role/bootstrap"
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
