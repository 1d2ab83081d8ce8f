package buy

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/dht"
	"hanse/ledger/identity"
	"hanse/node/call"
)

func TestReplicasShareCallsByLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ms, down = time.Millisecond, time.Duration(0)
		traffic := newTraffic()
		// shares makes calls, one at a time, to three replicas that take that long.
		shares := func(o call.Order, calls int, latencies ...time.Duration) (counts [3]int) {
			for range calls {
				var servers []*dht.Listing
				for i := range latencies {
					servers = append(servers, &dht.Listing{Replica: identity.NodeKey{byte(i), 1}})
				}
				traffic.balance(o, servers)
				ready := slices.IndexFunc(servers, func(l *dht.Listing) bool { return latencies[l.Replica[0]] != down })
				traffic.noteReady(servers[ready], servers[:ready])
				end, i := traffic.begin(o, serverOf(servers[ready]), call.NewFeed()), servers[ready].Replica[0]
				time.Sleep(latencies[i])
				end(true)
				counts[i]++
			}
			return counts
		}
		near := func(want, got [3]int, why string) {
			t.Helper()
			require.InDeltaSlice(t, want[:], got[:], 15, "%s: %v", why, got)
		}
		near([3]int{100, 100, 100}, shares(call.Order{}, 300, 10*ms, 13*ms, 19*ms), "alike")
		near([3]int{160, 160, 10}, shares(call.Order{}, 330, 10*ms, 10*ms, 500*ms), "one is slow")
		near([3]int{100, 100, 100}, shares(call.Order{}, 300, 10*ms, 10*ms, 10*ms), "it has recovered")
		near([3]int{0, 150, 150}, shares(call.Order{}, 300, down, 10*ms, 10*ms), "one is down")
		time.Sleep(longestAvoidance)
		near([3]int{100, 100, 100}, shares(call.Order{}, 300, 10*ms, 10*ms, 10*ms), "it is back")

		chat := shares(call.Order{Conversation: "chat"}, 30, 10*ms, 10*ms, 10*ms)
		require.Contains(t, chat, 30, "a conversation stays where its prompt is cached")
	})
}
