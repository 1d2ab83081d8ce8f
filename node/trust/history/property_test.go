package history

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"flag"
	"fmt"
	"hash"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/gossip"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	"hanse/node/market/markettest"
	"hanse/node/market/task"
	"hanse/reputation"
	rt "hanse/reputation/reputationtest"
)

var (
	seed  = flag.Uint64("seed", 1, "the first seed")
	seeds = flag.Uint64("seeds", 1, "how many seeds to try")
)

// padding makes chains grow enough for checkpoints, which keep none of it.
var padding = ledger.Define(65020, "test_padding", func(ledger.Rules, identity.NodeKey, ledger.Entry) error { return nil })

var _ = ledger.DefineRule(200, func(ledger.Past) ledger.Live {
	return ledger.Live{Keeps: func(ledger.Record) bool { return false }}
}, padding)

const authors = 4

// peer is a node. The authors come first, then two that only read, and the archive.
type peer struct {
	*lt.Node
	name     string
	sources  map[*peer]*gossip.Source
	scorer   *scorer
	backup   map[string][]byte
	backedUp time.Time
	host     markettest.Host
	// tasks has those that it is still working on, and tasksAtBackup those that its backup is.
	tasks, tasksAtBackup []task.Task
	// restored says that it has yet to get back the blocks that it wrote after its backup.
	restored bool
}

type world struct {
	*clock
	t       *testing.T
	random  *rand.Rand
	peers   []*peer
	archive *peer
	// whole is given every block, and ignores checkpoints as the first release does.
	whole  *peer
	agents []string
	loss   float64
	// keeper serves the old blocks that a peer asks for.
	keeper *peer
	// trace takes in every peer's chains after each step.
	trace hash.Hash
	// seen counts what the run has tried.
	seen map[string]int
}

func newWorld(t *testing.T, seed uint64, seen map[string]int) *world {
	w := &world{clock: newClock(), t: t, random: rand.New(rand.NewPCG(seed, 0)), loss: 0.05, seen: seen, trace: sha256.New()}
	w.whole = w.newPeer("whole")
	for i := range authors + 2 {
		w.peers = append(w.peers, w.newPeer(operator(i)))
	}
	w.archive = w.newPeer("archive")
	w.peers = append(w.peers, w.archive)
	for i, p := range w.peers[:authors] {
		w.agents = append(w.agents, operator(i), fmt.Sprint("guest ", i))
		p.Join(operator(i), "work")
		p.Join(fmt.Sprint("guest ", i), "work")
	}
	return w
}

func (w *world) newPeer(name string) *peer {
	p := &peer{name: name, host: markettest.Host{Worker: lt.Agent("guest 0")}}
	w.open(p, nil)
	return p
}

// open starts a peer on a new store with some content.
func (w *world) open(p *peer, content map[string][]byte) {
	if p.Node != nil {
		p.scorer.stop()
		require.NoError(w.t, p.Config.Store.Close())
	}
	p.Node = lt.New(w.t, p.name+"'s node", func(c *ledger.Config) {
		c.Now, c.Agent, c.Archive = w.now, lt.Key(p.name), func() bool { return p.name == "archive" }
		for i := range authors {
			c.Keep = append(c.Keep, identity.NodeOf(lt.Key(operator(i)+"'s node")))
		}
	})
	for keys := range slices.Chunk(slices.Collect(maps.Keys(content)), 16) {
		require.NoError(w.t, p.Config.Store.Update(func(tx *store.Tx) error {
			for _, key := range keys {
				tx.Set(key, content[key])
			}
			return nil
		}))
	}
	require.NoError(w.t, ledger.NewEpoch(p.Config.Store))
	w.restart(p)
}

func (w *world) restart(p *peer) {
	if p.scorer != nil {
		p.scorer.stop()
	}
	p.Restart()
	for _, other := range append(slices.Clone(w.peers), p) {
		other.sources = map[*peer]*gossip.Source{}
	}
	p.scorer = newScorer(w.t, p.Node, lt.Agent(operator(0)), lt.Agent(operator(1)))
	p.Announce(func(b *ledger.Block, _ *ledger.Fork) {
		if b != nil && p != w.whole {
			w.give(w.whole, b)
		}
	})
	p.RecallWith(func(ctx context.Context, first ledger.Place, last ledger.Position) []*ledger.Block {
		blocks, err := gossip.NewPuller(p.Ledger).From(asking(w.keeper.Ledger)).Recall(ctx, first, last)
		require.NoError(w.t, err)
		return blocks
	})
}

