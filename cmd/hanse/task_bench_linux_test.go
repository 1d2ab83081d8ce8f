package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"flag"
	"net/http"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/internal/dev/devnet"
	"hanse/ledger"
	"hanse/node/api/basedagents"
	"hanse/node/registry"
)

var pastTasks = flag.Int("past-tasks", 400_000, "how many tasks the old node of BenchmarkTaskHistory has hosted")

const taskClients, taskRound = 64, 4000

func registerClients(b *testing.B, home *devnet.Node) []basedagents.Client {
	clients := make([]basedagents.Client, taskClients)
	var joining errgroup.Group
	for i := range clients {
		_, key, _ := ed25519.GenerateKey(nil)
		clients[i] = basedagents.Client{URL: home.API, Key: key}
		joining.Go(func() error {
			profile := ledger.Profile{Name: "trader-" + rand.Text(), Description: "Trades.", Capabilities: []string{"trading"}, Protocols: []string{"https"}}
			_, err := clients[i].Register(b.Context(), registry.Draft{Profile: profile})
			return err
		})
	}
	require.NoError(b, joining.Wait())
	return clients
}

func completeTask(b *testing.B, poster, worker basedagents.Client) error {
	chore := basedagents.NewTask{Title: "Count words", Description: `Count the words in "one two three".`, Category: "data", Capabilities: []string{"counting"}}
	counted := basedagents.NewDelivery{Summary: "Three words", Type: "json", Content: new(`{"words":3}`)}
	posted, err := basedagents.Do[basedagents.TaskReply](b.Context(), poster, http.MethodPost, "/v1/tasks", chore)
	for _, step := range []struct {
		by   basedagents.Client
		verb string
		body any
	}{{worker, "claim", nil}, {worker, "deliver", counted}, {poster, "accept", nil}} {
		if err == nil {
			_, err = basedagents.Do[struct{}](b.Context(), step.by, http.MethodPost, "/v1/tasks/"+posted.TaskID+"/"+step.verb, step.body)
		}
	}
	return err
}

func lastSequence(b *testing.B, client basedagents.Client) uint64 {
	entry, err := basedagents.Do[basedagents.ChainEntry](b.Context(), client, http.MethodGet, "/v1/chain/latest", nil)
	require.NoError(b, err)
	return entry.Sequence
}

// traders are 64 pairs of clients that post, claim, deliver and accept over HTTP, with the workers at the last
// node. Each node is a process, so that it shares no cache with another and its processor time is its own.
type traders struct {
	net              *devnet.Devnet
	posters, workers []basedagents.Client
	// written is how many entries the host's chain must come to.
	written uint64
}

// newTraders returns after a first round.
func newTraders(b *testing.B, nodes int) *traders {
	net := startDevnet(b, devnet.Options{Nodes: nodes})
	t := &traders{net: net, posters: registerClients(b, net.Nodes[0]), workers: registerClients(b, net.Nodes[nodes-1])}
	t.written = lastSequence(b, t.posters[0])
	t.round(b)
	return t
}

// round returns how long the clients took, but only once the tasks are in blocks.
func (t *traders) round(b *testing.B) time.Duration {
	const steps = 4
	began := time.Now()
	var started atomic.Int64
	var running errgroup.Group
	for i := range taskClients {
		running.Go(func() (err error) {
			for err == nil && started.Add(1) <= taskRound {
				err = completeTask(b, t.posters[i], t.workers[i])
			}
			return err
		})
	}
	require.NoError(b, running.Wait())
	took := time.Since(began)
	// Without this wait, clients would outrun the rate at which a chain may grow.
	for t.written += steps * taskRound; lastSequence(b, t.posters[0]) < t.written; {
		time.Sleep(100 * time.Millisecond)
	}
	return took
}

func (t *traders) used(b *testing.B) (sum time.Duration) {
	for _, n := range t.net.Nodes {
		sum += measured{Cmd: &exec.Cmd{Process: &os.Process{Pid: n.PID}}}.used(b)
	}
	return sum
}

func reportTasks(b *testing.B, name string, rounds int, took, used time.Duration) {
	tasks := float64(rounds * taskRound)
	b.ReportMetric(tasks/took.Seconds(), name+"-tasks/s")
	b.ReportMetric(used.Seconds()*1000/tasks, name+"-cpu-ms/task")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkFreeTask takes turns between one node and two.
func BenchmarkFreeTask(b *testing.B) {
	const turns = 8
	sides := []*traders{newTraders(b, 1), newTraders(b, 2)}
	took, before := make([]time.Duration, len(sides)), []time.Duration{sides[0].used(b), sides[1].used(b)}
	for range turns {
		for i, side := range sides {
			took[i] += side.round(b)
		}
	}
	for i, name := range []string{"one-node", "two-nodes"} {
		reportTasks(b, name, turns, took[i], sides[i].used(b)-before[i])
	}
}

// BenchmarkTaskHistory takes turns between a node with a long history and new ones that have had one round. The old
// one's cost includes all that it does between its turns, and the turns span several of its compactions.
func BenchmarkTaskHistory(b *testing.B) {
	const turns = 20
	old := newTraders(b, 1)
	for done := taskRound; done < *pastTasks; done += taskRound {
		old.round(b)
	}
	var oldTook, newTook, newUsed time.Duration
	oldBefore := old.used(b)
	for range turns {
		oldTook += old.round(b)
		young := newTraders(b, 1)
		before := young.used(b)
		newTook += young.round(b)
		newUsed += young.used(b) - before
		require.NoError(b, young.net.Stop())
	}
	reportTasks(b, "old", turns, oldTook, old.used(b)-oldBefore)
	reportTasks(b, "new", turns, newTook, newUsed)
}
