package publish

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

const (
	rosterPrefix = "replicas/"
	// A grant is signed anew this many times in its life, so that most of it is left when the home goes down.
	renewals = 7
	// longestReport bounds a replica's answer.
	longestReport = 16 << 10
)

// roster is a home's record of one agent's replicas. A stored one is replaced, and never changed.
type roster struct {
	Replicas []identity.NodeKey `json:"replicas"`
	// Revoked are told so until their last grant would have expired.
	Revoked map[identity.NodeKey]time.Time `json:"revoked,omitempty"`
	// Grant names no node while the agent is unpublished or private.
	Grant Grant `json:"grant"`
}

// Replica is how a replica stood when its home last asked.
type Replica struct {
	Node    identity.NodeKey `json:"peer_id"`
	Listed  bool             `json:"listed"`
	Problem string           `json:"problem,omitempty"`
	// Unrefunded counts the refunds that the replica's node owes.
	Unrefunded int `json:"unrefunded,omitzero"`
}

// Revoked says whether a replica has heard of its revocation. Buyers' nodes drop it either way.
type Revoked struct {
	Agent identity.AgentID `json:"agent_id"`
	Node  identity.NodeKey `json:"peer_id"`
	Told  bool             `json:"told"`
}

type replicaKey struct {
	agent identity.AgentID
	node  identity.NodeKey
}

// AddReplicas lets other nodes sell for one of the operator's agents, and returns the grant that all of them use.
func (p *Publisher) AddReplicas(ctx context.Context, idOrName string, nodes []identity.NodeKey) (Grant, error) {
	agent, err := p.named(idOrName)
	if err != nil {
		return Grant{}, err
	}
	if slices.Contains(nodes, p.cfg.Ledger.Self()) {
		return Grant{}, fault.New("bad_request", "that is this node's own peer id; give the one that `hanse status` shows at the replica")
	}
	r, err := p.changeRoster(ctx, agent, func(r *roster) error {
		for _, node := range nodes {
			if !slices.Contains(r.Replicas, node) {
				r.Replicas = append(r.Replicas, node)
			}
			delete(r.Revoked, node)
		}
		if len(r.Replicas) > dht.MaxReplicas {
			return fault.New("list_full", "an agent may have %d replicas; revoke one first", dht.MaxReplicas)
		}
		return p.watchOf(agent).checkGrantable()
	})
	if err == nil {
		p.checkReplicas(ctx, r)
	}
	return r.Grant, err
}

// RevokeReplica returns once searches no longer show the replica, and it has been told or could not be.
func (p *Publisher) RevokeReplica(ctx context.Context, idOrName string, node identity.NodeKey) (Revoked, error) {
	agent, err := identity.ParseAgentID(idOrName)
	if err != nil {
		agent, err = p.named(idOrName)
	}
	if err != nil {
		return Revoked{}, err
	}
	r, err := p.changeRoster(ctx, agent, func(r *roster) error {
		if !slices.Contains(r.Replicas, node) {
			return fault.New("not_found", "%s is not a replica of %s; `hanse status` lists those that are", node, agent)
		}
		r.Replicas = slices.DeleteFunc(r.Replicas, func(other identity.NodeKey) bool { return other == node })
		r.Revoked[node] = r.Grant.Expires
		return nil
	})
	if err != nil {
		return Revoked{}, err
	}
	told := p.checkReplicas(ctx, r)
	return Revoked{Agent: agent, Node: node, Told: slices.Contains(told, node)}, nil
}

// LatestGrant answers a replica, or one that has been revoked.
func (p *Publisher) LatestGrant(agent identity.AgentID, asker identity.NodeKey) (Grant, error) {
	r := p.rosterOf(agent)
	if _, revoked := r.Revoked[asker]; !revoked && !slices.Contains(r.Replicas, asker) {
		return Grant{}, fault.New("not_found", "%s is not a replica of %s", asker, agent)
	}
	return r.Grant, nil
}

func (p *Publisher) rosterOf(agent identity.AgentID) roster {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rosters[agent]
}

// checkGrantable takes a nil watch for a service that is not published.
func (w *watch) checkGrantable() error {
	switch {
	case w == nil:
		return fault.New("not_found", "the agent is not published at this node")
	case w.draft.Grant != nil:
		return fault.New("not_allowed", "this node is itself a replica of %s; add others at its home, %s", w.agent(), w.draft.Grant.Home())
	case w.service.Terms.Fee != nil || w.service.Terms.Link.Guest:
		return fault.New("not_allowed", "%s is hosted here for someone else, and only this node can pass on its share", w.agent())
	case w.service.Manifest.Visibility == manifest.Private:
		return fault.New("not_allowed", "%s is private, so no buyer could find a replica", w.agent())
	}
	return nil
}

// changeRoster applies a change, signs a new grant if one is due, stores both, and spreads the grant.
func (p *Publisher) changeRoster(ctx context.Context, agent identity.AgentID, change func(*roster) error) (roster, error) {
	unlock, err := p.changing.Lock(ctx, agent)
	if err != nil {
		return roster{}, err
	}
	defer unlock()
	before := p.rosterOf(agent)
	r := roster{Replicas: slices.Clone(before.Replicas), Revoked: map[identity.NodeKey]time.Time{}, Grant: before.Grant}
	maps.Copy(r.Revoked, before.Revoked)
	if err := change(&r); err != nil {
		return roster{}, err
	}
	if r.Grant, err = p.dueGrant(agent, r); err != nil {
		return roster{}, err
	}
	if r.Grant.Signed != before.Grant.Signed || !slices.Equal(r.Replicas, before.Replicas) || !maps.Equal(r.Revoked, before.Revoked) {
		if err := p.cfg.Store.Save(rosterPrefix+agent.String(), r); err != nil {
			return roster{}, err
		}
		p.mu.Lock()
		p.rosters[agent] = r
		p.mu.Unlock()
	}
	if err := p.spreadGrant(ctx, r.Grant); err != nil && ctx.Err() == nil {
		p.cfg.Log.Warn("cannot spread a grant yet", "agent", agent, "error", err)
	}
	return r, nil
}

