package market

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/house"
	"hanse/escrow/wallet"
	"hanse/gossip"
	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/ledger/network"
	"hanse/node/market/board"
	"hanse/node/market/env"
	"hanse/node/market/markettest"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// obliging stands in for a payment chain on which every transfer went as the house says, but for one theft.
// escrow/house has the tests against an EVM.
type obliging struct {
	escrow.Token
	// open holds the exits that have not been made.
	open   map[common.Hash]bool
	stolen common.Hash
	// nonces counts those that were asked about.
	nonces atomic.Int64
}

func (o *obliging) View(context.Context) (escrow.View, error)  { return o, nil }
func (*obliging) CanSettle(context.Context) error              { return nil }
func (*obliging) Timestamp() time.Time                         { return time.Now() }
func (*obliging) Height() uint64                               { return 2 }
func (*obliging) Frozen(context.Context, common.Address) error { return nil }
func (*obliging) Final(escrow.Use, money.Amount) bool          { return true }
func (*obliging) Expired(escrow.Transfer) bool                 { return false }

func (*obliging) Balance(context.Context, common.Address) (money.Amount, error) {
	return 1000 * money.USD, nil
}

func (o *obliging) Used(_ context.Context, transfers ...escrow.Transfer) (used []bool, _ error) {
	o.nonces.Add(int64(len(transfers)))
	for _, t := range transfers {
		used = append(used, !o.open[t.Nonce])
	}
	return used, nil
}

func (o *obliging) Trace(_ context.Context, t escrow.Transfer, _ common.Hash, _ uint64) (escrow.Use, uint64, error) {
	use := escrow.Use{To: t.To, Amount: t.Amount, Block: 1}
	if t.From == markettest.Vault && t.Nonce != o.stolen {
		use.To = markettest.Payee
	}
	return use, 0, nil
}

// past is a world whose house is down, and whose chain was written without it.
type past struct {
	*world
	host   *markettest.Host
	author *ledgertest.Node
	token  *obliging
}

func newPast(t testing.TB, began time.Time) *past {
	p := &past{token: &obliging{open: map[common.Hash]bool{}}}
	p.world = newWorld(t, func(w *world) {
		w.configure = func(_ *site, cfg *env.Config) {
			cfg.Chain, cfg.Token = &network.Chain{Network: markettest.Chain}, p.token
		}
	})
	p.nodes[0].halt()
	p.host = &markettest.Host{Node: p.nodes[0].key, Poster: identity.AgentID{1}, Worker: identity.AgentID{2}, Now: task.MillisOf(began), Short: true}
	p.author = ledgertest.New(t, p.nodes[0].name, func(c *ledger.Config) {
		c.Agent, c.Now = ledgertest.Key("operator"), func() time.Time { return p.host.Now.Time() }
	})
	p.author.Join("operator")
	return p
}

// write adds bounties that got as far as some step, and returns the nonce of the first one's exit.
func (p *past) write(count, steps int) (firstExit common.Hash) {
	var entries []ledger.Entry
	for i := range count {
		one := p.host.Task(true, steps)
		posted, _ := task.ReadEntry(one[0])
		exit := wallet.ExitOf(posted.Task.Transfer(posted.Task.Deposit)).Nonce
		if steps < paidOut {
			p.token.open[exit] = true
		}
		if i == 0 {
			firstExit = exit
		}
		entries = append(entries, one...)
		if i%50 == 49 || i == count-1 {
			p.host.Now += task.Span(time.Second)
			p.author.Write(entries...)
			entries = nil
		}
	}
	return firstExit
}

// The steps of a bounty until it is funded, and until it is paid.
const funded, paidOut = 2, 7

// hand gives a node the whole chain while its market is stopped, so that its next start reads that in one go.
func (p *past) hand(to *site) {
	to.market().Close()
	for blocks := range slices.Chunk(p.author.Held(), 16) {
		_, err := to.ledger().Accept(blocks...)
		require.NoError(p, err)
	}
	p.restart(to)
}

// handCheckpoint is hand from the checkpoint on.
func (p *past) handCheckpoint(from *ledger.Ledger, to *site) {
	to.market().Close()
	source := gossip.NewPuller(to.ledger()).FromRole(func(_ context.Context, request []byte) ([]byte, error) {
		return gossip.Answer(from, request)
	}, func() gossip.Role { return gossip.Bootstrap })
	require.NoError(p, source.SyncChain(p.ctx, p.host.Node))
	require.False(p, to.ledger().Chain(p.host.Node).Whole())
	p.restart(to)
}

// restart returns once the board is read and, if that is due, saved: the second wait is served only after that.
func (p *past) restart(s *site) {
	s.restart()
	for range 2 {
		require.NoError(p, s.market().Host.CatchUp(p.ctx))
	}
}

