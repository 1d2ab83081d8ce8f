package node_test

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
	"hanse/node/upkeep/backup"
)

var writeSample = flag.Bool("write-sample", false, "write the sample of the current data format")

func samplePath(format int) string { return fmt.Sprintf("testdata/format-%d.zip", format) }

// makeSample backs up a lone node with throwaway keys, so that the sample names no peer or service to dial.
func makeSample(t *testing.T) {
	n := nodetest.Start(t, nodetest.Options{Nodes: 1}).Nodes[0]
	request := publish.Request{Manifest: nodetest.Offer{Price: "0.25"}.Manifest(n.Keys.WalletAddress()), Spec: link.Spec{Exec: "cat"}}
	nodetest.Must[publish.Published](n, http.MethodPost, "/v1/node/services", request)
	_, err := n.Call(call.Order{ID: "sample"})
	require.NoError(t, err)
	nodetest.Must[taskview.Detail](n, http.MethodPost, "/v1/node/tasks", map[string]string{"title": "Sample task", "description": "Count."})
	block(n, common.Address{1})
	require.NoError(t, n.Stop())

	require.NoError(t, os.MkdirAll("testdata", 0o750))
	require.NoError(t, os.RemoveAll(samplePath(store.Format)))
	draft, err := backup.Begin(n.Folder, samplePath(store.Format))
	require.NoError(t, err)
	_, err = draft.Finish(false, func(w io.Writer) error {
		return backup.ReadStore(t.Context(), n.Folder, func(s *store.Store) error { return s.Dump(t.Context(), w) })
	})
	require.NoError(t, err)
}

func TestEveryFormatHasASampleThatStillRuns(t *testing.T) {
	t.Parallel()
	if *writeSample {
		makeSample(t)
	}
	for format := 1; format <= store.Format; format++ {
		folder := config.Folder(t.TempDir())
		_, err := backup.Restore(t.Context(), folder, samplePath(format))
		require.NoError(t, err)
		settings, err := devnet.Settings()
		require.NoError(t, err)
		settings.Payments.Chain = "none" // The sample's chain is long gone.
		running, err := node.Start(t.Context(), node.Options{Folder: folder, Settings: settings, Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, running.Stop()) })
		client, err := native.Connect(t.Context(), folder)
		require.NoError(t, err)

		// Results expire, so only what is kept for good is read.
		price := `"` + (money.USD / 4).Atomic() + `"`
		for path, holds := range map[string]string{
			"/v1/node/status":             nodetest.Capability,
			"/v1/node/calls":              price,
			"/v1/node/earnings":           price,
			"/v1/node/blocks":             common.Address{1}.Hex(),
			"/v1/tasks?status=all":        "Sample task",
			"/v1/agents/search?q=echo":    "Repeats its input.",
			"/v1/network/discover?q=echo": price,
		} {
			nodetest.Await(t, path+" to show "+holds, func() bool {
				return strings.Contains(nodetest.Fetch(http.MethodGet, client.URL+path, "", "Authorization", "Bearer "+client.Token).Body, holds)
			})
		}
	}
}
