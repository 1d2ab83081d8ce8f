package publish

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/dht/manifest"
	"hanse/internal/fault"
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
	// Grant makes this node a replica. It takes the place of the manifest, the payout address and that signature.
	Grant *Grant `json:"grant,omitzero"`
	// Fresh keeps nothing of how the service was last published.
	Fresh bool `json:"fresh,omitzero"`
	// Generated marks a manifest that a program wrote from something else, and that has no version to raise.
	Generated bool `json:"generated,omitzero"`
}

// Published says what was listed.
type Published struct {
	Agent  identity.AgentID `json:"agent_id"`
	Name   string           `json:"name"`
	Payout string           `json:"pay_to"`
	// Holders is how many other nodes took the listing.
	Holders  int      `json:"holders"`
	Warnings []string `json:"warnings"`
	// Listed is false for a private agent, and while a websocket service has yet to connect.
	Listed bool `json:"listed"`
	// Secret is set where the node speaks the manifest's own transport.
	Secret string `json:"secret,omitempty"`
	manifest.Pin
}

// Publish checks that the service can be called and paid, stores it, and returns once it can be found.
func (p *Publisher) Publish(ctx context.Context, req Request) (Published, error) {
	if req.Grant != nil {
		return p.publishGranted(ctx, req)
	}
	m, key, err := p.check(req)
	if err != nil {
		return Published{}, err
	}
	moved, err := p.keep(&req, identity.AgentOf(key), m)
	if err != nil {
		return Published{}, err
	}
	r := record{Terms: call.Terms{Agent: identity.AgentOf(key), Manifest: m.Raw, Link: req.Spec}}
	payee, err := p.payee(req.Payout, p.cfg.Wallet.Address())
	if err != nil {
		return Published{}, err
	}
	p.price(&r.Terms, m, m.Operator, payee)
	if r.OperatorSignature, err = p.mandate(r, m, req.OperatorSignature); err != nil {
		return Published{}, err
	}
	warnings, err := p.checkPayments(ctx, m, r.Terms.Payout, r.Terms.Fee)
	if err != nil {
		return Published{}, err
	}
	published, err := p.install(ctx, r, m, req.Generated, func() (identity.Line, error) { return p.enroll(ctx, m, payee) })
	p.updateReplicas(ctx, r.Terms.Agent)
	published.Warnings = slices.Concat(moved, warnings, published.Warnings)
	return published, err
}

// keep fills in what a request for a published service does not name. The operator's service is never a guest.
func (p *Publisher) keep(req *Request, agent identity.AgentID, m *manifest.Manifest) (warnings []string, err error) {
	req.Guest, req.Proof = false, ""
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
	if payee := earlier.draft(old).Payee(); req.Payout == "" && payee != (common.Address{}) && !p.cfg.Wallet.Owns(payee) {
		req.Payout = payee.Hex()
	}
	return warnings, nil
}

// install serves and lists a record in place of the agent's earlier one. enroll runs once the service has answered.
func (p *Publisher) install(ctx context.Context, r record, m *manifest.Manifest, generated bool, enroll func() (identity.Line, error)) (Published, error) {
	agent := r.Terms.Agent
	unlockName, err := p.naming.Lock(ctx, strings.ToLower(m.Name))
	if err != nil {
		return Published{}, err
	}
	defer unlockName()
	unlock, err := p.changing.Lock(ctx, agent)
	if err != nil {
		return Published{}, err
	}
	defer unlock()
	earlier, err := p.checkSuccession(agent, m, generated)
	if err != nil {
		return Published{}, err
	}
	if spec := &r.Terms.Link; spec.UsesEndpoint() {
		spec.Secret = cmp.Or(spec.Secret, earlier.Terms.Link.Secret, link.NewSecret())
	} else {
		spec.Secret = ""
	}
	if holder, taken := p.cfg.Hub.Holder(r.Terms.Link.Secret); taken && holder != agent.String() {
		return Published{}, fault.New("secret_taken", "%s has that secret already; give each service its own", holder)
	}
	w, err := p.newWatch(r)
	if err != nil {
		return Published{}, err
	}
	down := w.service.Probe()
	switch {
	case errors.Is(down, link.ErrUnproven):
		return Published{}, fault.New("endpoint_unproven", "%v", down)
	case down != nil && !errors.Is(down, link.ErrNotConnected):
		return Published{}, fault.New("service_down", "the service does not answer: %v; start it, then try again", down)
	}
	if w.draft.Line, err = enroll(); err != nil {
		return Published{}, err
	}
	if err := p.save(r); err != nil {
		return Published{}, err
	}
	result := Published{Agent: agent, Name: m.Name, Payout: r.Terms.Payout.Hex(), Secret: r.Terms.Link.Secret, Pin: w.draft.Manifest.Pin()}
	p.halt(agent)
	p.cfg.Seller.Offer(w.service)
	w.problem = down
	if down != nil {
		p.withdraw(agent)
	} else {
		result.Holders, err = p.cfg.Directory.Publish(ctx, w.draft)
		w.listed = err == nil
	}
	result.Listed = w.listed && m.Visibility != manifest.Private
	p.start(w)
	if err != nil {
		return Published{}, fault.New("not_announced", "%s is stored but cannot be found yet, and the node keeps trying: %v", m.Name, err)
	}
	result.Warnings = w.warnings(result, down)
	return result, nil
}

