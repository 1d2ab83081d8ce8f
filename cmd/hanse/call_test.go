package main

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/node/call"
)

func TestKilledBuyerRunsTheSameCommandAgainAndPaysOnce(t *testing.T) {
	t.Parallel()
	d := startDevnet(t, devnet.Options{Nodes: 2})
	buyer, release := d.Nodes[0], make(chan struct{})
	service := nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		<-release
		nodetest.Echo(w, r)
	})
	publishOffer(t, d.Nodes[1], nodetest.Offer{Price: "0.10"}, "--to", service.URL)
	same := []string{"call", "data.echo", "--input", nodetest.Input}
	for i, args := range [][]string{same, append(same, "--id", "mine")} {
		killed := exec.Command(program(t), append(args, "--dir", buyer.Dir)...)
		require.NoError(t, killed.Start())
		nodetest.Await(t, "the service", func() bool { return service.Runs.Load() > int64(i) })
		_, _ = killed.Process.Kill(), killed.Wait()
		buyer.Kill()
		release <- struct{}{}
		require.NoError(t, buyer.Start(t.Context()))
		again := hanseIn(t, buyer.Dir, args...)
		require.JSONEq(t, nodetest.Input, again.stdout, again.stderr)
	}
	require.Equal(t, devnet.Funds-200_000, balanceOf(t, buyer))

	// Once it has had its result, the command buys another.
	id := strings.TrimSpace(hanseIn(t, buyer.Dir, append(same, "--detach")...).stdout)
	require.Equal(t, call.Pending, mustJSON[call.Result](t, buyer.Dir, "calls", id, "--no-wait").Status)
	close(release)
	require.JSONEq(t, nodetest.Input, hanseIn(t, buyer.Dir, "calls", id).stdout)
	require.Equal(t, devnet.Funds-300_000, balanceOf(t, buyer))
}

func TestRunPublishesAServiceWhoseFileIsSavedWithResuming(t *testing.T) {
	t.Parallel()
	content := bytes.Repeat([]byte("\x00chart"), 50_000)
	service := nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) })
	service.Down.Store(true)
	dir, work := loopbackFolder(t), t.TempDir()
	mustJSON[any](t, dir, "network", "create", "--work-bits", "4")
	operator := mustJSON[map[string]any](t, dir, "wallet")["address"].(string)
	manifest, saved := filepath.Join(work, "agent.json"), filepath.Join(work, "chart")
	require.NoError(t, os.WriteFile(manifest, []byte(nodetest.Offer{Output: "{}"}.Manifest(common.HexToAddress(operator))), 0o600))
	runByHand(t, dir, "--publish", manifest, "--to", "data.echo="+service.URL)
	service.Down.Store(false)
	nodetest.Await(t, "the listing", func() bool { return hanseIn(t, dir, "find", "data.echo").stdout != "" })

	require.Equal(t, "bad_output_file", failure(t, dir, "call", "data.echo", "--input", nodetest.Input, "--output", filepath.Join(work, "no", "such")).Code)
	require.Contains(t, hanseIn(t, dir, "call", "data.echo", "--input", nodetest.Input, "--dry-run").stdout, "free")
	require.Zero(t, service.Runs.Load())
	require.Contains(t, hanseIn(t, dir, "call", "data.echo", "--input", nodetest.Input, "--id", "a/b").stderr, "--output FILE")
	for _, earlier := range [][]byte{content[:1000], []byte("another call's"), append(content, 1)} {
		require.NoError(t, os.WriteFile(saved+".hanse-part", earlier, 0o600))
		mustJSON[any](t, dir, "calls", "a/b", "--output", saved)
		got, err := os.ReadFile(saved)
		require.NoError(t, err)
		require.True(t, bytes.Equal(content, got))
		require.NoFileExists(t, saved+".hanse-part")
	}
}
