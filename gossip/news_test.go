package gossip

import (
	"fmt"
	"log/slog"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/simnet"
	"hanse/ledger"
	lt "hanse/ledger/ledgertest"
)

// onNews makes nodes on virtual time that answer no round, so that only news carries blocks.
type onNews struct {
	t     *testing.T
	wires *simnet.Network
}

func newsOnly(t *testing.T, test func(*testing.T, onNews)) {
	synctest.Test(t, func(t *testing.T) { test(t, onNews{t, simnet.New(t, 10*time.Millisecond)}) })
}

func (w onNews) add(held ...*ledger.Block) *live { return w.addSpeaking("news/2", held...) }

func (w onNews) addSpeaking(brief string, held ...*ledger.Block) *live {
	return w.serve(w.wires.Add(), brief, held...)
}

func (w onNews) serve(h *simnet.Node, brief string, held ...*ledger.Block) *live {
	n := lt.New(w.t, "", func(c *ledger.Config) { c.Key = h.Key })
	_, err := n.Accept(held...)
	require.NoError(w.t, err)
	service, err := start(h, n.Among, nil, slog.New(slog.DiscardHandler), "news/1", brief)
	require.NoError(w.t, err)
	w.t.Cleanup(service.Close)
	h.RemoveStreamHandler(service.protocol + compressed)
	h.RemoveStreamHandler(service.protocol)
	synctest.Wait() // The host learns of its own protocols.
	return &live{n, h, service}
}

func TestANodeWithOnePeerHearsOfEveryBlock(t *testing.T) {
	newsOnly(t, func(t *testing.T, w onNews) {
		hub := w.add()
		var leaves []*live
		for i := range 2 * fanout {
			leaves = append(leaves, w.add())
			leaves[i].connect(t, hub)
		}
		for range 4 {
			time.Sleep(subscriptionLasts / 2)
			leaves[0].Write(lt.NoteBy("ann", "hello"))
			time.Sleep(time.Second)
			for _, leaf := range leaves {
				require.Equal(t, leaves[0].Digest(nil), leaf.Digest(nil))
			}
		}
		subscribed := 0
		for _, leaf := range leaves {
			leaf.service.feeds.mu.Lock()
			subscribed += len(leaf.service.feeds.subscribers)
			leaf.service.feeds.mu.Unlock()
		}
		require.Equal(t, fanout, subscribed)
	})
}

func TestBlocksCrossANodeThatKnowsOnlyWholeIDs(t *testing.T) {
	newsOnly(t, func(t *testing.T, w onNews) {
		nodes := []*live{w.add(), w.add(), w.addSpeaking("nothing"), w.add(), w.add()}
		for i := 1; i < len(nodes); i++ {
			nodes[i].connect(t, nodes[i-1])
		}
		time.Sleep(time.Second)
		for range 3 {
			nodes[0].Write(lt.NoteBy("ann", "east"))
			nodes[4].Write(lt.NoteBy("bob", "west"))
			time.Sleep(time.Second)
			require.Equal(t, nodes[0].Digest(nil), nodes[4].Digest(nil))
		}
	})
}

func TestABlockWrittenAloneIsAnnouncedOnConnecting(t *testing.T) {
	newsOnly(t, func(t *testing.T, w onNews) {
		author, other := w.add(), w.add()
		author.Write(lt.NoteBy("ann", "hello"))
		author.connect(t, other)
		time.Sleep(2 * answerWait)
		require.Equal(t, author.Digest(nil), other.Digest(nil))
	})
}

