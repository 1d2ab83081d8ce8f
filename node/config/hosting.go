package config

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"hanse/dht/fee"
)

// Hosting is how a gateway serves the agents that strangers register with a wallet.
type Hosting struct {
	MaxAgents       int       `toml:"max_agents" comment:"How many such agents the gateway serves."`
	MaxPerWallet    int       `toml:"max_per_wallet"`
	CallsAtOnce     int       `toml:"calls_at_once" comment:"How many paid calls, and how many free ones, may run for them together. One agent gets a quarter. 0 lifts the limit."`
	PaidCallsPerDay int       `toml:"paid_calls_per_day" comment:"How many of their payments the gateway settles in a UTC day, at its own cost in gas. One agent gets a quarter. 0 lifts the limit."`
	ProveEvery      Duration  `toml:"prove_every" comment:"How often an endpoint must show its token again."`
	Fees            []FeeRule `toml:"fees" comment:"What the gateway takes, as in [{scope = \"global\", percent = 1, min_usd = \"0.001\"}]. With none, buyers pay sellers directly."`
}

// FeeRule is a fee.Rule as people write it.
type FeeRule struct {
	Scope   string     `toml:"scope"`
	Percent Percentage `toml:"percent"`
	Fixed   Dollars    `toml:"fixed_usd"`
	Min     Dollars    `toml:"min_usd"`
	Max     Dollars    `toml:"max_usd"`
}

// Percentage is a struct because TOML would store a whole number in a fee.Percent as millionths.
type Percentage struct{ fee.Percent }

var defaultHosting = Hosting{MaxAgents: 1000, MaxPerWallet: 25, CallsAtOnce: 256, PaidCallsPerDay: 10_000, ProveEvery: Duration{time.Hour}}

// Rules returns the fees. A rule without a scope is global.
func (h Hosting) Rules() (rules []fee.Rule) {
	for _, written := range h.Fees {
		scope := strings.Replace(strings.TrimSpace(written.Scope), "organization:", "organisation:", 1)
		if scope == "" {
			scope = "global"
		}
		rules = append(rules, fee.Rule{Scope: scope, Percent: written.Percent.Percent, Fixed: written.Fixed.Amount, Min: written.Min.Amount, Max: written.Max.Amount})
	}
	return rules
}

func (h Hosting) validate(check func(setting string, err error)) {
	if min(h.MaxAgents, h.MaxPerWallet, h.CallsAtOnce, h.PaidCallsPerDay) < 0 {
		check("gateway", errors.New("its limits must not be negative"))
	}
	check("gateway.prove_every", h.ProveEvery.within(10*time.Millisecond, 7*24*time.Hour))
	scopes := map[string]bool{}
	for _, rule := range h.Rules() {
		check("gateway.fees", rule.Check())
		if scopes[strings.ToLower(rule.Scope)] {
			check("gateway.fees", fmt.Errorf("two rules have the scope %q; keep one", rule.Scope))
		}
		scopes[strings.ToLower(rule.Scope)] = true
	}
}
