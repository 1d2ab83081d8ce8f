//go:build soak

package main

import (
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/taskview"
	"hanse/node/call"
)

const (
	soakPrice  = money.USD / 100
	soakBounty = money.USD / 10
)

// trade buys and sells as a stubborn user would, and keeps its own books.
type trade struct {
	t      *testing.T
	nodes  []*devnet.Node
	agents []string
	serial atomic.Int64

	mu       sync.Mutex
	balances []money.Amount
	done     map[string]int
	runs     map[string]int
}

func openTrade(t *testing.T, d *devnet.Devnet) *trade {
	tr := &trade{t: t, nodes: d.Nodes, balances: slices.Repeat([]money.Amount{devnet.Funds}, len(d.Nodes)), done: map[string]int{}, runs: map[string]int{}}
	service := nodetest.Serve(t, tr.serve)
	for i, n := range d.Nodes {
		mustJSON[any](t, n.Dir, "budget", "set", "--per-day", "900")
		tr.agents = append(tr.agents, publishOffer(t, n, nodetest.Offer{Name: fmt.Sprint("echo-", i), Price: "0.01", Within: "5m"}, "--to", service.URL))
	}
	return tr
}

// serve takes long enough for kills to land in it, and fails one call in ten.
func (tr *trade) serve(w http.ResponseWriter, r *http.Request) {
	tr.mu.Lock()
	tr.runs[r.Header.Get("Hanse-Request-Id")]++
	fails := len(tr.runs)%10 == 0
	tr.mu.Unlock()
	time.Sleep(300 * time.Millisecond)
	if fails {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	nodetest.Echo(w, r)
}

func (tr *trade) record(what string, from, to int, amount money.Amount) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.done[what]++
	tr.balances[from] -= amount
	tr.balances[to] += amount
}

func (tr *trade) step(random *rand.Rand) {
	pair := random.Perm(len(tr.nodes))
	from, to, id := pair[0], pair[1], fmt.Sprint("trade-", tr.serial.Add(1))
	switch roll := random.IntN(20); {
	case roll < 5:
		tr.call("paid call", from, to, id, "--pay", "exact")
	case roll < 9:
		tr.call("channel call", from, to, id, "--pay", "channel")
	case roll < 10:
		// The other side may be down, and then the node goes on closing by itself.
		hanseIn(tr.t, tr.nodes[from].Dir, "channels", "close", "--all")
		tr.record("closing", from, to, 0)
	case roll < 12:
		tr.call("escrowed call", from, to, id, "--escrow")
	case roll < 14:
		tr.task("free task", from, to, id, 0)
	case roll < 16:
		tr.task("bounty", from, to, id, soakBounty, "--bounty", "0.10")
	case roll < 17:
		tr.task("bounty signed at acceptance", from, to, id, soakBounty, "--bounty", "0.10", "--escrow=false")
	case roll < 18:
		tr.act(from, "cancel", tr.post(from, id, "--bounty", "0.10"))
		tr.record("cancelled bounty", from, to, 0)
	default:
		tr.insist(from, succeeds, "rate", tr.agents[to], "pass")
		tr.record("report", from, to, 0)
	}
}

func succeeds(got outcome) bool { return got.status == 0 }

// insist repeats a command, unchanged, until its outcome is decided.
func (tr *trade) insist(node int, decided func(outcome) bool, args ...string) {
	for started := time.Now(); !tr.t.Failed(); time.Sleep(time.Second) {
		got := hanseIn(tr.t, tr.nodes[node].Dir, append(args, "--json")...)
		if decided(got) {
			return
		}
		assert.Less(tr.t, time.Since(started), 6*time.Minute, "node%d, hanse %s: %s", node, strings.Join(args, " "), got.stdout)
	}
}

func (tr *trade) call(what string, from, to int, id string, flags ...string) {
	var result call.Result
	tr.insist(from, func(got outcome) bool {
		result = call.Result{}
		return json.Unmarshal([]byte(got.stdout), &result) == nil && (result.Status == call.Completed || result.Status == call.Failed)
	}, append([]string{"call", tr.agents[to], "--input", nodetest.Input, "--id", id}, flags...)...)
	if result.Status == call.Completed {
		tr.record(what, from, to, soakPrice)
	} else {
		tr.record(what+" that failed", from, to, 0)
	}
	if !slices.Contains(flags, "--escrow") {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		assert.LessOrEqual(tr.t, tr.runs[result.RequestID], 1, "runs of %s", result.RequestID)
	}
}

func (tr *trade) post(poster int, id string, flags ...string) string {
	var posted taskview.Detail
	tr.insist(poster, func(got outcome) bool {
		return succeeds(got) && json.Unmarshal([]byte(got.stdout), &posted) == nil
	}, append([]string{"task", "post", "Count words", "--description", "One two three.", "--id", id}, flags...)...)
	return posted.Task.TaskID
}

// alreadyDone is the answer to a repeat whose first try arrived just before the actor's own node was killed.
var alreadyDone = regexp.MustCompile(`already (cancelled|(claimed|delivered) by this agent)`)

func (tr *trade) act(node int, args ...string) {
	tr.insist(node, func(got outcome) bool { return succeeds(got) || alreadyDone.MatchString(got.stdout) }, append([]string{"task"}, args...)...)
}

func (tr *trade) task(what string, poster, worker int, id string, bounty money.Amount, flags ...string) {
	task := tr.post(poster, id, flags...)
	tr.act(worker, "claim", task)
	tr.act(worker, "deliver", task, "--summary", "Counted", "--content", `{"words": 3}`)
	tr.act(poster, "accept", task)
	tr.record(what, poster, worker, bounty)
}
