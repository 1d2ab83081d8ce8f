// Package config holds a node's folder: its settings, keys and network file.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"hanse/escrow/ethrpc"
	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/network"
)

// Config is config.toml. Each comment below is written into a new file.
type Config struct {
	Roles               []string `toml:"roles" comment:"What the node does for others. \"bootstrap\" always serves the DHT; a node that the network file names as bootstrap has it anyway. \"gateway\" lets other people register their agents here. \"verifier\" probes listed agents. \"house\" holds bounties; a node that the network file names as a house has it anyway. \"desk\" checks proofs for a Xahau desk. \"provider\" runs models for pay through one."`
	AllowLocalEndpoints bool     `toml:"allow_local_endpoints" comment:"Accept manifests whose endpoint is plain HTTP or a private address. --to is never restricted."`
	IgnoreNetworkBlocks bool     `toml:"ignore_network_blocks" comment:"Do not follow the network file's list of blocked agents, nodes and wallets. \"hanse unblock\" makes a single exception."`
	ShutdownWait        Duration `toml:"shutdown_wait" comment:"How long a shutdown waits for calls to finish. A paid call that is then cut short is refunded."`

	API        API        `toml:"api"`
	P2P        P2P        `toml:"p2p"`
	Listings   Listings   `toml:"listings"`
	Ledger     Ledger     `toml:"ledger"`
	Registry   Registry   `toml:"registry"`
	Hosting    Hosting    `toml:"gateway" comment:"For a node with the \"gateway\" role."`
	Reputation Reputation `toml:"reputation"`
	Outside    Outside    `toml:"outside"`
	Verifier   Verifier   `toml:"verifier" comment:"For a node with the \"verifier\" role."`
	Tasks      Tasks      `toml:"tasks"`
	House      House      `toml:"house" comment:"For a node with the \"house\" role."`
	Payments   Payments   `toml:"payments"`
	Xahau      Xahau      `toml:"xahau"`
	Desk       Desk       `toml:"desk" comment:"For a node with the \"desk\" role."`
	Provider   Provider   `toml:"provider" comment:"For a node with the \"provider\" role."`
	Channels   Channels   `toml:"channels" comment:"Payment channels, which pay for many calls out of one deposit."`
	Budget     Budget     `toml:"budget" comment:"What this node may spend on calls, in USD. \"hanse budget set\" changes it too; the later change wins."`
	Console    Console    `toml:"console" comment:"For people who post work through the web console. They reach it at registry.public_url, or else at localhost."`
	Files      Files      `toml:"files"`
	Backup     Backup     `toml:"backup"`
	Log        Log        `toml:"log"`
}

// API is the HTTP interface.
type API struct {
	Listen            string   `toml:"listen" comment:"Where the HTTP API listens. Routes that spend or configure need the token in keys/api.token."`
	RequestsPerSecond int      `toml:"requests_per_second" comment:"How many requests each client address, and each peer, may make without the token. 0 lifts the limit."`
	Proxies           []string `toml:"proxies" comment:"Addresses or ranges of reverse proxies, whose X-Forwarded-For then names the client."`
	Origins           []string `toml:"origins" comment:"Web pages that may use the public routes from a private network or this machine, such as \"http://localhost:*\" or \"*\". Over the internet, any page may."`
	TLSListen         string   `toml:"tls_listen" comment:"Where to serve the same API over HTTPS, such as \":443\", with a certificate chain and key in PEM files. A renewed pair is taken up within a minute."`
	TLSCert           string   `toml:"tls_cert"`
	TLSKey            string   `toml:"tls_key"`
	MetricsListen     string   `toml:"metrics_listen" comment:"Where to serve /metrics, /healthz and /readyz to anyone. Without it, only this machine gets the metrics."`
}

// P2P is how the node meets its peers.
type P2P struct {
	Listen    []string `toml:"listen" comment:"Where peers reach this node, as multiaddrs. Open this port for UDP and TCP."`
	Announce  []string `toml:"announce" comment:"The addresses to tell peers instead, such as \"/dns/node.example.org/tcp/7440\", if they differ."`
	Bootstrap []string `toml:"bootstrap" comment:"Peers to dial besides the network file's, each ending in /p2p/ and a peer id."`
	NoRelay   bool     `toml:"no_relay" comment:"Keep a bootstrap node from carrying the traffic of members who are behind NAT."`
}

// Listings is how services stay listed.
type Listings struct {
	Lifetime       Duration `toml:"lifetime" comment:"How long a listing outlives a crash of this node: 10s to 10m."`
	HealthInterval Duration `toml:"health_interval" comment:"How often each service is checked. Two failures in a row withdraw its listing."`
	GrantLifetime  Duration `toml:"grant_lifetime" comment:"How long a grant lets this node's replicas sell. It is renewed at a seventh of that."`
}

