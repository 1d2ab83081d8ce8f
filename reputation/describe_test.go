package reputation

import (
	"crypto/ed25519"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
)

func TestTotalsAreGivenInWords(t *testing.T) {
	var rules ledger.Rules
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	total := statement{Target: identity.AgentID{1}, Tally: Tally{Passed: 7, Paid: 5, Failed: 2, TimedOut: 1}}
	for _, c := range []struct {
		list list
		want string
	}{
		{callList, "Calls by %s to %s: 7 passed (5 paid), 2 failed, 1 timed out."},
		{probeList, "Probes by %s of %s: 7 passed, 2 failed, 1 timed out."},
	} {
		entry, err := c.list.sign(key, rules.Network, []statement{total})
		require.NoError(t, err)
		require.Equal(t, []string{fmt.Sprintf(c.want, entry.Agent, total.Target)}, rules.Describe(ledger.Link{Entry: entry}))
	}
}
