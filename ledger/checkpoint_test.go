package ledger_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

const day = 24 * time.Hour

// A debt is live until an entry with its name and "paid" follows.
var debt = ledger.Define(65020, "test_debt", func(ledger.Rules, identity.NodeKey, ledger.Entry) error { return nil })

var _ = ledger.DefineRule(200, func(past ledger.Past) ledger.Live {
	paid := map[identity.Hash]bool{}
	for r := range past.Records {
		paid[r.Subject] = string(r.Body) == "paid"
	}
	return ledger.Live{Keeps: func(r ledger.Record) bool { return !paid[r.Subject] }}
}, debt)

func owe(name string, size int) ledger.Entry {
	return ledger.Entry{Type: debt, Subject: sha256.Sum256([]byte(name)), Body: []byte(name + strings.Repeat(" ", size))}
}

func repay(name string) ledger.Entry {
	return ledger.Entry{Type: debt, Subject: sha256.Sum256([]byte(name)), Body: []byte("paid")}
}

// town is an author with a clock that its readers share.
type town struct {
	t      *testing.T
	now    time.Time
	author *lt.Node
}

func newTown(t *testing.T) *town {
	w := &town{t: t, now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
	w.author = w.node("author", func(c *ledger.Config) { c.Agent = lt.Key("operator") })
	w.author.Join("operator", "lend")
	return w
}

func (w *town) node(name string, options ...func(*ledger.Config)) *lt.Node {
	return lt.New(w.t, name, append(options, func(c *ledger.Config) {
		c.Now, c.Anchors = func() time.Time { return w.now }, []identity.AgentID{lt.Agent("operator")}
	})...)
}

// month writes enough for a checkpoint, of which one debt stays open, and then the checkpoint.
func (w *town) month(open string) {
	w.author.Write(owe(open, 0))
	for i := range 20 {
		name := fmt.Sprint(open, i)
		w.author.Write(owe(name, 1000))
		w.author.Write(repay(name))
	}
	w.now = w.now.Add(30 * day)
	before := w.author.Chain(w.author.Self()).Snapshot
	w.compact(w.author)
	require.NotEqual(w.t, before.Name(), w.author.Chain(w.author.Self()).Snapshot.Name())
}

func (w *town) compact(nodes ...*lt.Node) {
	for _, n := range nodes {
		require.NoError(w.t, n.Compact(w.t.Context()))
	}
}

func (w *town) start(from *lt.Node) ledger.Start {
	raw, err := from.CheckpointBlock(w.author.Self())
	require.NoError(w.t, err)
	b, err := lt.Rules.Verify(raw)
	require.NoError(w.t, err)
	start := ledger.Start{Checkpoint: lt.Rules.CheckpointIn(b)}
	for _, last := range start.Covers {
		head, err := from.Block(ledger.Place{Node: b.Node, Position: last})
		require.NoError(w.t, err)
		start.Heads = append(start.Heads, head)
	}
	return start
}

func pagesOf(from *lt.Node) ledger.FetchPages {
	return func(_ context.Context, ids []ledger.PageID) ([][]byte, error) {
		page, err := from.Page(ids[0])
		return [][]byte{page}, err
	}
}

func (w *town) recall(_ context.Context, first ledger.Place, _ ledger.Position) []*ledger.Block {
	b, err := w.author.Block(first)
	require.NoError(w.t, err)
	return []*ledger.Block{b}
}

func debtsIn(t *testing.T, feed *ledger.Feed) (names []string) {
	defer feed.Close()
	require.NoError(t, feed.Read(ledger.Follower{Add: func(r ledger.Record) { names = append(names, strings.TrimSpace(string(r.Body))) }}))
	return names
}

func storedBytes(t *testing.T, n *lt.Node) (size int) {
	require.NoError(t, n.Config.Store.Scan("ledger/", "", func(key string, value []byte) error {
		size += len(key) + len(value)
		return nil
	}))
	return size
}

func TestAReaderKeepsWhatIsLiveAndAnAuthorKeepsAll(t *testing.T) {
	w := newTown(t)
	reader, archive := w.node("reader"), w.node("archive", func(c *ledger.Config) { c.Archive = func() bool { return true } })
	var sizes []int
	for _, open := range []string{"a", "b", "c"} {
		w.month(open)
		reader.Learn(w.author)
		archive.Learn(w.author)
		w.compact(reader, archive)
		sizes = append(sizes, storedBytes(t, reader))
	}
	require.Less(t, sizes[2]-sizes[0], 500, "a month writes over 30 KB")
	reader.Restart()
	for _, n := range []*lt.Node{w.author, archive, reader} {
		require.Equal(t, []string{"a", "b", "c"}, debtsIn(t, n.FollowLive(debt)))
		require.Equal(t, w.author.Digest(nil), n.Digest(nil))
		agents, err := n.Declaring("lend", nil)
		require.NoError(t, err)
		require.Len(t, agents, 1)
	}
	require.Len(t, debtsIn(t, w.author.Follow(debt)), 3*41)
	require.Len(t, debtsIn(t, archive.Follow(debt)), 3*41)
	require.Len(t, debtsIn(t, reader.Follow(debt)), 3)
}

func TestOldEntriesAreRecalled(t *testing.T) {
	w := newTown(t)
	w.month("a")
	reader := w.node("reader")
	reader.Learn(w.author)
	w.compact(reader)
	chain := reader.Chain(w.author.Self())
	epoch := chain.Last().Position.Epoch()
	_, err := reader.Links(chain.Node, epoch, 3, 9)
	require.ErrorIs(t, err, ledger.ErrNotRecalled)

	reader.RecallWith(w.recall)
	for _, span := range [][2]uint64{{1, 1}, {3, 9}, {30, 100}} {
		want, err := w.author.Links(chain.Node, epoch, span[0], span[1])
		require.NoError(t, err)
		got, err := reader.Links(chain.Node, epoch, span[0], span[1])
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	var export strings.Builder
	require.NoError(t, reader.Export(t.Context(), &export, []ledger.Chain{chain}))
	audit, err := ledger.VerifyExport(t.Context(), strings.NewReader(export.String()), func(_, _ uint64) {})
	require.NoError(t, err)
	require.EqualValues(t, chain.Blocks(), audit.Blocks)
}

func TestAFeedThatFellBehindStartsAgain(t *testing.T) {
	w := newTown(t)
	reader := w.node("reader")
	w.author.Write(owe("first", 0))
	reader.Learn(w.author)
	feed := reader.Follow(debt)
	defer feed.Close()
	var seen int
	follower := ledger.Follower{Forget: func(identity.NodeKey) { seen = 0 }, Add: func(ledger.Record) { seen++ }}
	require.NoError(t, feed.Read(follower))
	cursor := feed.Cursor(w.author.Self())

	w.month("a")
	reader.Learn(w.author)
	resumed := reader.FollowChain(w.author.Self(), debt)
	require.True(t, resumed.Resume(w.author.Self(), cursor))
	require.Len(t, debtsIn(t, resumed), 41)

	w.compact(reader)
	require.False(t, feed.Resume(w.author.Self(), cursor))
	require.NoError(t, feed.Read(follower))
	require.Equal(t, 2, seen)
}

func TestALargeSnapshotArrivesInSeveralTries(t *testing.T) {
	w := newTown(t)
	for i := range 12 {
		w.author.Write(owe(fmt.Sprint("large", i), 100<<10))
	}
	w.month("a")
	start, newcomer := w.start(w.author), w.node("newcomer", func(c *ledger.Config) { c.Keep = []identity.NodeKey{w.author.Self()} })
	require.Len(t, start.Pages, 3)

	wrong := func(context.Context, []ledger.PageID) ([][]byte, error) { return [][]byte{[]byte("junk")}, nil }
	require.ErrorIs(t, newcomer.Adopt(t.Context(), []ledger.Start{start}, wrong), ledger.ErrPage)
	for try := range 3 {
		require.Empty(t, newcomer.Chains())
		once := func(ctx context.Context, ids []ledger.PageID) ([][]byte, error) {
			if int(ids[0].Index) > try {
				return nil, nil
			}
			require.EqualValues(t, try, ids[0].Index)
			return pagesOf(w.author)(ctx, ids)
		}
		require.NoError(t, newcomer.Adopt(t.Context(), []ledger.Start{start}, once))
		newcomer.Restart()
	}
	require.Equal(t, debtsIn(t, w.author.FollowLive(debt)), debtsIn(t, newcomer.Follow(debt)))
}

func TestASnapshotForgesNothing(t *testing.T) {
	forged := lt.Sign(lt.Key("liar"), []byte("a vote"))
	forged.Agent, forged.Time = lt.Agent("victim"), time.UnixMilli(1)
	for name, at := range map[string]ledger.Position{"in a covered block": ledger.At(1, 1), "as totals": 0, "in a later block": ledger.At(1, 9)} {
		t.Run(name, func(t *testing.T) {
			liar, page := lt.NewAuthor("liar", 1), lt.Page(ledger.Record{Entry: forged, At: ledger.Place{Position: at}})
			head := liar.Notes(t, 1, "")[0]
			c := &ledger.Checkpoint{Time: head.Time, Covers: []ledger.Position{head.Position}, Hashes: []identity.Hash{head.Hash}, Pages: []identity.Hash{sha256.Sum256(page)}}
			start := ledger.Start{Checkpoint: lt.Rules.CheckpointIn(liar.Block(t, c.Entry(lt.Rules, liar.Node(), lt.Key("liar")))), Heads: []*ledger.Block{head}}
			newcomer := lt.New(t, "newcomer")
			err := newcomer.Adopt(t.Context(), []ledger.Start{start}, func(context.Context, []ledger.PageID) ([][]byte, error) { return [][]byte{page}, nil })
			if at == head.Position {
				require.NoError(t, err)
				require.NotNil(t, newcomer.Chain(liar.Node()).Snapshot)
			} else {
				require.ErrorIs(t, err, ledger.ErrMalformed)
			}
			require.Empty(t, debtsIn(t, newcomer.Follow(lt.Signed)))
		})
	}
}

func TestAReaderKeepsTheBlocksUnderACheckpointThatItCannotConfirm(t *testing.T) {
	for name, spoil := range map[string]func(*ledger.Checkpoint){
		"false":        func(c *ledger.Checkpoint) { c.Pages = nil },
		"unknown rule": func(c *ledger.Checkpoint) { c.Rules = append(c.Rules, 255) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newTown(t)
			w.month("a")
			w.author.Write(owe("b", 0))
			w.now = w.now.Add(30 * day)
			c, err := w.author.NextCheckpoint(t.Context())
			require.NoError(t, err)
			spoil(c)
			at := w.author.Write(c.Entry(lt.Rules, w.author.Self(), lt.Key("operator")))
			reader := w.node("reader")
			reader.Learn(w.author)
			w.compact(reader)
			require.Equal(t, []string{"a", "b"}, debtsIn(t, reader.Follow(debt)))
			require.Equal(t, name == "false", slices.Contains(reader.Disputed(9), at))
		})
	}
}

func TestARestoredAuthorGetsItsWholeChainBack(t *testing.T) {
	w := newTown(t)
	w.month("a")
	restored := w.node("author")
	restored.Learn(w.author)
	w.month("b")
	require.NoError(t, restored.Adopt(t.Context(), []ledger.Start{w.start(w.author)}, pagesOf(w.author)))
	require.Equal(t, []string{"a", "b"}, debtsIn(t, restored.Follow(debt)))

	restored.Learn(w.author)
	restored.RecallWith(w.recall)
	w.compact(restored, restored)
	require.Equal(t, debtsIn(t, w.author.Follow(debt)), debtsIn(t, restored.Follow(debt)))
	require.Equal(t, w.author.Chain(w.author.Self()).Snapshot.Name(), restored.Chain(w.author.Self()).Snapshot.Name())
}

func TestADroppedChainLeavesNoPages(t *testing.T) {
	w := newTown(t)
	w.month("a")
	reader := lt.New(t, "reader", func(c *ledger.Config) { c.Now = w.author.Config.Now })
	require.NoError(t, reader.Adopt(t.Context(), []ledger.Start{w.start(w.author)}, pagesOf(w.author)))
	require.NotZero(t, storedBytes(t, reader))
	reader.Config.Budget = 1
	reader.Restart()
	require.NoError(t, reader.Trust(nil))
	require.Zero(t, storedBytes(t, reader))
}

func TestAFullBudgetFirstGivesUpWhatASnapshotCovers(t *testing.T) {
	w := newTown(t)
	archive := lt.New(t, "archive", func(c *ledger.Config) {
		c.Now, c.Budget, c.Archive = w.author.Config.Now, 1<<20, func() bool { return true }
	})
	for _, open := range []string{"a", "b", "c", "d", "e"} {
		w.month(open)
		archive.Learn(w.author)
		w.compact(archive)
	}
	chain := archive.Chain(w.author.Self())
	require.Equal(t, w.author.Digest(nil), archive.Digest(nil))
	require.NotEmpty(t, chain.Floors)
	require.Zero(t, chain.Pruned)
	require.Equal(t, []string{"a", "b", "c", "d", "e"}, debtsIn(t, archive.FollowLive(debt)))
}

func TestACheckpointMustGoOnFromAnHonestOne(t *testing.T) {
	for name, spoil := range map[string]func(c *ledger.Checkpoint) (signer string){
		"from a plain block": func(c *ledger.Checkpoint) string {
			c.Previous = ledger.At(c.Previous.Epoch(), 2)
			return "operator"
		},
		"with fewer rules": func(c *ledger.Checkpoint) string {
			c.Rules = nil
			return "operator"
		},
		"by another agent": func(*ledger.Checkpoint) string { return "another" },
	} {
		t.Run(name, func(t *testing.T) {
			w := newTown(t)
			w.month("a")
			pruned, whole := w.node("pruned"), w.node("whole")
			pruned.Learn(w.author)
			pruned.RecallWith(w.recall)
			w.compact(pruned)
			c, err := w.author.NextCheckpoint(t.Context())
			require.NoError(t, err)
			c.Pages = nil
			signer := lt.Key(spoil(c))
			at := w.author.Write(c.Entry(lt.Rules, w.author.Self(), signer))
			for _, reader := range []*lt.Node{pruned, whole} {
				reader.Learn(w.author)
				w.compact(reader)
				require.Equal(t, []ledger.Place{at}, reader.Disputed(9))
				require.Contains(t, debtsIn(t, reader.FollowLive(debt)), "a")
			}
		})
	}
}

func TestACheckpointThatGoesOnFromAnUncoveredBlockIsNone(t *testing.T) {
	w := newTown(t)
	c, err := w.author.NextCheckpoint(t.Context())
	require.NoError(t, err)
	c.Previous = ledger.At(7, 1)
	block, err := w.author.Block(w.author.Write(c.Entry(lt.Rules, w.author.Self(), lt.Key("operator"))))
	require.NoError(t, err)
	require.Nil(t, lt.Rules.CheckpointIn(block))
}

func TestAFeedSeesTheFirstEntryOfATypeThatItsChainLacked(t *testing.T) {
	w := newTown(t)
	feed := w.author.Follow(debt)
	require.NoError(t, feed.Read(ledger.Follower{Add: func(ledger.Record) { t.Fail() }}))
	w.author.Write(owe("a", 0))
	require.Equal(t, []string{"a"}, debtsIn(t, feed))

	// A record from before chains noted their types.
	key := "ledger/chain/" + string(new(w.author.Self())[:])
	chain := w.author.Chain(w.author.Self())
	chain.Absent = 0
	require.NoError(t, w.author.Config.Store.Save(key, chain))
	w.author.Restart()
	w.author.Write(lt.NoteBy("operator", "later"))
	require.Equal(t, []string{"a"}, debtsIn(t, w.author.Follow(debt)))
}

func TestAFloodOfCheckpointsCostsAReaderLittle(t *testing.T) {
	w := newTown(t)
	w.author.Write(owe("large", 100<<10))
	for range 30 {
		c, err := w.author.NextCheckpoint(t.Context())
		require.NoError(t, err)
		w.author.Write(c.Entry(lt.Rules, w.author.Self(), lt.Key("operator")))
		w.now = w.now.Add(13 * time.Hour)
		w.compact(w.author)
	}
	reader, last := w.node("reader"), w.author.Chain(w.author.Self()).Snapshot
	reader.Learn(w.author)
	w.compact(reader, reader)
	require.Less(t, reader.Chain(w.author.Self()).Snapshot.At, last.At)
	w.now = w.now.Add(day)
	w.compact(reader)
	require.Equal(t, last.Name(), reader.Chain(w.author.Self()).Snapshot.Name())
}

func TestAFetchedSnapshotHidesNoJoinInAStoredBlock(t *testing.T) {
	w := newTown(t)
	w.month("a")
	archive := w.node("archive", func(c *ledger.Config) { c.Archive = func() bool { return true } })
	archive.Learn(w.author)
	w.compact(archive)
	head, err := w.author.Block(w.author.Write(owe("b", 0)))
	require.NoError(t, err)
	c, err := w.author.NextCheckpoint(t.Context())
	require.NoError(t, err)
	c.Pages = nil
	block, err := w.author.Block(w.author.Write(c.Entry(lt.Rules, w.author.Self(), lt.Key("operator"))))
	require.NoError(t, err)
	require.NoError(t, archive.Adopt(t.Context(), []ledger.Start{{Checkpoint: lt.Rules.CheckpointIn(block), Heads: []*ledger.Block{head}}}, nil))
	require.True(t, archive.RestsOn(block.Place))
	_, err = archive.Agent(lt.Agent("operator"))
	require.NoError(t, err)
}