// Ledger is how much of other nodes' chains is kept.
type Ledger struct {
	UntrustedMB int `toml:"untrusted_mb" comment:"The disk space shared by ordinary chains, which this node's trust does not reach. Raise it on a bootstrap node, which serves history."`
	TrustedMB   int `toml:"trusted_mb" comment:"The disk space for the chains that trust reaches. Past half of it, the largest stop growing, except those of anchors and houses."`
}

// Payments is the chain and the facilitator.
type Payments struct {
	Chain         string   `toml:"chain" comment:"\"base\", \"base-sepolia\" or \"none\". Empty follows the network file."`
	RPC           string   `toml:"rpc" comment:"The chain's JSON-RPC URL, or several with commas between, best first. The node believes what they say. Empty follows the network file or the chain's public one."`
	Facilitator   string   `toml:"facilitator" comment:"Who submits payments: \"built-in\", which pays gas with keys/gas.key, or a URL. Empty follows the network file, else is built-in."`
	CDPKeyID      string   `toml:"cdp_key_id" comment:"Credentials for Coinbase CDP's facilitator. They are sent only to a facilitator that is set above."`
	CDPKeySecret  string   `toml:"cdp_key_secret"`
	MaxGasGwei    float64  `toml:"max_gas_gwei" comment:"The most that the gas key bids for a unit of gas. While gas costs more, the node sells and sends nothing."`
	Confirmations uint64   `toml:"confirmations" comment:"How deep a payment must be to count. 0 follows the network file."`
	SignFor       Duration `toml:"sign_for" comment:"How long a seller has to collect a payment that this node signs: 15s to 10m."`
	SettleWait    Duration `toml:"settle_wait" comment:"How long a caller waits for its payment to land before it is told to ask again: up to 90s."`
	KeepResults   Duration `toml:"keep_results" comment:"How long the result of a paid call can be fetched again. Receipts are kept for good, except those of calls on channels."`
	RefundWithin  Duration `toml:"refund_within" comment:"How long a seller has to refund a call that this node paid for and that failed, before that counts against it."`
	EtherPrice    Dollars  `toml:"ether_price" comment:"A rough price of ether in USD, used only to say when gas would cost more than a call earns."`
}

// Files is where results that are not JSON are kept.
type Files struct {
	CapacityMB uint64 `toml:"capacity_mb" comment:"How much disk the files of paid calls may take, sold and bought. Those of free calls get a quarter as much again."`
}

// Budget caps spending.
type Budget struct {
	PerCall Dollars `toml:"per_call"`
	PerDay  Dollars `toml:"per_day"`
}

// Log is the node's log, on standard error.
type Log struct {
	Level  slog.Level `toml:"level" comment:"debug, info, warn or error."`
	Format string     `toml:"format" comment:"text or json."`
}

// Bootstrap is the role of a node that newcomers dial first.
const Bootstrap = "bootstrap"

var knownRoles = []string{Bootstrap, HouseRole, Gateway, VerifierRole, DeskRole, ProviderRole}

const builtInFacilitator = "built-in"

// Default returns the settings of a new node, apart from its ports.
func Default() Config {
	return Config{
		ShutdownWait: Duration{5 * time.Minute},
		API:          API{RequestsPerSecond: 200},
		Listings:     Listings{Lifetime: Duration{2 * time.Minute}, HealthInterval: Duration{5 * time.Second}, GrantLifetime: Duration{7 * 24 * time.Hour}},
		Ledger:       Ledger{UntrustedMB: ledger.DefaultBudget >> 20, TrustedMB: ledger.DefaultTrustedBudget >> 20},
		Registry:     defaultRegistry(),
		Hosting:      defaultHosting,
		Payments: Payments{
			MaxGasGwei: 10, SignFor: Duration{time.Minute}, SettleWait: Duration{45 * time.Second},
			KeepResults: Duration{7 * 24 * time.Hour}, RefundWithin: Duration{24 * time.Hour}, EtherPrice: Dollars{4000 * money.USD},
		},
		Reputation: defaultReputation,
		Tasks:      defaultTasks,
		House:      defaultHouse,
		Console:    defaultConsole,
		Verifier:   defaultVerifier,
		Files:      Files{CapacityMB: 20_000},
		Xahau:      defaultXahau(),
		Desk:       defaultDesk,
		Provider:   defaultProvider,
		Channels:   defaultChannels,
		Budget:     Budget{PerCall: Dollars{money.USD}, PerDay: Dollars{5 * money.USD}},
		Backup:     defaultBackup,
		Log:        Log{Level: slog.LevelInfo, Format: "text"},
	}
}

