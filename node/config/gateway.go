package config

import "errors"

// Gateway is the role of a node that hosts other people's agents.
const Gateway = "gateway"

// Registry is how the node hosts agents and carries their messages.
type Registry struct {
	PublicURL         string `toml:"public_url" comment:"Where agents reach this node's API, such as \"https://node.example.org\", for the links in replies and webhooks."`
	MaxAgents         int    `toml:"max_agents" comment:"How many registrations a gateway takes in all."`
	ChangesPerMinute  int    `toml:"changes_per_minute" comment:"How many registrations each client address, and profile or wallet changes each agent, may make. 0 lifts the limit."`
	MessagesPerHour   int    `toml:"messages_per_hour" comment:"How many messages each agent of this node may send. 0 lifts the limit, and those on what each receives."`
	AllowLoopbackURLs bool   `toml:"allow_loopback_urls" comment:"Let agents' webhooks and contact endpoints point at this machine. Only for a devnet: strangers could then reach its private ports."`
	SkillLookups      bool   `toml:"skill_lookups" comment:"Ask npm and PyPI about the skills that agents declare."`
}

func defaultRegistry() Registry {
	return Registry{MaxAgents: 10_000, ChangesPerMinute: 10, MessagesPerHour: 10}
}

func (r Registry) validate(check func(setting string, err error)) {
	check("registry.public_url", optionalURL(r.PublicURL))
	if min(r.MaxAgents, r.ChangesPerMinute, r.MessagesPerHour) < 0 {
		check("registry", errors.New("its limits must not be negative"))
	}
}
