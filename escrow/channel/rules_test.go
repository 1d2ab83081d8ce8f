package channel

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"
	sdk "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/store/storetest"
)

func requireRefusal(t *testing.T, err error, reason string) {
	t.Helper()
	var refusal *escrow.Refusal
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, reason, refusal.Reason)
}

// forge returns a call's header, changed and with a voucher that the buyer's key signs for that total.
func (p *party) forge(total money.Amount, change func(*ticket)) string {
	s := p.channel()
	t := ticket{
		Channel: s.id, Payer: s.Terms.Payer, Receiver: s.Terms.Receiver, Ceiling: price, Pass: s.pass,
		Extra:   map[string]string{escrow.SecretMember: fmt.Sprint(secrets.Add(1))},
		Voucher: Voucher{total, must(sign(p.base.GasKey, p.base.digests.voucher(s.id, total)))},
	}
	if change != nil {
		change(&t)
	}
	return t.String()
}

// steal claims a channel's whole voucher.
func (p *party) steal(id ID) {
	require.NoError(p.t, p.claim(p.t.Context(), []ID{id}, func(record sold) claim {
		return claim{voucher: record.Voucher, total: min(record.Voucher.Ceiling, record.Balance)}
	}))
}

func TestACallOnAnOpenChannelAsksNoChain(t *testing.T) {
	buyer, seller := newPair(t)
	buyer.buyMany(1, 1)
	before := buyer.chain.requests + seller.chain.requests
	buyer.buyMany(80, 16)
	require.Equal(t, before, buyer.chain.requests+seller.chain.requests)
	require.NoError(t, buyer.close(false))
	requirePaid(t, buyer, 81*price)
}

func TestTheSellerWorksOnlyUnderAStoredVoucherAndASeenDeposit(t *testing.T) {
	buyer, seller := newPair(t)
	buyer.buyMany(1, 1)
	id, deposit := buyer.channel().id, buyer.bought().Balance

	_, err := seller.serve(buyer.forge(2*price, nil), price, func() {
		require.Equal(t, 2*price, seller.sold(id).Voucher.Ceiling, "the voucher is on disk before the work")
	})
	require.NoError(t, err)

	_, err = seller.accept(buyer.forge(2*price, nil))
	requireRefusal(t, err, sdk.ErrCumulativeAmountMismatch)
	_, err = seller.accept(buyer.forge(3*price, func(t *ticket) { t.Voucher.Ceiling++ }))
	requireRefusal(t, err, reasonSignature)
	_, err = seller.accept(buyer.forge(3*price, func(t *ticket) { t.Pass[0]++ }))
	requireRefusal(t, err, sdk.ErrMissingChannel)
	_, err = seller.accept(buyer.forge(3*price, func(t *ticket) { t.Receiver[0]++ }))
	requireRefusal(t, err, sdk.ErrMissingChannel)
	_, err = seller.accept(buyer.forge(2*deposit, func(t *ticket) { t.Ceiling = deposit }))
	requireRefusal(t, err, sdk.ErrCumulativeExceedsBalance)

	seller.fate = func() storetest.Outcome { return storetest.CrashesBefore }
	seller.restart()
	_, err = seller.serve(buyer.forge(3*price, nil), price, func() { t.Error("it worked under a voucher that was not stored") })
	require.Error(t, err)
}

func TestASellerThatWasAwayReadsTheChainBeforeItWorks(t *testing.T) {
	buyer, seller := newPair(t)
	buyer.buyMany(1, 1)
	seller.away = true
	require.True(t, fault.Is(buyer.close(true), "channel_withdrawing"))
	seller.away = false
	seller.restart()
	_, err := seller.accept(buyer.forge(2*price, nil))
	requireRefusal(t, err, sdk.ErrCumulativeExceedsBalance)
}

func TestTheBuyerOwesItsReceipts(t *testing.T) {
	buyer, _ := newPair(t)
	for i, used := range []money.Amount{price, 37, 0, price} {
		require.NoError(t, buyer.buy(fmt.Sprint(i), price, used))
	}
	require.NoError(t, buyer.close(false))
	requirePaid(t, buyer, 2*price+37)
	require.Equal(t, 2*price+37, buyer.budget().Spent)
}

