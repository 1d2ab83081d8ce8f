// Package reputationtest writes evidence for tests, with no Engine and on any clock.
package reputationtest

import (
	"crypto/ed25519"
	"encoding/json/v2"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/reputation"
)

// Total is a pin, or one day's calls to a seller so far, as a node publishes it.
type Total struct {
	Target identity.AgentID `json:"target"`
	Time   int64            `json:"time"`
	reputation.Tally
	reputation.Usage
	Confirmed []string `json:"confirmed,omitempty"`
}

// Sign makes an entry of pins, calls or probes.
func Sign(t testing.TB, rules ledger.Rules, kind ledger.Type, key ed25519.PrivateKey, totals ...Total) ledger.Entry {
	text, err := json.Marshal(totals)
	require.NoError(t, err)
	signature := identity.Purpose(kind.String()).Sign(key, rules.Network, text)
	return ledger.Entry{Type: kind, Agent: identity.AgentOf(key), Body: slices.Concat(signature, text)}
}

// Capability is what the sellers of OrdinaryDay confirm.
const Capability = "data.price-feed@1"

// OrdinaryDay returns what a buyer publishes on a day with four paid calls to each seller: a total when its count
// reaches one, two and four, each in a block of its own. The day starts at midnight.
func OrdinaryDay(t testing.TB, rules ledger.Rules, key ed25519.PrivateKey, sellers []identity.AgentID, day time.Time, random *rand.Rand) (entries []ledger.Entry) {
	for _, calls := range []uint16{1, 2, 4} {
		for _, seller := range sellers {
			at := day.Add(time.Duration(calls)*4*time.Hour + time.Duration(random.Int64N(int64(4*time.Hour))))
			entries = append(entries, Sign(t, rules, reputation.TypeCalls, key, Total{
				Target: seller, Time: at.UnixMilli(), Tally: reputation.Tally{Passed: calls, Paid: calls}, Confirmed: []string{Capability},
				Usage: reputation.Usage{Run: uint8(calls), LatencyMillis: 100 + random.Uint32N(400), Earned: money.Amount(calls) * money.USD / 100},
			}))
		}
	}
	return entries
}
