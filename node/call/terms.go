package call

import (
	"encoding/json/jsontext"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/call/inference"
	"hanse/node/call/link"
)

// Terms is what an agent sells and how its service is reached. A paid call stores a copy, and keeps
// it whatever is published later.
type Terms struct {
	Agent    identity.AgentID `json:"agent"`
	Manifest []byte           `json:"manifest"`
	// Payout is where buyers pay: with a Fee, this node's wallet.
	Payout common.Address `json:"payout"`
	Fee    *fee.Fee       `json:"fee,omitzero"`
	Link   link.Spec      `json:"link"`
	// GrantedUntil is set at a replica, which takes no call after it.
	GrantedUntil time.Time `json:"granted_until,omitzero"`
}

// Escrowable refuses a job that a house would pay for: a guest has no key here to sign a delivery, and
// a house pays no share.
func (t Terms) Escrowable() error {
	if !t.GrantedUntil.IsZero() {
		return fault.New("no_escrow", "this node is a replica of %s, and only its home takes escrowed jobs", t.Agent)
	}
	if t.Link.Guest || t.Fee != nil {
		return fault.New("no_escrow", "%s is hosted by a gateway, and takes no escrowed jobs; call it without --escrow", t.Agent)
	}
	return nil
}

// Fit finds the capability, and says why the input cannot be sent to it. Both sides check this before payment.
func Fit(m *manifest.Manifest, name string, input jsontext.Value) (*manifest.Capability, error) {
	capability, err := Choose(m, name)
	if err != nil {
		return nil, err
	}
	if len(input) > m.Limits.MaxInputBytes {
		return nil, fault.New("input_too_large", "the input is %d bytes and %s takes at most %d", len(input), m.Name, m.Limits.MaxInputBytes)
	}
	if err := checkUploads(capability, input); err != nil {
		return nil, err
	}
	if err := capability.Input.Validate(input); err != nil {
		return nil, fault.New("invalid_input", "the input does not fit the schema of %s: %v", capability.ID, err)
	}
	if capability.Model != nil {
		if _, err := inference.ReadRequest(capability.Model.Kind, input); err != nil {
			return nil, fault.New("invalid_input", "%v", err)
		}
	}
	if capability.Route != nil {
		if _, err := capability.Route.Bind(input); err != nil {
			return nil, fault.New("invalid_input", "the input does not fit %s: %v", capability.ID, err)
		}
	}
	return capability, nil
}

// Choose finds a capability by name. An agent with one capability needs no name.
func Choose(m *manifest.Manifest, name string) (*manifest.Capability, error) {
	if capability, ok := m.Capability(name); ok {
		return capability, nil
	}
	var offered []string
	const mostNamed = 32
	for _, capability := range m.Capabilities[:min(len(m.Capabilities), mostNamed)] {
		offered = append(offered, capability.ID)
	}
	return nil, fault.New("unknown_capability", "name one of the %d capabilities of %s, such as %q", len(m.Capabilities), m.Name, offered)
}

// PriceOf divides what a metered call costs. It reports false where that is the call's whole ceiling.
func PriceOf(units uint64, capability *manifest.Capability, dialect manifest.Dialect, rule *fee.Fee, ceiling money.Amount) (fee.Split, bool) {
	split := rule.Split(dialect, capability.Charge(units))
	return split, split.Total < ceiling
}