func TestTheSignatureLeadsByTheCallsInFlightAndThatIsReserved(t *testing.T) {
	buyer, _ := newPair(t)
	var calls []openCall
	for i := range 5 {
		calls = append(calls, must(buyer.order(fmt.Sprint(i), price)))
	}
	require.Equal(t, 5*price, buyer.bought().Signed)
	for _, call := range calls {
		require.NoError(t, buyer.settle(call, must(buyer.send(call, 100)), escrow.Settled))
	}
	require.Equal(t, 5*price-500, buyer.budget().Reserved, "what the seller could still take")

	for i := range 40 {
		require.NoError(t, buyer.buy(fmt.Sprint("later ", i), price, 0))
	}
	require.Equal(t, 5*price, buyer.bought().Signed, "calls that cost nothing do not add to the lead")
	require.NoError(t, buyer.close(false))
	requirePaid(t, buyer, 500)
}

func TestTheBudgetRefusesBeforeAnythingIsDeposited(t *testing.T) {
	buyer, _ := newPair(t)
	require.NoError(t, buyer.book.SetLimits(nil, new(2*price)))
	require.True(t, fault.Is(buyer.buy("dear", 3*price, 0), "over_budget"))
	require.Equal(t, fortune, buyer.chain.balance(buyer.Address()))

	require.NoError(t, buyer.buy("1", price, 10))
	require.NoError(t, buyer.buy("2", price, 980))
	require.NoError(t, buyer.buy("3", price, price), "a call's reservation takes the place of the lead's")
	require.True(t, fault.Is(buyer.buy("4", price, 0), "over_budget"))
}

func TestASellerThatClaimsTooMuchIsCaughtAndGetsNoMore(t *testing.T) {
	buyer, seller := newPair(t)
	require.NoError(t, buyer.buy("1", price, 100))
	seller.steal(buyer.channel().id)
	require.NoError(t, buyer.upkeep())
	require.NoError(t, buyer.upkeep())
	require.Equal(t, price-100, buyer.blamed)
	require.ErrorIs(t, buyer.buy("2", price, 100), errDisputed)
	requirePaid(t, buyer, price)
	require.Equal(t, price, buyer.budget().Spent)
}

func TestASellerCannotTalkTheTotalUp(t *testing.T) {
	buyer, seller := newPair(t)
	require.NoError(t, buyer.buy("1", price, 100))
	seller.lie = func(s *Standing) { s.Charged = s.Voucher.Ceiling }
	buyer.restart()
	require.ErrorIs(t, buyer.buy("2", price, 100), errDisputed)
	require.Equal(t, price, buyer.bought().Signed)
	require.EqualValues(t, 100, buyer.bought().Charged)

	other := seller.newBuyer("other")
	seller.lie = func(s *Standing) { s.Voucher = Voucher{money.USD, make([]byte, 65)} }
	require.True(t, fault.Is(other.buy("1", price, 100), "bad_answer"))
}

func TestLockedMoneyIsBoundedAndComesBackWhenIdle(t *testing.T) {
	buyer, _ := newPair(t)
	buyer.limits.MaxLocked = 20 * price
	buyer.restart()
	for range 5 {
		buyer.buyMany(30, 30)
		require.NoError(t, buyer.upkeep())
		require.LessOrEqual(t, must(buyer.Locked()), 20*price)
	}
	require.ErrorIs(t, buyer.buy("dear", 21*price, 0), errLockedLimit)

	buyer.limits.IdleAfter = 0
	buyer.restart()
	require.NoError(t, buyer.upkeep())
	require.Zero(t, must(buyer.Locked()))
	requirePaid(t, buyer, 150*price)
}

func TestACallAtTheLockedLimitGoesOnOnceOthersHaveSpentTheDeposit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		buyer, _ := newPair(t)
		buyer.limits.MaxLocked = price
		buyer.restart()
		first := must(buyer.order("first", price))
		second := make(chan error, 1)
		go func() { second <- buyer.buy("second", price, price) }()
		synctest.Wait()
		require.Empty(t, second, "the first call holds all that may be locked")

		require.NoError(t, buyer.settle(first, must(buyer.send(first, price)), escrow.Settled))
		require.NoError(t, <-second)
		require.NoError(t, buyer.close(false))
		requirePaid(t, buyer, 2*price)
	})
}

