package ledger_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

func accept(t testing.TB, n *lt.Node, blocks ...*ledger.Block) []error {
	t.Helper()
	refusals, err := n.Accept(blocks...)
	require.NoError(t, err)
	return refusals
}

func TestBlocksStopOnlyAtTheirLimit(t *testing.T) {
	n, author := lt.New(t, "reader"), lt.NewAuthor("author", 1)
	blocks := author.Notes(t, 3, "")
	accept(t, n, blocks...)
	for limit, count := range map[int]int{len(blocks[0].Bytes()): 1, len(blocks[0].Bytes()) + 1: 2} {
		read, err := n.Blocks(blocks[0].Place, blocks[2].Position, limit)
		require.NoError(t, err)
		require.Len(t, read, count)
	}
}

func dump(t *testing.T, s *store.Store) map[string]string {
	rows := map[string]string{}
	require.NoError(t, s.Scan("", "", func(key string, value []byte) error {
		rows[key] = string(value)
		return nil
	}))
	return rows
}

func TestBadBlocksAreRefusedByNameAndChangeNothing(t *testing.T) {
	author := lt.NewAuthor("author", 7)
	first := author.Notes(t, 1, "first")[0]
	n := lt.New(t, "reader")
	require.Equal(t, []error{nil}, accept(t, n, first))
	before := dump(t, n.Config.Store)

	note := ledger.Entry{Type: lt.Note, Time: first.Time}
	signed := func(change func(*ledger.Header), entries ...ledger.Entry) []byte {
		header := author.Next
		change(&header)
		return lt.Rules.Sign(author.Key, header, entries...)
	}
	asIs := func(*ledger.Header) {}
	flipped := func(at int) []byte {
		raw := signed(asIs, note)
		raw[at] ^= 2
		return raw
	}
	big := note
	big.Body = make([]byte, ledger.MaxBody)
	for _, c := range []struct {
		want ledger.Refusal
		raw  []byte
	}{
		{ledger.ErrMalformed, nil},
		{ledger.ErrMalformed, signed(asIs)},
		{ledger.ErrMalformed, signed(func(h *ledger.Header) { h.Position = ledger.At(7, 0) }, note)},
		{ledger.ErrMalformed, signed(asIs, ledger.Entry{Time: first.Time, Nonce: make([]byte, 33)})},
		{ledger.ErrVersion, flipped(0)},
		{ledger.ErrSignature, flipped(ledger.HeaderSize - 40)},
		{ledger.ErrSignature, ledger.Rules{}.Sign(author.Key, author.Next, note)},
		{ledger.ErrEntries, flipped(ledger.HeaderSize + 5)},
		{ledger.ErrTooLarge, signed(asIs, big, big)},
		{ledger.ErrTooLarge, signed(asIs, slices.Repeat([]ledger.Entry{note}, ledger.MaxEntries+1)...)},
		{ledger.ErrKnown, first.Bytes()},
		{ledger.ErrGap, signed(func(h *ledger.Header) { h.Position++ }, note)},
		{ledger.ErrParent, signed(func(h *ledger.Header) { h.Previous[0]++ }, note)},
		{ledger.ErrSequence, signed(func(h *ledger.Header) { h.Start.Sequence++ }, note)},
		{ledger.ErrTooFast, signed(func(h *ledger.Header) { h.Time = first.Time.Add(ledger.MinInterval - time.Millisecond) }, note)},
		{ledger.ErrFuture, signed(func(h *ledger.Header) { h.Time = time.Now().Add(2 * ledger.MaxSkew) }, note)},
	} {
		b, err := lt.Rules.Verify(c.raw)
		if err == nil {
			err = accept(t, n, b)[0]
		}
		require.ErrorIs(t, err, c.want)
		require.Equal(t, before, dump(t, n.Config.Store), c.want)
	}
	_, err := ledger.Rules{Network: lt.Rules.Network, WorkBits: 30}.Verify(first.Bytes())
	require.ErrorIs(t, err, ledger.ErrWork)
	require.Equal(t, []error{nil}, accept(t, n, author.Block(t, note)))
}

func TestLargeBlocksMustPauseLonger(t *testing.T) {
	author := lt.NewAuthor("author", 1)
	first := author.Block(t, ledger.Entry{Type: lt.Note, Body: make([]byte, 50*ledger.MaxRate)})
	hasty := author
	hasty.Next.Time = first.Time.Add(49 * time.Millisecond)
	author.Next.Time = first.Time.Add(50 * time.Millisecond)
	require.Equal(t, []error{nil, ledger.ErrTooFast, nil}, accept(t, lt.New(t, "reader"), first, hasty.Notes(t, 1, "")[0], author.Notes(t, 1, "")[0]))
}

func TestUnknownAndFailedEntriesAreKeptButNotShown(t *testing.T) {
	author := lt.NewAuthor("author", 1)
	forged := lt.Sign(lt.Key("ann"), []byte("forged"))
	forged.Agent = lt.Agent("bob")
	b := author.Block(t, ledger.Entry{Type: 999, Body: []byte("later")}, forged, lt.Sign(lt.Key("ann"), []byte("real")))
	n := lt.New(t, "reader")
	require.Equal(t, []error{nil}, accept(t, n, b))

	relayed, err := n.Blocks(b.Place, b.Position, 1)
	require.NoError(t, err)
	require.Equal(t, [][]byte{b.Bytes()}, relayed)
	var shown []int
	require.NoError(t, n.Follow(999, lt.Signed).Read(ledger.Follower{Add: func(r ledger.Record) { shown = append(shown, r.Index) }}))
	require.Equal(t, []int{2}, shown)
}

