package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"hanse/escrow/ethrpc"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/ledger/network"
)

// Validate reports every setting that cannot work.
func (c Config) Validate() error {
	var v validation
	v.checkNode(c)
	v.checkAgents(c)
	v.checkMoney(c)
	v.checkXahau(c)
	return errors.Join(v.faults...)
}

type validation struct{ faults []error }

func (v *validation) check(setting string, err error) {
	if err != nil {
		v.faults = append(v.faults, fmt.Errorf("%s: %w", setting, err))
	}
}

// require adds the fault unless the rule holds.
func (v *validation) require(setting string, holds bool, format string, args ...any) {
	if !holds {
		v.check(setting, fmt.Errorf(format, args...))
	}
}

func (v *validation) duration(setting string, d Duration, least, most time.Duration) {
	v.require(setting, least <= d.Duration && d.Duration <= most, "%s is not between %s and %s", d, least, most)
}

func (v *validation) number(setting string, n, least, most int) {
	v.require(setting, least <= n && n <= most, "%d is not between %d and %d", n, least, most)
}

func (v *validation) oneOf(setting, value string, allowed ...string) {
	v.require(setting, slices.Contains(allowed, value), "%q is not one of: %s", value, strings.Join(allowed, ", "))
}

func (v *validation) address(setting, text string) {
	_, _, err := net.SplitHostPort(text)
	v.require(setting, err == nil, "%q is not a host and port such as 127.0.0.1:7441", text)
}

// errorOf is for a setting that is valid if it can be parsed.
func errorOf[T any](_ T, err error) error { return err }

// optionalURL does not repeat the URL, which may hold a key.
func optionalURL(text string) error {
	if parsed, err := url.Parse(text); text != "" && (err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https")) {
		return errors.New("must be a URL that starts with https:// or http://")
	}
	return nil
}

var originForm = regexp.MustCompile(`^(?i)(\*|https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:([0-9]+|\*))?/?)$`)

func (v *validation) checkNode(c Config) {
	for _, role := range c.Roles {
		v.oneOf("roles", role, Bootstrap, HouseRole, Gateway, VerifierRole, DeskRole, ProviderRole)
	}
	v.duration("shutdown_wait", c.ShutdownWait, 0, 2*day)
	v.address("api.listen", c.API.Listen)
	v.check("api.proxies", errorOf(c.API.ProxyRanges()))
	for _, origin := range c.API.Origins {
		v.require("api.origins", originForm.MatchString(origin), "%q is not an origin such as https://shop.example, http://localhost:* or *", origin)
	}
	secure := c.API.TLSListen != ""
	if secure {
		v.address("api.tls_listen", c.API.TLSListen)
	}
	if c.API.MetricsListen != "" {
		v.address("api.metrics_listen", c.API.MetricsListen)
	}
	hasCert, hasKey := c.API.TLSCert != "", c.API.TLSKey != ""
	v.require("api.tls_listen", secure == hasCert && hasCert == hasKey, "goes with api.tls_cert and api.tls_key; give all three")
	v.require("api.requests_per_second", c.API.RequestsPerSecond >= 0, "must not be negative")
	v.check("p2p.listen", errorOf(Multiaddrs(c.P2P.Listen)))
	v.check("p2p.announce", errorOf(Multiaddrs(c.P2P.Announce)))
	v.check("p2p.bootstrap", errorOf(network.ParsePeers(c.P2P.Bootstrap)))
	for setting, size := range map[string]int{"ledger.untrusted_mb": c.Ledger.UntrustedMB, "ledger.trusted_mb": c.Ledger.TrustedMB} {
		v.require(setting, 1 <= size && size <= 1<<30, "must be a number of megabytes, 1 or more")
	}
	v.require("files.capacity_mb", c.Files.CapacityMB <= 1<<32, "is in megabytes, and that is more than any disk")
	if c.Backup.Every.Duration != 0 {
		v.duration("backup.every", c.Backup.Every, time.Second, year)
	}
	v.require("backup.keep", c.Backup.Keep >= 1, "must be 1 or more")
	v.check("backup.encrypt_to", errorOf(c.Backup.Recipients()))
	v.oneOf("log.format", c.Log.Format, "text", "json")
}

