package channel

import (
	"fmt"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store"
)

// miss records that a call has had no answer by its deadline.
func (p *party) miss(call *openCall) {
	call.Charge.Overdue = true
	require.NoError(p.t, p.Miss(p.t.Context(), call.Charge, func(*store.Tx) error { return nil }))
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
