package console

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/trust"
)

type agentPage struct {
	ID   identity.AgentID
	Name string
	// Listing has no capabilities if the agent cannot be found now, and Unlisted then says why.
	Listing  native.Agent
	Unlisted string
	Why      trust.Why
	Picture  picture
	Backed   bool

	// Chosen is the capability that the form calls.
	Chosen *native.Capability
	Fields []field
}

func (c *Console) agent(r *http.Request) (_ page, err error) {
	p, shown := agentPage{}, page{Template: "agent", Live: true, Section: "search"}
	if p.Why, err = get[trust.Why](r.Context(), c, "/v1/node/trust/"+url.PathEscape(r.PathValue("agent"))); err != nil {
		return shown, err
	}
	p.ID = p.Why.Agent
	if p.Listing, err = get[native.Agent](r.Context(), c, "/v1/network/agents/"+p.ID.String()); err != nil {
		p.Unlisted = fault.From(err).Message
	}
	p.Name = cmp.Or(p.Listing.Name, p.Why.Names[p.ID], short(p.ID))
	p.Picture, p.Backed = drawTrust(p.Why, p.Name), c.People.Backed(p.ID)
	if offered := p.Listing.Capabilities; len(offered) > 0 {
		p.Chosen = &offered[max(0, slices.IndexFunc(offered, func(c native.Capability) bool { return c.Capability == r.URL.Query().Get("capability") }))]
		p.Chosen, err = c.withSchema(r.Context(), p.ID, p.Chosen)
		if err != nil {
			return shown, err
		}
		p.Fields = fieldsOf(p.Chosen.Input)
	}
	shown.Title, shown.Data = p.Name, p
	return shown, nil
}

// withSchema fetches what a large listing leaves out of a capability.
func (c *Console) withSchema(ctx context.Context, agent identity.AgentID, chosen *native.Capability) (*native.Capability, error) {
	if !chosen.Outlined {
		return chosen, nil
	}
	listing, err := get[native.Agent](ctx, c, "/v1/network/agents/"+agent.String()+"?capability="+url.QueryEscape(chosen.Capability))
	for _, detailed := range listing.Capabilities {
		if detailed.Capability == chosen.Capability {
			return &detailed, nil
		}
	}
	return chosen, err
}

func (c *Console) pin(r *http.Request, f form) (string, error) {
	method := http.MethodDelete
	if f["pinned"] == "true" {
		method = http.MethodPut
	}
	return "", c.send(r.Context(), method, "/v1/node/trust/"+url.PathEscape(f["agent"]), nil)
}
