//go:build interop && linux

package main

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/node/call"
	"hanse/node/config"
)

func startFastAPI(t *testing.T) string {
	free, err := config.OnFreePorts("127.0.0.1")
	require.NoError(t, err)
	host, port, err := net.SplitHostPort(free.API.Listen)
	require.NoError(t, err)
	service := exec.Command("python3", "-B", "-m", "uvicorn", "fastapi_service:app", "--host", host, "--port", port, "--log-level", "warning")
	service.Dir, service.Stderr = interopDir, t.Output()
	require.NoError(t, service.Start())
	t.Cleanup(func() { _, _ = service.Process.Kill(), service.Wait() })
	url := "http://" + free.API.Listen
	nodetest.Await(t, "FastAPI", func() bool { return nodetest.Fetch(http.MethodGet, url+"/health", "").Status == http.StatusOK })
	return url
}

// peakMB is the most memory that a process has held.
func peakMB(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	kilobytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	return kilobytes / 1000
}

func hashOf(t *testing.T, path string) string {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	require.NoError(t, err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func TestInteropFastAPIServiceIsPublishedFromItsOpenAPIDocument(t *testing.T) {
	const key = "the-harbour-key"
	d := startDevnet(t, devnet.Options{Nodes: 2, Configure: func(_ int, c *config.Config) { c.Log.Level-- }})
	buyer, seller, work := d.Nodes[0], d.Nodes[1], t.TempDir()
	t.Setenv("X_API_KEY", key)
	t.Setenv("CHARTS", work)
	chart, err := os.Create(filepath.Join(work, "baltic.bin"))
	require.NoError(t, err)
	_, err = io.CopyN(chart, rand.NewChaCha8([32]byte{}), 200e6)
	require.NoError(t, err)
	require.NoError(t, chart.Close())
	url := startFastAPI(t)

	file := filepath.Join(work, "agent.json")
	next := mustJSON[map[string]any](t, seller.Dir, "init", file, "--openapi", url, "--price", "0.05")["next"]
	require.Equal(t, fmt.Sprintf("hanse publish %s --to %s --header 'X-API-Key: env:X_API_KEY' --health %[2]s/health --dir %[3]s", file, url, seller.Dir), next)
	mustJSON[any](t, seller.Dir, "publish", file, "--to", url, "--header", "X-API-Key: env:X_API_KEY", "--health", url+"/health")

	const weigh = "compute.harbour-office.weigh"
	require.Equal(t, "invalid_input", failure(t, buyer.Dir, "call", weigh, "--input", `{"cargo": [{"name": "salt", "tonnes": 0}]}`).Code)
	slow := hanseIn(t, buyer.Dir, "call", weigh, "--input", `{"seconds": 3, "cargo": [{"name": "salt", "tonnes": 2}, {"name": "fur", "tonnes": 1.5}]}`)
	require.JSONEq(t, `{"tonnes": 3.5}`, slow.stdout, slow.stderr)

	before := []int{peakMB(t, buyer.PID), peakMB(t, seller.PID)}
	saved := filepath.Join(work, "copy.bin")
	result := mustJSON[call.Result](t, buyer.Dir, "call", "compute.harbour-office.charts", "--input", `{"name": "baltic.bin"}`, "--output", saved)
	described, _ := result.File()
	require.Equal(t, call.File{Type: "application/octet-stream", Size: 200e6, SHA256: hashOf(t, chart.Name())}, described)
	require.Equal(t, described.SHA256, hashOf(t, saved))
	for i, n := range d.Nodes {
		t.Logf("%s: peak memory went from %d to %d MB", filepath.Base(n.Dir), before[i], peakMB(t, n.PID))
		require.Less(t, peakMB(t, n.PID)-before[i], 60)
	}

	follow := exec.CommandContext(t.Context(), program(t), "call", "compute.harbour-office.log", "--input", `{"ship": "Lisa & Co"}`, "--dir", buyer.Dir)
	pipe, err := follow.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, follow.Start())
	events := bufio.NewReader(pipe)
	first, err := events.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "data: Lisa & Co is in port\n", first)
	require.Equal(t, "null\n", hanseIn(t, buyer.Dir, "call", "compute.harbour-office.sail", "--input", "{}", "--pay", "exact").stdout)
	rest, err := io.ReadAll(events)
	require.NoError(t, err)
	require.Equal(t, "\nevent: sailed\ndata: Lisa & Co\n\n", string(rest))
	require.NoError(t, follow.Wait())

	require.Equal(t, devnet.Funds+4*50_000, balanceOf(t, seller))
	require.Equal(t, 5, strings.Count(hanseIn(t, seller.Dir, "earnings", "--csv").stdout, "\n"))
	log, err := os.ReadFile(seller.LogPath())
	require.NoError(t, err)
	require.NotContains(t, string(log)+hanseIn(t, buyer.Dir, "show", "harbour-office", "--json").stdout+hanseIn(t, seller.Dir, "status", "--json").stdout, key)
}
