package channel

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store"
)

// miss records that a call has had no answer by its deadline.
func (p *party) miss(call *openCall) {
	call.Charge.Overdue = true
	require.NoError(p.t, p.Miss(p.t.Context(), call.Charge, func(tx *store.Tx) error { return noteOpen(tx, *call) }))
}

// hoard has the seller keep the buyer's highest voucher, and claim all of it.
func (p *party) hoard(buyer *party) {
	s := buyer.channel()
	must(p.Scheme.seller.update(must(p.customer(s.id)), func(_ *store.Tx, record *sold) error {
		record.hear(must(buyer.voucher(s)), 0)
		return nil
	}))
	p.steal(s.id)
}

func TestASilentSellerTakesOneLeadHoweverManyCallsItIgnores(t *testing.T) {
	buyer, seller := newPair(t)
	for i := range 30 {
		call := must(buyer.order(fmt.Sprint(i), price))
		buyer.miss(&call)
	}
	seller.hoard(buyer)
	require.Equal(t, price, seller.chain.balance(seller.Address()))
}

func TestALateReceiptMakesRoomForTheNextCall(t *testing.T) {
	buyer, _ := newPair(t)
	late := must(buyer.order("late", price))
	answer := must(buyer.send(late, price))
	buyer.miss(&late)
	next := must(buyer.order("next", price))
	require.Equal(t, price, buyer.bought().Signed)
	record := buyer.bought()
	require.False(t, record.reconcile(Standing{Charged: price}, price), "a refused call waits for the late receipt")

	require.NoError(t, buyer.settle(late, answer, escrow.Settled))
	require.NoError(t, buyer.settle(next, must(buyer.send(next, price)), escrow.Settled))
	require.NoError(t, buyer.close(false))
	requirePaid(t, buyer, 2*price)
}

func TestASellerIsBelievedAboutLostAnswersOnlySoFar(t *testing.T) {
	const ceiling = money.USD / 50
	buyer, seller := newPair(t)
	var refusal error
	for i := range 30 {
		call, err := buyer.order(fmt.Sprint(i), ceiling)
		if err != nil {
			refusal = err
			break
		}
		must(buyer.send(call, ceiling))
		require.NoError(t, buyer.settle(call, reply{}, escrow.Pending))
		seller.hoard(buyer)
		require.NoError(t, buyer.upkeep())
	}
	require.ErrorIs(t, refusal, errDisputed)
	requirePaid(t, buyer, 2*ceiling)
	require.Zero(t, buyer.blamed, "an honest seller's answers can be lost too")
}

// loseAnswers has the seller run some calls at once, of which the buyer never hears again.
func (p *party) loseAnswers(count int, ceiling money.Amount) error {
	var calls []openCall
	for range count {
		call, err := p.order(fmt.Sprint(secrets.Add(1)), ceiling)
		if err != nil {
			return err
		}
		calls = append(calls, call)
	}
	for _, call := range calls {
		must(p.send(call, ceiling))
		p.miss(&call)
		require.NoError(p.t, p.settle(call, reply{}, escrow.Pending))
	}
	return nil
}

// The two sellers look alike to the buyer until its next voucher has left, so that voucher is at risk too.
func TestAnOutageIsForgivenOnceAndSoASilentSellerCanTakeTwoLeads(t *testing.T) {
	const atOnce, lead = 20, 20 * price
	t.Run("honest", func(t *testing.T) {
		buyer, _ := newPair(t)
		require.NoError(t, buyer.loseAnswers(atOnce, price))
		buyer.buyMany(atOnce, atOnce)
		require.NoError(t, buyer.close(false))
		requirePaid(t, buyer, 2*lead)
	})
	t.Run("silent", func(t *testing.T) {
		buyer, seller := newPair(t)
		for range 2 {
			require.NoError(t, buyer.loseAnswers(atOnce, price))
			seller.hoard(buyer)
			require.NoError(t, buyer.upkeep())
		}
		require.ErrorIs(t, buyer.loseAnswers(1, price), errDisputed)
		requirePaid(t, buyer, 2*lead)
	})
}

func TestACustomerBurnsAtMostAQuarterOfWhatItPaid(t *testing.T) {
	buyer, seller := newPair(t)
	require.NoError(t, buyer.buy("dear", money.USD/5, money.USD/5))
	seller.limits.DailyAdvance = 0
	seller.restart()
	s, deposits := buyer.channel(), 0
	for ; deposits < 200; deposits++ {
		dust := Deposit{Amount: 1, ValidBefore: 1 << 40, Salt: word(uint64(deposits))}
		dust.Signature = must(sign(buyer.key, buyer.base.digests.deposit(s.id, s.Terms.Payer, dust)))
		if _, err := buyer.ask(t.Context(), s, Message{Deposit: &dust}); err != nil {
			break
		}
	}
	require.Positive(t, deposits)
	burnt := must(seller.base.gasPrice(t.Context())).of(seller.chain.gas[seller.chain.from])
	require.LessOrEqual(t, burnt, money.USD/5/4)
}

var guest = common.Address{7}

// buyFromGuest makes calls to a hosted agent, whose share of each is 900.
func (p *party) buyFromGuest(calls int) {
	p.seller.share = escrow.Share{To: guest, Amount: 900}
	p.buyMany(calls, 1)
}

// claimAll claims every channel, and passes on the shares.
func (p *party) claimAll() {
	var ids []ID
	require.NoError(p.t, p.Channels(func(c Summary) { ids = append(ids, c.ID) }))
	require.NoError(p.t, p.claim(p.t.Context(), ids, func(record sold) claim { return claim{voucher: record.Voucher, total: record.claimable()} }))
	require.NoError(p.t, p.upkeep())
}

