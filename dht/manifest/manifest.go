// Package manifest is the one model of what an agent sells, and the two dialects that parse into
// it: agent.json and the DexL manifest. Nothing here touches the network, the disk or the clock.
package manifest

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/text/unicode/norm"

	"hanse/internal/money"
	"hanse/ledger/identity"
)

const (
	// MaxBytes bounds an agent.json. A DexL manifest has to fit a listing.
	MaxBytes = 16 << 20
	// MaxCapabilities bounds the capabilities of an agent.json.
	MaxCapabilities = 1000
	// MaxInputBytes is the largest input that a manifest may allow.
	MaxInputBytes = 8 << 20
	// DefaultInputBytes applies where a manifest sets no limit.
	DefaultInputBytes = 1 << 20

	maxKeyBytes   = 128
	maxTimeout    = 30 * 24 * time.Hour
	maxConcurrent = 1_000_000
)

// Dialect is the format that a manifest was written in.
type Dialect string

const (
	AgentJSON Dialect = "agent.json"
	DexL      Dialect = "dexl"
)

// Transport is how a node reaches the service.
type Transport string

const (
	WebSocket Transport = "websocket"
	Webhook   Transport = "webhook"
	Envelope  Transport = "envelope"
)

// Visibility says who may find an agent.
type Visibility string

const (
	Public   Visibility = "public"
	Unlisted Visibility = "unlisted"
	Private  Visibility = "private"
)

// Manifest is a valid manifest with its defaults filled in. Treat it as read-only.
type Manifest struct {
	// Raw is the manifest as its author wrote it.
	Raw         []byte
	Dialect     Dialect
	Name        string
	Version     string
	Description string
	ServiceType string
	// Operator is zero for DexL.
	Operator     common.Address
	Capabilities []Capability
	Endpoint     Endpoint
	Visibility   Visibility
	// Networks holds CAIP-2 names; empty means any.
	Networks []string
	Links    map[string]string
	Limits   Limits
	// Index is the hash of the part that outlines all capabilities, where a listing has room for only some.
	Index identity.Hash
	// Warnings are what Check found odd, but valid.
	Warnings Faults

	// also names the capabilities in the index that are listed under keys of their own.
	also []string
	head head
}

// Endpoint is where the service listens. WebSocket has no URL.
type Endpoint struct {
	Transport Transport
	URL       string
}

// Limits apply to the agent as a whole.
type Limits struct {
	// RatePerMinute is 0 for no limit.
	RatePerMinute int
	MaxInputBytes int
}

// Capability is one thing that an agent sells.
type Capability struct {
	ID          string
	Description string
	// Input and Output are nil where any JSON will do.
	Input, Output *Schema
	Files         Files
	// Route is nil where the input is posted as it is.
	Route      *Route
	PriceModel string
	// Price is the most that a call costs; 0 is free.
	Price money.Amount
	// Surcharge is the part of Price that a gateway's fee has added.
	Surcharge money.Amount
	// UnitPrice is what one reported unit costs, in atomic units and fractions of one. Nil means Price for any call.
	UnitPrice     *big.Rat
	Timeout       time.Duration
	MaxConcurrent int
	// Safe means that a verifier may run it unasked: with Example, or if that is nil with an input of its own.
	Safe    bool
	Example jsontext.Value
	// Tool names the MCP tool or A2A skill that serves it, where the end of ID does not.
	Tool string
	// Model is set where the capability is a model that is paid by the token.
	Model *Model
	// MaxUploadBytes bounds the files of one input together.
	MaxUploadBytes int64
	// Detail is set in an outline: it is the hash of the part that has the schemas.
	Detail identity.Hash

	raw jsontext.Value
}

// OwnPrice is the price as the manifest states it.
func (c *Capability) OwnPrice() money.Amount { return c.Price - c.Surcharge }

// Quoted reports whether the service prices each job, with Price as the ceiling.
func (c *Capability) Quoted() bool { return c.PriceModel == "quote" }

// Capability finds a capability by its id, or the highest major of an id without one.
// An empty name gives the only capability.
func (m *Manifest) Capability(name string) (*Capability, bool) {
	if name == "" && len(m.Capabilities) == 1 {
		return &m.Capabilities[0], true
	}
	var best *Capability
	highest := -1
	for i := range m.Capabilities {
		c := &m.Capabilities[i]
		if c.ID == name {
			return c, true
		}
		if base, digits, _ := strings.Cut(c.ID, "@"); base == name {
			if major, _ := strconv.Atoi(digits); major > highest {
				best, highest = c, major
			}
		}
	}
	return best, best != nil
}

// Keys lists every name that the manifest is found under: each id, with and without its major.
func (m *Manifest) Keys() []string {
	ids := slices.Clone(m.also)
	for _, c := range m.Capabilities {
		ids = append(ids, c.ID)
	}
	var keys []string
	seen := map[string]bool{}
	for _, id := range ids {
		base, _, _ := strings.Cut(id, "@")
		for _, key := range []string{id, base} {
			if !seen[key] {
				keys, seen[key] = append(keys, key), true
			}
		}
	}
	return keys
}

var keyForm = regexp.MustCompile(`^[a-z0-9.-]+(@(0|[1-9][0-9]{0,8}))?$`)

// ValidKey reports whether name could be the name of a capability.
func ValidKey(name string) bool { return len(name) <= maxKeyBytes && keyForm.MatchString(name) }

// Slug is the name in lower-case ASCII letters, digits and hyphens. It is never empty.
func (m *Manifest) Slug() string {
	if m.Dialect == AgentJSON {
		return m.Name
	}
	return slug(m.Name)
}

// slug drops accents. A name with no Latin letter or digit is told apart by its hash.
func slug(name string) string {
	bare := strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Mn, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFKD.String(name))
	words := strings.FieldsFunc(bare, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	if len(words) == 0 {
		return "agent-" + identity.Hash(sha256.Sum256([]byte(norm.NFC.String(name)))).String()[:8]
	}
	return strings.Join(words, "-")
}

// Digest is the SHA-256 of the manifest in canonical JSON (RFC 8785), which DexL wallets sign.
func (m *Manifest) Digest() identity.Hash { return sha256.Sum256(m.Canonical()) }