func TestALongHistoryIsReadOnceAndATheftInItIsNeverForgotten(t *testing.T) {
	t.Parallel()
	const finished = 2*house.Sample + 100
	p := newPast(t, time.Now().Add(-day))
	reader := p.nodes[1]
	p.token.stolen = p.write(finished, paidOut)
	p.write(5, funded)
	p.hand(reader)

	first := p.audit(reader)
	require.Equal(t, []int{5, finished}, []int{first.Held, first.Released + len(first.Findings)})
	require.LessOrEqual(t, p.token.nonces.Load(), int64(2*(5+house.Sample)))
	full, err := reader.market().Houses.FullAudit(p.ctx, p.host.Node)
	require.NoError(t, err)
	require.Equal(t, []string{"wrong_payout"}, codesOf(full))
	listed, counts := reader.list(board.Filter{Status: "open"}), reader.market().Board.Counts()
	require.Len(t, listed, 5)

	// Without the blocks, only what was saved can give the same answers.
	reader.halt()
	reader.dropBlocks(p.host.Node)
	p.restart(reader)
	require.Equal(t, listed, reader.list(board.Filter{Status: "open"}))
	require.Equal(t, counts, reader.market().Board.Counts())
	again := p.audit(reader)
	require.Equal(t, full.Report, again.Report)
}

func TestANewcomerWhoStartsAtACheckpointSeesTheSameTasksAndDebts(t *testing.T) {
	t.Parallel()
	p := newPast(t, time.Now().Add(-60*day))
	whole, pruned := p.nodes[1], p.nodes[2]
	p.write(3, funded+1)
	for range 300 {
		p.write(1, paidOut)
	}
	p.host.Now += task.Span(59 * day)
	p.write(2, funded)
	p.write(4, paidOut)
	require.NoError(t, p.author.Compact(p.ctx))
	p.write(1, funded)
	p.hand(whole)

	p.handCheckpoint(p.author.Ledger, pruned)

	for status, count := range map[string]int{"open": 3, "claimed": 3} {
		require.Len(t, pruned.list(board.Filter{Status: status}), count)
		require.Equal(t, whole.list(board.Filter{Status: status}), pruned.list(board.Filter{Status: status}))
	}
	require.Len(t, pruned.list(board.Filter{Status: "verified"}), 4, "an old task has lost its text")
	require.Equal(t, whole.market().Board.Counts(), pruned.market().Board.Counts())
	want, got := p.audit(whole), p.audit(pruned)
	require.Equal(t, []any{true, 6, 304}, []any{got.OK, got.Held, got.Released})
	require.Equal(t, want, got)
}

func TestAHouseTakesItsDebtsBackFromItsOwnCheckpoint(t *testing.T) {
	t.Parallel()
	p := newPast(t, time.Now().Add(-60*day))
	old := p.host.Task(true, paidOut)
	p.author.Write(old...)
	for range 20 {
		p.write(1, paidOut)
	}
	p.host.Now += task.Span(59 * day)
	p.write(3, funded+2)
	require.NoError(t, p.author.Compact(p.ctx))
	p.write(1, funded)

	// A node takes its own checkpoint only where no peer has the blocks.
	bank, peer := p.nodes[0], p.nodes[1]
	p.handCheckpoint(p.author.Ledger, peer)
	p.lose.Store(new(func(from, _ *site, _ wire.Message) bool { return from == bank }))
	bank.restart()
	p.handCheckpoint(peer.ledger(), bank)
	status, err := bank.market().Host.Status(p.ctx)
	require.NoError(t, err)
	require.Equal(t, []any{4, 4 * money.USD, 0}, []any{status.Held, status.Owed, status.Moving})
	require.Len(t, bank.list(board.Filter{Status: "submitted"}), 3)
	require.Equal(t, "released", p.view(bank, task.IDOf(old[0].Body)).Escrow.Status)
}

func TestAHouseWhoseCheckpointHidesItsDebtsFailsItsAudit(t *testing.T) {
	t.Parallel()
	p := newPast(t, time.Now().Add(-2*day))
	reader := p.nodes[1]
	p.write(3, funded)
	p.hand(reader)
	require.True(t, p.audit(reader).OK)

	p.host.Now += task.Span(day)
	lie, err := p.author.NextCheckpoint(p.ctx)
	require.NoError(t, err)
	lie.Pages = nil
	p.author.Write(lie.Entry(ledgertest.Rules, p.host.Node, ledgertest.Key("operator")))
	p.hand(reader)
	require.NoError(t, reader.ledger().Compact(p.ctx))

	verdict := p.audit(reader)
	require.False(t, verdict.OK)
	require.Equal(t, []string{"false_checkpoint"}, codesOf(verdict))
	require.Equal(t, 3*money.USD, verdict.Owed, "the checkpoint erases no debt")
	open := reader.list(board.Filter{Status: "open"})
	require.Len(t, open, 3)
}
