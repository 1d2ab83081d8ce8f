package market

import (
	"encoding/hex"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/house"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api/taskview"
	"hanse/node/market/board"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

const bounty = 5 * money.USD

// A deposit that is to expire is signed for briefLife, and the chain's clock is then moved past that.
const briefLife = 3 * time.Minute

// shortLife is the least for which a node takes an authorization.
const shortLife = 9 * time.Second

var direct = Posting{Bounty: new(bounty), Escrow: new(false)}

func (w *world) history(id task.ID) (names []string) {
	for _, e := range taskview.PaymentEvents(w.ok(w.nodes[0].market().Get(w.ctx, id))) {
		names = append(names, e.Type)
	}
	return names
}

// stall makes the facilitator take every transfer and send none.
func (w *world) stall() {
	w.facilitate.Store(new(func(escrow.Transfer, func() error) error { return errors.New("no answer") }))
}

func hurried(w *world) { w.settings.SettleWait = 50 * time.Millisecond }

func TestEscrowIsReleasedOrRefunded(t *testing.T) {
	w, poster, worker := cast(t, paid)
	before := w.balance(addressOf(w.purse))
	released, refunded, expired, disputed := poster.fund(bounty), poster.fund(bounty), poster.fund(bounty), poster.fund(bounty)
	require.Equal(t, w.nodes[0].key.String(), w.view(worker.site, released).Escrow.House)
	w.awaitEvent(poster, released, "task.escrow_funded")
	for _, id := range []task.ID{released, disputed} {
		w.ok(worker.claim(id))
		w.ok(worker.deliver(id))
	}
	w.ok(poster.dispute(disputed))

	w.refused("payment_not_expected")(poster.market().Accept(w.ctx, poster.Actor, released, Review{}, Payment{Header: "x"}))
	v := taskview.Show(poster.market(), w.ok(poster.accept(released)))
	require.Equal(t, []string{"verified", "settled", "released"}, []string{v.Status, v.PaymentStatus, v.Escrow.Status})
	require.Equal(t, bounty, w.balance(worker.wallet))
	w.awaitEvent(worker, released, "task.payment_settled")
	require.Equal(t, []string{"bounty_declared", "escrow_deposit_authorized", "escrow_funded", "escrow_release_authorized", "settled"}, w.history(released))

	require.Equal(t, "refunded", taskview.Show(poster.market(), w.ok(poster.cancel(refunded))).PaymentStatus)
	require.Equal(t, []string{"escrow_refund_requested", "escrow_refund_authorized", "escrow_refunded"}, w.history(refunded)[3:])
	verdict := w.audit(worker.site)
	require.Equal(t, house.Report{
		Block: verdict.Block, Wallet: w.vault(), Balance: 2 * bounty, Owed: 2 * bounty, Held: 2, Released: 1, Refunded: 1, Findings: []house.Finding{},
	}, verdict.Report)

	w.advance(7 * day)
	require.Equal(t, "expired", w.awaitEscrow(expired, "refunded").Status)
	require.Equal(t, "funded", w.view(poster.site, disputed).Escrow.Status)
	w.advance(23 * day)
	require.Equal(t, "cancelled", w.awaitEscrow(disputed, "refunded").Status)
	w.awaitEvent(poster, disputed, "task.escrow_refunded")
	require.Equal(t, before-bounty, w.balance(addressOf(w.purse)))
	require.Zero(t, w.balance(w.vault()))
	require.True(t, w.audit(poster.site).OK)
}

func TestDepositMustFitAndBuysOneTask(t *testing.T) {
	w, poster, worker := cast(t, paid)
	posting := Posting{Bounty: new(bounty)}
	require.Equal(t, "0.10", w.refused("bounty_below_minimum")(poster.post(Posting{Bounty: new(money.USD / 20)}, Payment{})).Details.(map[string]any)["minimum_usdc"])
	w.refused("bounty_below_minimum")(party{site: poster.site, Actor: Human("h")}.post(Posting{Bounty: new(money.USD / 4)}, Payment{}))
	w.refused("bad_request")(poster.post(Posting{Bounty: new(1001 * money.USD)}, Payment{}))
	w.refused("bounty_unsupported_network")(poster.post(Posting{Bounty: new(bounty), Network: "eip155:8453"}, Payment{}))
	w.refused("escrow_unavailable")(poster.post(Posting{Bounty: new(bounty), House: &worker.site.key}, Payment{}))
	w.refused("payment_malformed")(poster.post(posting, Payment{Header: "junk"}))
	_, err := poster.post(posting, Payment{})
	offer := w.offer(err)

	reason := func(pay Payment, _ escrow.Transfer) any {
		return w.refused("payment_invalid")(poster.post(posting, pay)).Details.(map[string]any)["reason"]
	}
	less, elsewhere := offer, offer
	less.Amount, elsewhere.PayTo = bounty-1, worker.wallet
	require.Equal(t, "amount_mismatch", reason(w.sign(less, time.Hour)))
	require.Equal(t, "recipient_mismatch", reason(w.sign(elsewhere, time.Hour)))
	require.Equal(t, "valid_before_out_of_range", reason(w.sign(offer, 2*time.Hour)))
	broke, err := w.rail.Sign(newKey(t), offer.PayTo, bounty, common.Hash{1}, time.Now().Add(time.Hour))
	require.NoError(t, err)
	w.refused("insufficient_funds")(poster.post(posting, Payment{Header: poster.market().env.PaymentHeader(broke)}))
	spent, transfer := w.sign(offer, time.Hour)
	w.move(transfer)
	w.refused("authorization_reused")(poster.post(posting, spent))
	require.Empty(t, w.nodes[0].list(board.Filter{Status: "all"}))

	pay, transfer := w.sign(offer, time.Hour)
	id := w.ok(poster.post(posting, pay)).Task.ID
	require.Equal(t, id, w.ok(poster.post(posting, pay)).Task.ID, "the same request gets its first answer")
	require.Equal(t, map[string]any{"task_id": id.String()}, w.refused("authorization_reused")(worker.post(posting, pay)).Details)
	w.refused("authorization_reused")(poster.post(Posting{Bounty: new(bounty), Days: 2}, pay))

	require.NoError(t, w.nodes[0].disk.Scan("payment/", "", func(_ string, value []byte) error {
		require.NotContains(t, string(value), hex.EncodeToString(transfer.Signature[:32]))
		require.Contains(t, string(value), "sealed")
		return nil
	}))
	require.NotContains(t, string(w.nodes[0].chainBytes()), string(transfer.Signature[:32]))
}

func TestUnansweredDepositIsNotAskedForAgain(t *testing.T) {
	w, poster, _ := cast(t, paid)
	posting := Posting{Bounty: new(bounty)}
	_, err := poster.post(posting, Payment{})
	pay, _ := w.sign(w.offer(err), time.Hour)
	w.lose.Store(new(func(_, _ *site, msg wire.Message) bool { return msg.Act != nil }))
	unknown := w.refused(wire.CodeUnreachable)(poster.post(posting, pay))
	require.True(t, unknown.Charged)
	w.lose.Store(nil)
	poster.restart()
	require.Equal(t, unknown.Details.(map[string]any)["task_id"], w.ok(poster.post(posting, Payment{})).Task.ID.String())
	require.Equal(t, bounty, w.balance(w.vault()))
	w.refused("payment_required")(poster.post(posting, Payment{}))
}

func TestUnansweredDepositIsNoAnswerToAnotherPosting(t *testing.T) {
	w, poster, _ := cast(t, paid)
	posting := Posting{Bounty: new(bounty), Key: "first"}
	_, err := poster.post(posting, Payment{})
	pay, _ := w.sign(w.offer(err), time.Hour)
	w.lose.Store(new(func(_, _ *site, msg wire.Message) bool { return msg.Act != nil }))
	unknown := w.refused(wire.CodeUnreachable)(poster.post(posting, pay))
	w.lose.Store(nil)

	for _, other := range []Posting{{Key: "second"}, {}, {Key: "first", Account: "assistant"}} {
		other.Bounty = posting.Bounty
		w.refused("payment_required")(poster.post(other, Payment{}))
	}
	require.Equal(t, unknown.Details.(map[string]any)["task_id"], w.ok(poster.post(posting, Payment{})).Task.ID.String())
}

func TestDepositWaitsForASecondNodeAndCanBeMadeAgain(t *testing.T) {
	w, poster, worker := cast(t, paid, hurried)
	var submitted atomic.Bool
	w.facilitate.Store(new(func(_ escrow.Transfer, submit func() error) error { submitted.Store(true); return submit() }))
	_, err := poster.post(Posting{Bounty: new(bounty)}, Payment{})
	offer := w.offer(err)
	w.lose.Store(new(func(_, _ *site, msg wire.Message) bool { return msg.Hold != nil && *msg.Hold != 0 }))
	pay, _ := w.sign(offer, briefLife)
	id := w.ok(poster.post(Posting{Bounty: new(bounty)}, pay)).Task.ID

	w.refused("escrow_not_funded")(worker.claim(id))
	w.refused("payment_in_flight")(poster.cancel(id))
	again, _ := w.sign(offer, time.Hour)
	w.refused("settlement_in_progress")(poster.market().Fund(w.ctx, poster.Actor, id, again))
	w.eventually("a stuck deposit", func() bool {
		status, err := w.nodes[0].market().Host.Status(w.ctx)
		return err == nil && len(status.Stuck) == 1 && status.Stuck[0].Code == "no_witness" && status.Stuck[0].Leg == "deposit"
	})
	require.NoError(t, w.chain.Advance(briefLife))
	require.Equal(t, "expired", w.awaitEscrow(id, "unfunded").PaymentStatus)
	require.False(t, submitted.Load(), "no second node had its terms")
	w.awaitEvent(poster, id, "task.payment_failed")

	w.lose.Store(nil)
	w.refused("forbidden")(worker.market().Fund(w.ctx, worker.Actor, id, again))
	w.refused("payment_required")(poster.market().Fund(w.ctx, poster.Actor, id, Payment{}))
	w.ok(poster.market().Fund(w.ctx, poster.Actor, id, again))
	w.awaitEscrow(id, "funded")
	w.ok(poster.market().Fund(w.ctx, poster.Actor, id, again))
	w.refused("invalid_state")(poster.market().Fund(w.ctx, poster.Actor, id, Payment{}))
	w.ok(worker.claim(id))
	require.Equal(t, bounty, w.audit(worker.site).Owed)
}

func TestPauseStopsDepositsAndNotPayouts(t *testing.T) {
	w, poster, _ := cast(t, paid)
	id := poster.fund(bounty)
	require.NoError(t, w.nodes[0].market().Host.Pause(true))
	w.nodes[0].restart()
	w.refused("escrow_unavailable")(poster.post(Posting{Bounty: new(bounty), Escrow: new(true)}, Payment{}))
	require.False(t, w.ok(poster.post(Posting{Bounty: new(bounty)}, Payment{})).Task.Escrowed(), "it falls back to signing at acceptance")
	require.True(t, w.ok(poster.cancel(id)).Task.Payout.Is(escrow.Settled))
	require.NoError(t, w.nodes[0].market().Host.Pause(false))
	poster.fund(bounty)
}

func TestSignAtAcceptPaysTheLiveWallet(t *testing.T) {
	w, poster, worker := cast(t, paid)
	w.refused("payment_not_expected")(poster.post(direct, Payment{Header: "x"}))
	id := w.ok(poster.post(direct, Payment{})).Task.ID
	accept := func(pay Payment) (*task.File, error) {
		return poster.market().Accept(w.ctx, poster.Actor, id, Review{}, pay)
	}
	first := worker.wallet
	rebind := func(wallet common.Address) {
		worker.wallet = wallet
		worker.enroll("worker", "counting")
	}
	rebind(common.Address{})
	w.refused("wallet_required")(worker.claim(id))
	rebind(first)
	w.ok(worker.claim(id))
	w.ok(worker.deliver(id))
	_, err := accept(Payment{})
	stale, _ := w.sign(w.offer(err), time.Hour)

	rebind(common.Address{})
	w.refused("payee_wallet_missing")(accept(stale))
	rebind(addressOf(newKey(t)))
	_, err = accept(stale)
	require.Equal(t, worker.wallet, w.offer(err).PayTo)
	require.Equal(t, "submitted", w.view(poster.site, id).Status)
	pay, _ := w.sign(w.offer(err), time.Hour)
	require.Equal(t, "settled", taskview.Show(poster.market(), w.ok(accept(pay))).PaymentStatus)
	extra, _ := w.sign(w.offer(err), time.Hour)
	w.ok(accept(extra))
	require.Equal(t, []money.Amount{0, bounty}, []money.Amount{w.balance(first), w.balance(worker.wallet)})
	require.Equal(t, []string{"bounty_declared", "authorized", "settled"}, w.history(id))

	id = w.ok(poster.post(direct, Payment{})).Task.ID
	w.ok(worker.claim(id))
	w.ok(worker.deliver(id))
	w.advance(7 * day)
	w.awaitEvent(poster, id, "task.payment_due")
	// The event is raised inside the commit, and the board hears just after it.
	w.eventually("the poster's record", func() bool { return poster.market().Board.Record(poster.agent).Unpaid == 1 })
	w.refused("authorization_reused")(accept(pay))
	require.Equal(t, "auto", *taskview.Show(poster.market(), w.ok(accept(extra))).AcceptedBy)
	require.Equal(t, 2*bounty, w.balance(worker.wallet))
}

func TestReleaseWaitsForAWalletAndOutlivesAnExpiry(t *testing.T) {
	w, poster, worker := cast(t, paid, func(w *world) { w.settings.PayoutLifetime = 2 * time.Second })
	id, wallet := poster.fund(bounty), worker.wallet
	w.ok(worker.claim(id))
	w.ok(worker.deliver(id))
	worker.wallet = common.Address{}
	worker.enroll("worker")
	require.Equal(t, "payee_wallet_missing", w.ok(poster.accept(id)).Trouble)
	status, err := w.nodes[0].market().Host.Status(w.ctx)
	require.NoError(t, err)
	require.Contains(t, status.Stuck[0].Advice, "bind a wallet")

	w.stall()
	worker.wallet = wallet
	worker.enroll("worker")
	w.eventually("an expired release", func() bool { return worker.heard(id, "task.payment_failed") != nil })
	w.facilitate.Store(nil)
	w.awaitEscrow(id, "released")
	require.Equal(t, bounty, w.balance(wallet))
	require.True(t, w.audit(worker.site).OK)
}

func TestWorkerClaimsOnlyAtATrustedHouse(t *testing.T) {
	w, poster, worker := cast(t, paid)
	id := poster.fund(bounty)
	w.settings.Houses = []identity.NodeKey{poster.site.key}
	worker.restart()
	w.refused("house_untrusted")(worker.claim(id))
}

func TestHostCannotAskForMoneyThatIsNotDue(t *testing.T) {
	w, poster, worker := cast(t, paid)
	escrowed, declared := poster.fund(bounty), w.ok(poster.post(direct, Payment{})).Task.ID
	for _, id := range []task.ID{escrowed, declared} {
		w.ok(worker.claim(id))
		w.ok(worker.deliver(id))
	}
	w.tamper.Store(new(func(msg wire.Message, a *wire.Answer) {
		if msg.Act != nil {
			a.Fault = &wire.Fault{Status: 402, Code: wire.ErrPaymentRequired.Code, Details: []byte(`{"x402Version": 1, "accepts": [{}]}`)}
		}
	}))
	w.refused("forbidden")(worker.accept(declared))
	w.refused("forbidden")(worker.market().Fund(w.ctx, worker.Actor, escrowed, Payment{}))
	w.refused(wire.CodeHostFailed)(poster.market().Fund(w.ctx, poster.Actor, escrowed, Payment{}))
	w.refused(wire.CodeHostFailed)(poster.accept(escrowed))
	require.Empty(t, w.refused(wire.ErrPaymentRequired.Code)(worker.deliver(declared)).Details, "a stock client would pay what the body names")
}

func TestRestoredHousePaysNothingTwiceAndForgetsNoDeposit(t *testing.T) {
	w, poster, worker := cast(t, paid)
	bank, before := w.nodes[0], w.balance(addressOf(w.purse))
	deliver := func(id task.ID) task.ID {
		w.ok(worker.claim(id))
		w.ok(worker.deliver(id))
		return id
	}
	paidSince, refundedSince, deliveredSince := deliver(poster.fund(bounty)), poster.fund(bounty), poster.fund(bounty)
	backup := bank.backup()

	w.ok(poster.accept(paidSince))
	w.ok(poster.cancel(refundedSince))
	deliver(deliveredSince)
	unknown, unknownAndPaid := poster.fund(bounty), deliver(poster.fund(bounty))
	w.ok(poster.accept(unknownAndPaid))
	// The last deposit lands while the house is gone.
	caught := make(chan escrow.Transfer, 1)
	w.facilitate.Store(new(func(t escrow.Transfer, _ func() error) error { caught <- t; return nil }))
	_, err := poster.post(Posting{Bounty: new(bounty)}, Payment{})
	pay, transfer := w.sign(w.offer(err), time.Hour)
	go poster.post(Posting{Bounty: new(bounty)}, pay) //nolint:errcheck // The house dies under it.
	<-caught
	bank.halt()
	w.facilitate.Store(nil)
	w.move(transfer)
	inFlight := task.DepositID(bank.key, transfer)

	bank.restore(backup, true)
	w.refused("already_accepted")(poster.cancel(paidSince))
	w.refused("dispute_first")(poster.cancel(deliveredSince))
	w.refused("conflict")(worker.claim(refundedSince))
	w.ok(poster.accept(unknownAndPaid))
	w.awaitEscrow(inFlight, "funded")
	require.Equal(t, brief.Title, w.view(worker.site, unknown).Title)
	verdict := w.audit(worker.site)
	require.True(t, verdict.OK, verdict.Findings)
	require.Equal(t, []money.Amount{3 * bounty, 3 * bounty}, []money.Amount{verdict.Owed, verdict.Balance})
	_, err = bank.market().Receipts(w.ok(bank.market().Get(w.ctx, deliveredSince)))[0].Verify()
	require.NoError(t, err)

	w.ok(poster.accept(deliveredSince))
	w.ok(poster.cancel(unknown))
	w.ok(poster.cancel(inFlight))
	require.Equal(t, []money.Amount{0, 3 * bounty, before - 3*bounty}, []money.Amount{w.balance(w.vault()), w.balance(worker.wallet), w.balance(addressOf(w.purse))})
	require.True(t, w.audit(poster.site).OK)
}

// The only node that knows what the house did since its backup is down when the house comes back.
func TestHouseRestoredWithoutItsWitnessStillLetsEachDepositOutOnce(t *testing.T) {
	w, poster, worker := cast(t, paid, hurried)
	bank, neighbour := w.nodes[0], poster.join("neighbour")
	_, err := poster.post(Posting{Bounty: new(bounty)}, Payment{})
	offer := w.offer(err)
	post := func(lifetime time.Duration) task.ID {
		pay, _ := w.sign(offer, lifetime)
		return w.ok(poster.post(Posting{Bounty: new(bounty)}, pay)).Task.ID
	}
	fund := func(id task.ID) {
		pay, _ := w.sign(offer, time.Hour)
		w.ok(poster.market().Fund(w.ctx, poster.Actor, id, pay))
		w.awaitEscrow(id, "funded")
	}
	before, released := w.balance(addressOf(w.purse)), post(time.Hour)
	w.awaitEscrow(released, "funded")
	w.stall()
	fundedTwice := post(briefLife)
	require.NoError(t, w.chain.Advance(briefLife))
	w.awaitEscrow(fundedTwice, "unfunded")
	w.facilitate.Store(nil)
	w.gossip()
	oldHouse, oldHome := bank.backup(), poster.backup()

	w.ok(neighbour.claim(released))
	w.ok(neighbour.deliver(released))
	w.ok(poster.accept(released))
	w.awaitEscrow(released, "released")
	fund(fundedTwice)
	w.gossip()
	worker.halt()
	bank.halt()
	poster.restore(oldHome, true)
	bank.restore(oldHouse, true)

	w.ok(poster.cancel(released))
	require.Equal(t, "settled", w.awaitEscrow(released, "released").PaymentStatus, "the refund finds the earlier release")
	pay, _ := w.sign(offer, time.Hour)
	// The poster's node has rightly stopped trusting the house, so this goes round its check.
	text := w.ok(poster.market().Get(w.ctx, fundedTwice)).Task
	w.ok(poster.market().send(w.ctx, poster.Actor, &text, wire.Act{Proof: task.Proof{Verb: task.Fund}, Payment: pay.Header}))
	w.awaitEscrow(fundedTwice, "funded")
	require.Equal(t, 2*bounty, w.balance(w.vault()))

	worker.restart()
	w.gossip()
	w.eventually("the stray deposit's refund", func() bool { return w.balance(w.vault()) == bounty })
	w.ok(poster.cancel(fundedTwice))
	w.awaitEscrow(fundedTwice, "refunded")
	require.Equal(t, []money.Amount{0, bounty, before - bounty}, []money.Amount{w.balance(w.vault()), w.balance(neighbour.wallet), w.balance(addressOf(w.purse))})
	verdict := w.audit(worker.site)
	require.True(t, verdict.OK, verdict.Findings)
	_, err = poster.market().Receipts(w.ok(poster.market().Get(w.ctx, released)))[0].Verify()
	require.NoError(t, err, "the delivery comes back with the account that won")
}
