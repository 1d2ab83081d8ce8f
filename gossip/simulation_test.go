package gossip

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

var (
	seed  = flag.Uint64("seed", 1, "the simulation's first seed")
	seeds = flag.Uint64("seeds", 1, "how many seeds to simulate")
)

// world runs real ledgers, stores and the real pull protocol on one goroutine, with its own clock, and
// with a lossy stand-in for GossipSub. All choices come from the seed.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	nodes  []*member
	// loss is the share of messages, requests and answers that vanish.
	loss float64
	news []news
}

type member struct {
	*lt.Node
	name    string
	up      bool
	side    int
	sources map[*member]*Source
}

type news struct {
	from  *member
	block *ledger.Block
	fork  *ledger.Fork
}

func newWorld(t *testing.T, seed uint64, size int, configure func(*ledger.Config)) *world {
	t.Logf("replay with: go test ./gossip -run '%s' -seed %d", t.Name(), seed)
	// The stores' untouched memory tables would let a gigabyte of garbage build up.
	gcPercent := debug.SetGCPercent(10)
	t.Cleanup(func() { debug.SetGCPercent(gcPercent) })
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
	for i := range size {
		m := &member{name: fmt.Sprint("node ", seed, " ", i)}
		m.Node = lt.New(t, m.name, configure, func(c *ledger.Config) { c.Now = func() time.Time { return w.now } })
		w.nodes = append(w.nodes, m)
		w.start(m)
	}
	return w
}

func (w *world) start(m *member) {
	m.Restart()
	m.up, m.sources = true, map[*member]*Source{}
	m.Announce(func(b *ledger.Block, f *ledger.Fork) { w.news = append(w.news, news{m, b, f}) })
}

func (w *world) pick() *member { return w.nodes[w.random.IntN(len(w.nodes))] }

func (w *world) reaches(a, b *member) bool {
	return w.random.Float64() >= w.loss && a != b && a.up && b.up && a.side == b.side
}

// gossip gives each piece of news to a few nodes. Those that take a fork proof pass it on.
func (w *world) gossip() {
	for len(w.news) > 0 {
		n := w.news[0]
		w.news = w.news[1:]
		for range 6 {
			switch to := w.pick(); {
			case !w.reaches(n.from, to):
			case n.fork != nil:
				if err := to.AcceptFork(n.fork); err != nil {
					require.ErrorAs(w.t, err, new(ledger.Refusal))
				}
			default:
				w.give(to, n.block)
			}
		}
	}
}

func (w *world) give(to *member, blocks ...*ledger.Block) {
	_, err := to.Accept(blocks...)
	require.NoError(w.t, err)
}

var errLost = errors.New("lost")

func (w *world) pull(m, from *member) {
	if m.sources[from] == nil {
		m.sources[from] = NewPuller(m.Ledger).From(func(_ context.Context, request []byte) ([]byte, error) {
			if !w.reaches(m, from) {
				return nil, errLost
			}
			return Answer(from.Ledger, request)
		})
	}
	if err := m.sources[from].Sync(w.t.Context()); err != nil {
		require.ErrorIs(w.t, err, errLost)
	}
}

// tick is one patrol of every node.
func (w *world) tick() {
	w.now = w.now.Add(patrolInterval)
	w.gossip()
	for _, m := range w.nodes {
		w.pull(m, w.pick())
	}
}

// stir restarts some nodes, lets some late ones join, and now and then redraws the partition.
func (w *world) stir(step int) {
	for _, m := range w.nodes {
		if step%4 == 0 {
			m.side = w.random.IntN(1 + step/4%3)
		}
		if chance := w.random.Float64(); m.up && chance < 0.03 {
			m.up = false
		} else if !m.up && chance < 0.15 {
			w.start(m)
		}
	}
}

// settle heals the network, though losses go on, and runs it until all nodes have the same view.
func (w *world) settle(view func(*member) any) {
	for _, m := range w.nodes {
		if m.side = 0; !m.up {
			w.start(m)
		}
	}
	for ticks := 0; slices.ContainsFunc(w.nodes, func(m *member) bool { return view(m) != view(w.nodes[0]) }); ticks++ {
		require.Less(w.t, ticks, 100, "the nodes do not converge")
		w.tick()
	}
}

func eachSeed(t *testing.T, run func(t *testing.T, seed uint64)) {
	for s := *seed; s < *seed+*seeds; s++ {
		t.Run(fmt.Sprint(s), func(t *testing.T) { run(t, s) })
	}
}

