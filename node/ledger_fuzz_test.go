package node_test

import (
	"crypto/ed25519"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	lt "hanse/ledger/ledgertest"
	"hanse/reputation"
)

// FuzzEntryOfAnyType reaches the Check of every entry type that a node defines. A body may come with
// its agent's signature in front, so that checks which start with that go further.
func FuzzEntryOfAnyType(f *testing.F) {
	report, err := (&reputation.Report{Assignment: "a", Target: lt.Agent("bob"), Result: reputation.Pass}).Entry(lt.Key("ann"))
	require.NoError(f, err)
	for number := range uint16(80) {
		f.Add(number, report.Body[ed25519.SignatureSize:], true)
		f.Add(number, []byte(`{}`), false)
		f.Add(number, []byte{}, false)
	}
	f.Fuzz(func(t *testing.T, number uint16, body []byte, signed bool) {
		entry := lt.Sign(lt.Key("ann"), body[:min(len(body), ledger.MaxBody/2)])
		if entry.Type = ledger.Type(number); !signed {
			entry.Body = entry.Body[ed25519.SignatureSize:]
		}
		author := lt.NewAuthor("home", 1)
		twin := author
		require.Equal(t, author.Block(t, entry).Ignored(), twin.Block(t, entry).Ignored(), "every node must reach the same verdict")
	})
}