func TestDepositsGrowAndAreToppedUpAhead(t *testing.T) {
	buyer, seller := newPair(t)
	buyer.buyMany(1, 1)
	require.Equal(t, smallestDeposit, buyer.bought().Balance)
	for range 40 {
		require.NoError(t, buyer.upkeep())
		sent := seller.chain.sent[seller.chain.from]
		buyer.buyMany(20, 4)
		require.Equal(t, sent, seller.chain.sent[seller.chain.from], "a call waited for a deposit")
	}
	require.LessOrEqual(t, seller.chain.sent[seller.chain.from], uint64(4))
}

func TestAForcedExitSaysWhatItNeedsAndLeavesWhatIsOwed(t *testing.T) {
	buyer, seller := newPair(t)
	buyer.buyMany(10, 1)
	seller.away, buyer.chain.broke = true, true
	require.ErrorIs(t, buyer.close(false), errAway, "the seller gets time first")
	require.ErrorContains(t, buyer.close(true), buyer.chain.from.Hex())

	buyer.chain.broke = false
	require.True(t, fault.Is(buyer.upkeep(), "channel_withdrawing"))
	buyer.chain.advance(withdrawDelay)
	require.NoError(t, buyer.upkeep())
	require.Equal(t, fortune-10*price, buyer.chain.balance(buyer.Address()))

	require.NoError(t, seller.CloseChannel(t.Context(), buyer.channel().id, Seller, false))
	requirePaid(t, buyer, 10*price)
}

func TestABuyerRefusesALongDelay(t *testing.T) {
	buyer, seller := newPair(t)
	offered := must(seller.Require(t.Context(), escrow.Offer{PayTo: seller.Address(), Amount: price}))
	offered.Extra["withdrawDelay"] = float64(sdk.MaxWithdrawDelay)
	_, _, err := buyer.readRow([]row{row(offered)}, buyer.intent("1", price))
	require.ErrorContains(t, err, "over two days")
}

// leave has a payer start to withdraw all of its deposit, owed or not.
func (p *party) leave() {
	s := p.channel()
	record, _, err := p.buyer.refresh(p.t.Context(), s)
	require.NoError(p.t, err)
	must(p.chain.Transact(p.t.Context(), startWithdrawalCall(s.Terms, record.Balance-record.Claimed)))
}

func (p *party) finishLeaving() {
	p.chain.advance(withdrawDelay)
	must(p.chain.Transact(p.t.Context(), finishWithdrawalCall(p.channel().Terms)))
}

func TestTheSellerClaimsBeforeAWithdrawalEndsEvenAfterDowntime(t *testing.T) {
	buyer, seller := newPair(t)
	buyer.buyMany(10, 1)
	buyer.leave()
	buyer.chain.advance(withdrawDelay - time.Minute)
	seller.restart()
	require.NoError(t, seller.upkeep())
	buyer.finishLeaving()
	require.Equal(t, 10*price, seller.chain.balance(seller.Address()))
}

func TestOneBadChannelBlocksNoOther(t *testing.T) {
	emptied, seller := newPair(t)
	buyers := []*party{emptied, seller.newBuyer("a"), seller.newBuyer("b")}
	var ids []ID
	for _, buyer := range buyers {
		buyer.buyMany(10, 1)
		ids = append(ids, buyer.channel().id)
	}
	emptied.leave()
	emptied.finishLeaving()

	// The seller has not read that yet, so its batch holds a row that reverts.
	err := seller.claim(t.Context(), ids, func(record sold) claim { return claim{voucher: record.Voucher, total: record.claimable()} })
	require.ErrorContains(t, err, ids[0].Hex())
	require.Equal(t, 20*price, seller.chain.balance(seller.Address()))
	require.NoError(t, seller.upkeep())
	requireBooksTie(t, seller, 1)
}

func TestClaimsWaitUntilTheyAreWorthTheirGas(t *testing.T) {
	cost := gasPrice{wei: 6e6, ether: 4000 * money.USD}
	one := cost.of(claimGas + rowGas)
	claimed := func(earnings ...earning) int { return len(worthClaiming(earnings, cost)) }
	require.Zero(t, claimed(earning{amount: 1000 * one, age: claimAfter / 2}))
	require.Equal(t, 1, claimed(earning{amount: 100 * one, age: claimAfter}))
	require.Zero(t, claimed(earning{amount: 3 * one, age: claimAfter}))
	require.Equal(t, 1, claimed(earning{amount: 3 * one, age: claimWithin}, earning{amount: 1, age: claimWithin}))
	require.Zero(t, claimed(earning{amount: one, age: 100 * claimWithin}))
}

