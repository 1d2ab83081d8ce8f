package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"flag"
	"fmt"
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

var taskRounds = flag.Int("task-rounds", 1, "how often BenchmarkFreeTask repeats its tasks at the same nodes; it logs each round, and reports the last")

const taskClients = 64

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

// BenchmarkFreeTask has 64 pairs of clients post, claim, deliver and accept over HTTP, with the workers at the last
// node. Each node is a process, so that it shares no cache with another and its processor time is its own.
func BenchmarkFreeTask(b *testing.B) {
	for _, count := range []int{1, 2} {
		b.Run(fmt.Sprint("nodes=", count), func(b *testing.B) {
			nodes := startDevnet(b, devnet.Options{Nodes: count}).Nodes
			posters, workers := registerClients(b, nodes[0]), registerClients(b, nodes[count-1])
			usedBy := func(pid int) time.Duration { return measured{Cmd: &exec.Cmd{Process: &os.Process{Pid: pid}}}.used(b) }
			used := func() (sum time.Duration) {
				for _, n := range nodes {
					sum += usedBy(n.PID)
				}
				return sum
			}
			const steps = 4
			written := lastSequence(b, posters[0])
			b.ResetTimer()
			for round := range *taskRounds {
				began, usedBefore, clientsBefore := time.Now(), used(), usedBy(os.Getpid())
				var started atomic.Int64
				var running errgroup.Group
				for i := range taskClients {
					running.Go(func() (err error) {
						for err == nil && started.Add(1) <= int64(b.N) {
							err = completeTask(b, posters[i], workers[i])
						}
						return err
					})
				}
				require.NoError(b, running.Wait())
				rate := float64(b.N) / time.Since(began).Seconds()
				b.ReportMetric(rate, "tasks/s")
				// The clients do the same work in every round, so their cost shows how fast the machine was.
				clientsCost := (usedBy(os.Getpid()) - clientsBefore).Seconds() * 1000 / float64(b.N)
				// A round's cost includes its blocks. Without this wait, clients would outrun the rate at which a chain may grow.
				for written += steps * uint64(b.N); lastSequence(b, posters[0]) < written; {
					time.Sleep(100 * time.Millisecond)
				}
				cost := (used() - usedBefore).Seconds() * 1000 / float64(b.N)
				if *taskRounds > 1 {
					b.Logf("round %d: %.3f CPU-ms a task at the nodes, %.3f at the clients; %.0f a second", round+1, cost, clientsCost, rate)
				}
				b.ReportMetric(cost, "cpu-ms/task")
			}
		})
	}
}
