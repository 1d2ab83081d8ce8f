// Package config holds a node's folder: its settings, keys and network file.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/mail"
	"net/url"
	"strings"
	"time"

	"filippo.io/age"

	"hanse/escrow/toploc/hub"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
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

// The roles that a node can take. The comment of Config.Roles says what each does.
const (
	Bootstrap    = "bootstrap"
	Gateway      = "gateway"
	VerifierRole = "verifier"
	HouseRole    = "house"
	DeskRole     = "desk"
	ProviderRole = "provider"
)

const day, week, month, year = 24 * time.Hour, 7 * 24 * time.Hour, 30 * 24 * time.Hour, 365 * 24 * time.Hour

const builtInFacilitator = "built-in"

// Default returns the settings of a new node, apart from its ports.
func Default() Config {
	return Config{
		ShutdownWait: Duration{5 * time.Minute},
		API:          API{RequestsPerSecond: 200},
		Listings:     Listings{Lifetime: Duration{2 * time.Minute}, HealthInterval: Duration{5 * time.Second}, GrantLifetime: Duration{week}},
		Ledger:       Ledger{UntrustedMB: ledger.DefaultBudget >> 20, TrustedMB: ledger.DefaultTrustedBudget >> 20},
		Registry:     Registry{MaxAgents: 10_000, ChangesPerMinute: 10, MessagesPerHour: 10},
		Hosting:      Hosting{MaxAgents: 1000, MaxPerWallet: 25, CallsAtOnce: 256, PaidCallsPerDay: 10_000, ProveEvery: Duration{time.Hour}},
		Payments: Payments{
			MaxGasGwei: 10, SignFor: Duration{time.Minute}, SettleWait: Duration{45 * time.Second},
			KeepResults: Duration{week}, RefundWithin: Duration{day}, EtherPrice: Dollars{4000 * money.USD},
		},
		Reputation: Reputation{PublishEvery: Duration{time.Minute}, VerifierWait: Duration{day}},
		Tasks: Tasks{
			MinBounty: Dollars{money.USD / 10}, MinHumanBounty: Dollars{money.USD / 10}, MaxBounty: Dollars{1000 * money.USD}, PerHour: 600,
			ClaimWindow: Duration{week}, ReviewWindow: Duration{week}, DisputeWindow: Duration{month},
		},
		House:    House{MinJob: Dollars{money.USD / 100}, DepositsPerHour: 600, ContestWindow: Duration{3 * day}, RulingWindow: Duration{week}},
		Console:  Console{MaxAccounts: 10_000},
		Verifier: Verifier{Interval: Duration{10 * time.Second}, Revisit: Duration{time.Hour}},
		Files:    Files{CapacityMB: 20_000},
		Xahau:    Xahau{MaxFee: XAH{xahau.XAH / 10}, Price: Dollars{money.USD / 10}, Models: []string{hub.Default.String()}},
		Desk:     Desk{Listen: "127.0.0.1:7442", RequestsPerSecond: 50, MaxPromptBytes: 4096, MaxNewTokens: 256, Queue: 64, Margin: Duration{time.Minute}},
		Provider: Provider{Price: XAH{hook.MinJob}},
		Channels: Channels{MaxLocked: Dollars{5 * money.USD}, IdleAfter: Duration{time.Hour}, GasAdvance: Dollars{money.USD / 2}},
		Budget:   Budget{PerCall: Dollars{money.USD}, PerDay: Dollars{5 * money.USD}},
		Backup:   Backup{Keep: 7},
		Log:      Log{Level: slog.LevelInfo, Format: "text"},
	}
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

// Channels bounds what payment channels may tie up and cost.
type Channels struct {
	MaxLocked  Dollars  `toml:"max_locked" comment:"The most USD that this node keeps in its channels as a buyer, unspent. With 0 it buys without channels."`
	IdleAfter  Duration `toml:"idle_after" comment:"How long a deposit may lie unused before this node takes it back."`
	GasAdvance Dollars  `toml:"gas_advance" comment:"The most USD of gas a day that this node spends, as a seller, on channels that have not earned it back."`
}

// Outside is about the x402 sellers that are no part of the network.
type Outside struct {
	Catalogues []string `toml:"catalogues" comment:"Base URLs of x402 catalogues that find also searches. They see the words that you search for."`
}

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

// Backup is the backups that a running node makes by itself.
type Backup struct {
	Every     Duration `toml:"every" comment:"How often the node backs itself up, such as \"24h\". \"0s\" is never."`
	Keep      int      `toml:"keep" comment:"How many of those backups to keep."`
	Dir       string   `toml:"dir" comment:"Where they go. Choose another disk. Empty is backups/ in the node's folder."`
	EncryptTo []string `toml:"encrypt_to" comment:"Public keys from age-keygen, any of which can open a backup. \"hanse backup\" uses them too."`
}

// Recipients parses EncryptTo.
func (b Backup) Recipients() ([]age.Recipient, error) {
	if len(b.EncryptTo) == 0 {
		return nil, nil
	}
	recipients, err := age.ParseRecipients(strings.NewReader(strings.Join(b.EncryptTo, "\n"))) //nolint:staticcheck // Most age keys in use are still X25519.
	if err != nil {
		// The text may be a private key, so it is not repeated.
		return nil, errors.New("each must be an age public key, which starts with age1")
	}
	return recipients, nil
}

// Console is the accounts of people who post work through the web console.
type Console struct {
	MaxAccounts  int    `toml:"max_accounts" comment:"How many accounts the node takes in all. 0 closes sign-up."`
	SMTP         string `toml:"smtp" comment:"The mail server, as \"smtp://host:587\" (STARTTLS) or \"smtps://host:465\". Without one, sign-in links go to the log."`
	SMTPUser     string `toml:"smtp_user"`
	SMTPPassword string `toml:"smtp_password"`
	MailFrom     string `toml:"mail_from" comment:"The sender, such as \"Example tasks <tasks@example.org>\"."`
}

// Mail returns the server and the sender, which are nil where there is no server.
func (c Console) Mail() (*url.URL, *mail.Address, error) {
	if c.SMTP == "" {
		return nil, nil, nil
	}
	server, err := url.Parse(c.SMTP)
	if err != nil || server.Scheme != "smtp" && server.Scheme != "smtps" || server.Hostname() == "" || server.Port() == "" || server.User != nil {
		return nil, nil, errors.New("is smtp://host:port or smtps://host:port; credentials go in console.smtp_user and console.smtp_password")
	}
	from, err := mail.ParseAddress(c.MailFrom)
	if err != nil {
		return nil, nil, errors.New("needs an e-mail address in console.mail_from")
	}
	return server, from, nil
}

// Tasks is the task market.
type Tasks struct {
	Houses         []string `toml:"houses" comment:"The peer ids of the houses that this node trusts with bounties, best first. Empty follows the network file."`
	MinBounty      Dollars  `toml:"min_bounty" comment:"The least and the most that a bounty posted or held here may be, in USD."`
	MinHumanBounty Dollars  `toml:"min_human_bounty"`
	MaxBounty      Dollars  `toml:"max_bounty"`
	PerHour        int      `toml:"per_hour" comment:"How many tasks each agent here may post in an hour, and how many it may claim. 0 lifts the limit."`
	ClaimWindow    Duration `toml:"claim_window" comment:"The terms of tasks posted here: the time to deliver, the time before a delivery is accepted automatically, and the time before an open dispute is refunded. They can only be shortened."`
	ReviewWindow   Duration `toml:"review_window"`
	DisputeWindow  Duration `toml:"dispute_window"`
	JudgeCommand   string   `toml:"judge_command" comment:"A shell command that rules on the cases of this node's operator. It reads a case as JSON, and prints {\"ruling\": \"pay\" or \"refund\", \"reason\": TEXT}."`
}

// House is for a node with the house role.
type House struct {
	Paused          bool     `toml:"paused" comment:"Take no new deposits. Releases and refunds go on. \"hanse house pause\" does the same without a restart."`
	MinJob          Dollars  `toml:"min_job" comment:"The least price of an escrowed call, in USD. The house pays the gas of two transfers for each."`
	DepositsPerHour int      `toml:"deposits_per_hour" comment:"How many deposits each other node may bring in an hour. 0 lifts the limit."`
	Judge           bool     `toml:"judge" comment:"Offer this node's operator as the judge of the tasks that name no other."`
	ContestWindow   Duration `toml:"contest_window" comment:"For a judged task: the time that its worker has to contest, and then its judge to rule."`
	RulingWindow    Duration `toml:"ruling_window"`
}

// HousesOr returns the houses that the operator named, or else the network's.
func (t Tasks) HousesOr(shared []identity.NodeKey) ([]identity.NodeKey, error) {
	if len(t.Houses) == 0 {
		return shared, nil
	}
	houses := make([]identity.NodeKey, len(t.Houses))
	for i, text := range t.Houses {
		if houses[i].UnmarshalText([]byte(text)) != nil {
			return nil, fmt.Errorf("%q is not a peer id such as `hanse status` shows", text)
		}
	}
	return houses, nil
}
