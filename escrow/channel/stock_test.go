package channel

import (
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"
	sdk "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store/storetest"
)

// stockClient writes the standard's payloads by hand, so that it can also write wrong ones.
type stockClient struct {
	*party
	terms Terms
	id    ID
}

func newStockClient(t *testing.T) (*stockClient, *party) {
	buyer, seller := newPair(t)
	c := &stockClient{party: buyer, terms: Terms{
		Payer: buyer.Address(), PayerAuthorizer: buyer.Address(), Receiver: seller.Address(),
		ReceiverAuthorizer: seller.Scheme.seller.authorizer, Token: testPayment.Token, WithdrawDelay: uint32(withdrawDelay.Seconds()),
	}}
	c.id = buyer.base.digests.id(c.terms)
	return c, seller
}

type object = map[string]any

func (c *stockClient) header(kind string, total money.Amount, changes ...func(payment object)) string {
	voucher := Voucher{total, must(sign(c.key, c.base.digests.voucher(c.id, total)))}
	payload := object{"type": kind, "channelConfig": c.terms, "voucher": object{"channelId": c.id, "maxClaimableAmount": total, "signature": voucher.Signature}}
	if kind == "deposit" {
		d := Deposit{Amount: money.USD, ValidBefore: uint64(time.Now().Add(72 * time.Hour).Unix()), Salt: word(uint64(secrets.Add(1)))}
		d.Signature = must(sign(c.key, c.base.digests.deposit(c.id, c.Address(), d)))
		payload["deposit"] = object{"amount": d.Amount, "authorization": object{"erc3009Authorization": object{
			"validAfter": "0", "validBefore": fmt.Sprint(d.ValidBefore), "salt": d.Salt, "signature": d.Signature,
		}}}
	}
	payment := object{"x402Version": 2, "payload": payload, "accepted": object{
		"scheme": Name, "network": testPayment.Network, "amount": price, "extra": object{escrow.SecretMember: fmt.Sprint(secrets.Add(1))},
	}}
	for _, change := range changes {
		change(payment)
	}
	return escrow.EncodeHeader(payment)
}

// pay makes calls at the usual price, from a total, and is never corrected.
func (c *stockClient) pay(total money.Amount, calls int) {
	for range calls {
		kind := "voucher"
		if total == 0 {
			kind = "deposit"
		}
		total += price
		require.Empty(c.t, must(c.seller.serve(c.header(kind, total), price, nil)).challenge)
	}
}

// corrected returns the total that a corrective 402 names.
func corrected(t *testing.T, r reply) money.Amount {
	c := readChallenge(r.challenge)
	require.Equal(t, sdk.ErrCumulativeAmountMismatch, c.Error)
	return must(money.ParseAtomic(c.Accepts[1].Extra["channelState"].(object)["chargedCumulativeAmount"].(string)))
}

func responseOf(r reply) (response object) {
	_ = json.Unmarshal(must(base64.StdEncoding.DecodeString(r.Response)), &response)
	return response
}

func TestOverlappingStockCallsAllSucceedWithOneCorrectionEach(t *testing.T) {
	client, seller := newStockClient(t)
	must(seller.serve(client.header("deposit", price), price, nil))
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			r := must(seller.serve(client.header("voucher", 2*price), price, nil))
			if r.challenge != "" {
				r = must(seller.serve(client.header("voucher", corrected(t, r)+price), price, nil))
			}
			if r.challenge != "" {
				t.Error("a client gives up at its second 402")
			}
		})
	}
	callers.Wait()
	require.Equal(t, 9*price, seller.sold(client.id).Charged)
}

func TestAStockVoucherIsStoredBeforeTheWork(t *testing.T) {
	client, seller := newStockClient(t)
	must(seller.serve(client.header("deposit", price), price, func() { require.Equal(t, price, seller.sold(client.id).Voucher.Ceiling) }))

	seller.fate = func() storetest.Outcome { return storetest.CrashesBefore }
	seller.restart()
	_, err := seller.serve(client.header("voucher", 2*price), price, func() { t.Error("it worked under a voucher that was not stored") })
	require.Error(t, err)
}

func TestASellerKilledDuringACallIsNotBusyAfterwards(t *testing.T) {
	client, seller := newStockClient(t)
	must(seller.accept(client.header("deposit", price)))
	seller.restart()
	require.Empty(t, must(seller.serve(client.header("voucher", price), price, nil)).challenge)
}

func TestTheFirstCallWaitsForItsDeposit(t *testing.T) {
	client, seller := newStockClient(t)
	_, err := seller.accept(client.header("voucher", price))
	requireRefusal(t, err, sdk.ErrCumulativeExceedsBalance)
	must(seller.serve(client.header("deposit", price), price, func() { require.Equal(t, money.USD, seller.chain.balance(Contract)) }))
}

func TestARepeatedStockPaymentGetsItsFirstAnswer(t *testing.T) {
	client, seller := newStockClient(t)
	header := client.header("deposit", price)
	first := must(seller.serve(header, 37, nil))
	require.Equal(t, "37", responseOf(first)["extra"].(object)["chargedAmount"])
	require.Equal(t, first, must(seller.serve(header, price, nil)))

	named := func(payment object) {
		payment["extensions"] = object{"payment-identifier": object{"info": object{"id": "pay_0123456789abcdef"}}}
	}
	first = must(seller.serve(client.header("voucher", 37+price, named), price, nil))
	require.Equal(t, first, must(seller.serve(client.header("voucher", 37+2*price, named), price, nil)))
	require.Equal(t, 37+price, seller.sold(client.id).Charged)
}

