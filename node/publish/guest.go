package publish

import (
	"context"
	"errors"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
)

// ErrStranded refuses a guest of a node whose chain has forked: only its owner can sign another join.
var ErrStranded = fault.New("home_forked", "this gateway's chain has forked; move the agent to another gateway")

// Guest is a stranger's agent, as its owner asked for it.
type Guest struct {
	Agent    identity.AgentID `json:"agent"`
	Manifest []byte           `json:"manifest"`
	Consent  identity.Consent `json:"consent"`
	// Payout is empty for the owner's wallet. Any other needs PayoutSignature.
	Payout          string `json:"payout,omitempty"`
	PayoutSignature []byte `json:"payout_signature,omitempty"`
	Secret          string `json:"secret"`
	// Token is what the endpoint's origin must show. A websocket service has none.
	Token string `json:"token,omitempty"`
}

func (p *Publisher) guestRecord(g Guest, m *manifest.Manifest) (r record, err error) {
	payee, err := p.payee(g.Payout, g.Consent.Owner)
	if err != nil {
		return r, err
	}
	r.Consent = &g.Consent
	r.Terms = call.Terms{Agent: g.Agent, Manifest: g.Manifest, Link: link.Spec{Guest: true, Secret: g.Secret, Proof: g.Token}}
	p.price(&r.Terms, m, g.Consent.Owner, payee)
	r.OperatorSignature, err = p.mandate(r, m, g.PayoutSignature)
	return r, err
}

// Draft is what a guest would be listed as, without its line.
func (p *Publisher) Draft(g Guest, m *manifest.Manifest) (dht.Draft, error) {
	r, err := p.guestRecord(g, m)
	return r.draft(r.Terms.Fee.Apply(m)), err
}

// Vet makes the refusals that need no word with the guest's service.
func (p *Publisher) Vet(ctx context.Context, g Guest, m *manifest.Manifest) (draft dht.Draft, warnings []string, err error) {
	if draft, err = p.Draft(g, m); err != nil {
		return draft, nil, err
	}
	if _, err := p.checkSuccession(g.Agent, m, false); err != nil {
		return draft, nil, err
	}
	warnings, err = p.checkPayments(ctx, m, draft.Payout, draft.Fee)
	if fault.Is(err, "cannot_settle") {
		p.cfg.Log.Warn("refused a registration because payments cannot be settled", "error", err)
		err = fault.New("cannot_settle", "this gateway cannot settle payments just now")
	}
	return draft, warnings, err
}

// Host lists a guest whose endpoint shows its token and answers. Only then is join asked for the agent's line.
func (p *Publisher) Host(ctx context.Context, g Guest, m *manifest.Manifest, join func() (identity.Line, error)) (Published, error) {
	r, err := p.guestRecord(g, m)
	if err != nil {
		return Published{}, err
	}
	return p.install(ctx, r, m, false, func() (identity.Line, error) {
		line, err := join()
		if err != nil {
			return nil, err
		}
		return line, p.enrollGuest(ctx, line, m, r.draft(m).Payee())
	})
}

func (p *Publisher) enrollGuest(ctx context.Context, line identity.Line, m *manifest.Manifest, payee common.Address) error {
	id, profile := line.Last().Agent, profileOf(m)
	wallet, err := p.walletOf(id, m, payee)
	if err != nil {
		return err
	}
	var entry ledger.Entry
	switch agent, unknown := p.cfg.Ledger.Agent(id); {
	case errors.Is(unknown, ledger.ErrUnknownAgent):
		entry, err = ledger.JoinEntry(line, ledger.Change{Profile: &profile, Revision: 1, Wallet: wallet})
	case unknown != nil:
		return unknown
	case agent.Home() != p.cfg.Ledger.Self():
		entry, err = ledger.JoinEntry(line, ledger.Change{Profile: &profile, Revision: agent.Revision + 1, Wallet: wallet})
	default:
		if err := p.cfg.Ledger.Describe(ctx, agent, profile); err != nil || ptr.OrZero(agent.Wallet).Address == ptr.OrZero(wallet).Address {
			return err
		}
		entry, err = ledger.ChangeEntry(ledger.TypeWallet, id, ledger.Change{Wallet: wallet})
	}
	if err == nil {
		_, err = p.cfg.Ledger.Append(ctx, entry)
	}
	return err
}

// Guest returns an agent that this node hosts for a stranger, and what it is listed as.
func (p *Publisher) Guest(agent identity.AgentID) (g Guest, draft dht.Draft, ok bool) {
	w := p.watchOf(agent)
	if w == nil || w.draft.Consent == nil {
		return g, draft, false
	}
	terms, draft := w.service.Terms, w.terms()
	return Guest{
		Agent: agent, Manifest: terms.Manifest, Consent: *draft.Consent, Payout: draft.Payee().Hex(), PayoutSignature: draft.OperatorSignature,
		Secret: terms.Link.Secret, Token: terms.Link.Proof,
	}, draft, true
}
