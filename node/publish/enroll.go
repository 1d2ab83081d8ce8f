package publish

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/manifest"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/registry/search"
)

// enroll puts a service's agent on this node's chain, and returns the line that its listing carries.
// Of a service that is not public, the chain learns the id alone.
func (p *Publisher) enroll(ctx context.Context, m *manifest.Manifest, payout common.Address) (identity.Line, error) {
	key, err := p.agentKey(m)
	if err != nil {
		return nil, err
	}
	wallet, err := p.walletOf(identity.AgentOf(key), m, payout)
	if err != nil {
		return nil, err
	}
	return p.cfg.Ledger.Enroll(ctx, key, profileOf(m), wallet)
}

func profileOf(m *manifest.Manifest) ledger.Profile {
	if m.Visibility != manifest.Public {
		return ledger.Profile{}
	}
	profile := ledger.Profile{Name: m.Name, Description: m.Description, Version: m.Version, Protocols: []string{"hanse"}}
	// The ids go first, in case there is no room for every description.
	var ids, descriptions []string
	for _, capability := range m.Capabilities {
		ids, descriptions = append(ids, capability.ID), append(descriptions, capability.Description)
	}
	profile.Capabilities = ids[:min(len(ids), ledger.MaxCapabilities)]
	known := strings.Join(slices.Concat([]string{m.Name, m.Description}, profile.Capabilities), " ")
	profile.Keywords = search.Keywords(known, slices.Concat(ids, descriptions))
	return profile
}

func (p *Publisher) walletOf(agent identity.AgentID, m *manifest.Manifest, payout common.Address) (*ledger.Wallet, error) {
	switch {
	case p.cfg.Wallet.Chain == nil || m.Visibility != manifest.Public:
		return nil, nil
	case payout == p.cfg.Wallet.Address():
		return p.cfg.Wallet.Bind(agent)
	}
	return &ledger.Wallet{Address: payout, Network: p.cfg.Wallet.Chain.Network}, nil
}

// storedLine returns a stored service's line. It joins again if its home has forked, and never to undo a move.
func (p *Publisher) storedLine(ctx context.Context, w *watch) (identity.Line, error) {
	if w.draft.Grant != nil {
		return w.draft.Grant.Line, nil
	}
	standing, err := p.cfg.Ledger.Standing(w.agent())
	if err != nil || standing.Known() && !standing.Stranded {
		return standing.Line, err
	}
	if w.draft.Consent != nil {
		return nil, ErrStranded
	}
	return p.enroll(ctx, w.service.Manifest, w.draft.Payee())
}

// checkName keeps names unique within this home.
func (p *Publisher) checkName(m *manifest.Manifest, agent identity.AgentID) error {
	taken := fault.New("name_taken", "this node already hosts another agent under the name %q; choose another", m.Name)
	if p.find(func(w *watch) bool { return w.agent() != agent && strings.EqualFold(w.service.Manifest.Name, m.Name) }) != nil {
		return taken
	}
	named, err := p.cfg.Ledger.Named(m.Name)
	if err != nil || slices.ContainsFunc(named, func(a *ledger.Agent) bool { return a.ID == agent }) {
		return err
	}
	if slices.ContainsFunc(named, func(a *ledger.Agent) bool { return a.Home() == p.cfg.Ledger.Self() }) {
		return taken
	}
	return nil
}

// disown takes a withdrawn service's capabilities off its profile, so that searches stop asking for it.
// A guest gives up its name too.
func (p *Publisher) disown(ctx context.Context, id identity.AgentID) {
	agent, err := p.cfg.Ledger.Agent(id)
	if err != nil || agent.Home() != p.cfg.Ledger.Self() {
		return
	}
	profile := agent.Profile
	profile.Capabilities, profile.Keywords = nil, ""
	if _, guest := agent.Line.Owner(p.cfg.Network.ID); guest {
		profile = ledger.Profile{}
	}
	if err := p.cfg.Ledger.Describe(ctx, agent, profile); err != nil {
		p.cfg.Log.Warn("the chain still shows a withdrawn service's capabilities", "agent", id, "error", err)
	}
}

// EnrollOperator keeps what the operator has changed with the agent's key: a profile, another wallet, a move.
func EnrollOperator(ctx context.Context, chains *ledger.Ledger, operator ed25519.PrivateKey, own *wallet.Wallet, log *slog.Logger) error {
	id := identity.AgentOf(operator)
	agent, err := chains.Agent(id)
	switch {
	case errors.Is(err, ledger.ErrUnknownAgent):
		agent = &ledger.Agent{Profile: operatorProfile(id)}
	case err != nil:
		return err
	case agent.Home() != chains.Self() && !agent.Stranded:
		log.Warn("the operator's agent has moved, so what it does here counts for nothing", "home", agent.Home())
		return nil
	}
	payout := agent.Wallet
	if own.Chain != nil && (payout == nil || payout.IsOwn()) {
		if payout, err = own.Bind(id); err != nil {
			return err
		}
	}
	_, err = chains.Enroll(ctx, operator, agent.Profile, payout)
	return err
}

func operatorProfile(id identity.AgentID) ledger.Profile {
	return ledger.Profile{Name: "operator-" + id.String()[len(identity.AgentPrefix):][:8], Description: "The operator of a hanse node."}
}
