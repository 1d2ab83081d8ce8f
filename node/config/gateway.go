package config

import (
	"strings"

	"hanse/dht/fee"
)

// Registry is how the node hosts agents and carries their messages.
type Registry struct {
	PublicURL         string `toml:"public_url" comment:"Where agents reach this node's API, such as \"https://node.example.org\", for the links in replies and webhooks."`
	MaxAgents         int    `toml:"max_agents" comment:"How many registrations a gateway takes in all."`
	ChangesPerMinute  int    `toml:"changes_per_minute" comment:"How many registrations each client address, and profile or wallet changes each agent, may make. 0 lifts the limit."`
	MessagesPerHour   int    `toml:"messages_per_hour" comment:"How many messages each agent of this node may send. 0 lifts the limit, and those on what each receives."`
	AllowLoopbackURLs bool   `toml:"allow_loopback_urls" comment:"Let agents' webhooks and contact endpoints point at this machine. Only for a devnet: strangers could then reach its private ports."`
	SkillLookups      bool   `toml:"skill_lookups" comment:"Ask npm and PyPI about the skills that agents declare."`
}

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
