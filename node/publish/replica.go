package publish

import (
	"context"
	"errors"
	"slices"
	"time"

	"hanse/dht"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
)

// This file is a replica's side of a grant, and replicas.go the home's.

// adoptTimeout bounds fetching a grant and listing under it.
const adoptTimeout = time.Minute

// publishGranted serves another node's agent, under the latest grant that can be had.
func (p *Publisher) publishGranted(ctx context.Context, req Request) (Published, error) {
	if req.Manifest != "" || req.Payout != "" || len(req.OperatorSignature) > 0 {
		return Published{}, fault.New("bad_grant", "a replica takes its manifest and payout address from the grant; change them at the agent's home")
	}
	given := *req.Grant
	if err := p.checkGrant(given); err != nil {
		return Published{}, fault.New("bad_grant", "the grant has been changed, or is for another network: %v; print it again with `hanse replica add`", err)
	}
	agent := given.Signed.Agent()
	if given.Signed.Home() == p.cfg.Ledger.Self() {
		return Published{}, fault.New("bad_grant", "this node is the home of %s; use the grant at a replica", agent)
	}
	r := p.recordOf(given, link.Spec{})
	if earlier, _ := p.stored(agent); earlier.Grant != nil && earlier.Grant.Replaces(r.Grant, p.cfg.Network.ID) {
		r = earlier
	}
	asking, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	r, _ = p.renewed(asking, r) // A replica starts while its home is down, too.
	if err := p.checkGranted(r.Grant); err != nil {
		return Published{}, err
	}

	req.Manifest = string(r.Terms.Manifest)
	m, _, err := p.check(req)
	if err != nil {
		return Published{}, err
	}
	moved, err := p.keep(&req, agent, m)
	if err != nil {
		return Published{}, err
	}
	r.Terms.Link = req.Spec
	warnings, err := p.checkPayments(ctx, m, r.Terms.Payout, nil)
	if err != nil {
		return Published{}, err
	}
	published, err := p.install(ctx, r, m, true, func() (identity.Line, error) { return r.Grant.Line, nil })
	published.Warnings = slices.Concat(moved, warnings, published.Warnings)
	return published, err
}

func (p *Publisher) checkGrant(g Grant) error {
	if g.Signed == nil {
		return errors.New("it has no signature")
	}
	draft, err := g.draft()
	if err != nil {
		return err
	}
	return p.cfg.Directory.CheckGrant(draft)
}

// checkGranted says why this node may not sell under a grant.
func (p *Publisher) checkGranted(g *dht.Grant) error {
	switch self := p.cfg.Ledger.Self(); {
	case !g.Names(self):
		return fault.New("not_granted", "this node's grant has been revoked, or was never given; at the home, run `hanse replica add %s %s`", g.Agent(), self)
	case !time.Now().Before(g.Expires):
		return fault.New("not_granted", "the grant expired at %s; it is renewed once the home, %s, is back", g.Expires.Format(time.RFC3339), g.Home())
	}
	return nil
}

func (p *Publisher) recordOf(g Grant, spec link.Spec) record {
	terms := call.Terms{Agent: g.Signed.Agent(), Manifest: []byte(g.Manifest), Payout: g.Payout, Link: spec, GrantedUntil: g.Signed.Expires}
	if !g.Signed.Names(p.cfg.Ledger.Self()) {
		terms.GrantedUntil = time.Unix(0, 0).UTC()
	}
	return record{Terms: terms, OperatorSignature: g.OperatorSignature, Grant: g.Signed}
}

// renewed returns the record under the home's latest grant. After an error, it returns the record as it was.
func (p *Publisher) renewed(ctx context.Context, r record) (record, error) {
	var latest Grant
	err := p.askPeer(ctx, r.Grant.Home(), GrantPath, GrantMessage{Agent: r.Terms.Agent}, MaxGrantBytes, &latest)
	if err == nil {
		err = p.checkGrant(latest)
	}
	if err != nil || latest.Signed.Agent() != r.Terms.Agent || !latest.Signed.Replaces(r.Grant, p.cfg.Network.ID) {
		return r, err
	}
	return p.recordOf(latest, r.Terms.Link), nil
}

// renewStored is renewed for a stored service.
func (p *Publisher) renewStored(ctx context.Context, r record) (record, error) {
	latest, err := p.renewed(ctx, r)
	if err != nil || latest.Grant == r.Grant {
		return r, err
	}
	return latest, p.save(latest)
}

// Report answers a home that checks on this replica. It first takes up a later grant, if the home has one.
func (p *Publisher) Report(ctx context.Context, from identity.NodeKey, home GrantMessage) (GrantMessage, error) {
	w := p.watchOf(home.Agent)
	if w != nil && w.draft.Grant != nil && w.draft.Grant.Home() == from && home.Issued.After(w.draft.Grant.Issued) {
		if err := p.adopt(ctx, home.Agent); err != nil {
			p.cfg.Log.Warn("cannot take up the home's latest grant", "agent", home.Agent, "error", err)
		}
		w = p.watchOf(home.Agent)
	}
	if w == nil || w.draft.Grant == nil || w.draft.Grant.Home() != from {
		return GrantMessage{Agent: home.Agent, Problem: "it has not run `hanse publish --grant`"}, nil
	}
	standing := w.standing()
	unrefunded, err := p.cfg.Seller.Unrefunded()
	return GrantMessage{Agent: home.Agent, Issued: w.draft.Grant.Issued, Listed: standing.Listed, Problem: standing.Problem, Unrefunded: len(unrefunded)}, err
}

// adopt serves an agent on the terms of its home's latest grant, or stops if that is a revocation.
func (p *Publisher) adopt(ctx context.Context, agent identity.AgentID) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), adoptTimeout)
	defer cancel()
	unlock, err := p.changing.Lock(ctx, agent)
	if err != nil {
		return err
	}
	defer unlock()
	old := p.watchOf(agent)
	r, err := p.load(agent)
	if err != nil || old == nil || r.Grant == nil {
		return err
	}
	// A revocation counts even if the disk has no room for it.
	r, unsaved := p.renewStored(ctx, r)
	if !r.Grant.Replaces(old.draft.Grant, p.cfg.Network.ID) {
		return unsaved
	}
	w, err := p.newWatch(r)
	if err != nil {
		p.halt(agent)
		p.cfg.Seller.Retract(agent)
		p.withdraw(agent)
		return err
	}
	old.checking.Close()
	p.cfg.Seller.Offer(w.service)
	w.check(ctx)
	if !w.isListed() {
		p.withdraw(agent)
	}
	p.start(w)
	return unsaved
}
