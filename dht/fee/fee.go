// Package fee is what a gateway takes of the calls to other people's agents. Nothing here touches the
// network, the disk or the clock.
package fee

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/crypto/cryptobyte"

	"hanse/dht/manifest"
	"hanse/internal/lazy"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

// Percent counts millionths of one percent.
type Percent uint64

const whole Percent = 100_000_000

func (p Percent) String() string {
	return strings.TrimSuffix(strings.TrimRight(money.Amount(p).Dollars(), "0"), ".")
}

func (p Percent) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

func (p *Percent) UnmarshalText(text []byte) error {
	millionths, err := money.ParseUSD(strings.TrimSpace(strings.TrimSuffix(string(text), "%")))
	if *p = Percent(millionths); err != nil || *p > whole {
		return fmt.Errorf("%.40q is not a percentage from 0 to 100, such as 1.5", text)
	}
	return nil
}

// Rule is a percentage of the price and a fixed part, kept between two bounds.
type Rule struct {
	// Scope is global, service_type:TYPE, organisation:WALLET or agent:ID.
	Scope   string       `json:"scope"`
	Percent Percent      `json:"percent"`
	Fixed   money.Amount `json:"fixed_atomic"`
	Min     money.Amount `json:"min_atomic"`
	// Max is zero for no bound.
	Max money.Amount `json:"max_atomic"`
}

var scopeForm = lazy.Regexp(`^(global|service_type:(agent|model|tool|workflow|api|data|compute|service)|organisation:0x[0-9a-fA-F]{40}|agent:ag_[1-9A-HJ-NP-Za-km-z]{32,44})$`)

// Check says why a rule cannot be used.
func (r Rule) Check() error {
	switch {
	case !scopeForm.MatchString(r.Scope):
		return fmt.Errorf(`%.80q is not a scope; write "global", "service_type:tool", "organisation:0x…" or "agent:ag_…"`, r.Scope)
	case r.Percent > whole || max(r.Fixed, r.Min, r.Max) > money.Max:
		return errors.New("a fee is at most 100 percent, and its amounts at most " + money.Max.String())
	case r.Max != 0 && r.Min > r.Max:
		return errors.New("a fee's minimum is over its maximum")
	}
	return nil
}

// On is the fee for a price, with the percentage rounded down. A free call has none.
func (r Rule) On(price money.Amount) money.Amount {
	if price == 0 {
		return 0
	}
	high, low := bits.Mul64(uint64(price), uint64(r.Percent))
	share, _ := bits.Div64(high, low, uint64(whole))
	fee := max(money.Amount(share)+r.Fixed, r.Min)
	if r.Max != 0 {
		fee = min(fee, r.Max)
	}
	return fee
}

// Pick returns the rule of the narrowest scope that fits. It reports false if that takes nothing.
func Pick(rules []Rule, agent identity.AgentID, owner common.Address, m *manifest.Manifest) (Rule, bool) {
	for _, scope := range []string{"agent:" + agent.String(), "organisation:" + owner.Hex(), "service_type:" + m.ServiceType, "global"} {
		if i := slices.IndexFunc(rules, func(r Rule) bool { return strings.EqualFold(r.Scope, scope) }); i >= 0 {
			return rules[i], slices.ContainsFunc(m.Capabilities, func(c manifest.Capability) bool { return rules[i].On(c.Price) > 0 })
		}
	}
	return Rule{}, false
}

// Fee is a rule in force for one agent. Buyers then pay the gateway, which pays the Seller.
type Fee struct {
	Rule
	Seller common.Address `json:"seller"`
}

// Split is one call's money. Total is always Share and Fee together.
type Split struct{ Total, Share, Fee money.Amount }

// Split divides a call at the agent's own price. DexL adds the fee to that price, and agent.json takes
// it out. f may be nil.
func (f *Fee) Split(dialect manifest.Dialect, price money.Amount) Split {
	if f == nil {
		return Split{Total: price, Share: price}
	}
	fee := f.On(price)
	if dialect == manifest.DexL {
		return Split{Total: price + fee, Share: price, Fee: fee}
	}
	return Split{Total: price, Share: price.Minus(fee), Fee: min(fee, price)}
}

// Apply returns the manifest with the prices that a buyer pays. It may be applied twice, and f may be nil.
func (f *Fee) Apply(m *manifest.Manifest) *manifest.Manifest {
	if f == nil {
		return m
	}
	priced := *m
	priced.Capabilities = slices.Clone(m.Capabilities)
	for i := range priced.Capabilities {
		c := &priced.Capabilities[i]
		own := c.OwnPrice()
		c.Price = f.Split(m.Dialect, own).Total
		c.Surcharge = c.Price - own
	}
	return &priced
}

// Clause is what an operator signs to let the wallet at collector take the fee. It is empty for a nil Fee.
func (f *Fee) Clause(collector common.Address) string {
	if f == nil {
		return ""
	}
	return fmt.Sprintf(", through %s, which keeps %s%% plus %s USD, with a minimum of %s and a maximum of %s (0.00 is none)",
		collector.Hex(), f.Percent, f.Fixed.Dollars(), f.Min.Dollars(), f.Max.Dollars())
}

// Append adds the fee's wire form. The rule must pass Check.
func (f *Fee) Append(b *cryptobyte.Builder) {
	b.AddBytes(f.Seller[:])
	for _, number := range []uint64{uint64(f.Percent), uint64(f.Fixed), uint64(f.Min), uint64(f.Max)} {
		b.AddUint64(number)
	}
	b.AddUint8LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(f.Scope)) })
}

// Read takes a valid fee off the front of s.
func (f *Fee) Read(s *cryptobyte.String) bool {
	var scope cryptobyte.String
	ok := s.CopyBytes(f.Seller[:]) && s.ReadUint64((*uint64)(&f.Percent)) && s.ReadUint64((*uint64)(&f.Fixed)) &&
		s.ReadUint64((*uint64)(&f.Min)) && s.ReadUint64((*uint64)(&f.Max)) && s.ReadUint8LengthPrefixed(&scope)
	f.Scope = string(scope)
	return ok && f.Check() == nil
}