func TestStrangersCannotDrainTheSellersGas(t *testing.T) {
	regular, seller := newPair(t)
	seller.limits.DailyAdvance = money.USD / 20
	seller.restart()
	regular.buyMany(50, 1)
	require.NoError(t, seller.upkeep())
	earned := seller.chain.gas[seller.chain.from]

	stranger := seller.newBuyer("stranger")
	stranger.chain.broke = true
	opened := 0
	for ; stranger.buy(fmt.Sprint(opened), 1, 0) == nil; opened++ {
		require.NoError(t, stranger.close(false), "what the seller opened, it closes")
		require.Less(t, opened, 20)
	}
	require.Positive(t, opened)
	spent := must(seller.base.gasPrice(t.Context())).of(seller.chain.gas[seller.chain.from] - earned)
	require.LessOrEqual(t, spent, seller.limits.DailyAdvance)

	regular.chain.broke = true
	regular.buyMany(200, 1)
	stranger.chain.broke = false
	require.NoError(t, stranger.buy("own gas", 1, 0))
}

func TestADebtAboveTheDepositPaysForNoGas(t *testing.T) {
	channel := sold{state: state{Balance: 1}}
	channel.hear(Voucher{Ceiling: fortune}, fortune)
	var advanced advance
	require.True(t, advanced.fund(&channel, price, price))
	advanced.repay(&channel)
	require.False(t, advanced.fund(&channel, price, price))
}

func TestAClaimStartsTheWaitForTheNext(t *testing.T) {
	now, channel := time.Now(), sold{state: state{Balance: money.USD}, Voucher: Voucher{Ceiling: money.USD}}
	channel.end(price, price, now.Add(-2*claimWithin))
	channel.end(price, price, now)
	channel.observe(state{Block: 1, Balance: money.USD, Claimed: price})
	require.Equal(t, now.Unix(), channel.Unclaimed)
}

func TestAnUnansweredCallCountsAgainstItsAllowance(t *testing.T) {
	buyer, _ := newPair(t)
	require.NoError(t, buyer.disk.Update(func(tx *store.Tx) error { return escrow.SetLimits(tx, "token", new(price), new(price)) }))
	in := buyer.intent("1", price)
	in.Allowance = "token"
	var call openCall
	require.NoError(t, buyer.Authorize(t.Context(), in, must(buyer.Prepare(t.Context(), in)), func(_ *store.Tx, c escrow.Charge, _ string) error {
		call.Charge = c
		return nil
	}))
	require.NoError(t, buyer.settle(call, reply{}, escrow.Pending))
	require.True(t, fault.Is(buyer.book.Affords("token", price), "over_budget"))
	require.Zero(t, buyer.budget().Spent, "the node's budget reserves it, as the voucher's lead")
}

func TestDepositsThatCannotLandCostTheSellerNothing(t *testing.T) {
	buyer, seller := newPair(t)
	must(buyer.Prepare(t.Context(), buyer.intent("1", price)))
	_, err := buyer.ask(t.Context(), buyer.channel(), Message{Deposit: &Deposit{Amount: money.USD, ValidBefore: 1 << 40, Signature: make([]byte, 65)}})
	require.ErrorContains(t, err, reasonDeposit)
	require.Empty(t, seller.chain.sent[seller.chain.from])
	require.NoError(t, seller.disk.Scan("channel/", "", func(key string, _ []byte) error { return fmt.Errorf("it stored %s", key) }))
}

func TestARestoredBuyerReachesTheSellersTotal(t *testing.T) {
	for _, told := range []bool{true, false} {
		buyer, _ := newPair(t)
		buyer.buyMany(3, 1)
		backup := buyer.backUp()
		require.NoError(t, buyer.buy("lost", price, price))
		buyer.buyMany(150, 4)
		if told {
			buyer.restore(backup)
		} else {
			buyer.rollBack(backup)
			buyer.restart()
		}
		require.NoError(t, buyer.buy("lost", price, price), "an id gets its first answer")
		buyer.buyMany(1, 1)
		require.NoError(t, buyer.close(false))
		requirePaid(t, buyer, 155*price)
		require.Zero(t, buyer.blamed)
	}
}

