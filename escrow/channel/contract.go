package channel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	sdk "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/escrow/ethrpc"
	"hanse/escrow/x402"
	"hanse/internal/money"
)

// Chain is what channels need of an x402.Rail.
type Chain interface {
	// Read runs calls at one block that has its confirmations.
	Read(ctx context.Context, calls ...x402.Call) (ethrpc.Block, [][]byte, error)
	// Simulate fails as Transact would before it sends anything.
	Simulate(ctx context.Context, call x402.Call) (gas uint64, err error)
	// Transact sends a call from the gas key, and waits until it is confirmed. It sends none that would revert.
	Transact(ctx context.Context, call x402.Call) (common.Hash, error)
	// GasPrice is in wei. It fails if the gas key cannot pay for a transaction.
	GasPrice(ctx context.Context) (uint64, error)
	BlockBefore(ctx context.Context, t time.Time) (uint64, error)
	Logs(ctx context.Context, address common.Address, topics [][]common.Hash, first uint64) (logs []ethrpc.Log, next uint64, reachedHead bool, err error)
}

// What each step uses of gas, rounded up from runs of the real contract.
const (
	depositGas = 125_000
	// closeGas is a claim, a refund and a payout in one transaction.
	closeGas = 175_000
	// A claim takes claimGas, with its payout, and rowGas for each channel.
	claimGas, rowGas = 85_000, 30_000
	transferGas      = 60_000
	// depositGasLimit leaves room for a smart wallet's signature check, and bounds what one can burn.
	depositGasLimit = 400_000
)

// perQuery is the most channels that one call reads, or one transaction claims.
const perQuery = 100

var errNoContract = fmt.Errorf("this chain has no channel contract at %s", Contract)

// state is what the contract holds for a channel.
type state struct {
	// Block is where the state was read.
	Block uint64 `json:"block,omitzero"`
	// Balance is the deposits, less refunds and withdrawals. Claims do not lower it.
	Balance money.Amount `json:"balance,omitzero"`
	Claimed money.Amount `json:"claimed,omitzero"`
	// Withdrawing is what the payer began to withdraw at WithdrawStarted, in Unix seconds.
	Withdrawing     money.Amount `json:"withdrawing,omitzero"`
	WithdrawStarted int64        `json:"withdraw_started,omitzero"`
	RefundNonce     uint64       `json:"refund_nonce,omitzero"`
}

// update takes a reading, unless a slow one has been overtaken or it says nothing new.
func (s *state) update(read state) {
	unchanged := *s
	unchanged.Block = read.Block
	if read.Block >= s.Block && read != unchanged {
		*s = read
	}
}

func (s *state) withdrawalEnds(t Terms) time.Time {
	return time.Unix(s.WithdrawStarted+int64(t.WithdrawDelay), 0).UTC()
}

// claim is one row of a claim transaction.
type claim struct {
	id      ID
	terms   Terms
	voucher Voucher
	total   money.Amount
}

// refund stays valid until the contract's nonce for the channel has passed it.
type refund struct {
	Amount money.Amount `json:"amount"`
	Nonce  uint64       `json:"nonce"`
}

var contractABI = sync.OnceValue(func() abi.ABI {
	whole := abi.ABI{Methods: map[string]abi.Method{}}
	for _, part := range [][]byte{
		sdk.BatchSettlementDepositABI, sdk.BatchSettlementClaimWithSignatureABI, sdk.BatchSettlementSettleABI,
		sdk.BatchSettlementRefundWithSignatureABI, sdk.BatchSettlementInitiateWithdrawABI, sdk.BatchSettlementFinalizeWithdrawABI,
		sdk.BatchSettlementMulticallABI, sdk.BatchSettlementChannelsABI, sdk.BatchSettlementPendingWithdrawalsABI,
		sdk.BatchSettlementRefundNonceABI, sdk.BatchSettlementGetChannelIdABI,
	} {
		maps.Copy(whole.Methods, must(abi.JSON(bytes.NewReader(part))).Methods)
	}
	return whole
})

// must is for encodings whose types are fixed in this file.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pack(function string, args ...any) []byte { return must(contractABI().Pack(function, args...)) }

// together runs steps in one call. If one reverts, all do.
func together(steps ...[]byte) x402.Call {
	if len(steps) == 1 {
		return x402.Call{To: Contract, Data: steps[0]}
	}
	return x402.Call{To: Contract, Data: pack("multicall", steps)}
}

type termsTuple struct {
	Payer, PayerAuthorizer, Receiver, ReceiverAuthorizer, Token common.Address
	WithdrawDelay                                               *big.Int
	Salt                                                        common.Hash
}

func (t Terms) tuple() termsTuple {
	return termsTuple{t.Payer, t.PayerAuthorizer, t.Receiver, t.ReceiverAuthorizer, t.Token, big.NewInt(int64(t.WithdrawDelay)), t.Salt}
}

