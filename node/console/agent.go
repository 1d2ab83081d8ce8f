package console

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/reputation"
)

// why is the reply of /v1/node/trust/{agent}.
type why struct {
	reputation.Explanation
	Self  identity.AgentID            `json:"self"`
	Names map[identity.AgentID]string `json:"names"`
}

type agentPage struct {
	ID   identity.AgentID
	Name string
	// Listing has no capabilities if the agent cannot be found now, and Unlisted then says why.
	Listing  native.Agent
	Unlisted string
	Why      why
	Picture  picture
	Backed   bool

	// Chosen is the capability that the form calls, and Nonce makes one call of a form that is sent twice.
	Chosen *native.Capability
	Fields []field
	Nonce  string
}

func (c *Console) agent(r *http.Request) (_ page, err error) {
	p, shown := agentPage{Nonce: call.NewID()}, page{Template: "agent", Section: "search"}
	if p.Why, err = get[why](r.Context(), c, "/v1/node/trust/"+url.PathEscape(r.PathValue("agent"))); err != nil {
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
		p.Fields = fieldsOf(p.Chosen.Input)
	}
	shown.Title, shown.Data = p.Name, p
	return shown, nil
}

func (c *Console) pin(r *http.Request, f form) (string, error) {
	method := http.MethodDelete
	if f["pinned"] == "true" {
		method = http.MethodPut
	}
	return "", c.send(r.Context(), method, "/v1/node/trust/"+url.PathEscape(f["agent"]), nil)
}

func (c *Console) buy(r *http.Request, f form) (string, error) {
	input, err := inputOf(f)
	if err != nil {
		return "", err
	}
	ceiling, err := dollars("the most to pay", f["max_price"])
	if err != nil {
		return "", err
	}
	if ceiling == nil {
		return "", badRequest("say how much the call may cost at most")
	}
	order := call.Order{
		ID: fmt.Sprintf("console-%s-%.6x", f["nonce"], sha256.Sum256(input)), Target: f["agent"], Capability: f["capability"], Input: input, MaxPrice: ceiling,
	}
	return root + "calls/" + url.PathEscape(order.ID), c.send(r.Context(), http.MethodPost, "/v1/node/calls", native.Purchase{Order: order, Detach: true})
}

type callPage struct {
	call.Result
	Seller  string
	Receipt call.Receipt
	// Output is the result, or the description of a file.
	Output string
	IsFile bool
}

func callPath(r *http.Request) string {
	return "/v1/node/calls/" + url.PathEscape(r.PathValue("id")) + "?wait=1"
}

func (c *Console) call(r *http.Request) (page, error) {
	result, err := get[call.Result](r.Context(), c, callPath(r))
	p := page{Template: "call", Title: "Call", Section: "money", Data: callPage{
		Result: result, Seller: c.Name(result.Agent), Receipt: result.Signed(), Output: string(result.Result), IsFile: result.FileURL != "",
	}}
	if result.Status == call.Pending {
		p.Watch = fmt.Sprint(result.Progress)
	}
	return p, err
}

func (c *Console) answerFile(r *http.Request, start func(string) io.Writer) error {
	return c.API().Copy(r.Context(), start("answer.json"), http.MethodGet, callPath(r), nil)
}

func (c *Console) boughtFile(r *http.Request, start func(string) io.Writer) error {
	return c.API().Copy(r.Context(), start("result"), http.MethodGet, call.BoughtPath+url.PathEscape(r.PathValue("id")), nil)
}
