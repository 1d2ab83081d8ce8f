package publish

import (
	"cmp"
	"context"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/params"

	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/call"
)

func (p *Publisher) payee(asked string, otherwise common.Address) (common.Address, error) {
	if asked == "" {
		return otherwise, nil
	}
	return wallet.ParseRecipient(asked, p.cfg.Wallet.Chain)
}

// price sets who is paid. The node's rules apply to someone else's agent, which then has its share from the node.
func (p *Publisher) price(terms *call.Terms, m *manifest.Manifest, owner, payee common.Address) {
	terms.Payout, terms.Fee = payee, nil
	wallet := p.cfg.Wallet.Address()
	if owner == (common.Address{}) || p.cfg.Wallet.Owns(owner) || payee == wallet {
		return
	}
	if rule, takes := fee.Pick(p.cfg.Settings.Hosting.Rules(), terms.Agent, owner, m); takes {
		terms.Payout, terms.Fee = wallet, &fee.Fee{Rule: rule, Seller: payee}
	}
}

// repriced applies today's rules to a stored guest, unless they would leave it nothing. Any other
// agent keeps the fee that its operator signed for.
func (p *Publisher) repriced(r record) record {
	m, err := manifest.Parse(r.Terms.Manifest)
	if err != nil || r.Consent == nil {
		return r
	}
	terms := r.Terms
	p.price(&terms, m, r.Consent.Owner, r.draft(m).Payee())
	if err := cmp.Or(leavesAShare(m, terms.Fee), p.meetsMinimum(context.Background(), m, terms.Fee)); err != nil {
		p.cfg.Log.Warn("a hosted agent keeps its earlier fee", "agent", terms.Agent, "reason", err)
		return r
	}
	r.Terms = terms
	return r
}

func leavesAShare(m *manifest.Manifest, taken *fee.Fee) error {
	for _, capability := range m.Capabilities {
		if capability.Price > 0 && taken.Split(m.Dialect, capability.Price).Share == 0 {
			return fault.New("fee_above_price", "this gateway's fee of %s would take all that %s earns; raise the price", taken.On(capability.Price), capability.ID)
		}
	}
	return nil
}

// mandate returns the signature by which the agent's operator or owner agrees to where its money goes.
func (p *Publisher) mandate(r record, m *manifest.Manifest, given []byte) ([]byte, error) {
	split, err := m.Split()
	if err != nil {
		return nil, err
	}
	signer, text := r.draft(split.Listed).Mandate(p.cfg.Network.ID, r.Terms.Agent)
	wallet := p.cfg.Wallet.Address()
	unsigned := fault.New("operator_signature_needed",
		"the manifest's operator is %s, and this node's wallet is %s. Put this node's wallet in the manifest, or have the operator sign "+
			"the next line (personal_sign) and pass the signature as --operator-signature:\n%s", signer, wallet, text)
	switch {
	case text == "":
		return nil, nil
	case identity.SignedText(signer, text, given):
		return given, nil
	case r.Consent != nil:
		unsigned = fault.New("payout_signature_needed",
			"only %s can send this agent's earnings elsewhere; have it sign details.sign (personal_sign), and register again with that as payout_signature", signer)
	case p.cfg.Wallet.Owns(signer):
		return p.cfg.Wallet.SignText(signer, text)
	}
	unsigned.Details = map[string]string{"sign": text}
	return nil, unsigned
}

