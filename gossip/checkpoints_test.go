package gossip

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
)

// chatter never matters for long.
var chatter = ledger.Define(65020, "test_chatter", func(ledger.Rules, identity.NodeKey, ledger.Entry) error { return nil })

var _ = ledger.DefineRule(200, func(ledger.Past) ledger.Live {
	return ledger.Live{Keeps: func(ledger.Record) bool { return false }}
}, chatter)

// oldAuthor wrote its blocks a month ago, and then a checkpoint.
func oldAuthor(t *testing.T) *lt.Node {
	now := time.Now().Add(-30 * 24 * time.Hour)
	author := lt.New(t, "author", func(c *ledger.Config) { c.Agent, c.Now = lt.Key("operator"), func() time.Time { return now } })
	author.Join("operator")
	for range 2 * newChainGap {
		author.Write(ledger.Entry{Type: chatter, Body: make([]byte, 1000)})
	}
	now = now.Add(29 * 24 * time.Hour)
	require.NoError(t, author.Compact(t.Context()))
	return author
}

func readerOf(t *testing.T, author *lt.Node, name string, keepsAll bool) *lt.Node {
	reader := lt.New(t, name, func(c *ledger.Config) { c.Archive = func() bool { return keepsAll } })
	reader.Learn(author)
	require.NoError(t, reader.Compact(t.Context()))
	require.Equal(t, keepsAll, reader.Chain(author.Self()).Whole())
	return reader
}

func direct(to, from *lt.Node) *Source {
	ask := func(_ context.Context, request []byte) ([]byte, error) { return Answer(from.Ledger, request) }
	return NewPuller(to.Ledger).FromRole(ask, func() Role { return Bootstrap })
}

func TestANewcomerStartsAtABootstrapNodesCheckpointAndRecallsTheRest(t *testing.T) {
	author := oldAuthor(t)
	archive := serve(t, readerOf(t, author, "archive", true))
	newcomer := serveWith(t, lt.New(t, "newcomer"), "news", peer.AddrInfo{ID: archive.host.ID(), Addrs: archive.host.Addrs()})
	newcomer.connect(t, archive)
	eventually(t, func() bool { return newcomer.Digest(nil) == author.Digest(nil) })
	chain := newcomer.Chain(author.Self())
	require.False(t, chain.Whole())
	_, err := newcomer.Agent(lt.Agent("operator"))
	require.NoError(t, err)

	want, err := author.Links(chain.Node, chain.Last().Position.Epoch(), 2, 20)
	require.NoError(t, err)
	got, err := newcomer.Links(chain.Node, chain.Last().Position.Epoch(), 2, 20)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestOnlyABootstrapNodeVouchesForACheckpoint(t *testing.T) {
	author := oldAuthor(t)
	reader, home := serve(t, readerOf(t, author, "reader", false)), serve(t, author)
	newcomer := serve(t, lt.New(t, "newcomer", func(c *ledger.Config) { c.Keep = []identity.NodeKey{author.Self(), reader.Self()} }))
	newcomer.connect(t, reader)
	require.NoError(t, newcomer.service.FetchFrom(t.Context(), reader.host.ID(), author.Self()))
	require.Empty(t, newcomer.Chain(author.Self()).Heads)

	newcomer.connect(t, home)
	eventually(t, func() bool { return newcomer.Digest(nil) == author.Digest(nil) })
	require.True(t, newcomer.Chain(author.Self()).Whole())
}

func TestANodeDialsABootstrapNodeForACheckpointThatItNeeds(t *testing.T) {
	author := oldAuthor(t)
	archive, pruned := serve(t, readerOf(t, author, "archive", true)), serve(t, readerOf(t, author, "pruned", false))
	newcomer := serveWith(t, lt.New(t, "newcomer"), "news", peer.AddrInfo{ID: archive.host.ID(), Addrs: archive.host.Addrs()})
	newcomer.connect(t, pruned)
	eventually(t, func() bool { return newcomer.Digest(nil) == author.Digest(nil) })
}

func TestAForkBehindACheckpointIsProven(t *testing.T) {
	author := oldAuthor(t)
	archive, reader := readerOf(t, author, "archive", true), readerOf(t, author, "reader", false)
	fifth := author.Held()[4]
	twin := lt.Author{Rules: lt.Rules, Key: author.Config.Key, Next: fifth.Header}
	other := lt.New(t, "other")
	_, err := other.Accept(append(author.Held()[:4], twin.Notes(t, 1, "twin")...)...)
	require.NoError(t, err)

	require.NoError(t, direct(other, archive).Sync(t.Context()))
	require.NoError(t, direct(reader, other).Sync(t.Context()))
	chain := reader.Chain(author.Self())
	require.Equal(t, fifth.Position, chain.Fork)
	require.Equal(t, other.Digest(nil), reader.Digest(nil))
	require.Nil(t, chain.Snapshot)
}

func TestAWrongClaimOfAFalseCheckpointChangesNothing(t *testing.T) {
	author := oldAuthor(t)
	reader := lt.New(t, "reader")
	require.NoError(t, direct(reader, author).Sync(t.Context()))
	before := reader.Chain(author.Self())
	at := ledger.Place{Node: before.Node, Position: before.Snapshot.At}
	for i, slanderer := range []*lt.Node{author, lt.New(t, "empty")} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			source := direct(reader, slanderer)
			honest := source.ask
			source.ask = func(ctx context.Context, request []byte) ([]byte, error) {
				if request[0] == askDisputes {
					return appendItem(nil, span{at, at.Position}.bytes()), nil
				}
				return honest(ctx, request)
			}
			require.NoError(t, source.Sync(t.Context()))
			require.Equal(t, before, reader.Chain(author.Self()))
			require.True(t, source.slandered)
		})
	}
}