func TestALargeNetworksNewsCostsLessThanItsBlocks(t *testing.T) {
	newsOnly(t, func(t *testing.T, w onNews) {
		const count = 1000
		authors, first := make([]lt.Author, count), make([]*ledger.Block, count)
		for i := range authors {
			authors[i] = lt.NewAuthor(fmt.Sprint("author", i), 1)
			first[i] = authors[i].Notes(t, 1, "")[0]
		}
		relay, reader := w.add(first...), w.add(first...)
		reader.connect(t, relay)
		time.Sleep(time.Second)
		before, size := w.wires.Sent.Load(), 0
		for i := range 100 {
			block := authors[i].Notes(t, 1, "")[0]
			size += len(block.Bytes())
			relay.service.queue(arrival{block: block}, "")
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(count*pausePerChain + time.Second)
		require.Equal(t, relay.Digest(nil), reader.Digest(nil))
		require.Less(t, w.wires.Sent.Load()-before, int64(size))
	})
}

func TestAnAbridgedBlockOfAnotherBranchIsNobodysFault(t *testing.T) {
	newsOnly(t, func(t *testing.T, w onNews) {
		liar := lt.NewAuthor("liar", 1)
		twin := liar
		west, east := liar.Notes(t, 2, "west"), twin.Notes(t, 2, "east")
		n := w.add(west[0])
		restored, err := n.service.restore(abridge(west[1].Bytes())[1:])
		require.NoError(t, err)
		require.Equal(t, west[1].Bytes(), restored[1:])

		require.NoError(t, n.service.hear("sender", abridge(east[1].Bytes())))
		synctest.Wait()
		require.Equal(t, west[0].Hash, n.Chain(liar.Node()).Last().Hash)
		n.service.peers.mu.Lock()
		require.Contains(t, n.service.peers.contacts, peer.ID("sender"), "a round will find the fork")
		n.service.peers.mu.Unlock()

		require.ErrorIs(t, n.service.hear("sender", abridge(west[1].Bytes())[:40]), ledger.ErrMalformed)
	})
}

func TestOnlyTheBlockItselfEndsTheAskingForIt(t *testing.T) {
	newsOnly(t, func(t *testing.T, w onNews) {
		author := lt.NewAuthor("author", 1)
		block := author.Notes(t, 1, "")[0]
		n, holder := w.add(), w.add(block)
		n.connect(t, holder)
		time.Sleep(time.Second)

		const unknownKind = 99
		require.NoError(t, n.service.hear("first", idOf(block.Place, block.Hash).message(newsHave)))
		require.NoError(t, n.service.hear("first", append([]byte{unknownKind}, block.Bytes()...)))
		holder.service.Announce(block, nil)
		time.Sleep(2 * answerWait)
		require.Equal(t, holder.Digest(nil), n.Digest(nil))
	})
}

func TestAParentIsAskedForBeforeItsChild(t *testing.T) {
	newsOnly(t, func(t *testing.T, w onNews) {
		author := lt.NewAuthor("author", 1)
		blocks := author.Notes(t, 3, "")
		n, queue := w.add(blocks[0]), make(chan outgoing, 2)
		n.service.links.mu.Lock()
		n.service.links.out["holder"] = queue
		n.service.links.mu.Unlock()
		ids := []blockID{idOf(blocks[1].Place, blocks[1].Hash), idOf(blocks[2].Place, blocks[2].Hash)}
		for range 100 {
			n.service.want("holder", ids, false)
			require.Equal(t, listMessage(newsWantsNext, ids[:1]), (<-queue).message)
			require.Equal(t, listMessage(newsWants, ids[1:]), (<-queue).message)
		}
	})
}

func TestASourceThatHasRestartedIsSubscribedToAgain(t *testing.T) {
	newsOnly(t, func(t *testing.T, w onNews) {
		source, reader := w.add(), w.add()
		source.connect(t, reader)
		time.Sleep(time.Second)
		source = w.serve(source.host.(*simnet.Node).Restart(), "news/2")
		source.connect(t, reader)
		time.Sleep(resubscribeEvery / 2) // The old connection times out.

		author := lt.NewAuthor("author", 1)
		source.service.queue(arrival{block: author.Notes(t, 1, "")[0]}, "")
		time.Sleep(time.Second)
		require.Equal(t, source.Digest(nil), reader.Digest(nil))
	})
}

func TestShortIDs(t *testing.T) {
	author := lt.NewAuthor("author", 1)
	block := author.Notes(t, 1, "")[0]
	id, last := idOf(block.Place, block.Hash), idOf(block.Place, block.Hash)
	last.Position = math.MaxUint64
	list := listMessage(newsHaves, []blockID{id, last})[1:]
	read, err := parseShortIDs(list)
	require.NoError(t, err)
	require.Equal(t, []blockID{id.short(), last.short()}, read)

	for size := range len(list) {
		_, err := parseShortIDs(list[:size])
		require.Equal(t, size == 0 || size == shortestID, err == nil, "%d bytes", size)
	}
	_, err = parseShortIDs(slices.Repeat(list[:shortestID], mostListed+1))
	require.ErrorIs(t, err, ledger.ErrMalformed)
}