func TestARestoredBuyerFindsAChannelOpenedSinceTheBackup(t *testing.T) {
	buyer, _ := newPair(t)
	backup := buyer.backUp()
	buyer.buyMany(7, 1)
	buyer.restore(backup)
	require.NoError(t, buyer.upkeep())
	requirePaid(t, buyer, 7*price)
}

func TestARestoredSellerReachesTheBuyersTotal(t *testing.T) {
	for _, before := range []int{0, 3} {
		buyer, seller := newPair(t)
		buyer.buyMany(before, 1)
		backup := seller.backUp()
		buyer.buyMany(150, 4)
		seller.restore(backup)
		buyer.buyMany(8, 4)
		require.NoError(t, buyer.close(false))
		requirePaid(t, buyer, money.Amount(before+158)*price)
	}
}

func TestAChannelThatTheSellerClosedOpensAgain(t *testing.T) {
	buyer, seller := newPair(t)
	buyer.buyMany(3, 1)
	require.NoError(t, seller.CloseChannel(t.Context(), buyer.channel().id, Seller, false))
	buyer.buyMany(8, 4)
	require.NoError(t, buyer.close(false))
	requirePaid(t, buyer, 11*price)
}

func TestAHostedAgentsShareIsPassedOnAfterTheClaim(t *testing.T) {
	buyer, seller := newPair(t)
	guest := common.Address{7}
	for i := range 10 {
		call := must(buyer.order(fmt.Sprint(i), price))
		charge := must(seller.accept(must(buyer.Present(call.Charge, call.Header))))
		require.NoError(t, buyer.settle(call, must(seller.finish(charge, price, escrow.Share{To: guest, Amount: 900})), escrow.Settled))
	}
	require.NoError(t, seller.upkeep())
	require.Zero(t, seller.chain.balance(guest))
	require.NoError(t, buyer.close(false))
	require.NoError(t, seller.upkeep())
	require.NoError(t, seller.upkeep())
	require.EqualValues(t, 9000, seller.chain.balance(guest))
	require.EqualValues(t, 1000, seller.chain.balance(seller.Address()))
}

func TestAutoTakesAChannelForMeteredWorkAndRepeatCustom(t *testing.T) {
	buyer, seller := newPair(t)
	takes := func(metered bool) bool {
		in := buyer.intent("1", price)
		in.Chosen, in.Metered = false, metered
		_, err := buyer.Prepare(t.Context(), in)
		return err == nil
	}
	require.True(t, takes(true))
	for range regularAfter {
		require.False(t, takes(false))
		buyer.Paid(seller.node(), seller.Address())
	}
	require.True(t, takes(false))
}

func TestNoChannelIsOfferedWithoutTheContract(t *testing.T) {
	seller := newParty(t, newEVM(t), "seller")
	seller.chain.state.SetCode(Contract, nil, 0)
	seller.restart()
	_, err := seller.Require(t.Context(), escrow.Offer{Amount: price})
	require.ErrorIs(t, err, errNoContract)
}

func TestWhatHostedAgentsEarnPaysForNoGas(t *testing.T) {
	channel := sold{state: state{Balance: money.USD}, Charged: money.USD, Voucher: Voucher{Ceiling: money.USD}}
	channel.addShare(common.Address{}, money.USD/2)
	channel.addShare(common.Address{7}, money.USD/2-4*price)
	var advanced advance
	require.True(t, advanced.fund(&channel, price, 0))
	require.False(t, advanced.fund(&channel, price, 0))
}

func TestASellerCannotShedItsPastWithNewTerms(t *testing.T) {
	buyer, seller := newPair(t)
	require.NoError(t, buyer.buy("1", price, 0))
	renewed := buyer.channel().Terms
	renewed.ReceiverAuthorizer[0]++
	require.ErrorContains(t, buyer.checkPast(renewed), "not yet settled")

	seller.steal(buyer.channel().id)
	require.NoError(t, buyer.upkeep())
	renewed.Receiver[0]++
	require.ErrorIs(t, buyer.checkPast(renewed), errDisputed)
}

func TestAShareWhoseNameWasUsedBeforeARestoreIsSentUnderAnother(t *testing.T) {
	owed := share{Sending: price}
	first := owed.payout()
	owed.end(escrow.Diverted)
	require.NotEqual(t, first.For, owed.payout().For)
	require.Equal(t, price, owed.payout().Amount)
	owed.end(escrow.Settled)
	require.Zero(t, owed.Sending)
}
