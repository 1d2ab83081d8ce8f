package channel

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json/v2"
	"errors"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	x402sdk "github.com/x402-foundation/x402/go/v2"
	sdk "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store"
)

const (
	headerLimit = 16 << 10
	// The standard's reasons that the SDK keeps in its facilitator.
	reasonSignature = "invalid_batch_settlement_evm_voucher_signature"
	reasonDeposit   = "invalid_batch_settlement_evm_deposit_simulation_failed"
)

// stockPayment is a payment header in the standard's own form.
type stockPayment struct {
	Version  int `json:"x402Version"`
	Accepted struct {
		Scheme  string         `json:"scheme"`
		Network string         `json:"network"`
		Amount  money.Amount   `json:"amount"`
		Extra   map[string]any `json:"extra"`
	} `json:"accepted"`
	Payload struct {
		// Type is voucher, deposit or refund.
		Type    string       `json:"type"`
		Terms   Terms        `json:"channelConfig"`
		Voucher namedVoucher `json:"voucher"`
		Deposit struct {
			Amount        money.Amount `json:"amount"`
			Authorization struct {
				EIP3009 *signedDeposit `json:"erc3009Authorization"`
			} `json:"authorization"`
		} `json:"deposit"`
		// Amount bounds a refund.
		Amount *money.Amount `json:"amount"`
	} `json:"payload"`
	Extensions struct {
		Identifier struct {
			Info struct {
				ID string `json:"id"`
			} `json:"info"`
		} `json:"payment-identifier"`
	} `json:"extensions"`
}

type namedVoucher struct {
	Voucher
	Channel ID `json:"channelId"`
}

type signedDeposit struct {
	ValidAfter  uint64        `json:"validAfter,string"`
	ValidBefore uint64        `json:"validBefore,string"`
	Salt        common.Hash   `json:"salt"`
	Signature   hexutil.Bytes `json:"signature"`
}

func (p *stockPayment) deposit() Deposit {
	signed := p.Payload.Deposit.Authorization.EIP3009
	return Deposit{p.Payload.Deposit.Amount, signed.ValidAfter, signed.ValidBefore, signed.Salt, signed.Signature}
}

// Require implements escrow.Payee. The row is left out unless the contract is there and this node has gas for it.
func (s *seller) Require(ctx context.Context, offer escrow.Offer) (escrow.Requirements, error) {
	if err := s.Offered(ctx); err != nil {
		return escrow.Requirements{}, err
	}
	extra := map[string]any{
		"name": s.Payment.TokenName, "version": s.Payment.TokenVersion, "minDeposit": depositHint(offer.Amount).Atomic(),
		"receiverAuthorizer": s.authorizer.Hex(), "withdrawDelay": int(withdrawDelay.Seconds()),
	}
	for name, value := range offer.Extra {
		extra[name] = value
	}
	return escrow.Requirements{
		Scheme: Name, Network: s.Payment.Network, Asset: s.Payment.Token.Hex(), Amount: offer.Amount.Atomic(),
		PayTo: offer.PayTo.Hex(), MaxTimeoutSeconds: int(offer.Lifetime / time.Second), Extra: extra,
	}, nil
}

// LeastTransfer is the least price that a transfer of its own would not lose to gas. It is zero where a
// facilitator pays the gas, and while this node offers no channel, since there is then no better way to be paid.
func (s *seller) LeastTransfer(ctx context.Context) money.Amount {
	price, err := s.gasPrice(ctx)
	if err != nil || s.Payment.Facilitator != "" {
		return 0
	}
	return price.of(transferGas)
}