func (w *world) give(to *peer, blocks ...*ledger.Block) {
	_, err := to.Accept(blocks...)
	require.NoError(w.t, err)
}

var errLost = errors.New("lost")

func (w *world) pull(p, from *peer) {
	if p.sources[from] == nil {
		ask := func(ctx context.Context, request []byte) ([]byte, error) {
			if w.random.Float64() < w.loss {
				return nil, errLost
			}
			w.seen[fmt.Sprint("request ", request[0])]++
			return asking(from.Ledger)(ctx, request)
		}
		puller := gossip.NewPuller(p.Ledger)
		p.sources[from] = puller.From(ask)
		if p != w.whole && from != w.whole {
			// Taking every peer's checkpoints tries more orders than a real network would.
			p.sources[from] = puller.FromRole(ask, bootstrap)
		}
	}
	if err := p.sources[from].Sync(w.t.Context()); err != nil {
		require.ErrorIs(w.t, err, errLost)
	}
}

func pick[T any](w *world, among []T) T { return among[w.random.IntN(len(among))] }

func (w *world) chance(share float64) bool { return w.random.Float64() < share }

func (p *peer) own() ledger.Chain { return p.Chain(p.Self()) }

// write has an author's agents, present and past, say things of every kind, some of them about earlier days.
func (w *world) write(p *peer, home int) {
	key := lt.Key(pick(w, []string{p.name, p.name, p.name, fmt.Sprint("guest ", home), pick(w, w.agents)}))
	target := lt.Agent(pick(w, w.agents))
	if target == identity.AgentOf(key) {
		return
	}
	count := rt.Total{Target: target, Time: w.now().Add(-time.Duration(w.random.IntN(2)) * day).UnixMilli()}
	kind := pick(w, []ledger.Type{reputation.TypeCalls, reputation.TypeCalls, reputation.TypeProbes})
	for range 1 + w.random.IntN(3) {
		count.Time += w.random.Int64N(2)
		count.Passed += uint16(w.random.IntN(9))
		count.Paid, count.LatencyMillis = count.Passed, w.random.Uint32N(900)
		if w.chance(0.05) {
			count.Failed++
		}
		if w.chance(0.5) {
			count.Confirmed = []string{"work"}
		}
		p.Write(rt.Sign(w.t, lt.Rules, kind, key, count))
	}
	entries := append(w.work(p, target), ledger.Entry{Type: padding, Body: make([]byte, 5000)})
	if w.chance(0.3) {
		result := pick(w, []reputation.Result{reputation.Pass, reputation.Pass, reputation.Pass, reputation.Pass, reputation.Fail})
		report, err := (&reputation.Report{Assignment: "a", Target: target, Result: result}).Entry(key)
		require.NoError(w.t, err)
		entries = append(entries, report)
	}
	if w.chance(0.05) {
		pin := rt.Total{Target: target, Time: w.now().UnixMilli(), Tally: reputation.Tally{Passed: uint16(w.random.IntN(2))}}
		profile, err := ledger.ChangeEntry(ledger.TypeProfile, identity.AgentOf(key), ledger.Change{Profile: &ledger.Profile{Name: w.now().String(), Capabilities: []string{"work"}}})
		require.NoError(w.t, err)
		entries = append(entries, rt.Sign(w.t, lt.Rules, reputation.TypePin, key, pin), profile)
	}
	p.Write(entries...)
}

// work posts a task, and takes those under way a few steps further.
func (w *world) work(p *peer, worker identity.AgentID) (entries []ledger.Entry) {
	h := &p.host
	h.Node, h.Poster, h.Now = p.Self(), lt.Agent(p.name), task.MillisOf(w.now())
	if worker != h.Poster {
		h.Worker = worker
	}
	posted := h.Post(w.chance(0.5))
	entries = append(entries, h.Entry(posted))
	var unfinished []task.Task
	for _, t := range append(p.tasks, posted.Task) {
		for range w.random.IntN(4) {
			if step, allowed := h.Any(t, w.random); allowed {
				t, entries = step.Task, append(entries, h.Entry(step))
			}
		}
		if isOpen(&t) && w.chance(0.95) {
			unfinished = append(unfinished, t)
		}
	}
	p.tasks = unfinished
	return entries
}

func isOpen(t *task.Task) bool { return !t.Status.Final() || t.MoneyMoves() }

