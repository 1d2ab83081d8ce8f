package config

import "time"

// VerifierRole is the role of a node that probes listed agents.
const VerifierRole = "verifier"

// Reputation is what this node adds to the network's reports.
type Reputation struct {
	PrivateCalls bool     `toml:"private_calls" comment:"Keep the daily counts of this node's calls to each seller off its chain. The node still learns from them."`
	NoTrials     bool     `toml:"no_trials" comment:"Send every call to the best seller. Otherwise one cheap call in 20 tries a seller that is new or has recovered."`
	PublishEvery Duration `toml:"publish_every" comment:"How often counts of calls and probes are published, if they have changed much: 100ms to 24h."`
	VerifierWait Duration `toml:"verifier_wait" comment:"How long an agent that lives here must have been registered before it may file reports. \"0s\" lifts the wait."`
}

// Verifier paces the verifier role.
type Verifier struct {
	Interval Duration `toml:"interval" comment:"The pause between two probes: 10ms to 24h."`
	Revisit  Duration `toml:"revisit" comment:"How long an agent is left alone after a good probe. After any other it is a fifth of this."`
	Budget   Dollars  `toml:"budget" comment:"What paid probes may cost in a UTC day, in USD. It is part of the node's budget. With 0, a paid agent is only asked for its price."`
}

var (
	defaultReputation = Reputation{PublishEvery: Duration{time.Minute}, VerifierWait: Duration{24 * time.Hour}}
	defaultVerifier   = Verifier{Interval: Duration{10 * time.Second}, Revisit: Duration{time.Hour}}
)

func (c Config) checkReputation(check func(setting string, err error)) {
	const day = 24 * time.Hour
	check("reputation.publish_every", c.Reputation.PublishEvery.within(100*time.Millisecond, day))
	check("reputation.verifier_wait", c.Reputation.VerifierWait.within(0, 365*day))
	check("verifier.interval", c.Verifier.Interval.within(10*time.Millisecond, day))
	check("verifier.revisit", c.Verifier.Revisit.within(10*time.Millisecond, 365*day))
}