// lieAbout has an author sign a checkpoint that leaves everything out, and returns a node that reads its chain from that.
func lieAbout(t *testing.T, author *lt.Node, previous ledger.Position, withheld ...*ledger.Block) *lt.Node {
	c, err := author.NextCheckpoint(t.Context())
	require.NoError(t, err)
	heads := append(slices.Clone(withheld), author.Held()[len(author.Held())-1])
	c.Previous, c.Pages, c.Covers, c.Hashes = previous, nil, nil, nil
	for _, head := range heads {
		c.Covers, c.Hashes = append(c.Covers, head.Position), append(c.Hashes, head.Hash)
	}
	block, err := author.Block(author.Write(c.Entry(lt.Rules, author.Self(), author.Config.Agent)))
	require.NoError(t, err)
	liar := lt.New(t, "liar")
	require.NoError(t, liar.Adopt(t.Context(), []ledger.Start{{Checkpoint: lt.Rules.CheckpointIn(block), Heads: heads}}, nil))
	liar.Learn(author)
	require.True(t, liar.RestsOn(block.Place))
	return liar
}

func TestACheckpointThatGoesOnFromAPlainBlockIsProvenFalse(t *testing.T) {
	author := oldAuthor(t)
	archive := readerOf(t, author, "archive", true)
	misled := lieAbout(t, author, author.Held()[1].Position)
	archive.Learn(author)
	require.NoError(t, archive.Compact(t.Context()))
	require.NoError(t, direct(misled, archive).Sync(t.Context()))
	require.NotZero(t, misled.Chain(author.Self()).False)
	_, err := misled.Agent(lt.Agent("operator"))
	require.NoError(t, err)
}

func TestOneBootstrapNodeOfTwoCannotHideEntries(t *testing.T) {
	author := oldAuthor(t)
	archive := readerOf(t, author, "archive", true)
	// Nobody can compute a checkpoint that covers an epoch whose first block is withheld.
	secret := lt.NewAuthor("author", 1)
	liar := lieAbout(t, author, 0, secret.Notes(t, 2, "secret")[1])
	archive.Learn(author)
	require.NoError(t, archive.Compact(t.Context()))
	require.Empty(t, archive.Disputed(1))

	honest, newcomer := serve(t, archive), lt.New(t, "newcomer")
	dialler := serveWith(t, lt.New(t, "dialler"), "news", peer.AddrInfo{ID: honest.host.ID(), Addrs: honest.host.Addrs()})
	dialler.connect(t, honest)
	source := direct(newcomer, liar)
	source.otherBootstraps = dialler.service.source(liar.Self().Peer()).otherBootstraps
	require.NoError(t, source.Sync(t.Context()))
	require.Nil(t, newcomer.Chain(author.Self()).Snapshot)
	require.NoError(t, direct(newcomer, archive).Sync(t.Context()))
	_, err := newcomer.Agent(lt.Agent("operator"))
	require.NoError(t, err)
}