// checkPayments refuses a price that this node could not collect, and warns of one that gas or a fee would eat.
func (p *Publisher) checkPayments(ctx context.Context, m *manifest.Manifest, payout common.Address, taken *fee.Fee) (warnings []string, err error) {
	priced := slices.DeleteFunc(slices.Clone(m.Capabilities), func(c manifest.Capability) bool { return c.Price == 0 })
	if len(priced) == 0 {
		return nil, nil
	}
	if p.cfg.Wallet.Rail == nil {
		return nil, fault.New("no_chain", "%s has a price, but this node makes no payments; set payments.chain in its config.toml, or make it free", priced[0].ID)
	}
	if len(m.Networks) > 0 && !slices.Contains(m.Networks, p.cfg.Wallet.Chain.Network) {
		warnings = append(warnings, fmt.Sprintf("the manifest names the chains %q, but this node is paid on %s", m.Networks, p.cfg.Wallet.Chain.Network))
	}
	readiness, err := p.cfg.Wallet.Rail.Ready(ctx)
	if err = cmp.Or(err, p.cfg.Wallet.Rail.CheckPayee(ctx, payout)); err != nil {
		return nil, fault.New("cannot_settle", "a paid call could not be settled: %v", err)
	}
	noChannels := p.cfg.Channels.Offered(ctx)
	for _, capability := range priced {
		gas := p.inDollars(readiness.GasWei)
		switch {
		case noChannels == nil && p.onlyByChannel(ctx, capability.Price):
			warnings = append(warnings, fmt.Sprintf("%s is sold only over payment channels, since %s is too little for the gas of a transfer; callers that speak only x402's exact scheme cannot buy it",
				capability.ID, capability.Price))
		case noChannels != nil && gas > capability.Price:
			warnings = append(warnings, fmt.Sprintf("settling one call costs about %s of gas, with ether at %s USD, which exceeds the %s that %s earns; raise the price. Channels would save that gas, but %v",
				gas, p.cfg.Settings.Payments.EtherPrice.Amount.Dollars(), capability.Price, capability.ID, noChannels))
		}
		if noChannels != nil && capability.Metered() {
			warnings = append(warnings, fmt.Sprintf("each call to %s is charged its ceiling of %s, because metering needs channels, and %v", capability.ID, capability.Price, noChannels))
		}
	}
	return warnings, cmp.Or(leavesAShare(m, taken), p.meetsMinimum(ctx, m, taken))
}

func (p *Publisher) onlyByChannel(ctx context.Context, price money.Amount) bool {
	return price < p.cfg.Channels.LeastTransfer(ctx) || p.cfg.Wallet.Rail.CheckMinimum(price, 0) != nil
}

// meetsMinimum refuses a price, or a hosted agent's share of it, that the facilitator would not send.
// A channel has no minimum.
func (p *Publisher) meetsMinimum(ctx context.Context, m *manifest.Manifest, taken *fee.Fee) error {
	if p.cfg.Wallet.Rail == nil || p.cfg.Channels.Offered(ctx) == nil {
		return nil
	}
	for _, capability := range m.Capabilities {
		split := taken.Split(m.Dialect, capability.OwnPrice())
		if err := p.cfg.Wallet.Rail.CheckMinimum(split.Total, split.Share); err != nil {
			return fault.New("price_below_minimum", "%s could not be paid: %v; raise the price", capability.ID, err)
		}
	}
	return nil
}

// canBePaid fails if nothing of a service is free, and no payment for it could be settled.
func (p *Publisher) canBePaid(ctx context.Context, m *manifest.Manifest, payout common.Address) error {
	// An idle seller should cost its RPC little, and a sale that fails makes the rail check at once.
	const checkEvery, timeout = time.Minute, 3 * time.Second
	if p.cfg.Wallet.Rail == nil || slices.ContainsFunc(m.Capabilities, func(c manifest.Capability) bool { return c.Price == 0 }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := p.cfg.Wallet.Rail.Health(ctx, checkEvery)
	if err == nil {
		err = p.cfg.Wallet.Rail.CheckPayee(ctx, payout)
	}
	if err != nil {
		return fmt.Errorf("it cannot be paid: %w", err)
	}
	return nil
}

// Sells reports whether any service has a price.
func (p *Publisher) Sells() bool {
	return p.find(func(w *watch) bool { return slices.ContainsFunc(w.service.Manifest.Capabilities, hasPrice) }) != nil
}

func hasPrice(c manifest.Capability) bool { return c.Price > 0 }

func (p *Publisher) inDollars(wei *big.Int) money.Amount {
	if wei == nil {
		return 0
	}
	cost := new(big.Int).Mul(wei, p.cfg.Settings.Payments.EtherPrice.Amount.Big())
	return money.Amount(cost.Div(cost, big.NewInt(params.Ether)).Uint64())
}
