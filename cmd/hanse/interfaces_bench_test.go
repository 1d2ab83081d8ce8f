package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/node/api/taskview"
	"hanse/node/config"
)

// busyNet is a devnet whose history grows in units of 20 services, 200 paid calls, 200 tasks and 20 bounties.
type busyNet struct {
	b                    *testing.B
	house, seller, buyer *devnet.Node
	serviceURL           string
	units                int
	free, paid, task     string
}

func (net *busyNet) each(count int, do func(i int)) {
	var running errgroup.Group
	running.SetLimit(16)
	for i := range count {
		running.Go(func() error {
			do(i)
			return nil
		})
	}
	require.NoError(net.b, running.Wait())
}

func (net *busyNet) growTo(units int) {
	b := net.b
	var mu sync.Mutex
	for ; net.units < units; net.units++ {
		net.each(20, func(i int) {
			publishOffer(b, net.seller, nodetest.Offer{Name: fmt.Sprintf("echo-%d-%d", net.units, i)}, "--to", net.serviceURL)
		})
		net.each(200, func(int) { mustJSON[any](b, net.buyer.Dir, "call", net.paid, "--input", nodetest.Input) })
		net.each(220, func(i int) {
			post := []string{"task", "post", fmt.Sprint("Count the words of page ", i), "--description", "One two three."}
			if i%11 == 0 {
				post = append(post, "--bounty", "0.10")
			}
			id := mustJSON[taskview.Detail](b, net.buyer.Dir, post...).Task.TaskID
			if i%2 == 0 {
				mustJSON[any](b, net.seller.Dir, "task", "claim", id)
				mustJSON[any](b, net.seller.Dir, "task", "deliver", id, "--summary", "Counted", "--content", "3")
				mustJSON[any](b, net.buyer.Dir, "task", "accept", id)
			}
			mu.Lock()
			defer mu.Unlock()
			net.task = id
		})
	}
}

// BenchmarkInterfaces times commands, each as a process of its own, and HTTP routes, at a usual size and at ten times that.
func BenchmarkInterfaces(b *testing.B) {
	d := startDevnet(b, devnet.Options{Nodes: 3, Configure: func(_ int, c *config.Config) { c.Verifier.Revisit.Duration = time.Hour }})
	net := &busyNet{b: b, house: d.Nodes[0], seller: d.Nodes[1], buyer: d.Nodes[2], serviceURL: nodetest.Serve(b, nodetest.Echo).URL}
	mustJSON[any](b, net.buyer.Dir, "budget", "set", "--per-day", "900")
	net.free = publishOffer(b, net.seller, nodetest.Offer{Name: "free"}, "--to", net.serviceURL)
	net.paid = publishOffer(b, net.seller, nodetest.Offer{Name: "paid", Capability: "data.paid@1", Price: "0.01"}, "--to", net.serviceURL)
	for _, units := range []int{1, 10} {
		net.growTo(units)
		b.Run(fmt.Sprint(units, "x"), func(b *testing.B) {
			net.timeCommands(b)
			net.timeRoutes(b)
		})
	}
}

func (net *busyNet) timeCommands(b *testing.B) {
	text := `{"text": "` + strings.Repeat("a", 10_000*net.units) + `"}`
	input := filepath.Join(b.TempDir(), "input.json")
	require.NoError(b, os.WriteFile(input, []byte(text), 0o600))
	words := strings.NewReplacer("FREE", net.free, "PAID", net.paid, "TASK", net.task, "INPUT", "@"+input, "FILE", input+".zip")
	for _, side := range []struct {
		node     *devnet.Node
		commands []string
	}{
		{net.buyer, []string{
			"version", "status", "doctor", "wallet", "budget", "find", "find data.echo", "find repeats input", "show FREE",
			"call data.echo --input INPUT", "call PAID --input INPUT", "call PAID --input INPUT --escrow", "calls", "rate FREE pass", "trust why PAID",
			"task list", "task show TASK", "task post Count --description Words", "task post Count --description Words --bounty 0.10", "house audit",
			"message send FREE Hello", "ledger show", "ledger verify", "backup FILE",
		}},
		{net.seller, []string{"earnings", "earnings --csv", "doctor", "status"}},
		{net.house, []string{"house status"}},
	} {
		for _, command := range side.commands {
			b.Run(filepath.Base(side.node.Dir)+" "+command, func(b *testing.B) {
				for b.Loop() {
					output, err := exec.Command(program(b), append(strings.Fields(words.Replace(command)), "--dir", side.node.Dir)...).CombinedOutput()
					require.NoError(b, err, "%s", output)
					_ = os.Remove(input + ".zip") // Only a backup makes it.
				}
			})
		}
	}
}

func (net *busyNet) timeRoutes(b *testing.B) {
	words := strings.NewReplacer("FREE", net.free, "PAID", net.paid, "TASK", net.task, "SELLER", net.seller.Peer.String())
	for _, route := range []string{
		"/v1/network/discover?capability=data.echo", "/v1/network/discover?q=repeats+input", "/v1/network/agents/FREE",
		"/v1/agents/search?q=repeats", "/v1/agents/FREE", "/v1/agents/PAID/reputation", "/v1/tasks", "/v1/tasks/TASK",
		"/v1/chain?node=SELLER", "/v1/status", "/.well-known/x402", "/openapi.json", "/metrics",
	} {
		b.Run("GET"+strings.ReplaceAll(route, "/", " "), func(b *testing.B) {
			for b.Loop() {
				got := nodetest.Fetch(http.MethodGet, net.buyer.API+words.Replace(route), "")
				assert.Equal(b, http.StatusOK, got.Status, got.Body)
			}
		})
	}
}
