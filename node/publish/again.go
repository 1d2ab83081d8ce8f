package publish

import (
	"fmt"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call/link"
)

// keep fills in what a request for a published service does not name.
func (p *Publisher) keep(req *Request, agent identity.AgentID, m *manifest.Manifest) (warnings []string, err error) {
	earlier, old := p.stored(agent)
	if old == nil || req.Fresh {
		return nil, nil
	}
	spec, dropped, err := req.Keeping(earlier.Terms.Link, m, old)
	if err != nil {
		return nil, fault.New("bad_link", "%v", err)
	}
	req.Spec = spec
	if len(dropped) > 0 {
		warnings = append(warnings, fmt.Sprintf("the service has moved, so the stored %s will not be sent to it; name each again if it is needed", strings.Join(dropped, ", ")))
	}
	if payee := earlier.draft(old).Payee(); req.Payout == "" && payee != (common.Address{}) && p.cfg.Keys.WalletKey(payee) == nil {
		req.Payout = payee.Hex()
	}
	return warnings, nil
}

// stored returns one of the operator's services. The manifest is nil if there is none that can be read.
func (p *Publisher) stored(agent identity.AgentID) (record, *manifest.Manifest) {
	r, err := store.Load[record](p.cfg.Store, servicePrefix+agent.String())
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