// dueGrant returns the roster's grant, unless that has aged or no longer says what it should.
func (p *Publisher) dueGrant(agent identity.AgentID, r roster) (Grant, error) {
	last, next, nodes := r.Grant, r.Grant, r.Replicas
	switch w := p.watchOf(agent); {
	case w.checkGrantable() == nil:
		terms := w.terms()
		next.Manifest, next.Payout, next.OperatorSignature = string(w.service.Terms.Manifest), terms.Payout, terms.OperatorSignature
	case w != nil || p.isUnpublished(agent):
		nodes = nil
	}
	standing, err := p.cfg.Ledger.Standing(agent)
	if err != nil {
		return Grant{}, err
	}
	lifetime := p.cfg.Settings.Listings.GrantLifetime.Duration
	if signed := last.Signed; signed != nil {
		sameTerms := next.Manifest == last.Manifest && next.Payout == last.Payout && bytes.Equal(next.OperatorSignature, last.OperatorSignature)
		aged := len(nodes) > 0 && time.Since(signed.Issued) > lifetime/renewals
		if sameTerms && !aged && slices.Equal(nodes, signed.Replicas) && bytes.Equal(standing.Line.Bytes(), signed.Line.Bytes()) {
			return last, nil
		}
	}
	draft, err := next.draft()
	if err != nil {
		return Grant{}, err
	}
	draft.Line = standing.Line
	if next.Signed, err = p.cfg.Directory.Grant(draft, nodes, lifetime, last.Signed); err != nil {
		return Grant{}, err
	}
	next.Agent, next.Expires = agent, next.Signed.Expires
	return next, nil
}

// isUnpublished is false of a service that is stored, although this run of the node may not be serving it.
func (p *Publisher) isUnpublished(agent identity.AgentID) bool {
	_, err := p.cfg.Store.Get(servicePrefix + agent.String())
	return errors.Is(err, store.ErrNotFound)
}

// spreadGrant lists a notice of the grant, so that buyers learn of it although a replica ignores it.
func (p *Publisher) spreadGrant(ctx context.Context, g Grant) error {
	if spread, _ := p.spread.Load(g.Agent); spread == g.Signed || time.Now().After(g.Expires) {
		return nil
	}
	draft, err := g.draft()
	if err != nil {
		return err
	}
	if _, err := p.cfg.Directory.Publish(ctx, draft); err != nil {
		return err
	}
	p.spread.Store(g.Agent, g.Signed)
	return nil
}

// checkReplicas asks each replica how it stands, which also makes it fetch the roster's grant. It returns those
// that need nothing more.
func (p *Publisher) checkReplicas(ctx context.Context, r roster) (upToDate []identity.NodeKey) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	own := GrantMessage{Agent: r.Grant.Agent, Issued: r.Grant.Signed.Issued}
	work.Each(slices.AppendSeq(slices.Clone(r.Replicas), maps.Keys(r.Revoked)), func(_ int, node identity.NodeKey) {
		var report GrantMessage
		err := p.askPeer(ctx, node, ReplicaPath, own, longestReport, &report)
		if err != nil {
			report = GrantMessage{Problem: "it does not answer"}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.reports[replicaKey{own.Agent, node}] = Replica{Node: node, Listed: report.Listed, Problem: report.Problem, Unrefunded: report.Unrefunded}
		if err == nil && (report.Issued.IsZero() || !report.Issued.Before(own.Issued)) {
			upToDate = append(upToDate, node)
		}
	})
	return upToDate
}

// updateReplicas brings an agent's grant and replicas up to date, if it has any.
func (p *Publisher) updateReplicas(ctx context.Context, agent identity.AgentID) {
	if p.rosterOf(agent).Grant.Signed == nil {
		return
	}
	r, err := p.changeRoster(ctx, agent, func(r *roster) error {
		maps.DeleteFunc(r.Revoked, func(_ identity.NodeKey, until time.Time) bool { return time.Now().After(until) })
		return nil
	})
	if err == nil {
		p.checkReplicas(ctx, r)
	} else if ctx.Err() == nil && !errors.Is(err, dht.ErrMoved) {
		p.cfg.Log.Warn("cannot renew a grant", "agent", agent, "error", err)
	}
}

// KeepGranting renews the grants and checks on the replicas, until ctx ends.
func (p *Publisher) KeepGranting(ctx context.Context) {
	settings := p.cfg.Settings.Listings
	for {
		p.mu.Lock()
		agents := slices.Collect(maps.Keys(p.rosters))
		p.mu.Unlock()
		work.Each(agents, func(_ int, agent identity.AgentID) { p.updateReplicas(ctx, agent) })
		if work.Sleep(ctx, min(settings.HealthInterval.Duration, settings.GrantLifetime.Duration/renewals)) != nil {
			return
		}
	}
}

// replicasOf needs mu.
func (p *Publisher) replicasOf(agent identity.AgentID) (replicas []Replica) {
	for _, node := range p.rosters[agent].Replicas {
		report := p.reports[replicaKey{agent, node}]
		report.Node = node
		replicas = append(replicas, report)
	}
	return replicas
}