func (v *validation) checkAgents(c Config) {
	v.duration("listings.lifetime", c.Listings.Lifetime, 10*time.Second, 10*time.Minute)
	v.duration("listings.grant_lifetime", c.Listings.GrantLifetime, time.Second, 90*day)
	v.duration("listings.health_interval", c.Listings.HealthInterval, 10*time.Millisecond, 10*time.Minute)
	r, h := c.Registry, c.Hosting
	v.check("registry.public_url", optionalURL(r.PublicURL))
	v.require("registry", min(r.MaxAgents, r.ChangesPerMinute, r.MessagesPerHour) >= 0, "its limits must not be negative")
	v.require("gateway", min(h.MaxAgents, h.MaxPerWallet, h.CallsAtOnce, h.PaidCallsPerDay) >= 0, "its limits must not be negative")
	v.duration("gateway.prove_every", h.ProveEvery, 10*time.Millisecond, week)
	scopes := map[string]bool{}
	for _, rule := range h.Rules() {
		v.check("gateway.fees", rule.Check())
		v.require("gateway.fees", !scopes[strings.ToLower(rule.Scope)], "two rules have the scope %q; keep one", rule.Scope)
		scopes[strings.ToLower(rule.Scope)] = true
	}
	_, _, err := c.Console.Mail()
	v.check("console.smtp", err)
	v.require("console.max_accounts", c.Console.MaxAccounts >= 0, "must not be negative")
	v.duration("reputation.publish_every", c.Reputation.PublishEvery, 100*time.Millisecond, day)
	v.duration("reputation.verifier_wait", c.Reputation.VerifierWait, 0, year)
	v.duration("verifier.interval", c.Verifier.Interval, 10*time.Millisecond, day)
	v.duration("verifier.revisit", c.Verifier.Revisit, 10*time.Millisecond, year)
	for _, address := range c.Outside.Catalogues {
		v.check("outside.catalogues", optionalURL(address))
	}
}

func (v *validation) checkMoney(c Config) {
	p, t, house := c.Payments, c.Tasks, c.House
	if p.Chain != "" {
		v.oneOf("payments.chain", p.Chain, "base", "base-sepolia", "none")
	}
	for _, address := range ethrpc.SplitURLs(p.RPC) {
		v.check("payments.rpc", optionalURL(address))
	}
	v.require("payments.max_gas_gwei", 1e-6 <= p.MaxGasGwei && p.MaxGasGwei <= 1e6, "must be from 0.000001 to 1000000")
	if p.Facilitator != builtInFacilitator {
		v.check("payments.facilitator", optionalURL(p.Facilitator))
	}
	v.duration("payments.sign_for", p.SignFor, 15*time.Second, 10*time.Minute)
	v.duration("payments.settle_wait", p.SettleWait, 0, 90*time.Second)
	v.duration("payments.keep_results", p.KeepResults, time.Hour, year)
	v.duration("payments.refund_within", p.RefundWithin, 0, year)
	v.check("tasks.houses", errorOf(t.HousesOr(nil)))
	v.duration("tasks.claim_window", t.ClaimWindow, time.Second, week)
	v.duration("tasks.review_window", t.ReviewWindow, time.Second, week)
	v.duration("tasks.dispute_window", t.DisputeWindow, time.Second, month)
	v.duration("house.contest_window", house.ContestWindow, time.Second, month)
	v.duration("house.ruling_window", house.RulingWindow, time.Second, month)
	least, most := min(t.MinBounty.Amount, t.MinHumanBounty.Amount, house.MinJob.Amount), max(t.MinBounty.Amount, t.MinHumanBounty.Amount)
	v.require("tasks.min_bounty, tasks.min_human_bounty, house.min_job", least != 0 && most <= t.MaxBounty.Amount, "must be above zero, and no more than tasks.max_bounty")
	v.require("tasks.per_hour, house.deposits_per_hour", min(t.PerHour, house.DepositsPerHour) >= 0, "must not be negative")
}

func (v *validation) checkXahau(c Config) {
	x := c.Xahau
	if x.URL != "" {
		parsed, err := url.Parse(x.URL)
		valid := err == nil && parsed.Host != "" && slices.Contains([]string{"ws", "wss", "http", "https"}, parsed.Scheme)
		v.require("xahau.url", valid, "must be a URL that starts with wss:// or ws://")
	}
	v.number("xahau.network_id", x.NetworkID, 0, 1<<31-1)
	if x.Desk != "" {
		v.check("xahau.desk", errorOf(xahau.ParseAddress(x.Desk)))
	}
	v.check("xahau.desk_api", optionalURL(x.DeskAPI))
	v.require("xahau.price", x.Price.Amount != 0, "must be above zero, or the budget would not bound jobs")
	_, _, err := x.Shelf()
	v.check("xahau.models", err)
	if slices.Contains(c.Roles, DeskRole) || slices.Contains(c.Roles, ProviderRole) {
		v.require("xahau.models", len(x.Models) > 0, "name at least one")
	}
	v.address("desk.listen", c.Desk.Listen)
	v.number("desk.requests_per_second", c.Desk.RequestsPerSecond, 0, 1_000_000)
	// JSON can spell a byte with six, and a request holds 1 MiB.
	v.number("desk.max_prompt_bytes", c.Desk.MaxPromptBytes, 1, 128<<10)
	v.number("desk.max_new_tokens", c.Desk.MaxNewTokens, 1, 8192)
	v.number("desk.queue", c.Desk.Queue, 1, 4096)
	v.duration("desk.margin", c.Desk.Margin, 0, time.Hour)
	v.require("provider.price", c.Provider.Price.Drops >= hook.MinJob, "no job pays less than %s", xahau.Drops(hook.MinJob))
}
