package publish

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"math/big"
	"net/http"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/params"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
)

// Request asks the node to list a service. A manifest with a name that is already published replaces it.
type Request struct {
	// Manifest is the file's text.
	Manifest string `json:"manifest"`
	link.Spec
	// Payout is where buyers pay. Empty means the node's wallet.
	Payout string `json:"payout,omitempty"`
	// OperatorSignature is needed when the manifest's operator is not the node's wallet.
	OperatorSignature hexutil.Bytes `json:"operator_signature,omitempty"`
}

// Published says what was listed.
type Published struct {
	Agent  identity.AgentID `json:"agent_id"`
	Name   string           `json:"name"`
	Payout string           `json:"pay_to"`
	// Holders is how many other nodes took the listing.
	Holders  int      `json:"holders"`
	Warnings []string `json:"warnings"`
}

// Publish checks that the service can be called and paid, stores it, and returns once it can be found.
func (p *Publisher) Publish(ctx context.Context, req Request) (Published, error) {
	m, key, err := p.check(req)
	if err != nil {
		return Published{}, err
	}
	r := record{Terms: call.Terms{Agent: identity.AgentOf(key), Manifest: m.Raw, Payout: p.cfg.Keys.WalletAddress(), Link: req.Spec}}
	if req.Payout != "" {
		if r.Terms.Payout, err = call.ParseRecipient(req.Payout, p.cfg.Chain); err != nil {
			return Published{}, err
		}
	}
	if r.OperatorSignature, err = p.operatorSignature(m, r.Terms, req.OperatorSignature); err != nil {
		return Published{}, err
	}
	result := Published{Agent: r.Terms.Agent, Name: m.Name, Payout: r.Terms.Payout.Hex()}
	if result.Warnings, err = p.checkPayments(ctx, m); err != nil {
		return Published{}, err
	}

	unlock, err := p.changing.Lock(ctx, r.Terms.Agent)
	if err != nil {
		return Published{}, err
	}
	defer unlock()
	if err := p.checkName(m, r.Terms.Agent); err != nil {
		return Published{}, err
	}
	w, err := p.newWatch(r)
	if err != nil {
		return Published{}, err
	}
	if err := w.service.Probe(); err != nil {
		return Published{}, fault.New(http.StatusServiceUnavailable, "service_down", "the service does not answer: %v; start it, then publish again", err)
	}
	if w.draft.Line, err = p.enroll(ctx, m, r.Terms.Payout); err != nil {
		return Published{}, err
	}
	if err := p.cfg.Store.Update(func(tx *store.Tx) error { return tx.Save(servicePrefix+r.Terms.Agent.String(), r) }); err != nil {
		return Published{}, err
	}
	p.halt(w.agent())
	p.cfg.Seller.Offer(w.service)
	result.Holders, err = p.cfg.Directory.Publish(ctx, w.draft)
	w.listed = err == nil
	p.start(w)
	if err != nil {
		return Published{}, fault.New(http.StatusServiceUnavailable, "not_announced", "%s is stored but cannot be found yet, and the node keeps trying: %v", m.Name, err)
	}
	if result.Holders == 0 {
		result.Warnings = append(result.Warnings, "no other node is connected, so only this one holds the listing; it goes out when peers appear")
	}
	return result, nil
}

// check returns the manifest and its agent's key, or all of the manifest's faults.
func (p *Publisher) check(req Request) (m *manifest.Manifest, key ed25519.PrivateKey, err error) {
	// With a link of its own, the node never dials the manifest's endpoint.
	opts := manifest.Options{AllowLocalEndpoints: p.cfg.Settings.AllowLocalEndpoints || !req.UsesEndpoint()}
	if named, err := manifest.Parse([]byte(req.Manifest)); err == nil {
		if key, err = p.agentKey(named); err != nil {
			return nil, nil, err
		}
		opts.AllowAudit = p.cfg.Network.IsAnchor(identity.AgentOf(key))
	}
	if m, err = manifest.Check([]byte(req.Manifest), opts); err != nil {
		invalid := fault.New(http.StatusUnprocessableEntity, "invalid_manifest", "%v", err)
		invalid.Details = err
		return nil, nil, invalid
	}
	if m.Visibility == manifest.Private {
		return nil, nil, fault.New(http.StatusUnprocessableEntity, "private_agent",
			`nobody could call a private agent; make it "unlisted", which no search shows but anyone can call by its id`)
	}
	return m, key, nil
}