func TestARestoredGatewayPaysEachShareOnce(t *testing.T) {
	// Each letter is a step: ten calls, a claim with its payout, the backup, and the restore.
	for _, story := range []string{"cBcR", "cBcpR", "cBpcR", "cpBcpcpcR", "BcpR", "BcR", "cBcpRcpBcpcR"} {
		t.Run(story, func(t *testing.T) {
			buyer, gateway := newPair(t)
			var backup map[string][]byte
			var calls money.Amount
			for _, step := range story + "c" {
				switch step {
				case 'c':
					buyer.buyFromGuest(10)
					calls += 10
				case 'p':
					gateway.claimAll()
				case 'B':
					backup = gateway.backUp()
				case 'R':
					gateway.restore(backup)
					require.NoError(t, gateway.upkeep())
				}
			}
			require.NoError(t, buyer.close(false))
			require.NoError(t, gateway.upkeep())
			require.Equal(t, calls*900, gateway.chain.balance(guest))
			require.Equal(t, calls*100, gateway.chain.balance(gateway.Address()))
		})
	}
}

func TestARestoredGatewayPaysTheSharesOfAStockClientThatComesBack(t *testing.T) {
	// The steps are as above. Each story ends with the client's request for its deposit.
	for _, story := range []string{"cBcR", "cBcRc", "BcRc", "cBcpcRc", "cBpcR", "cpBcpcpcRc", "BcpcRcp", "cBcpRcpBcpcR"} {
		t.Run(story, func(t *testing.T) {
			client, gateway := newStockClient(t)
			gateway.share = escrow.Share{To: guest, Amount: 900}
			var backup map[string][]byte
			var calls money.Amount
			for _, step := range story {
				switch step {
				case 'c':
					client.pay(calls*price, 10)
					calls += 10
				case 'p':
					gateway.claimAll()
				case 'B':
					backup = gateway.backUp()
				case 'R':
					gateway.restore(backup)
					require.NoError(t, gateway.upkeep())
				}
			}
			require.Empty(t, must(gateway.serve(client.header("refund", calls*price), 0, nil)).challenge)
			require.NoError(t, gateway.upkeep())
			require.Equal(t, calls*900, gateway.chain.balance(guest))
			require.Equal(t, calls*100, gateway.chain.balance(gateway.Address()))
			require.Equal(t, fortune-calls*price, client.chain.balance(client.Address()))
		})
	}
}

func TestAStockClientsHigherTotalIsTakenOnlyFromAfterABackup(t *testing.T) {
	client, gateway := newStockClient(t)
	gateway.share = escrow.Share{To: guest, Amount: 900}
	client.pay(0, 1)
	require.Equal(t, price, corrected(t, must(gateway.serve(client.header("voucher", 5*price), price, nil))), "nothing was restored")

	// A stream tells its client the ceiling, whatever it then costs.
	must(gateway.serve(client.header("voucher", 2*price), 37, nil))
	gateway.restore(gateway.backUp())
	_, err := gateway.serve(client.header("voucher", 5*price), price, nil)
	require.ErrorIs(t, err, errSharesUnchecked)
	require.NoError(t, gateway.upkeep())
	require.Equal(t, price+37, corrected(t, must(gateway.serve(client.header("voucher", 3*price), price, nil))))
}

func TestAStockClientsTotalIsRecoveredOnceAfterABackupMadeDuringACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, seller := newStockClient(t)
		var backup map[string][]byte
		must(seller.serve(client.header("deposit", price), price, func() { backup = seller.backUp() }))
		client.pay(price, 3)
		seller.rollBack(backup)
		require.NoError(t, NoteRestore(seller.disk, time.Now()))
		time.Sleep(time.Second)
		seller.restart()
		client.pay(4*price, 1)
		require.Equal(t, 5*price, corrected(t, must(seller.serve(client.header("voucher", 9*price), price, nil))))
	})
}

func TestABuyerCannotInventAShare(t *testing.T) {
	buyer, gateway := newPair(t)
	buyer.buyFromGuest(10)
	s := buyer.channel()
	credit := must(buyer.credits(s.id))[0]
	credit.Earned++
	require.NoError(t, buyer.disk.Update(func(tx *store.Tx) error { return tx.Save(buyer.creditPrefix(s.id)+guest.Hex(), credit) }))
	require.NoError(t, buyer.close(false))
	require.NoError(t, gateway.upkeep())
	require.EqualValues(t, 9000, gateway.chain.balance(guest))
}

func TestARestoredGatewayTellsAStockClientsPaidSharesFromANodesUnpaidOnes(t *testing.T) {
	client, gateway := newStockClient(t)
	buyer := gateway.newBuyer("node")
	backup := gateway.backUp()
	buyer.buyFromGuest(20)
	client.pay(0, 10)
	gateway.claimAll()
	buyer.buyFromGuest(2)
	// Reading the channel passes on nothing that is unclaimed.
	must(buyer.ask(t.Context(), buyer.channel(), Message{}))
	require.NoError(t, gateway.upkeep())
	buyer.buyFromGuest(2)

	gateway.restore(backup)
	require.NoError(t, gateway.upkeep())
	require.NoError(t, buyer.close(false))
	require.NoError(t, gateway.upkeep())
	require.EqualValues(t, 34*900, gateway.chain.balance(guest))
	require.EqualValues(t, 34*100, gateway.chain.balance(gateway.Address()))
}