func (s *seller) readStock(header string) (escrow.Proof, error) {
	if len(header) > headerLimit {
		return escrow.Proof{}, escrow.ErrOtherScheme
	}
	text, err := base64.StdEncoding.DecodeString(header)
	if err != nil || !bytes.Contains(text, []byte(Name)) {
		return escrow.Proof{}, escrow.ErrOtherScheme
	}
	payment := new(stockPayment)
	err = json.Unmarshal(text, payment)
	payload := &payment.Payload
	switch {
	case payment.Accepted.Scheme != Name && (err == nil || payment.Accepted.Scheme != ""):
		return escrow.Proof{}, escrow.ErrOtherScheme
	case err != nil:
		return escrow.Proof{}, errors.New("the channel payment has a missing, malformed or too large member")
	case payment.Version != 2 || payment.Accepted.Network != s.Payment.Network:
		return escrow.Proof{}, errors.New("pay with x402 version 2 on " + s.Payment.Network)
	case payload.Type == "deposit" && payload.Deposit.Authorization.EIP3009 == nil:
		return escrow.Proof{}, errors.New("only a deposit with an EIP-3009 authorization is accepted")
	case payload.Type != "deposit" && payload.Type != "voucher" && payload.Type != "refund":
		return escrow.Proof{}, errors.New("a channel payment's type is deposit, voucher or refund")
	}

	proof := escrow.Proof{Extra: textMembers(payment.Accepted.Extra), Signed: payment}
	// A client that names its payment may sign it anew, under a new 402, and still mean the same call.
	secret := cmp.Or(payment.Extensions.Identifier.Info.ID, proof.Extra[escrow.SecretMember])
	proof.Extra[escrow.SecretMember] = secret
	proof.Charge = s.charge(payload.Voucher.Channel, payload.Terms.Payer, payload.Terms.Receiver, secret, payment.Accepted.Amount)
	if payload.Type == "refund" {
		proof.Serve = func(ctx context.Context, split escrow.Split) (string, error) {
			return s.refundStock(ctx, payment, split)
		}
	}
	return proof, nil
}

func textMembers(extra map[string]any) map[string]string {
	texts := make(map[string]string, len(extra))
	for name, value := range extra {
		if text, ok := value.(string); ok {
			texts[name] = text
		}
	}
	return texts
}

// meetStock checks the channel and the voucher of a stock payment.
func (s *seller) meetStock(payment *stockPayment) (*customer, error) {
	payload := &payment.Payload
	if s.isPeers(payload.Terms) {
		// Its vouchers may run ahead of its total, and anyone can copy one from a claim.
		return nil, &escrow.Refusal{Reason: sdk.ErrMissingChannel, Detail: "that salt is for channels between nodes"}
	}
	c, err := s.meet(payload.Voucher.Channel, payload.Terms)
	if err != nil {
		return nil, err
	}
	return c, s.verify(c, payload.Voucher.Voucher)
}

// takeTurn waits until no other call is on the channel, and returns with the turn if the voucher is for the
// total and that ceiling. Otherwise its refusal corrects the client.
func (s *seller) takeTurn(ctx context.Context, c *customer, v Voucher, ceiling money.Amount, split escrow.Split) (end func(), err error) {
	var record sold
	end, fits, err := s.turns.take(ctx, c.id, func() (fits bool, err error) {
		// A call's voucher is compared with the record again when it is stored.
		if last := money.Amount(c.charged.Load()); last > 0 && ceiling > 0 && v.Ceiling == last+ceiling {
			return true, nil
		}
		record, err = s.load(c.id)
		if err == nil && record.Balance == 0 {
			// The chain may know a channel that this node has lost, and its claims are the least total.
			record, err = s.refresh(ctx, c)
		}
		if total := v.Ceiling.Minus(ceiling); err == nil && record.lacks(total) {
			record, err = s.recoverTotal(ctx, c, v, total, split)
		}
		return v.Ceiling == record.Charged+ceiling, err
	})
	switch {
	case err != nil:
		return nil, errors.Join(escrow.ErrUnavailable, err)
	case !fits:
		return nil, s.correction(c, record)
	}
	return end, nil
}

func (s *seller) acceptStock(ctx context.Context, p escrow.Proof, record func(*store.Tx, escrow.Charge) error) (err error) {
	payment := p.Signed.(*stockPayment)
	c, err := s.meetStock(payment)
	if err != nil {
		return err
	}
	voucher := payment.Payload.Voucher.Voucher
	endTurn, err := s.takeTurn(ctx, c, voucher, p.Ceiling, p.Split)
	if err != nil {
		return err
	}
	s.turns.keep(p.Name, endTurn)
	defer func() {
		if err != nil {
			s.turns.end(p.Name)
		}
	}()
	var transaction string
	if payment.Payload.Type == "deposit" {
		if transaction, err = s.deposit(ctx, c, payment.deposit()); err != nil {
			return refusalOrUnavailable(err)
		}
	}
	var seen sold
	err = s.begin(ctx, c, func(tx *store.Tx, channel *sold) error {
		seen = *channel
		if err := channel.beginStrictly(voucher, p.Ceiling); err != nil {
			return err
		}
		channel.Begun = time.Now().Unix()
		charge := p.Charge
		charge.Transaction = common.HexToHash(transaction)
		// A stream's header leaves before its charge is known. If that is lower, the next call is corrected.
		expected := *channel
		expected.Charged += p.Ceiling
		charge.Response = s.response(c, expected, charge)
		return record(tx, charge)
	})
	// A correction also makes the client read its balance again, which a refund or withdrawal may have lowered.
	if errors.Is(err, errWrongTotal) || errors.Is(err, errUnfunded) && seen.Voucher.Ceiling > 0 && seen.Withdrawing == 0 {
		return s.correction(c, seen)
	}
	return refusalFor(err)
}

