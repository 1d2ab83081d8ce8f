package main

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/taskview"
	"hanse/node/config"
)

var workerTasks = flag.Int("tasks", 10, "how many tasks the worker's test posts")

// startWorker runs `task work` as a process, and returns what kills it.
func startWorker(t *testing.T, n *devnet.Node, args ...string) (kill func()) {
	cmd := exec.Command(program(t), append([]string{"task", "work", "--dir", n.Dir}, args...)...)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	require.NoError(t, cmd.Start())
	kill = sync.OnceFunc(func() {
		require.NoError(t, cmd.Process.Kill())
		_ = cmd.Wait() // It was killed.
	})
	t.Cleanup(kill)
	return kill
}

func awaitTask(t *testing.T, n *devnet.Node, id, what string, holds func(taskview.View) bool) (v taskview.View) {
	t.Helper()
	nodetest.Await(t, what, func() bool {
		v = runTask(t, n, "show", id)
		return holds(v)
	})
	return v
}

func TestAWorkerLeftAloneDeliversRevisesContestsAndIsPaid(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the commands are for a POSIX shell")
	}
	t.Parallel()
	d := startDevnet(t, devnet.Options{Nodes: 3, Configure: func(i int, c *config.Config) {
		c.House.Judge = i == 0
		c.Tasks.JudgeCommand = `grep -q 'Too short' && echo '{"ruling": "pay", "reason": "It is long enough."}'`
	}})
	house, poster, hand := d.Nodes[0], d.Nodes[1], d.Nodes[2]
	command(t, poster, "budget", "set", "--per-day", "100")
	post := func(text string, more ...string) string {
		return runTask(t, poster, append([]string{"post", "Echo", "--description", text, "--capability", "text.echo", "--bounty", "0.20"}, more...)...).TaskID
	}
	delivered := func(id string, count int) taskview.View {
		return awaitTask(t, poster, id, "a delivery", func(v taskview.View) bool { return v.Deliveries == count })
	}
	trap := filepath.Join(t.TempDir(), "ran")
	unjudged, cheap := post("A stranger's task", "--judge", "none"), post("Too cheap", "--bounty", "0.10")
	args := []string{"--capability", "text.echo", "--min-bounty", "0.15", "--max-refused", "1", "--exec", "grep -v Impossible"}
	kill := startWorker(t, hand, args...)

	ids := []string{post("$(touch " + trap + ")")}
	delivered(ids[0], 1)
	require.Contains(t, command(t, poster, "task", "result", ids[0]).raw, "$(touch ")
	require.NoFileExists(t, trap)
	var waits []time.Duration
	for i := 1; i < *workerTasks; i++ {
		ids = append(ids, post(fmt.Sprint("Task ", i)))
		if posted := time.Now(); i != *workerTasks/2 {
			claimed, err := time.Parse(time.RFC3339, *delivered(ids[i], 1).ClaimedAt)
			require.NoError(t, err)
			waits = append(waits, claimed.Sub(posted))
			continue
		}
		kill()
		startWorker(t, hand, args...)
	}
	slices.Sort(waits)
	t.Logf("from `task post` returning to the claim: median %s, longest %s", waits[len(waits)/2], waits[len(waits)-1])

	command(t, poster, "task", "revise", ids[0], "--note", "Once more")
	delivered(ids[0], 2)
	require.Contains(t, command(t, poster, "task", "result", ids[0]).raw, "Once more")
	command(t, poster, "task", "dispute", ids[0], "--reason", "Too short")
	require.False(t, tryCommand(t, poster, "task", "cancel", ids[0]).ok)
	followed := hanseIn(t, poster.Dir, "task", "show", ids[0], "--follow")
	require.Contains(t, followed.stdout, "verified  0.20 USDC, released", followed.stderr)
	require.Contains(t, hanseIn(t, house.Dir, "task", "cases", ids[0]).stdout, "The judge (pay)")
	for _, id := range ids[1:] {
		delivered(id, 1)
		command(t, poster, "task", "accept", id)
	}
	earned := devnet.Funds + money.Amount(len(ids))*money.USD/5
	nodetest.Await(t, "the bounties", func() bool { return balanceOf(t, hand) == earned })

	failing := post("Impossible")
	nodetest.Await(t, "the claim to be given back", func() bool {
		return strings.Contains(command(t, poster, "message", "events").raw, "task.claim_expired")
	})
	for _, id := range []string{failing, unjudged, cheap} {
		require.Equal(t, "open", runTask(t, poster, "show", id).Status)
	}

	// The house holds three deposits, and is sent some money by mistake.
	vault := command(t, house, "house", "status").text("wallet")
	require.False(t, tryCommand(t, house, "house", "withdraw").ok)
	command(t, poster, "wallet", "send", vault, "0.07")
	require.Equal(t, "70000", command(t, house, "house", "withdraw").text("amount_atomic"))
	require.False(t, tryCommand(t, house, "house", "withdraw").ok)
	require.Equal(t, "500000", command(t, hand, "house", "audit").text("balance_atomic"))
}