func TestStockClientsAreToldToDepositForManyCalls(t *testing.T) {
	require.GreaterOrEqual(t, depositHint(price), 200*price)
	require.Equal(t, 2*money.USD, depositHint(money.USD))
}

func TestALostRecordDoesNotLetTheVoucherSetTheTotal(t *testing.T) {
	client, seller := newStockClient(t)
	backup := seller.backUp()
	must(seller.serve(client.header("deposit", price), price, nil))
	must(seller.serve(client.header("voucher", 2*price), price, nil))
	seller.steal(client.id)
	seller.restore(backup)
	require.Equal(t, 2*price, corrected(t, must(seller.serve(client.header("voucher", price), price, nil))))
	require.Empty(t, must(seller.serve(client.header("voucher", 3*price), price, nil)).challenge)
}

func TestAStockRefundReturnsWhatIsNotOwedAndAnEmptyOneIsRefused(t *testing.T) {
	client, seller := newStockClient(t)
	must(seller.serve(client.header("deposit", price), price, nil))
	part := must(seller.serve(client.header("refund", price, func(payment object) { payment["payload"].(object)["amount"] = "500" }), 0, nil))
	require.Equal(t, "500", responseOf(part)["amount"])
	crumb := must(seller.serve(client.header("refund", price, func(payment object) { payment["payload"].(object)["amount"] = "1" }), 0, nil))
	require.Equal(t, sdk.ErrRefundAmountInvalid, readChallenge(crumb.challenge).Error)
	must(seller.serve(client.header("refund", price), 0, nil))
	require.Equal(t, fortune-price, client.chain.balance(client.Address()))
	require.Equal(t, price, seller.chain.balance(seller.Address()))

	sent := seller.chain.sent[seller.chain.from]
	empty := must(seller.serve(client.header("refund", price), 0, nil))
	require.Equal(t, sdk.ErrRefundNoBalance, readChallenge(empty.challenge).Error)
	require.Equal(t, sent, seller.chain.sent[seller.chain.from])
}

func TestAClaimAndItsPayoutAreOneTransaction(t *testing.T) {
	client, seller := newStockClient(t)
	must(seller.serve(client.header("deposit", price), price, nil))
	seller.steal(client.id)
	require.EqualValues(t, 2, seller.chain.sent[seller.chain.from])
	require.Equal(t, price, seller.chain.balance(seller.Address()))
}

func TestAVoucherCopiedFromANodesChannelBuysNothing(t *testing.T) {
	buyer, seller := newPair(t)
	require.NoError(t, buyer.buy("1", price, 0))
	copier := &stockClient{party: buyer, terms: buyer.channel().Terms, id: buyer.channel().id}
	_, err := seller.accept(copier.header("voucher", price, func(payment object) {
		payment["payload"].(object)["voucher"].(object)["signature"] = seller.sold(copier.id).Voucher.Signature
	}))
	requireRefusal(t, err, sdk.ErrMissingChannel)
}

func TestTermsThatTheSellerCouldNotClaimUnderAreRefused(t *testing.T) {
	client, seller := newStockClient(t)
	good := client.terms
	for reason, spoil := range map[string]func(*Terms){
		sdk.ErrTokenMismatch:              func(t *Terms) { t.Token[0]++ },
		sdk.ErrReceiverMismatch:           func(t *Terms) { t.Receiver[0]++ },
		sdk.ErrReceiverAuthorizerMismatch: func(t *Terms) { t.ReceiverAuthorizer[0]++ },
		sdk.ErrWithdrawDelayMismatch:      func(t *Terms) { t.WithdrawDelay = sdk.MinWithdrawDelay },
		reasonSignature:                   func(t *Terms) { t.PayerAuthorizer = common.Address{} },
	} {
		client.terms = good
		spoil(&client.terms)
		_, err := seller.accept(client.header("deposit", price))
		requireRefusal(t, err, sdk.ErrChannelIdMismatch)

		other := stockClient{client.party, client.terms, client.base.digests.id(client.terms)}
		_, err = seller.accept(other.header("deposit", price))
		requireRefusal(t, err, reason)
	}
}

func TestMalformedPaymentsAreErrors(t *testing.T) {
	client, seller := newStockClient(t)
	for _, header := range []string{
		ticketPrefix, ticketPrefix + "!", ticket{Ceiling: money.Max + 1}.String(),
		client.header("claim", price),
		client.header("deposit", price, func(payment object) { delete(payment["payload"].(object), "deposit") }),
		client.header("voucher", price, func(payment object) { payment["payload"] = 1 }),
		client.header("voucher", price, func(payment object) { payment["accepted"].(object)["network"] = "eip155:1" }),
	} {
		_, err := seller.Read(header)
		require.Error(t, err)
		require.NotErrorIs(t, err, escrow.ErrOtherScheme)
	}
}
