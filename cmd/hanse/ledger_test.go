package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/node/api/native"
	"hanse/node/call/link"
	"hanse/node/publish"
)

func TestLedgerCommandsWorkWithAndWithoutARunningNode(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 2})
	reader, author := d.Nodes[0], d.Nodes[1]
	agent := publishOffer(t, author, nodetest.Offer{}, "--to", nodetest.Serve(t, nodetest.Echo).URL)
	awaitEqualHeads(t, reader, author)

	for _, running := range []bool{true, false} {
		if !running {
			require.NoError(t, reader.Stop())
		}
		chains := mustJSON[native.Overview](t, reader.Dir, "ledger", "show").Chains
		require.Len(t, chains, 2)
		require.Equal(t, reader.Peer, chains[0].Node)
		entry := mustJSON[native.Entries](t, reader.Dir, "ledger", "show", author.Peer.String(), "--from", "2", "--limit", "1").Entries
		require.Len(t, entry, 1)
		require.Equal(t, []string{"registration", agent}, []string{entry[0].Type, entry[0].Agent.String()})
		require.Contains(t, hanseIn(t, reader.Dir, "ledger", "show", author.Peer.String()).stdout, agent+" joined, under the name")
		require.Equal(t, "bad_request", refusalOf(t, reader.Dir, "ledger", "show", "nobody").Error.Code)
		verified := hanseIn(t, reader.Dir, "ledger", "verify")
		require.Contains(t, verified.stdout, "of 2 chains")
		require.Contains(t, verified.stderr, "verified")

		export, file := hanseIn(t, reader.Dir, "ledger", "export", author.Peer.String()).stdout, filepath.Join(t.TempDir(), "export")
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(export)
		require.NoError(t, err)
		for _, saved := range []string{export, wide} {
			require.NoError(t, os.WriteFile(file, []byte(saved), 0o600))
			require.Equal(t, 1, mustJSON[ledger.Audit](t, t.TempDir(), "ledger", "verify", file).Chains)
		}
		require.NoError(t, os.WriteFile(file, []byte(export[:len(export)-20]), 0o600))
		require.Equal(t, "bad_ledger", refusalOf(t, t.TempDir(), "ledger", "verify", file).Error.Code)
	}
	require.Equal(t, "never_run", refusalOf(t, t.TempDir(), "ledger", "verify").Error.Code)
	for _, path := range []string{"GET /v1/node/store", "POST /v1/node/stop", "POST /v1/node/ledger/export"} {
		method, path, _ := strings.Cut(path, " ")
		require.Equal(t, http.StatusUnauthorized, nodetest.Fetch(method, author.API+path, "[]").Status)
	}
}

var nodeKills = flag.Int("kills", 4, "how often to kill a node that is writing to its chain")

// Each write is a service published with a new capability, so it adds a profile to the chain.
func TestKillingANodeUnderWriteLoad(t *testing.T) {
	d := startDevnet(t, devnet.Options{Nodes: 2})
	peer, victim, service := d.Nodes[0], d.Nodes[1], nodetest.Serve(t, nodetest.Echo)
	keys, err := victim.Folder().Keys()
	require.NoError(t, err)
	var acknowledged sync.Map
	for round := range *nodeKills {
		client, err := native.Connect(t.Context(), victim.Folder())
		require.NoError(t, err)
		var writers sync.WaitGroup
		writing := make(chan struct{}, 1)
		for writer := range 4 {
			writers.Go(func() {
				for i := 0; ; i++ {
					offer := nodetest.Offer{Name: fmt.Sprint("writer-", writer), Capability: fmt.Sprintf("data.r%d-w%d-n%d@1", round, writer, i+1)}
					raised := strings.Replace(offer.Manifest(keys.WalletAddress()), `"1.0.0"`, fmt.Sprintf(`"1.%d.%d"`, round, i), 1)
					request := publish.Request{Manifest: raised, Spec: link.Spec{To: service.URL}}
					_, err := native.Do[publish.Published](t.Context(), client, http.MethodPost, "/v1/node/services", request)
					if err == nil {
						acknowledged.Store(offer.Capability, true)
					} else if !fault.Is(err, native.LostNode) {
						t.Error(err)
					}
					select {
					case writing <- struct{}{}:
					default:
					}
					if err != nil {
						return
					}
				}
			})
		}
		<-writing
		time.Sleep(rand.N(100 * time.Millisecond))
		victim.Kill()
		writers.Wait()
		require.NoError(t, victim.Start(t.Context()))
	}

	awaitEqualHeads(t, peer, victim)
	for _, n := range d.Nodes {
		require.Empty(t, mustJSON[ledger.Audit](t, n.Dir, "ledger", "verify").Forked)
	}
	var bodies strings.Builder
	for from := 1; ; from += 1000 {
		entries := mustJSON[native.Entries](t, peer.Dir, "ledger", "show", victim.Peer.String(), "--from", fmt.Sprint(from), "--limit", "1000").Entries
		if len(entries) == 0 {
			break
		}
		for _, entry := range entries {
			bodies.Write(entry.Body)
		}
	}
	count := 0
	for capability := range acknowledged.Range {
		require.True(t, strings.Contains(bodies.String(), fmt.Sprintf("%q", capability)), "%s was lost", capability)
		count++
	}
	require.GreaterOrEqual(t, count, *nodeKills)
	t.Logf("%d kills, %d writes acknowledged", *nodeKills, count)
}
