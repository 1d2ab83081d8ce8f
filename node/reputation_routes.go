package node

import (
	"context"
	"net/http"
	"strings"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/reputation"
)

// Why explains a score, with the names of the agents in it.
type Why struct {
	reputation.Explanation
	// Self is the operator's agent.
	Self identity.AgentID `json:"self"`
	// Names lacks the agents that no held chain shows.
	Names map[identity.AgentID]string `json:"names"`
}

// PreTrust lists the agents at which this node's trust starts.
type PreTrust struct {
	Agents []Root `json:"agents"`
}

// Root is a pre-trusted agent. Its Reason is "self", "anchor" or "pin".
type Root struct {
	Agent  identity.AgentID `json:"agent_id"`
	Name   string           `json:"name"`
	Reason string           `json:"reason"`
}

// routeTrust adds the operator's routes for `hanse rate` and `hanse trust`.
func (n *Node) routeTrust() {
	route := func(pattern string, act func(*http.Request, identity.AgentID) (*reputation.View, error)) {
		n.localRoutes.Handle(pattern, n.native.Operator(func(r *http.Request) (any, error) {
			agent, err := n.findAgent(r.Context(), r.PathValue("agent"))
			if err != nil {
				return nil, err
			}
			view, err := act(r, agent)
			if err != nil {
				return nil, err
			}
			return n.why(view, agent), nil
		}))
	}
	route("GET /v1/node/trust/{agent}", func(r *http.Request, _ identity.AgentID) (*reputation.View, error) {
		return n.reputation.Fresh(r.Context())
	})
	route("PUT /v1/node/trust/{agent}", func(r *http.Request, agent identity.AgentID) (*reputation.View, error) {
		return n.reputation.SetPin(r.Context(), agent, true)
	})
	route("DELETE /v1/node/trust/{agent}", n.unpin)
	route("POST /v1/node/trust/{agent}/verdicts", n.rate)
	n.localRoutes.Handle("GET /v1/node/trust", n.native.Operator(n.preTrust))
}

// findAgent takes any id, because an agent can be pinned before its chain has arrived.
func (n *Node) findAgent(ctx context.Context, idOrName string) (identity.AgentID, error) {
	if idOrName = strings.TrimSpace(idOrName); strings.HasPrefix(idOrName, identity.AgentPrefix) {
		id, err := identity.ParseAgentID(idOrName)
		if err != nil {
			return id, fault.New("bad_request", "%v", err)
		}
		if _, err := n.ledger.Agent(id); err != nil {
			n.gossip.FetchAgent(ctx, id)
		}
		return id, nil
	}
	agent, err := n.registry.Resolve(idOrName)
	if err == nil {
		return agent.ID, nil
	}
	if fault.Is(err, "not_found") {
		if listing, unlisted := n.catalog.Resolve(ctx, idOrName); !fault.Is(unlisted, "not_found") {
			if unlisted != nil {
				return identity.AgentID{}, unlisted
			}
			return n.findAgent(ctx, listing.Agent.String())
		}
	}
	return identity.AgentID{}, err
}

func (n *Node) unpin(r *http.Request, agent identity.AgentID) (*reputation.View, error) {
	view, err := n.reputation.Current(r.Context())
	if err != nil {
		return nil, err
	}
	if !view.PreTrusted(agent) {
		return nil, fault.New("not_found", "%s is not pinned; `hanse trust list` shows who is, and `hanse rate AGENT fail` lowers a score", agent)
	}
	return n.reputation.SetPin(r.Context(), agent, false)
}

func (n *Node) rate(r *http.Request, agent identity.AgentID) (*reputation.View, error) {
	report, err := native.Read[reputation.Report](n.native, r)
	if err != nil {
		return nil, err
	}
	// An id has no checksum, and a verdict on a mistyped one would be public for ever.
	if _, err := n.registry.Agent(agent); err != nil {
		if _, unlisted := n.catalog.Resolve(r.Context(), agent.String()); unlisted != nil {
			return nil, err
		}
	}
	report.Target = agent
	return n.reputation.Rate(r.Context(), report)
}

func (n *Node) why(view *reputation.View, agent identity.AgentID) Why {
	why := Why{Explanation: view.Explain(agent), Self: n.reputation.Self(), Names: map[identity.AgentID]string{}}
	mentioned := []identity.AgentID{agent}
	for _, step := range why.Path {
		mentioned = append(mentioned, step.Author)
	}
	for _, report := range why.Reports {
		mentioned = append(append(mentioned, report.Author), report.Through...)
	}
	for _, id := range mentioned {
		if known, err := n.ledger.Agent(id); err == nil {
			why.Names[id] = known.Profile.Name
		}
	}
	return why
}

func (n *Node) preTrust(r *http.Request) (any, error) {
	view, err := n.reputation.Current(r.Context())
	if err != nil {
		return nil, err
	}
	var list PreTrust
	for _, id := range view.PreTrust() {
		root := Root{Agent: id, Name: n.registry.Name(id), Reason: "pin"}
		if id == n.reputation.Self() {
			root.Reason = "self"
		} else if n.isAnchor(id) {
			root.Reason = "anchor"
		}
		list.Agents = append(list.Agents, root)
	}
	return list, nil
}
