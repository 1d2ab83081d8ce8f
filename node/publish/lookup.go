package publish

import (
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ipfs/go-cid"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/ledger/identity"
	"hanse/node/call/link"
)

// find returns some watch that matches, or nil.
func (p *Publisher) find(matches func(*watch) bool) *watch {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.watches {
		if matches(w) {
			return w
		}
	}
	return nil
}

// terms is the draft without its line, which the watch's own goroutine may be changing.
func (w *watch) terms() dht.Draft {
	d := &w.draft
	return dht.Draft{Manifest: d.Manifest, Payout: d.Payout, OperatorSignature: d.OperatorSignature, Fee: d.Fee, Consent: d.Consent}
}

// Own returns an unsigned listing for one of an owner's agents, by id or name, or nil. The zero address
// stands for the operator.
func (p *Publisher) Own(owner common.Address, idOrName string) *dht.Listing {
	id, _ := identity.ParseAgentID(idOrName) // A name gives the zero id, which no agent has.
	w := p.find(func(w *watch) bool {
		m, consent := w.service.Manifest, w.draft.Consent
		return (consent == nil && owner == common.Address{} || consent != nil && consent.Owner == owner) &&
			(w.agent() == id || strings.EqualFold(m.Name, idOrName) || m.Slug() == idOrName)
	})
	if w == nil {
		return nil
	}
	return &dht.Listing{Draft: w.terms(), Agent: w.agent(), Home: p.cfg.Ledger.Self()}
}

// Private is Own for an agent that no listing shows.
func (p *Publisher) Private(owner common.Address, idOrName string) *dht.Listing {
	if own := p.Own(owner, idOrName); own != nil && own.Manifest.Visibility == manifest.Private {
		return own
	}
	return nil
}

// Pinned returns the bytes that a manifestURI names, or nil.
func (p *Publisher) Pinned(id cid.Cid) []byte {
	w := p.find(func(w *watch) bool { return w.cid.Equals(id) && w.service.Manifest.Visibility != manifest.Private })
	if w == nil {
		return nil
	}
	return w.service.Split.Listed.Canonical()
}

// stored returns one of the operator's services. The manifest is nil if there is none that can be read.
func (p *Publisher) stored(agent identity.AgentID) (record, *manifest.Manifest) {
	r, err := p.load(agent)
	if err != nil || r.Consent != nil {
		return record{}, nil
	}
	m, _ := manifest.Parse(r.Terms.Manifest) // It is nil then.
	return r, m
}

// Published returns the operator's service of that name, or with no name one that is reached as the spec says.
func (p *Publisher) Published(name string, at link.Spec) (link.Spec, *manifest.Manifest) {
	w := p.find(func(w *watch) bool {
		spec := w.service.Terms.Link
		return !spec.Guest && (strings.EqualFold(w.service.Manifest.Name, name) || name == "" && spec.MCP == at.MCP && spec.A2A == at.A2A && spec.OpenAI == at.OpenAI)
	})
	if w == nil {
		return link.Spec{}, nil
	}
	return w.service.Terms.Link, w.service.Manifest
}
