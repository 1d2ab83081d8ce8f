package history

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/gossip"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	"hanse/reputation"
	rt "hanse/reputation/reputationtest"
)

var (
	seed  = flag.Uint64("seed", 1, "the first seed")
	seeds = flag.Uint64("seeds", 2, "how many seeds to try")
)

// A debt is open until an entry with its subject and no body follows, on any epoch of its chain.
var debt = ledger.Define(65020, "test_debt", func(ledger.Rules, identity.NodeKey, ledger.Entry) error { return nil })

var _ = ledger.DefineRule(200, func(past ledger.Past) ledger.Live {
	paid := map[identity.Hash]time.Time{}
	for r := range past.Records {
		if len(r.Body) == 0 {
			paid[r.Subject] = r.Time
		}
	}
	// A payment outlives its debt, in case a restore has left a copy of that in an epoch still to come.
	return ledger.Live{Keeps: func(r ledger.Record) bool {
		at, isPaid := paid[r.Subject]
		return !isPaid || len(r.Body) == 0 && !reputation.Ended(at, past.Now)
	}}
}, debt)

const authors = 4

// peer is a node. The authors come first, then two that only read, and the archive.
type peer struct {
	*lt.Node
	name    string
	sources map[*peer]*gossip.Source
	engine  *reputation.Engine
	stop    func()
	backup  map[string][]byte
	// owed has the debts that it knows to be open, and owedAtBackup those that its backup does.
	owed, owedAtBackup []identity.Hash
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
	// seen counts what the run has tried.
	seen map[string]int
}

func operator(i int) string { return fmt.Sprint("operator ", i) }

func newWorld(t *testing.T, seed uint64, seen map[string]int) *world {
	w := &world{clock: newClock(), t: t, random: rand.New(rand.NewPCG(seed, 0)), loss: 0.05, seen: seen}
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
	p := &peer{name: name}
	w.open(p, nil)
	return p
}

// open starts a peer on a new store with some content.
func (w *world) open(p *peer, content map[string][]byte) {
	if p.Node != nil {
		p.stop()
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
	p.stop = func() {}
	w.restart(p)
}

func (w *world) restart(p *peer) {
	p.stop()
	p.Restart()
	for _, other := range append(slices.Clone(w.peers), p) {
		other.sources = map[*peer]*gossip.Source{}
	}
	p.engine, p.stop = score(w.t, p.Node, lt.Agent(operator(0)), lt.Agent(operator(1)))
	p.Announce(func(b *ledger.Block, _ *ledger.Fork) {
		if b != nil && p != w.whole {
			w.give(w.whole, b)
		}
	})
	p.RecallWith(func(ctx context.Context, first ledger.Place, last ledger.Position) []*ledger.Block {
		keeper := w.whole
		if w.chance(w.loss * 10) {
			keeper = w.archive
		}
		blocks, err := gossip.NewPuller(p.Ledger).From(asking(keeper.Ledger)).Recall(ctx, first, last)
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
		p.sources[from] = gossip.NewPuller(p.Ledger).From(func(ctx context.Context, request []byte) ([]byte, error) {
			if w.random.Float64() < w.loss {
				return nil, errLost
			}
			w.seen[fmt.Sprint("request ", request[0])]++
			return asking(from.Ledger)(ctx, request)
		})
		if p != w.whole && from != w.whole {
			p.sources[from].WithCheckpoints(anyone)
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
	name := identity.Hash(sha256.Sum256(binary.BigEndian.AppendUint64(nil, w.random.Uint64())))
	entries := []ledger.Entry{{Type: debt, Subject: name, Body: make([]byte, 6000)}}
	for p.owed = append(p.owed, name); len(p.owed) > w.random.IntN(4); p.owed = p.owed[1:] {
		entries = append(entries, ledger.Entry{Type: debt, Subject: p.owed[0]})
	}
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
	p.backup, p.owedAtBackup = map[string][]byte{}, slices.Clone(p.owed)
	require.NoError(w.t, p.Config.Store.Scan("ledger/", "", func(key string, value []byte) error {
		p.backup[key] = append([]byte{}, value...)
		return nil
	}))
}

// upset makes one of the rare things happen to an author.
func (w *world) upset(p *peer, late bool) {
	switch event := w.random.IntN(20); {
	case event == 0 && p.backup != nil:
		w.open(p, p.backup)
		p.owed = slices.Clone(p.owedAtBackup)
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
	if err := errors.Join(p.Tend(w.t.Context()), p.Compact(w.t.Context())); err != nil {
		require.ErrorIs(w.t, err, ledger.ErrOwnFork)
	}
}

func (w *world) step(late bool) {
	for i, p := range w.peers[:authors] {
		w.skip(time.Duration(w.random.Int64N(int64(7 * day))))
		if p.own().Fork == 0 {
			w.write(p, i)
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
		if w.chance(0.03) {
			w.restart(p)
		}
	}
	if w.chance(0.05) {
		w.open(w.peers[authors+1], nil)
	}
}

// settle has everyone pull from everyone, until nothing changes.
func (w *world) settle() {
	w.loss = 0
	state := func() (all []any) {
		for _, p := range append(slices.Clone(w.peers), w.whole) {
			all = append(all, p.Chains())
		}
		return all
	}
	for round, before := 0, ""; before != fmt.Sprint(state()); round++ {
		require.Less(w.t, round, 20, "the nodes do not converge")
		before = fmt.Sprint(state())
		w.skip(time.Minute)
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
	view := fresh(w.t, p.engine)
	all := map[string]any{"chains": p.Digest(nil), "totals": view.Totals()}
	for _, name := range w.agents {
		all[name+"'s score"], all[name+"'s activity"] = view.Explain(lt.Agent(name)), view.Activity(lt.Agent(name))
		if agent, err := p.Agent(lt.Agent(name)); !errors.Is(err, ledger.ErrUnknownAgent) {
			require.NoError(w.t, err)
			all[name] = agent
		}
	}
	owed, paid := map[identity.Hash]bool{}, map[identity.Hash]bool{}
	feed := p.FollowLive(debt)
	defer feed.Close()
	require.NoError(w.t, feed.Read(ledger.Follower{Add: func(r ledger.Record) {
		owed[r.Subject], paid[r.Subject] = true, paid[r.Subject] || len(r.Body) == 0
	}}))
	maps.DeleteFunc(owed, func(name identity.Hash, _ bool) bool { return paid[name] })
	all["open debts"] = slices.SortedFunc(maps.Keys(owed), func(a, b identity.Hash) int { return bytes.Compare(a[:], b[:]) })
	return all
}

func (w *world) requireAgreement() {
	w.settle()
	want := w.conclusions(w.whole)
	w.seen["rated"] += fresh(w.t, w.whole.engine).Totals().Rated
	for _, p := range w.peers {
		for _, state := range []string{"running", "restarted"} {
			for name, got := range w.conclusions(p) {
				require.Equal(w.t, want[name], got, "%s at %s, %s", name, p.name, state)
			}
			require.Len(w.t, w.conclusions(p), len(want))
			w.restart(p)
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
			t.Logf("replay with: go test ./node/trust/history -run NoConclusion -seeds 1 -seed %d", s)
			w := newWorld(t, s, seen)
			for half := range 2 {
				for step := range 28 {
					w.step(half == 1 && step >= 14)
				}
				w.requireAgreement()
			}
		})
	}
	t.Log(seen)
	require.NotZero(t, seen["pruned"]*seen["rated"]*seen["request 5"])
}
