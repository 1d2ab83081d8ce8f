package basedagents_test

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/ledger"
	"hanse/ledger/ledgertest"
	"hanse/node/api/basedagents"
	"hanse/node/registry"
)

func readChain[T any](t *testing.T, n *nodetest.Node, path string) (result T) {
	t.Helper()
	got := nodetest.Fetch(http.MethodGet, n.URL+"/v1/chain"+path, "")
	require.Equal(t, http.StatusOK, got.Status, got.Body)
	require.NoError(t, json.Unmarshal([]byte(got.Body), &result))
	return result
}

// rehash is what a BasedAgents client does to check an entry.
func rehash(t *testing.T, e basedagents.ChainEntry) string {
	key, err := hex.DecodeString(e.PublicKey)
	require.NoError(t, err)
	var fields []byte
	for _, field := range []string{e.PreviousHash.String(), string(key), e.Nonce, e.ProfileHash, *e.Timestamp} {
		fields = append(binary.BigEndian.AppendUint32(fields, uint32(len(field))), field...)
	}
	return fmt.Sprintf("%x", sha256.Sum256(fields))
}

func TestAnyNodeServesAChainThatClientsCanCheck(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	other, home := net.Nodes[0], net.Nodes[1]
	const agents = 24
	for i := range agents {
		name := fmt.Sprint("agent-", i)
		_, err := basedagents.Client{URL: home.URL, Key: ledgertest.Key(name)}.Register(t.Context(),
			registry.Draft{Profile: ledger.Profile{Name: name, Description: "d", Capabilities: []string{"x"}, Protocols: []string{"https"}}})
		require.NoError(t, err)
	}

	latest := readChain[basedagents.ChainEntry](t, home, "/latest")
	require.Equal(t, []string{"agent-23", "registration"}, []string{*latest.AgentName, *latest.Type})
	all := readChain[basedagents.ChainPage](t, home, "?from=1")
	require.Len(t, all.Entries, int(latest.Sequence))
	require.Equal(t, []uint64{1, 100, latest.Sequence}, []uint64{all.From, all.To, all.Total})
	previous := fmt.Sprintf("%064d", 0)
	for i, entry := range all.Entries {
		require.EqualValues(t, i+1, entry.Sequence)
		require.Equal(t, previous, entry.PreviousHash.String())
		previous = rehash(t, entry)
		require.Equal(t, previous, entry.EntryHash.String())
	}
	newest := readChain[basedagents.ChainPage](t, home, "")
	require.Len(t, newest.Entries, 20)
	require.Equal(t, latest, newest.Entries[0])
	require.Equal(t, all.Entries[2:5], readChain[basedagents.ChainPage](t, home, "?from=3&to=5").Entries)
	require.EqualValues(t, 1000, readChain[basedagents.ChainPage](t, home, "?to=99999").To)
	require.Empty(t, readChain[basedagents.ChainPage](t, home, "?from=18446744073709551615").Entries)

	there := fmt.Sprintf("/%d?node=%s", latest.Sequence, latest.Node)
	nodetest.Await(t, "the chain elsewhere", func() bool {
		return nodetest.Fetch(http.MethodGet, other.URL+"/v1/chain"+there, "").Status == http.StatusOK
	})
	require.Equal(t, latest, readChain[basedagents.ChainEntry](t, other, there))

	for path, status := range map[string]int{
		"/0": 400, "/x": 400, "/-1": 400, "?from=0": 400, "?from=5&to=4": 400, "?node=x": 400,
		"/999": 404, "?epoch=7": 404, "/latest?node=" + ledgertest.New(t, "stranger").Self().String(): 404,
	} {
		require.Equal(t, status, nodetest.Fetch(http.MethodGet, home.URL+"/v1/chain"+path, "").Status, path)
	}
}