func depositCall(t Terms, d Deposit) x402.Call {
	const headWords = 4
	data := slices.Concat(word(d.ValidAfter).Bytes(), word(d.ValidBefore).Bytes(), d.Salt[:],
		word(uint64(headWords*common.HashLength)).Bytes(), word(uint64(len(d.Signature))).Bytes(), d.Signature)
	data = append(data, make([]byte, -len(data)&(common.HashLength-1))...)
	return x402.Call{To: Contract, Data: pack("deposit", t.tuple(), d.Amount.Big(), Collector, []byte(data)), Gas: depositGasLimit}
}

func claimStep(rows []claim, signature []byte) []byte {
	type voucherTuple struct {
		Channel            termsTuple
		MaxClaimableAmount *big.Int
	}
	type rowTuple struct {
		Voucher      voucherTuple
		Signature    []byte
		TotalClaimed *big.Int
	}
	tuples := make([]rowTuple, len(rows))
	for i, row := range rows {
		tuples[i] = rowTuple{voucherTuple{row.terms.tuple(), row.voucher.Ceiling.Big()}, row.voucher.Signature, row.total.Big()}
	}
	return pack("claimWithSignature", tuples, signature)
}

func payoutStep(t Terms) []byte { return pack("settle", t.Receiver, t.Token) }

func refundStep(t Terms, r refund, signature []byte) []byte {
	return pack("refundWithSignature", t.tuple(), r.Amount.Big(), word(r.Nonce).Big(), signature)
}

func startWithdrawalCall(t Terms, amount money.Amount) x402.Call {
	return together(pack("initiateWithdraw", t.tuple(), amount.Big()))
}

func finishWithdrawalCall(t Terms) x402.Call { return together(pack("finalizeWithdraw", t.tuple())) }

// usedCall asks the token whether a deposit's nonce is spent.
func usedCall(t Terms, nonce common.Hash) x402.Call {
	selector := hashText("authorizationState(address,bytes32)").Bytes()[:4]
	return x402.Call{To: t.Token, Data: slices.Concat(selector, addressWord(t.Payer).Bytes(), nonce[:])}
}

const viewsPerChannel = 3

func statesCall(ids ...ID) x402.Call {
	var views [][]byte
	for _, id := range ids {
		views = append(views, pack("channels", id), pack("pendingWithdrawals", id), pack("refundNonce", id))
	}
	return together(views...)
}

// parseStates reads the answer to a statesCall.
func parseStates(answer []byte, count int, at ethrpc.Block) ([]state, error) {
	if len(answer) == 0 {
		return nil, errNoContract
	}
	var views [][]byte
	err := contractABI().UnpackIntoInterface(&views, "multicall", answer)
	if err != nil || len(views) != count*viewsPerChannel {
		return nil, errOddAnswer
	}
	var states []state
	for three := range slices.Chunk(views, viewsPerChannel) {
		numbers := amounts(slices.Concat(three...))
		if len(numbers) != 5 {
			return nil, errOddAnswer
		}
		states = append(states, state{
			Block: at.Height(), Balance: numbers[0], Claimed: numbers[1],
			Withdrawing: numbers[2], WithdrawStarted: int64(numbers[3]), RefundNonce: uint64(numbers[4]),
		})
	}
	return states, nil
}

var errOddAnswer = errors.New("the channel contract's answer has the wrong form; check payments.rpc")

// amounts reads 32-byte numbers, each stopping at money.Max.
func amounts(data []byte) (numbers []money.Amount) {
	for raw := range slices.Chunk(data, common.HashLength) {
		numbers = append(numbers, money.FromBig(new(big.Int).SetBytes(raw)))
	}
	return numbers
}

func readStates(ctx context.Context, chain Chain, ids ...ID) ([]state, error) {
	at, answers, err := chain.Read(ctx, statesCall(ids...))
	if err != nil {
		return nil, err
	}
	return parseStates(answers[0], len(ids), at)
}

// checkContract makes sure that the contract is there, and names channels as this package does.
func checkContract(ctx context.Context, chain Chain, d digests) error {
	_, answers, err := chain.Read(ctx, together(pack("getChannelId", Terms{}.tuple())))
	if err == nil && common.BytesToHash(answers[0]) != d.id(Terms{}) {
		return errNoContract
	}
	return err
}

var createdTopic = hashText("ChannelCreated(bytes32,(address,address,address,address,address,uint40,bytes32))")

// createdTerms reads the data of a ChannelCreated event.
func createdTerms(data []byte) (t Terms, ok bool) {
	words := slices.Collect(slices.Chunk(data, common.HashLength))
	if len(data) != 7*common.HashLength {
		return t, false
	}
	address := func(i int) common.Address { return common.BytesToAddress(words[i]) }
	return Terms{address(0), address(1), address(2), address(3), address(4), uint32(amounts(words[5])[0]), common.Hash(words[6])}, true
}