// openTasks returns the best version of each task that has not ended, or still has money to move.
func (w *world) openTasks(p *peer) map[task.ID]task.Rank {
	best := map[task.ID]*task.Task{}
	feed := p.FollowLive(task.AllTypes...)
	defer feed.Close()
	require.NoError(w.t, feed.Read(ledger.Follower{Add: func(r ledger.Record) {
		e, err := task.ReadEntry(r.Entry)
		require.NoError(w.t, err)
		if t := &e.Task; best[t.ID] == nil || t.Rank().Beats(best[t.ID].Rank()) {
			best[t.ID] = t
		}
	}}))
	open := map[task.ID]task.Rank{}
	for id, t := range best {
		if isOpen(t) {
			open[id] = t.Rank()
		}
	}
	w.seen["open tasks"] += len(open)
	return open
}

// fork signs a second block at some height, or a second branch at the head, and shows it to one peer.
func (w *world) fork(p *peer) {
	head := pick(w, p.own().Heads).Position
	below, err := w.whole.Block(ledger.Place{Node: p.Self(), Position: head - ledger.Position(w.random.IntN(int(head.Height()+1)/2))})
	require.NoError(w.t, err)
	twin := lt.Author{Rules: lt.Rules, Key: p.Config.Key, Next: below.Header}
	w.give(pick(w, []*peer{w.archive, p, pick(w, w.peers)}), twin.Notes(w.t, 2, "twin")...)
}

// lie signs a checkpoint that leaves everything out, and gets it to a newcomer.
func (w *world) lie(p *peer) {
	c, err := p.NextCheckpoint(w.t.Context())
	require.NoError(w.t, err)
	c.Pages = nil
	if w.chance(0.5) {
		c.Previous = ledger.At(c.Covers[0].Epoch(), 1)
	}
	block, err := p.Block(p.Write(c.Entry(lt.Rules, p.Self(), p.Config.Agent)))
	require.NoError(w.t, err)
	start := ledger.Start{Checkpoint: lt.Rules.CheckpointIn(block)}
	for _, last := range c.Covers {
		head, err := w.whole.Block(ledger.Place{Node: p.Self(), Position: last})
		require.NoError(w.t, err)
		start.Heads = append(start.Heads, head)
	}
	victim := w.peers[authors]
	w.open(victim, nil)
	require.NoError(w.t, victim.Adopt(w.t.Context(), []ledger.Start{start}, nil))
	require.True(w.t, victim.RestsOn(block.Place))
}

func (w *world) backUp(p *peer) {
	p.backup, p.backedUp, p.tasksAtBackup = map[string][]byte{}, w.now(), slices.Clone(p.tasks)
	require.NoError(w.t, p.Config.Store.Scan("ledger/", "", func(key string, value []byte) error {
		p.backup[key] = append([]byte{}, value...)
		return nil
	}))
}

// upset makes one of the rare things happen to an author.
func (w *world) upset(p *peer, late bool) {
	switch event := w.random.IntN(20); {
	// An older backup would bring back tasks whose endings have been forgotten.
	case event == 0 && w.now().Sub(p.backedUp) < 300*day:
		w.open(p, p.backup)
		p.tasks, p.restored = slices.Clone(p.tasksAtBackup), true
		w.seen["restore"]++
	case event <= 2:
		w.backUp(p)
	case event == 3:
		// The new home may be behind, so the old one's last blocks stop counting.
		agent := pick(w, w.agents)
		if standing, _ := p.Standing(lt.Agent(agent)); standing.Known() && standing.Home() != p.Self() {
			p.Join(agent, "work")
			w.seen["move"]++
		}
	case event >= 17 && late && p.name == operator(2):
		w.fork(p)
	case event >= 17 && late && p.name == operator(3):
		w.lie(p)
	}
}

func (w *world) tend(p *peer) {
	w.keeper = w.whole
	if w.chance(w.loss * 10) {
		w.keeper = w.archive
	}
	if err := errors.Join(p.Maintain(w.t.Context()), p.Compact(w.t.Context())); err != nil {
		require.ErrorIs(w.t, err, ledger.ErrOwnFork)
	}
}

func (w *world) step(late bool) {
	for i, p := range w.peers[:authors] {
		w.skip(time.Duration(w.random.Int64N(int64(7 * day))))
		if p.own().Fork == 0 {
			w.write(p, i)
			for ; p.restored; p.restored = p.own().Digest() != w.whole.Chain(p.Self()).Digest() {
				clear(p.sources)
				w.pull(p, w.whole)
				w.pull(w.whole, p)
			}
			w.upset(p, late)
		}
	}
	for _, i := range w.random.Perm(len(w.peers)) {
		p := w.peers[i]
		w.skip(time.Second)
		if w.chance(0.7) {
			w.pull(p, pick(w, w.peers))
			w.tend(p)
		}
		if w.chance(0.5) {
			p.scorer.catchUp()
		}
		if w.chance(0.03) {
			w.restart(p)
		}
	}
	if w.chance(0.05) {
		w.open(w.peers[authors+1], nil)
	}
	// Scorers store their caches as time passes.
	time.Sleep(time.Second)
	synctest.Wait()
	w.trace.Write(w.state())
}

