package publish

import (
	"context"

	"hanse/dht/manifest"
)

// rotated has a stored service paid at the node's wallet in place of a retired one. Where an outside
// operator signed for the old address, it stays, and the node moves what arrives there.
func (p *Publisher) rotated(r record) record {
	m, err := manifest.Parse(r.Terms.Manifest)
	if err != nil || !p.cfg.Wallet.HasRetired(r.Terms.Payout) {
		return r
	}
	next := r
	next.Terms.Payout = p.cfg.Wallet.Address()
	if next.OperatorSignature, err = p.mandate(next, m, r.OperatorSignature); err != nil {
		p.cfg.Log.Warn("a service is paid at a retired wallet until it is published again with its operator's signature", "agent", r.Terms.Agent, "name", m.Name)
		return r
	}
	return next
}

// followRotation puts the wallet at which a service is now paid on the chain, where bounties look for it.
func (p *Publisher) followRotation(ctx context.Context, w *watch) {
	if len(p.cfg.Wallet.Addresses()) == 1 || w.draft.Consent != nil || w.draft.Payee() != p.cfg.Wallet.Address() {
		return
	}
	agent, err := p.cfg.Ledger.Agent(w.agent())
	if err != nil || agent.Home() != p.cfg.Ledger.Self() || agent.Wallet == nil || !p.cfg.Wallet.HasRetired(agent.Wallet.Address) {
		return
	}
	if _, err := p.enroll(ctx, w.service.Manifest, w.draft.Payee()); err != nil {
		p.cfg.Log.Warn("the chain still shows a service's retired wallet", "agent", w.agent(), "error", err)
	}
}