func TestAForkEndsTheSameFromEitherSide(t *testing.T) {
	left := lt.NewAuthor("liar", 5)
	shared := left.Notes(t, 2, "shared")
	right := left
	lefts, rights := left.Notes(t, 3, "left"), right.Notes(t, 2, "right")
	laterEpoch := lt.NewAuthor("liar", 6)
	later := laterEpoch.Notes(t, 1, "fresh start")

	a, b, c := lt.New(t, "a"), lt.New(t, "b"), lt.New(t, "c")
	var proof *ledger.Fork
	a.Announce(func(_ *ledger.Block, f *ledger.Fork) { proof = f })
	accept(t, a, slices.Concat(shared, later, lefts)...)
	require.Equal(t, []error{ledger.ErrForked}, accept(t, a, rights[1]))
	require.Equal(t, ledger.At(5, 4), a.Chain(left.Node()).Fork)
	require.Equal(t, []error{ledger.ErrForked}, accept(t, a, rights[0]), "a lower proof replaces a higher one")

	accept(t, b, slices.Concat(shared, rights, lefts, later)...)

	verified, err := lt.Rules.VerifyFork(proof.Bytes())
	require.NoError(t, err)
	require.NoError(t, c.AcceptFork(verified))
	require.ErrorIs(t, c.AcceptFork(verified), ledger.ErrKnown)
	require.Equal(t, []error{nil, nil, ledger.ErrForked, ledger.ErrForked}, accept(t, c, shared[0], shared[1], lefts[0], later[0]))

	for _, n := range []*lt.Node{a, b, c} {
		n.Restart()
		chain := n.Chain(left.Node())
		require.Equal(t, ledger.At(5, 3), chain.Fork)
		require.Equal(t, c.Chain(left.Node()).Heads, chain.Heads)
		require.Equal(t, shared[1].Hash, chain.Last().Hash)
		require.Equal(t, c.Digest(nil), n.Digest(nil))
	}
	evidence, err := a.Block(lefts[2].Place)
	require.NoError(t, err)
	require.Equal(t, lefts[2].Bytes(), evidence.Bytes())
}

func TestOnlyAForkIsAForkProof(t *testing.T) {
	author, other := lt.NewAuthor("author", 1), lt.NewAuthor("other", 1)
	restored := lt.NewAuthor("author", 2)
	blocks := author.Notes(t, 2, "")
	for _, second := range []*ledger.Block{blocks[0], blocks[1], other.Notes(t, 1, "")[0], restored.Notes(t, 1, "")[0]} {
		_, err := lt.Rules.VerifyFork(slices.Concat(blocks[0].Bytes()[:ledger.HeaderSize], second.Bytes()[:ledger.HeaderSize]))
		require.ErrorIs(t, err, ledger.ErrNoFork)
	}
	tampered := bytes.Repeat(blocks[0].Bytes()[:ledger.HeaderSize], 2)
	tampered[ledger.HeaderSize+150]++
	_, err := lt.Rules.VerifyFork(tampered)
	require.ErrorIs(t, err, ledger.ErrSignature)
}

func TestABlockWhoseIndexOutgrowsOneCommit(t *testing.T) {
	home := lt.New(t, "home")
	var capabilities []string
	for i := range ledger.MaxCapabilities {
		capabilities = append(capabilities, fmt.Sprint(i))
	}
	var joins []ledger.Entry
	for i := range 60 {
		joins = append(joins, home.JoinEntry(fmt.Sprint("agent", i), capabilities...))
	}
	at := home.Write(joins...)
	require.EqualValues(t, 1, at.Height())
	complete := dump(t, home.Config.Store)

	// As a crash leaves it: the block is there, and only some of its index.
	for key := range complete {
		if bytes.HasPrefix([]byte(key), []byte("ledger/able/")) && key[12] < 16 {
			require.NoError(t, home.Config.Store.Update(func(tx *store.Tx) error { tx.Delete(key); return nil }))
		}
	}
	require.NoError(t, home.Config.Store.Update(func(tx *store.Tx) error {
		tx.Set("ledger/indexing", home.Held()[0].Bytes()[1:41])
		return nil
	}))
	home.Restart()
	require.Equal(t, complete, dump(t, home.Config.Store))
	agents, err := home.Declaring("255", nil)
	require.NoError(t, err)
	require.Len(t, agents, 60)
}

func TestFeed(t *testing.T) {
	n := lt.New(t, "reader")
	author := lt.NewAuthor("author", 1)
	accept(t, n, author.Notes(t, 2, "")...)
	feed := n.Follow(lt.Note)
	defer feed.Close()
	read := func() (events []string) {
		require.Len(t, feed.Wake(), 1)
		<-feed.Wake()
		require.NoError(t, feed.Read(ledger.Follower{
			Forget:  func(identity.NodeKey) { events = append(events, "forget") },
			Changed: func(identity.AgentID) { events = append(events, "changed") },
			Add:     func(r ledger.Record) { events = append(events, fmt.Sprint(r.At.Height())) },
		}))
		return events
	}
	require.Equal(t, []string{"1", "2"}, read())
	twin := author
	accept(t, n, author.Notes(t, 2, "")...)
	require.Equal(t, []string{"3", "4"}, read())
	n.Join("ann")
	require.Equal(t, []string{"changed"}, read())
	accept(t, n, twin.Notes(t, 1, "other")...)
	require.Equal(t, []string{"forget", "1", "2"}, read())
}
