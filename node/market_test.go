package node_test

import (
	"crypto/ed25519"
	"crypto/rand"
	mathrand "math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/node/api/basedagents"
	"hanse/node/api/taskview"
	"hanse/node/registry"
)

// trader is a BasedAgents client with its own key.
type trader struct {
	basedagents.Client
	t testing.TB
}

func newTraders(t testing.TB, count int, homes ...*nodetest.Node) []trader {
	traders := make([]trader, count)
	var joining errgroup.Group
	joining.SetLimit(32)
	for i := range traders {
		_, key, _ := ed25519.GenerateKey(nil)
		traders[i] = trader{basedagents.Client{URL: homes[i%len(homes)].URL, Key: key}, t}
		joining.Go(func() error {
			_, err := traders[i].Register(t.Context(), registry.Draft{Profile: ledger.Profile{
				Name: "trader-" + rand.Text(), Description: "Trades.", Capabilities: []string{"trading"}, Protocols: []string{"https"},
			}})
			return err
		})
	}
	require.NoError(t, joining.Wait())
	return traders
}

var (
	chore   = basedagents.NewTask{Title: "Count words", Description: "Count the words in \"one two three\".", Category: "data", Capabilities: []string{"counting"}}
	counted = basedagents.NewDelivery{Summary: "Three words", Type: "json", Content: new(`{"words":3}`)}
)

func (tr trader) do(path string, body any) (basedagents.TaskReply, error) {
	return basedagents.Do[basedagents.TaskReply](tr.t.Context(), tr.Client, http.MethodPost, "/v1/tasks"+path, body)
}

func (tr trader) must(path string, body any) basedagents.TaskReply {
	tr.t.Helper()
	reply, err := tr.do(path, body)
	require.NoError(tr.t, err)
	return reply
}

func readAs[T any](tr trader, path string) T {
	tr.t.Helper()
	reply, err := basedagents.Do[T](tr.t.Context(), tr.Client, http.MethodGet, path, nil)
	require.NoError(tr.t, err)
	return reply
}

func (tr trader) events(kind string) int {
	return len(readAs[struct {
		Events []any `json:"events"`
	}](tr, "/v1/agents/"+tr.ID().String()+"/events?type="+kind).Events)
}

func TestTwoHundredClaimsThroughThreeNodesHaveOneWinner(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Free: true})
	poster, claimants := newTraders(t, 1, net.Nodes[1])[0], newTraders(t, 200, net.Nodes...)
	id := poster.must("", chore).TaskID

	start, outcomes := make(chan struct{}), make([]error, len(claimants))
	var racing sync.WaitGroup
	for i, claimant := range claimants {
		racing.Go(func() {
			<-start
			_, outcomes[i] = claimant.do("/"+id+"/claim", nil)
		})
	}
	close(start)
	racing.Wait()

	var winners []trader
	for i, err := range outcomes {
		if err == nil {
			winners = append(winners, claimants[i])
		} else {
			require.Equal(t, "conflict", fault.From(err).Code, err.Error())
		}
	}
	require.Len(t, winners, 1)
	require.Equal(t, 1, poster.events("task.claimed"))
	for _, reader := range claimants[:3] {
		nodetest.Await(t, "the claim on every board", func() bool {
			return len(readAs[basedagents.TaskList](reader, "/v1/tasks?status=claimed&claimer="+winners[0].ID().String()).Tasks) == 1
		})
	}
}

// taskState and taskOp are a second, naive account of a task, for porcupine.
type taskState struct {
	status, worker string
	disputed       bool
	revisions      int
}

type taskOp struct{ task, verb, agent string }

type taskAnswer struct {
	ok   bool
	seen taskState
}

var taskModel = porcupine.Model{
	Init: func() any { return taskState{status: "open"} },
	Step: func(state, input, output any) (bool, any) {
		s, op, answer := state.(taskState), input.(taskOp), output.(taskAnswer)
		next, allowed := s, s.status == "submitted"
		switch op.verb {
		case "read":
			return answer.seen == s, s
		case "claim":
			allowed, next.status, next.worker = s.status == "open", "claimed", op.agent
		case "deliver":
			allowed, next.status = s.status == "claimed" && s.worker == op.agent, "submitted"
		case "revision":
			allowed, next.status, next.disputed, next.revisions = allowed && s.revisions < 3, "claimed", false, s.revisions+1
		case "dispute":
			allowed, next.disputed = allowed && !s.disputed, true
		case "accept":
			allowed, next.status, next.disputed = allowed || s.status == "verified", "verified", false
		case "cancel":
			allowed, next.status, next.disputed = s.status == "open" || s.status == "claimed" || s.disputed, "cancelled", false
		}
		if !allowed {
			next = s
		}
		return answer.ok == allowed, next
	},
}

func (tr trader) attempt(op taskOp) (taskAnswer, error) {
	if op.verb == "read" {
		detail, err := basedagents.Do[taskview.Detail](tr.t.Context(), basedagents.Client{URL: tr.URL}, http.MethodGet, "/v1/tasks/"+op.task, nil)
		task := detail.Task
		seen := taskState{status: task.Status, disputed: task.ReviewState != nil && *task.ReviewState == "disputed", revisions: task.RevisionCount}
		if task.ClaimedBy != nil {
			seen.worker = *task.ClaimedBy
		}
		return taskAnswer{seen: seen}, err
	}
	var body any = basedagents.TaskReview{Note: "because"}
	if op.verb == "deliver" {
		body = counted
	}
	_, err := tr.do("/"+op.task+"/"+op.verb, body)
	if err != nil && (fault.From(err).Status == http.StatusConflict || fault.Is(err, "forbidden")) {
		return taskAnswer{}, nil
	}
	return taskAnswer{ok: true}, err
}

func TestConcurrentTaskOperationsAreLinearizable(t *testing.T) {
	const tasks, opsEach = 12, 14
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Free: true})
	posters, workers := newTraders(t, 3, net.Nodes...), newTraders(t, 3, net.Nodes...)
	var mu sync.Mutex
	won := map[string]int{}
	for round := range tasks {
		var history []porcupine.Operation
		poster := posters[round%3]
		id := poster.must("", chore).TaskID
		var clients errgroup.Group
		for client, tr := range append([]trader{poster, poster, poster}, workers...) {
			dice := mathrand.New(mathrand.NewPCG(uint64(round), uint64(client)))
			clients.Go(func() error {
				for step := range opsEach {
					verbs := []string{"claim", "deliver", "deliver", "read"}
					if client < 3 {
						// The acts that end a task come late, or there would be little history.
						verbs = []string{"revision", "dispute", "read", "accept", "cancel"}[:3+2*(step/10)]
					}
					op, began := taskOp{id, verbs[dice.IntN(len(verbs))], tr.ID().String()}, time.Now().UnixNano()
					answer, err := tr.attempt(op)
					if err != nil {
						return err
					}
					ended := time.Now().UnixNano()
					mu.Lock()
					if history = append(history, porcupine.Operation{ClientId: client, Input: op, Call: began, Output: answer, Return: ended}); answer.ok {
						won[op.verb]++
					}
					mu.Unlock()
				}
				return nil
			})
		}
		require.NoError(t, clients.Wait())
		require.True(t, porcupine.CheckOperations(taskModel, history), "round %d", round)
	}
	t.Logf("these took effect: %v", won)
	require.NotZero(t, won["deliver"])
}
