// Package trust joins reputation to the rest of a node: what the operator pins and rates, what calls teach,
// and who is told when a score changes.
package trust

import (
	"cmp"
	"context"
	"log/slog"

	"hanse/gossip"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/catalog"
	"hanse/node/inbox"
	"hanse/node/market/task"
	"hanse/node/registry"
	"hanse/reputation"
)

// Trust holds the parts of a node that those reach.
type Trust struct {
	Engine   *reputation.Engine
	Catalog  catalog.Catalog
	Registry *registry.Registry
	Inbox    *inbox.Inbox
	Gossip   *gossip.Service
	IsAnchor func(identity.AgentID) bool
	Log      *slog.Logger
}

// Why explains a score, with the names of the agents in it.
type Why struct {
	reputation.Explanation
	// Advice says what would raise the score.
	Advice string `json:"advice"`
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

// Explain says how an agent came by its score.
func (t Trust) Explain(ctx context.Context, idOrName string) (Why, error) {
	return t.act(ctx, idOrName, func(identity.AgentID) (*reputation.View, error) { return t.Engine.Fresh(ctx) })
}

// Pin makes an agent pre-trusted.
func (t Trust) Pin(ctx context.Context, idOrName string) (Why, error) {
	return t.act(ctx, idOrName, func(agent identity.AgentID) (*reputation.View, error) { return t.Engine.SetPin(ctx, agent, true) })
}

// Unpin takes a pin back.
func (t Trust) Unpin(ctx context.Context, idOrName string) (Why, error) {
	return t.act(ctx, idOrName, func(agent identity.AgentID) (*reputation.View, error) {
		view, err := t.Engine.Current(ctx)
		if err != nil {
			return nil, err
		}
		if !view.PreTrusted(agent) {
			return nil, fault.New("not_found", "%s is not pinned; `hanse trust list` shows who is, and `hanse rate AGENT fail` lowers a score", agent)
		}
		return t.Engine.SetPin(ctx, agent, false)
	})
}

// Rate publishes the operator's verdict on an agent.
func (t Trust) Rate(ctx context.Context, idOrName string, report reputation.Report) (Why, error) {
	return t.act(ctx, idOrName, func(agent identity.AgentID) (*reputation.View, error) {
		// An id has no checksum, and a verdict on a mistyped one would be public for ever.
		if _, err := t.Registry.Agent(agent); err != nil {
			if _, unlisted := t.Catalog.Locate(ctx, agent.String()); unlisted != nil {
				return nil, err
			}
		}
		report.Target = agent
		return t.Engine.Rate(ctx, report)
	})
}

// Identify finds an agent, and fetches its chain if that is not held.
func (t Trust) Identify(ctx context.Context, idOrName string) (identity.AgentID, error) {
	agent, err := t.Catalog.Identify(ctx, idOrName)
	if err != nil {
		return agent, err
	}
	if _, unknown := t.Registry.Ledger.Agent(agent); unknown != nil {
		t.Gossip.FetchAgent(ctx, agent)
	}
	return agent, nil
}

// SafeToWork reports whether a house holds a task's bounty, and this node trusts its poster or its judge. A judge
// counts only if its silence pays the worker, since anyone can name one who will never look.
func (t Trust) SafeToWork(posted *task.Task) bool {
	view, judging := t.Engine.View(), posted.Judging
	byPoster := !posted.Poster.Human() && view.Trust(posted.Poster.Agent) > 0
	byJudge := judging != nil && !judging.RefundIfSilent && view.Trust(judging.Judge) > 0
	return posted.Escrowed() && (byPoster || byJudge)
}

// act finds an agent, and explains the view that do returns.
func (t Trust) act(ctx context.Context, idOrName string, do func(identity.AgentID) (*reputation.View, error)) (Why, error) {
	agent, err := t.Identify(ctx, idOrName)
	if err != nil {
		return Why{}, err
	}
	view, err := do(agent)
	if err != nil {
		return Why{}, err
	}
	return t.why(view, agent), nil
}

func (t Trust) why(view *reputation.View, agent identity.AgentID) Why {
	why := Why{Explanation: view.Explain(agent), Self: t.Engine.Self(), Names: map[identity.AgentID]string{}}
	why.Advice = why.Explanation.Advice(why.Self)
	mentioned := []identity.AgentID{agent}
	for _, step := range why.Path {
		mentioned = append(mentioned, step.Author)
	}
	for _, report := range why.Reports {
		mentioned = append(append(mentioned, report.Author), report.Through...)
	}
	for _, id := range mentioned {
		if known, err := t.Registry.Ledger.Agent(id); err == nil {
			why.Names[id] = known.Profile.Name
		}
	}
	return why
}

// PreTrust says why each pre-trusted agent is one.
func (t Trust) PreTrust(ctx context.Context) (PreTrust, error) {
	view, err := t.Engine.Current(ctx)
	if err != nil {
		return PreTrust{}, err
	}
	var list PreTrust
	for _, id := range view.PreTrust() {
		root := Root{Agent: id, Name: t.Registry.Name(id), Reason: "pin"}
		if id == t.Engine.Self() {
			root.Reason = "self"
		} else if t.IsAnchor(id) {
			root.Reason = "anchor"
		}
		list.Agents = append(list.Agents, root)
	}
	return list, nil
}

// Admit refuses new dealings with an agent that is blocked or suspended, or whose home is blocked.
func (t Trust) Admit(agent identity.AgentID, home identity.NodeKey) error {
	if err := cmp.Or(t.Catalog.Blocks.Check(network.Node(home)), t.Catalog.Blocks.CheckAgent(agent)); err != nil {
		return err
	}
	if t.Engine.View().Score(agent).Suspended {
		return fault.New("forbidden", "%s is suspended in this node's view", agent)
	}
	return nil
}