// Of 100 nodes, 20 are trusted authors, of which one forks and one is restored from nothing. In the second
// half, new chains flood every node's budget.
func TestSimulation(t *testing.T) {
	const size, authors, budget = 100, 20, 1 << 20
	var anchors []identity.AgentID
	for i := range authors {
		anchors = append(anchors, lt.Agent(fmt.Sprint("agent ", i)))
	}
	eachSeed(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, size, func(c *ledger.Config) { c.Anchors, c.Budget = anchors, budget })
		w.loss = 0.15
		for _, late := range w.nodes[size-25:] {
			late.up = false
		}
		written := map[identity.NodeKey]uint64{}
		write := func(i int) {
			if m := w.nodes[i]; m.up {
				if name := fmt.Sprint("agent ", i); written[m.Self()] == 0 {
					m.Join(name)
				} else {
					m.Write(lt.NoteBy(name, w.now.String()))
				}
				written[m.Self()]++
			}
		}
		storm := func(first, last int) {
			for step := range 12 {
				w.stir(step)
				for range 4 {
					write(first + w.random.IntN(last-first))
				}
				w.tick()
			}
		}
		requireAllWritten := func() {
			for _, m := range w.nodes {
				for node, blocks := range written {
					require.Equal(t, blocks, m.Chain(node).Blocks())
				}
			}
		}

		liar := lt.NewAuthor(w.nodes[0].name, 1)
		shared := liar.Block(t, w.nodes[0].JoinEntry("agent 0"))
		twin := liar
		branches := [][]*ledger.Block{liar.Notes(t, 3, "left"), twin.Notes(t, 4, "right")}
		for i, m := range w.nodes[1 : size-25] {
			w.give(m, append([]*ledger.Block{shared}, branches[i%2]...)...)
		}
		written[liar.Node()] = 1
		storm(1, authors/2)
		w.settle(func(m *member) any { return m.Digest(nil) })
		requireAllWritten()
		require.Equal(t, ledger.At(1, 2), w.pick().Chain(liar.Node()).Fork)

		restored := w.nodes[1]
		restored.Node = lt.New(t, restored.name, func(c *ledger.Config) { *c = restored.Config; c.Store = nil })
		w.start(restored)
		write(1)
		for i := range 400 {
			sybil := lt.NewAuthor(fmt.Sprint("sybil ", i), 1)
			block := sybil.Block(t, ledger.Entry{Type: lt.Note, Body: make([]byte, 2000)})
			for range 20 {
				w.give(w.pick(), block)
			}
		}
		// Half of the trusted authors first appear now, when no node has room for a stranger.
		storm(1, authors)
		w.settle(func(m *member) any {
			var digests [authors]ledger.Digest
			for i := range digests {
				digests[i] = m.Chain(w.nodes[i].Self()).Digest()
			}
			return digests
		})
		requireAllWritten()
		for _, m := range w.nodes {
			var untrusted int64
			for _, chain := range m.Chains() {
				if !m.Trusted(chain.Node) {
					untrusted += chain.Bytes
				}
			}
			stored := 0
			require.NoError(t, m.Config.Store.Scan("", "", func(key string, value []byte) error {
				stored += len(key) + len(value)
				return nil
			}))
			require.Greater(t, untrusted, int64(budget*3/4), "the flood reached this node")
			require.LessOrEqual(t, untrusted, int64(budget))
			require.Less(t, stored, budget)
		}
		t.Logf("ended at %s with digest %x", w.now, w.pick().Digest(nil))
	})
}

// Each month brings more chains than the budget holds together with the last one's. A reader that is away while
// they write, and hears no gossip, still ends each month with all that are new, and fetches no old one again.
func TestAFullBudgetGivesUpTheIdleForTheNew(t *testing.T) {
	const budget, perMonth = 1 << 20, 40
	w := newWorld(t, 1, 2, func(*ledger.Config) {})
	history, reader := w.nodes[0], w.nodes[1]
	reader.Config.Budget = budget
	w.start(reader)
	for month := range 12 {
		w.now = w.now.Add(31 * 24 * time.Hour)
		var newest []identity.NodeKey
		for i := range perMonth {
			author := lt.NewAuthor(fmt.Sprint("author ", month, " ", i), 1)
			author.Next.Time = w.now.Add(-time.Minute)
			w.give(history, author.Notes(t, 2, "")...)
			newest = append(newest, author.Node())
		}
		if month%4 == 3 {
			w.start(reader)
		}
		for range 3 {
			w.pull(reader, history)
		}
		for _, node := range newest {
			require.Equal(t, history.Chain(node).Digest(), reader.Chain(node).Digest(), "month %d", month)
		}
		spent, _ := reader.Usage()
		require.LessOrEqual(t, spent, int64(budget))
		settled := reader.Digest(nil)
		clear(reader.sources)
		w.pull(reader, history)
		require.Equal(t, settled, reader.Digest(nil))
	}
}
