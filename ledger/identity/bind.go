package identity

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/lazy"
)

const (
	// BindLifetime is how long a bind message may be used after it was issued.
	BindLifetime = 15 * time.Minute
	// BindSkew is how far ahead of the clock it may have been issued.
	BindSkew = 2 * time.Minute

	// BasedAgents clients build this text themselves, so not a byte of it may change.
	bindTemplate = "BasedAgents payout wallet\nAgent: %s\nWallet: %s\nNetwork: %s\nIssued: %s\nNonce: %s\n\n" +
		"Signing proves you control this wallet and lets BasedAgents pay this agent's bounties to it. It moves no funds."
)

var bindPattern = lazy.Regexp("^" + fmt.Sprintf(regexp.QuoteMeta(bindTemplate),
	`(ag_\w{1,64})`, `(0x[0-9a-fA-F]{40})`, `(eip155:\d{1,12})`,
	`(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,3})?Z)`, `([\w-]{8,64})`) + "$")

// BindError is a reason for refusing a wallet proof, as the BasedAgents API names it.
type BindError string

func (e BindError) Error() string { return "the wallet proof is invalid: " + string(e) }

// The reasons for refusing a wallet proof.
const (
	ErrBindForm      BindError = "malformed_message"
	ErrBindAgent     BindError = "agent_mismatch"
	ErrBindAddress   BindError = "address_mismatch"
	ErrBindNetwork   BindError = "network_mismatch"
	ErrBindExpired   BindError = "expired"
	ErrBindFuture    BindError = "issued_in_future"
	ErrBindSignature BindError = "bad_signature"
)

// Bind is the message by which a wallet agrees to be an agent's payout address.
type Bind struct {
	Agent   AgentID
	Wallet  common.Address
	Network string
	Issued  time.Time
	Nonce   string
}

// Text is the message to sign.
func (b Bind) Text() string {
	return fmt.Sprintf(bindTemplate, b.Agent, strings.ToLower(b.Wallet.Hex()), b.Network, b.Issued.UTC().Format(time.RFC3339), b.Nonce)
}

// ReadBind parses a message that must name this agent, wallet and network. It checks neither the
// time nor a signature.
func ReadBind(text string, agent AgentID, wallet common.Address, network string) (Bind, error) {
	fields := bindPattern().FindStringSubmatch(text)
	if fields == nil {
		return Bind{}, ErrBindForm
	}
	issued, err := time.Parse(time.RFC3339, fields[4])
	switch {
	case err != nil:
		return Bind{}, ErrBindForm
	case fields[1] != agent.String():
		return Bind{}, ErrBindAgent
	case common.HexToAddress(fields[2]) != wallet:
		return Bind{}, ErrBindAddress
	case fields[3] != network:
		return Bind{}, ErrBindNetwork
	}
	return Bind{agent, wallet, network, issued, fields[5]}, nil
}

// Fresh checks that the message may be used at now.
func (b Bind) Fresh(now time.Time) error {
	switch {
	case now.Sub(b.Issued) > BindLifetime:
		return ErrBindExpired
	case b.Issued.Sub(now) > BindSkew:
		return ErrBindFuture
	}
	return nil
}
