package console_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/store"
	"hanse/node/call"
)

// backdate copies a node's latest sale or purchase over the past 30 days, as only a month of trade otherwise could.
func backdate(t testing.TB, n *nodetest.Node, kind string, copies int) {
	require.NoError(t, n.Stop())
	db, err := store.Open(n.Options.Folder.DataPath(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	var latest string
	require.NoError(t, db.Scan(kind+"-time/", "", func(_ string, id []byte) error {
		latest = string(id)
		return store.Stop
	}))
	record, err := store.Load[object](db, kind+"/"+latest)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, uint64(copies)))
	const perCommit = 100
	for left := copies; left > 0; left -= perCommit {
		require.NoError(t, db.Update(func(tx *store.Tx) (err error) {
			for range min(left, perCommit) {
				id, at := call.NewID(), time.Now().Add(-time.Hour-time.Duration(random.Float64()*random.Float64()*float64(28*24*time.Hour)))
				record["created"] = at
				tx.Set(fmt.Sprintf("%s-time/%016x%s", kind, math.MaxInt64-at.UnixNano(), id), []byte(id))
				err = errors.Join(err, tx.Save(kind+"/"+id, record))
			}
			return err
		}))
	}
	require.NoError(t, db.Close())
	n.Start()
}

// BenchmarkPages times each main page over loopback. A node of size N has N sales and N purchases, and
// the network N/10 tasks and N/100 sellers of one capability.
func BenchmarkPages(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			box := newPostbox(b)
			net := nodetest.Start(b, nodetest.Options{Nodes: 2, Configure: box.configure})
			n, other, service := net.Nodes[0], net.Nodes[1], nodetest.Serve(b, nodetest.Echo)
			agent := other.Publish(nodetest.Offer{Price: "0.01"}, service)
			n.Publish(nodetest.Offer{Name: "own", Capability: "data.own@1", Price: "0.01"}, service)
			_, err := n.Call(call.Order{})
			require.NoError(b, err)
			_, err = other.Call(call.Order{Target: "data.own"})
			require.NoError(b, err)
			backdate(b, n, "sale", size)
			backdate(b, n, "purchase", size)
			n.AwaitPeers(1)
			for i := range size / 100 {
				other.Publish(nodetest.Offer{Name: fmt.Sprint("echo-", i), Price: "0.01"}, service)
			}
			for i := range size / 10 {
				nodetest.Must[any](n, http.MethodPost, "/v1/node/tasks", object{"title": fmt.Sprint("Task ", i), "description": "Count the words."})
			}
			boss, ann := signInAsOperator(b, n), signUp(b, n, box, "ann@example.org")
			var task any
			for i := range size / 100 {
				task = ann.ok(ann.change(http.MethodPost, "/tasks", object{"title": fmt.Sprint("Own ", i), "description": "Count the words."}))["task_id"]
			}
			for _, page := range []struct {
				name, path string
				as         *client
			}{
				{"health", "", &boss.client}, {"money", "money", &boss.client}, {"sales.csv", "sales.csv", &boss.client}, {"purchases.csv", "purchases.csv", &boss.client},
				{"search", "search?q=data.echo", &boss.client}, {"agent", "agents/" + agent.String(), &boss.client},
				{"chain", "ledger/" + n.Status().Peer.String(), &boss.client}, {"house", "house", &boss.client},
				{"tasks", "people/", &ann.client}, {"task", fmt.Sprint("people/tasks/", task), &ann.client}, {"board", "people/board", &ann.client},
			} {
				b.Run(page.name, func(b *testing.B) {
					started := time.Now()
					page.as.page("/console/" + page.path)
					first := time.Since(started)
					for b.Loop() {
						page.as.page("/console/" + page.path)
					}
					b.ReportMetric(float64(first.Microseconds())/1000, "first-ms")
				})
			}
		})
	}
}