func (w *watch) warnings(result Published, down error) (warnings []string) {
	switch {
	case down != nil:
		warnings = append(warnings, "it is listed once its service opens a websocket to "+SocketPath+" at this node and says hello with the secret")
	case !result.Listed:
		warnings = append(warnings, "it is private, so it is listed nowhere and only its owner can call it, at this node")
	case result.Holders == 0:
		warnings = append(warnings, "no other node is connected, so only this one holds the listing; it goes out when peers appear")
	}
	for _, capability := range w.service.Manifest.Capabilities {
		if capability.Quoted() && capability.Price > 0 && !w.service.Quotes() {
			warnings = append(warnings, fmt.Sprintf("nothing prices %s, so each call is charged its ceiling of %s; add --quote-to URL", capability.ID, capability.Price))
		}
	}
	return warnings
}

// checkSuccession returns the record that m would replace, which is empty for a new agent.
func (p *Publisher) checkSuccession(agent identity.AgentID, m *manifest.Manifest, generated bool) (earlier record, err error) {
	if err := p.checkName(m, agent); err != nil {
		return earlier, err
	}
	if earlier, err = store.OrZero(p.load(agent)); err != nil {
		return earlier, err
	}
	if old, unreadable := manifest.Parse(earlier.Terms.Manifest); unreadable == nil && !generated {
		if err := old.CheckUpdate(m); err != nil {
			return earlier, fault.New("bad_update", "%v", err)
		}
	}
	return earlier, nil
}

// check returns the manifest and its agent's key, or all of the manifest's faults.
func (p *Publisher) check(req Request) (m *manifest.Manifest, key ed25519.PrivateKey, err error) {
	// With a link of its own, the node never dials the manifest's endpoint.
	opts := manifest.Options{AllowLocalEndpoints: p.cfg.Settings.AllowLocalEndpoints || !req.UsesEndpoint()}
	if named, err := manifest.Parse([]byte(req.Manifest)); err == nil {
		if key, err = p.agentKey(named); err != nil {
			return nil, nil, err
		}
		opts.AllowAudit = req.Grant != nil || p.cfg.IsAnchor(identity.AgentOf(key))
	}
	if req.Secret != "" && len(req.Secret) < link.ShortestSecret {
		return nil, nil, fault.New("bad_link", "a secret is at least %d characters; leave it out, and the node makes one", link.ShortestSecret)
	}
	opts.JSONOnly = req.UsesEndpoint()
	m, err = Check([]byte(req.Manifest), opts)
	if err == nil && !req.TakesFiles() && slices.ContainsFunc(m.Capabilities, func(c manifest.Capability) bool { return c.TakesFiles() }) {
		err = fault.New("bad_link", `an input schema takes a file, which needs --to or --exec; for text in JSON, give it "type": "string"`)
	}
	return m, key, err
}

// Check is manifest.Check with all of the faults in one refusal.
func Check(raw []byte, opts manifest.Options) (*manifest.Manifest, error) {
	m, err := manifest.Check(raw, opts)
	if err != nil {
		invalid := fault.New("invalid_manifest", "%v", err)
		invalid.Details = err
		return nil, invalid
	}
	return m, nil
}

func (p *Publisher) agentKey(m *manifest.Manifest) (ed25519.PrivateKey, error) {
	return AgentKey(p.cfg.Operator, p.cfg.Network.ID, m.Name)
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

// KeyOf returns the key of the agent that sells on these terms, also after it has been unpublished.
func (p *Publisher) KeyOf(terms call.Terms) (ed25519.PrivateKey, error) {
	m, err := manifest.Parse(terms.Manifest)
	if err != nil {
		return nil, err
	}
	return p.agentKey(m)
}