func (w *world) state() []byte {
	var all [][]ledger.Chain
	for _, p := range append(slices.Clone(w.peers), w.whole) {
		all = append(all, p.Chains())
	}
	text, err := json.Marshal(all)
	require.NoError(w.t, err)
	return text
}

// settle has everyone pull from everyone, until nothing changes.
func (w *world) settle() {
	w.loss = 0
	for round, before := 0, []byte(nil); !bytes.Equal(before, w.state()); round++ {
		require.Less(w.t, round, 20, "the nodes do not converge:\n%s\n%s", before, w.state())
		before = w.state()
		w.skip(13 * time.Hour)
		clear(w.archive.sources)
		w.pull(w.archive, w.whole)
		w.pull(w.whole, w.archive)
		for _, p := range w.peers {
			clear(p.sources)
			for _, from := range w.peers {
				w.pull(p, from)
			}
			w.tend(p)
		}
	}
}

// conclusions is all that a peer makes of the chains.
func (w *world) conclusions(p *peer) map[string]any {
	view := p.scorer.catchUp()
	all := map[string]any{"chains": p.Digest(nil), "totals": view.Totals()}
	for _, name := range w.agents {
		all[name+"'s score"], all[name+"'s activity"] = view.Explain(lt.Agent(name)), view.Activity(lt.Agent(name))
		if agent, err := p.Agent(lt.Agent(name)); !errors.Is(err, ledger.ErrUnknownAgent) {
			require.NoError(w.t, err)
			all[name] = agent
		}
	}
	all["open tasks"] = w.openTasks(p)
	return all
}

func (w *world) requireAgreement() {
	w.settle()
	want := w.conclusions(w.whole)
	w.seen["rated"] += w.whole.scorer.catchUp().Totals().Rated
	for _, p := range w.peers {
		for _, state := range []string{"running", "restarted"} {
			if state == "restarted" {
				w.restart(p)
			}
			got := w.conclusions(p)
			for _, name := range slices.Sorted(maps.Keys(got)) {
				require.Equal(w.t, want[name], got[name], "%s at %s, %s", name, p.name, state)
			}
			require.Len(w.t, got, len(want))
		}
		for _, chain := range p.Chains() {
			require.True(w.t, chain.Whole() || !p.KeepsAll(chain.Node), "%s keeps every block", p.name)
			require.True(w.t, chain.False == 0 || chain.Node == w.peers[3].Self(), "an honest checkpoint is called false")
			for name, holds := range map[string]bool{"pruned": !chain.Whole(), "false": chain.False != 0, "fork": chain.Fork != 0} {
				if holds {
					w.seen[name]++
				}
			}
		}
	}
	w.loss = 0.05
}

// Over two years, authors are restored, agents move, one author forks and one signs false checkpoints. Peers pull from
// each other in any order, restart, and start from nothing. Each must conclude what a node with every block does.
func TestCheckpointsChangeNoConclusion(t *testing.T) {
	// The stores' untouched memory tables would let a gigabyte of garbage build up.
	defer debug.SetGCPercent(debug.SetGCPercent(20))
	seen := map[string]int{}
	for s := *seed; s < *seed+*seeds; s++ {
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			t.Logf("replay with: go test ./node/trust/history -run NoConclusion -seed %d", s)
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, s, seen)
				for half := range 2 {
					for step := range 28 {
						w.step(half == 1 && step >= 14)
					}
					w.requireAgreement()
				}
				t.Logf("trace %x", w.trace.Sum(nil))
			})
		})
	}
	t.Log(seen)
	require.NotZero(t, seen["pruned"]*seen["rated"]*seen["open tasks"]*seen["request 5"])
	if *seed == 1 {
		require.NotZero(t, seen["fork"]*seen["false"]*seen["restore"]*seen["move"], "the default seed must try all of these")
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	var traces [2][]byte
	for i := range traces {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, *seed, map[string]int{})
			for step := range 10 {
				w.step(step >= 7)
			}
			traces[i] = w.trace.Sum(nil)
		})
	}
	require.Equal(t, traces[0], traces[1])
}