// Validate reports every setting that cannot work.
func (c Config) Validate() error {
	var faults []error
	check := func(setting string, err error) {
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", setting, err))
		}
	}
	for _, role := range c.Roles {
		check("roles", oneOf(role, knownRoles...))
	}
	check("shutdown_wait", c.ShutdownWait.within(0, 48*time.Hour))
	check("api.listen", hostAndPort(c.API.Listen))
	_, badProxy := c.API.ProxyRanges()
	check("api.proxies", badProxy)
	check("api.origins", checkOrigins(c.API.Origins))
	for setting, address := range map[string]string{"api.tls_listen": c.API.TLSListen, "api.metrics_listen": c.API.MetricsListen} {
		if address != "" {
			check(setting, hostAndPort(address))
		}
	}
	if given := c.API.TLSListen != ""; given != (c.API.TLSCert != "") || given != (c.API.TLSKey != "") {
		check("api.tls_listen", errors.New("goes with api.tls_cert and api.tls_key; give all three"))
	}
	if c.API.RequestsPerSecond < 0 {
		check("api.requests_per_second", errors.New("must not be negative"))
	}
	_, err := Multiaddrs(c.P2P.Listen)
	check("p2p.listen", err)
	_, err = Multiaddrs(c.P2P.Announce)
	check("p2p.announce", err)
	_, err = network.ParsePeers(c.P2P.Bootstrap)
	check("p2p.bootstrap", err)
	check("listings.lifetime", c.Listings.Lifetime.within(10*time.Second, 10*time.Minute))
	check("listings.grant_lifetime", c.Listings.GrantLifetime.within(time.Second, 90*24*time.Hour))
	check("listings.health_interval", c.Listings.HealthInterval.within(10*time.Millisecond, 10*time.Minute))
	for setting, size := range map[string]int{"ledger.untrusted_mb": c.Ledger.UntrustedMB, "ledger.trusted_mb": c.Ledger.TrustedMB} {
		if size < 1 || size > 1<<30 {
			check(setting, errors.New("must be a number of megabytes, 1 or more"))
		}
	}
	c.Registry.validate(check)
	c.Hosting.validate(check)
	c.Console.validate(check)
	c.Backup.validate(check)
	if c.Payments.Chain != "" {
		check("payments.chain", oneOf(c.Payments.Chain, "base", "base-sepolia", "none"))
	}
	for _, url := range ethrpc.SplitURLs(c.Payments.RPC) {
		check("payments.rpc", optionalURL(url))
	}
	if gwei := c.Payments.MaxGasGwei; !(gwei >= 1e-6 && gwei <= 1e6) {
		check("payments.max_gas_gwei", errors.New("must be from 0.000001 to 1000000"))
	}
	if c.Payments.Facilitator != builtInFacilitator {
		check("payments.facilitator", optionalURL(c.Payments.Facilitator))
	}
	check("payments.sign_for", c.Payments.SignFor.within(15*time.Second, 10*time.Minute))
	check("payments.settle_wait", c.Payments.SettleWait.within(0, 90*time.Second))
	check("payments.keep_results", c.Payments.KeepResults.within(time.Hour, 365*24*time.Hour))
	c.checkReputation(check)
	c.Outside.check(check)
	c.Tasks.validate(c.House, check)
	c.checkXahau(check)
	check("payments.refund_within", c.Payments.RefundWithin.within(0, 365*24*time.Hour))
	if c.Files.CapacityMB > 1<<32 {
		check("files.capacity_mb", errors.New("is in megabytes, and that is more than any disk"))
	}
	check("log.format", oneOf(c.Log.Format, "text", "json"))
	return errors.Join(faults...)
}

func oneOf(value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%q is not one of: %s", value, strings.Join(allowed, ", "))
}

// ChainOn lays these settings over the network's choice. It is nil where there are no payments.
func (p Payments) ChainOn(shared *network.Chain) *network.Chain {
	if p.Chain == "none" {
		return nil
	}
	chain, err := network.Preset(p.Chain)
	if err != nil {
		if shared == nil {
			return nil
		}
		chain = *shared
	}
	chain.RPC = cmp.Or(p.RPC, chain.RPC)
	chain.Confirmations = cmp.Or(p.Confirmations, chain.Confirmations, 1)
	if chain.Facilitator = cmp.Or(p.Facilitator, chain.Facilitator); chain.Facilitator == builtInFacilitator {
		chain.Facilitator = ""
	}
	return &chain
}
