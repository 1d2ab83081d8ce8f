package market

import (
	"errors"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow/wallet"
	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// steal sends money out of the house's wallet under a nonce of the thief's choice.
func (w *world) steal(to common.Address, nonce common.Hash) {
	transfer, err := w.rail.Sign(w.vaultKey(), to, bounty, nonce, time.Now().Add(time.Hour))
	require.NoError(w, err)
	w.move(transfer)
}

func (w *world) topUp() {
	transfer, err := w.rail.Sign(w.purse, w.vault(), bounty, common.Hash{0x70}, time.Now().Add(time.Hour))
	require.NoError(w, err)
	w.move(transfer)
}

func TestAuditCatchesADepositMovedElsewhere(t *testing.T) {
	w, poster, worker := cast(t, paid)
	id := poster.fund(bounty)
	w.steal(common.Address{0xba, 0xd}, common.Hash{1})
	verdict := w.audit(worker.site)
	require.Equal(t, []string{"shortfall"}, codesOf(verdict))
	require.Equal(t, []money.Amount{bounty, 0}, []money.Amount{verdict.Owed, verdict.Balance})
	w.refused("house_untrusted")(worker.claim(id))
	w.eventually("the poster's node to notice", func() bool {
		_, err := poster.post(Posting{Bounty: new(bounty)}, Payment{})
		return !errors.As(err, new(*Challenge))
	})
	require.Contains(t, w.refused("escrow_unavailable")(poster.post(Posting{Bounty: new(bounty)}, Payment{})).Message, "fails its audit")

	w.topUp()
	require.True(t, w.audit(worker.site).OK)
	w.nodes[0].halt()
	require.False(t, w.audit(worker.site).Answered)
}

func TestAuditChecksEachPayoutsRecipient(t *testing.T) {
	thief, depositor := common.Address{0xba, 0xd}, func(t *task.Task) common.Address { return t.Deposit.From }
	for name, test := range map[string]struct {
		lie  func(*task.Task)
		kind ledger.Type
		to   func(*task.Task) common.Address
		want []string
	}{
		"no entry": {want: []string{"wrong_payout"}},
		"an acceptance that the poster never made": {kind: task.TypeVerified, want: []string{"wrong_payout", "broken_rule"}, lie: func(t *task.Task) {
			t.Status, t.Review = task.Verified, &task.Proof{Verb: task.Accept, Agent: t.Poster.Agent, Worker: t.Worker.Agent, Home: t.Poster.Home}
		}},
		"a wallet that the worker never named": {kind: task.TypeVerified, want: []string{"wrong_payout"}, lie: func(t *task.Task) {
			t.Status, t.Automatic, t.Worker = task.Verified, true, &task.Proof{Verb: task.NamePayee, Agent: t.Worker.Agent, Wallet: thief}
		}},
		"a timer that had not run": {kind: task.TypeVerified, want: []string{"wrong_payout"}, to: (*task.Task).Payee, lie: func(t *task.Task) {
			t.Status, t.Automatic = task.Verified, true
		}},
		"a refund of delivered work": {kind: task.TypeExpired, want: []string{"wrong_payout", "broken_rule"}, to: depositor, lie: func(t *task.Task) {
			t.Status, t.Automatic = task.Expired, true
		}},
		"the same after a skipped version": {kind: task.TypeExpired, want: []string{"wrong_payout", "broken_rule"}, to: depositor, lie: func(t *task.Task) {
			t.Status, t.Automatic, t.Version = task.Expired, true, t.Version+1
		}},
		"the same in an entry about money": {kind: task.TypeAuthorized, want: []string{"wrong_payout", "broken_rule"}, to: depositor, lie: func(t *task.Task) {
			t.Status, t.Automatic = task.Expired, true
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w, poster, worker := cast(t, paid)
			id, to := poster.fund(bounty), thief
			w.ok(worker.claim(id))
			text := w.ok(worker.deliver(id)).Task
			if test.to != nil {
				to = test.to(&text)
			}
			w.steal(to, wallet.ExitOf(text.Transfer(text.Deposit)).Nonce)
			// A full wallet must not hide it.
			if w.topUp(); test.lie != nil {
				test.lie(&text)
				_ = w.nodes[0].forge(test.kind, text, nil)
			}
			require.Equal(t, test.want, codesOf(w.audit(poster.site)))
		})
	}
}

func TestAuditCatchesAHouseThatForksToHideADebt(t *testing.T) {
	w, poster, worker := cast(t, paid)
	bank, kept := w.nodes[0], poster.fund(bounty)
	w.gossip()
	backup := bank.backup()
	poster.fund(bounty)
	w.gossip()
	poster.halt()
	worker.halt()

	// The house rewinds past the second deposit, writes on from there, and takes the money.
	bank.restore(backup, false)
	bank.join("filler")
	w.steal(common.Address{0xba, 0xd}, common.Hash{1})
	// An honest node would pull its lost blocks back, and learn of the fork itself.
	w.lose.Store(new(func(from, _ *site, _ wire.Message) bool { return from == bank }))
	poster.restart()
	worker.restart()
	for _, auditor := range []*site{poster.site, worker.site} {
		verdict := w.audit(auditor)
		require.Equal(t, []string{"shortfall", "forked"}, codesOf(verdict))
		require.Equal(t, 2*bounty, verdict.Owed, "the fork erases no debt")
	}
	w.refused("escrow_unavailable")(poster.post(Posting{Bounty: new(bounty)}, Payment{}))

	w.lose.Store(nil)
	w.gossip()
	require.NotZero(t, bank.ledger().Chain(bank.key).Fork)
	require.Equal(t, "its chain has forked", bank.whyClosed())
	w.ok(poster.cancel(kept))
	w.awaitEscrow(kept, "refunded")
}

func TestWorkerCannotFailAnHonestHouseByDisowningItsHome(t *testing.T) {
	w, poster, worker := cast(t, paid)
	id := poster.fund(bounty)
	w.ok(worker.claim(id))
	w.ok(worker.deliver(id))
	w.ok(poster.accept(id))

	// A longer line of joins, in which the home that named its wallet has no place.
	var line identity.Line
	for _, home := range []*site{w.nodes[0], poster.site} {
		join := identity.Join{Agent: worker.agent, Home: home.key}
		if line != nil {
			join.Replaces = line.Last().ID(ledgertest.Rules.Network)
		}
		require.NoError(t, join.Complete(w.ctx, worker.Actor.key, ledgertest.Rules.Network, ledgertest.Rules.WorkBits))
		line = append(line, join)
	}
	moved, err := ledger.JoinEntry(line, ledger.Change{Profile: &ledger.Profile{Name: "worker"}, Revision: 2})
	require.NoError(t, err)
	_, err = poster.ledger().Append(w.ctx, moved)
	require.NoError(t, err)

	require.Empty(t, codesOf(w.audit(poster.site)))
	require.Equal(t, "verified", w.view(poster.site, id).Status)
}