func (p *Publisher) agentKey(m *manifest.Manifest) (ed25519.PrivateKey, error) {
	return AgentKey(p.cfg.Keys.Agent, p.cfg.Network.ID, m.Name)
}

// AgentKey derives a service's key from the operator's and the service's name. So the name keeps its
// agent id for good, and there is one secret to back up.
func AgentKey(operator ed25519.PrivateKey, network identity.NetworkID, name string) (ed25519.PrivateKey, error) {
	seed, err := hkdf.Key(sha256.New, operator.Seed(), network[:], "hanse/service/"+strings.ToLower(name), ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

func (p *Publisher) operatorSignature(m *manifest.Manifest, terms call.Terms, given []byte) ([]byte, error) {
	text := identity.OperatorText(p.cfg.Network.ID, terms.Agent, m.Digest(), terms.Payout)
	switch wallet := p.cfg.Keys.WalletAddress(); {
	case m.Operator == common.Address{}:
		return nil, nil
	case m.Operator == wallet:
		return identity.SignText(p.cfg.Keys.Wallet, text)
	case identity.SignedText(m.Operator, text, given):
		return given, nil
	default:
		unsigned := fault.New(http.StatusForbidden, "operator_signature_needed",
			"the manifest's operator is %s, and this node's wallet is %s. Put this node's wallet in the manifest, or have the operator sign "+
				"the next line (personal_sign) and pass the signature as --operator-signature:\n%s", m.Operator, wallet, text)
		unsigned.Details = map[string]string{"sign": text}
		return nil, unsigned
	}
}

// checkPayments refuses a price that this node could not collect, and warns of one that gas would eat.
func (p *Publisher) checkPayments(ctx context.Context, m *manifest.Manifest) (warnings []string, err error) {
	priced := slices.DeleteFunc(slices.Clone(m.Capabilities), func(c manifest.Capability) bool { return c.Price == 0 })
	if len(priced) == 0 {
		return nil, nil
	}
	if p.cfg.Rail == nil {
		return nil, fault.New(http.StatusConflict, "no_chain", "%s has a price, but this node makes no payments; set payments.chain in its config.toml, or make it free", priced[0].ID)
	}
	if len(m.Networks) > 0 && !slices.Contains(m.Networks, p.cfg.Chain.Network) {
		warnings = append(warnings, fmt.Sprintf("the manifest names the chains %q, but this node is paid on %s", m.Networks, p.cfg.Chain.Network))
	}
	readiness, err := p.cfg.Rail.Ready(ctx)
	if err != nil {
		return nil, fault.New(http.StatusServiceUnavailable, "cannot_settle", "a paid call could not be settled: %v", err)
	}
	for _, capability := range priced {
		if gas := p.inDollars(readiness.GasWei); gas > capability.Price {
			warnings = append(warnings, fmt.Sprintf("settling one call costs about %s of gas, with ether at %s USD, which exceeds the %s that %s earns; raise the price or use a remote facilitator",
				gas, p.cfg.Settings.Payments.EtherPrice.Amount.Dollars(), capability.Price, capability.ID))
		}
		if capability.PriceModel != "fixed" && capability.PriceModel != "per_call" {
			warnings = append(warnings, fmt.Sprintf("each call to %s is charged its ceiling of %s", capability.ID, capability.Price))
		}
	}
	return warnings, nil
}

func (p *Publisher) inDollars(wei *big.Int) money.Amount {
	if wei == nil {
		return 0
	}
	cost := new(big.Int).Mul(wei, p.cfg.Settings.Payments.EtherPrice.Amount.Big())
	return money.Amount(cost.Div(cost, big.NewInt(params.Ether)).Uint64())
}
