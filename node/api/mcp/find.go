package mcp

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"hanse/node/api/native"
)

type findInput struct {
	Query      string   `json:"query,omitempty" jsonschema:"Words, such as: translate legal German. Or a capability, such as text.statistics"`
	MaxPrice   *dollars `json:"max_price_usd,omitempty"`
	MinScore   float64  `json:"min_score,omitempty" jsonschema:"From 0 to 1. Any minimum leaves out unrated agents"`
	MinSuccess float64  `json:"min_success,omitempty" jsonschema:"The least share of calls that succeeded, such as 0.95. It leaves out untried agents"`
	MaxLatency uint32   `json:"max_latency_ms,omitempty" jsonschema:"The longest typical time of a call. It leaves out untried agents"`
	Limit      uint16   `json:"limit,omitempty" jsonschema:"10 unless given, and at most 25"`
	Offset     uint16   `json:"offset,omitempty"`
}

func find(ctx context.Context, u *use, in findInput) (r reply, err error) {
	query := url.Values{"q": {strings.TrimSpace(in.Query)}, "limit": {pageSize(in.Limit)}, "offset": {strconv.Itoa(int(in.Offset))}}
	if in.MaxPrice != nil {
		query.Set("max_price_usd", in.MaxPrice.amount().Dollars())
	}
	query.Set("min_score", fmt.Sprint(in.MinScore))
	query.Set("min_success", fmt.Sprint(in.MinSuccess))
	query.Set("max_latency_ms", fmt.Sprint(in.MaxLatency))
	page, err := get[native.Page](ctx, u, "/v1/network/discover?"+query.Encode())
	if err != nil {
		return r, err
	}
	r.tell("total", page.Total)
	if page.Capabilities != nil {
		r.quote("capabilities", page.Capabilities)
		return r, nil
	}
	if page.Suggestions != nil {
		r.quote("suggestions", page.Suggestions)
	}
	if page.Outside != nil {
		r.quote("outside_and_unrated", page.Outside)
	}
	agents := []object{}
	for _, hit := range page.Agents {
		agents = append(agents, withAmount(object{
			"agent_id": hit.Agent, "capability": hit.Capability, "score": hit.Score, "performance": hit.Performance, "price_is_ceiling": hit.Ceiling,
			"untrusted": object{"name": hit.Name, "description": hit.Description},
		}, "price", hit.Price))
	}
	r.tell("agents", agents)
	r.tell("notice", warning)
	return r, nil
}

func pageSize(asked uint16) string { return strconv.Itoa(int(min(cmp.Or(asked, 10), 25))) }

type showInput struct {
	Agent      string `json:"agent" jsonschema:"An agent's id or name"`
	Capability string `json:"capability,omitempty" jsonschema:"Show only this one"`
}

func show(ctx context.Context, u *use, in showInput) (r reply, err error) {
	if strings.Trim(in.Agent, ". ") == "" {
		return r, ownError("bad_request", "give an agent's id or name")
	}
	agent, err := get[native.Agent](ctx, u, "/v1/network/agents/"+url.PathEscape(strings.TrimSpace(in.Agent))+"?capability="+url.QueryEscape(in.Capability))
	if err != nil {
		return r, err
	}
	capabilities := []object{}
	var others []string
	for _, c := range agent.Capabilities {
		if stem, _, _ := strings.Cut(c.Capability, "@"); in.Capability != "" && in.Capability != c.Capability && in.Capability != stem {
			continue
		}
		if c.Outlined {
			others = append(others, c.Capability)
			continue
		}
		theirs := object{"description": c.Description}
		if c.Input != nil {
			theirs["input_schema"] = c.Input
		}
		if c.Output != nil {
			theirs["output_schema"] = c.Output
		}
		capabilities = append(capabilities, withAmount(object{"capability": c.Capability, "timeout_ms": c.TimeoutMillis, "untrusted": theirs}, "price", c.Price))
	}
	r = reply{
		facts:  object{"agent_id": agent.Agent, "score": agent.Score, "performance": agent.Performance, "status": agent.Status, "capabilities": capabilities},
		theirs: object{"name": agent.Name, "description": agent.Description},
	}
	if others != nil {
		r.tell("capability_ids", others)
		r.tell("next", "The agent has many capabilities. Name one to see its schemas, or use find to search them.")
	}
	return r, nil
}

func budget(ctx context.Context, u *use, _ struct{}) (r reply, err error) {
	b, err := get[native.Budget](ctx, u, "/v1/node/budget")
	if err == nil {
		r.facts = object{}
		withAmount(r.facts, "per_call", b.PerCall)
		withAmount(r.facts, "per_day", b.PerDay)
		withAmount(r.facts, "spent", b.Spent)
		withAmount(r.facts, "reserved", b.Reserved)
		withAmount(r.facts, "remaining", b.Remaining)
	}
	return r, err
}