func refusalOrUnavailable(err error) error {
	if _, refused := errors.AsType[*escrow.Refusal](err); refused {
		return err
	}
	return errors.Join(escrow.ErrUnavailable, err)
}

func (s *seller) refundStock(ctx context.Context, payment *stockPayment, split escrow.Split) (response string, err error) {
	c, err := s.meetStock(payment)
	if err != nil {
		return "", err
	}
	most := money.Max
	if payment.Payload.Amount != nil {
		most = *payment.Payload.Amount
	}
	if most == 0 {
		return "", &escrow.Refusal{Reason: sdk.ErrRefundAmountInvalid}
	}
	endTurn, err := s.takeTurn(ctx, c, payment.Payload.Voucher.Voucher, 0, split)
	if err != nil {
		return "", err
	}
	defer endTurn()
	returned, transaction, err := s.refund(ctx, c, most, false)
	if err != nil {
		return "", refusalOrUnavailable(err)
	}
	if returned == 0 {
		return "", &escrow.Refusal{Reason: sdk.ErrRefundNoBalance}
	}
	record, err := s.load(c.id)
	return escrow.EncodeHeader(x402sdk.SettleResponse{
		Success: true, Payer: c.terms.Payer.Hex(), Network: x402sdk.Network(s.Payment.Network), Transaction: transaction,
		Amount: returned.Atomic(), Extra: map[string]any{"channelState": wireState(c.id, record)},
	}), err
}

// correction has no detail, because clients compare the whole reason.
func (s *seller) correction(c *customer, record sold) error {
	extra := map[string]any{"channelState": wireState(c.id, record)}
	// Without a voucher that covers the total, the client takes the total from the chain.
	if v := record.Voucher; v.Ceiling > 0 && v.Ceiling >= record.Charged {
		extra["voucherState"] = sdk.BatchSettlementVoucherStateExtra{SignedMaxClaimable: v.Ceiling.Atomic(), Signature: v.Signature.String()}
	}
	return &escrow.Refusal{Reason: sdk.ErrCumulativeAmountMismatch, Extra: extra}
}

func wireState(id ID, record sold) sdk.BatchSettlementChannelStateExtra {
	return sdk.BatchSettlementChannelStateExtra{
		ChannelId: id.Hex(), Balance: record.Balance.Atomic(), TotalClaimed: record.Claimed.Atomic(),
		WithdrawRequestedAt: int(record.WithdrawStarted), RefundNonce: strconv.FormatUint(record.RefundNonce, 10),
		ChargedCumulativeAmount: record.Charged.Atomic(),
	}
}

// response is the PAYMENT-RESPONSE of a call that has ended. Its transaction is the call's deposit, if it had one.
func (s *seller) response(c *customer, record sold, charge escrow.Charge) string {
	var message struct {
		Success     bool           `json:"success"`
		Transaction string         `json:"transaction"`
		Network     string         `json:"network"`
		Payer       common.Address `json:"payer"`
		Extra       struct {
			Charged money.Amount                         `json:"chargedAmount"`
			State   sdk.BatchSettlementChannelStateExtra `json:"channelState"`
		} `json:"extra"`
	}
	message.Success, message.Network, message.Payer = true, s.Payment.Network, c.terms.Payer
	message.Extra.Charged, message.Extra.State = charge.Amount, wireState(c.id, record)
	if charge.Transaction != (common.Hash{}) {
		message.Transaction = charge.Transaction.Hex()
	}
	return escrow.EncodeHeader(message)
}
